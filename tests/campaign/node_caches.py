"""The TypeScript client's caches, in a Node process that takes reads and asks for loads through its pipes."""

import asyncio
import itertools
import json
import subprocess
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.campaign.caches import ReadersCache
from tests.campaign.origin import TYPE
from tests.support.servers import require

_PACKAGE = Path(__file__).parents[2] / "client-js"
_KINDS = ["plain", "nested", "late tags"]


@cache
def _compiled():
    """A folder with the client as JavaScript, which lasts until this process ends."""
    folder = TemporaryDirectory(prefix="refetch-client-js-")
    options = ["--noCheck", "--declaration", "false", "--outDir", folder.name]
    subprocess.run([require("node"), "-p", _PACKAGE / "tsconfig.build.json", *options], check=True)
    Path(folder.name, "package.json").write_text('{"type": "module"}')
    return folder


class _Node:
    def __init__(self, process, origin, random):
        self._process, self._origin, self._random = process, origin, random
        self._numbers, self._reads = itertools.count(), {}
        self.is_connected = False

    async def read(self, kind, item):
        """Some items of the nested cache are read before their page, so that the nested `get` hits."""
        number = next(self._numbers)
        self._reads[number] = value = asyncio.get_running_loop().create_future()
        self._send(read=number, kind=kind, source=item.source, id=item.id, readFirst=self._random.random() < 0.3)
        return await value

    async def listen(self):
        async with asyncio.TaskGroup() as group:
            async for line in self._process.stdout:
                match json.loads(line):
                    case {"load": number, "kind": kind, "id": id}:
                        group.create_task(self._load(number, kind, id))
                    case {"read": number, "value": value}:
                        if not (read := self._reads.pop(number)).cancelled():
                            read.set_result(value)
                    case {"connected": is_connected}:
                        self.is_connected = is_connected
            raise RuntimeError("the Node process has ended")

    async def _load(self, number, kind, id):
        self._send(load=number, value=await self._origin.load(self._origin.by_id[id], f"node {kind}"))

    def _send(self, **message):
        self._process.stdin.write(json.dumps(message).encode() + b"\n")


@asynccontextmanager
async def node_clients(origin, *subscription, max_staleness, random, sabotage):
    """Yields a plain cache, one with nested loads and one with late tags, like the Python client's in caches.py."""
    client = Path((await asyncio.to_thread(_compiled)).name, "index.js").as_uri()
    settings = {"client": client, "subscription": subscription, "type": TYPE, "maxStaleness": max_staleness}
    command = ["node", Path(__file__).with_name("node_readers.mjs"), json.dumps(settings | {"sabotage": sabotage})]
    process = await asyncio.create_subprocess_exec(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        await process.stdout.readline()  # Its first line comes once its caches are open.
        node = _Node(process, origin, random)
        async with asyncio.TaskGroup() as group:
            listener = group.create_task(node.listen())
            yield [
                ReadersCache(f"node {kind}", partial(node.read, kind), max_staleness, lambda: node.is_connected)
                for kind in _KINDS
            ]
            listener.cancel()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
