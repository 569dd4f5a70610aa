"""httpx, curl and Node's `fetch`, with their own default headers. Each is given only a URL and a login."""

import asyncio
import json
import os
import shutil
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager
from typing import NamedTuple

import httpx

from tests.support.proxy_process import HIT
from tests.support.servers import require

_NO_PROXY_VARIABLES = {"PATH": os.defpath}
_FETCH_EACH_LINE = """
import { createInterface } from "node:readline";
for await (const line of createInterface({ input: process.stdin })) {
  const [url, headers] = JSON.parse(line);
  const reply = await fetch(url, { headers });
  console.log(JSON.stringify([reply.status, reply.headers.get("Cache-Status"), await reply.text()]));
}
"""


class Reply(NamedTuple):
    status: int
    cache_status: str | None
    text: str

    @property
    def is_hit(self):
        return self.cache_status == HIT

    @property
    def content(self):
        return self.status, self.text


def _headers(authorization):
    return {"Authorization": authorization} if authorization else {}


class Httpx:
    name = "httpx"

    def __init__(self, client):
        self._client = client

    async def get(self, url, authorization):
        reply = await self._client.get(url, headers=_headers(authorization))
        return Reply(reply.status_code, reply.headers.get("Cache-Status"), reply.text)


class Curl:
    name = "curl"

    def __init__(self):
        self._command = [require("curl"), "-sS", "--write-out", r"\n%{http_code}\n%header{cache-status}"]

    async def get(self, url, authorization):
        login = ["-H", f"Authorization: {authorization}"] if authorization else []
        curl = await asyncio.create_subprocess_exec(*self._command, *login, url, stdout=PIPE, env=_NO_PROXY_VARIABLES)
        try:
            output, _ = await curl.communicate()
        finally:
            await curl.wait()
        assert curl.returncode == 0
        text, status, cache_status = output.decode().rsplit("\n", 2)
        return Reply(int(status), cache_status or None, text)


class NodeFetch:
    name = "fetch"

    def __init__(self, process):
        self._process, self._lock = process, asyncio.Lock()

    async def get(self, url, authorization):
        """Shielded, since the answer to a cancelled request would be taken for that of the next."""
        return await asyncio.shield(self._get(url, authorization))

    async def _get(self, url, authorization):
        async with self._lock:
            self._process.stdin.write(json.dumps([url, _headers(authorization)]).encode() + b"\n")
            return Reply(*json.loads(await self._process.stdout.readline()))


@asynccontextmanager
async def http_clients():
    require("node")
    curl, command = Curl(), [shutil.which("node"), "--input-type=module", "-e", _FETCH_EACH_LINE]
    node = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, env=_NO_PROXY_VARIABLES, limit=2**22)
    try:
        async with httpx.AsyncClient(trust_env=False, timeout=30) as client:
            yield [Httpx(client), curl, NodeFetch(node)]
    finally:
        node.stdin.close()
        await node.wait()
