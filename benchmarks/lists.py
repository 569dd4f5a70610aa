"""What a `list` source costs: the bytes and writes of a quiet listing, and how a listing's time and memory grow."""

import asyncio
import re
import time
import zlib
from collections import Counter
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from email.utils import formatdate
from statistics import fmean

import orjson

from benchmarks.sink import check
from benchmarks.upstream import random_uuid
from refetch.core.security.keyring import Keyring
from refetch.store.db import tables
from refetch.store.db.database import Database
from tests.support.process import eventually

SMALL, LARGE, PAGE_SIZE = 10_000, 100_000, 200
_SOURCE = '[sources.s0]\nkind = "list"\nurl = "{}"\nresource_type = "product"\npoll_seconds = 3600\n'
_CURSOR, _IF_NONE_MATCH = re.compile(rb"[?&]cursor=(\d+)"), re.compile(rb"(?i)\r\nif-none-match: ([^\r]*)")


async def lists(bench):
    for _ in bench.runs:
        for name, size in ("small", SMALL), ("large", LARGE):
            async with _following(bench, size, etags=False) as (rig, upstream):
                for _ in range(5 if size == SMALL else 1):  # a short listing's time varies more
                    await _list_again(rig, upstream)
                (first, first_cpu), _, *quiet_ones = upstream.listings
                quiet, quiet_cpu = map(fmean, zip(*quiet_ones, strict=True))
                figures = {"first": first, "first_cpu": first_cpu, "quiet": quiet, "quiet_cpu": quiet_cpu}
                figures[f"memory_{bench.database}"] = rig.peak_megabytes()
                bench.record(**{f"list_{figure}_{name}": value for figure, value in figures.items()})
                if size == SMALL:
                    bench.record(list_bytes_plain=upstream.bytes / 1000)
        async with _following(bench, SMALL, etags=True) as (rig, upstream):
            async with _counting_writes(rig) as written:
                await _list_again(rig, upstream)
            check(written["sources"], "no write was counted")
            others = written.total() - written["sources"] - written["replicas"]  # the replica's heartbeat goes on
            bench.record(list_bytes=upstream.bytes / 1000, list_writes=others, list_resume_writes=written["sources"])


@asynccontextmanager
async def _following(bench, size, etags):
    """Yields once the source has started. At the end, an edit and a delete must be all that is announced."""
    upstream = _Upstream(max(bench.scaled(size), 2 * PAGE_SIZE), etags)
    async with await asyncio.start_server(upstream.serve, "127.0.0.1") as server, bench.rig(sources=0) as rig:
        await rig.relay.terminate()
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/products"
        (rig.folder / "refetch.toml").write_text(_SOURCE.format(url))
        await rig.start_relay()
        upstream.cpu_seconds = rig.cpu_seconds
        upstream.is_open.set()
        await eventually(rig.relay.sources_are_ok, seconds=200, every=1)
        yield rig, upstream
        if size == SMALL:
            names, changes = await rig.subscribe(1), upstream.change()
            await rig.relay.call("POST", "/v1/sources/s0/poll")
            await rig.sink.delivered(names, changes)
            check(rig.sink.arrivals[names[0]].keys() == set(changes), "unchanged records were announced")


async def _list_again(rig, upstream):
    async def is_stored():
        return datetime.fromisoformat((await rig.source())["fresh_as_of"]) > before

    before = datetime.fromisoformat((await rig.source())["fresh_as_of"])
    upstream.bytes = 0
    await rig.relay.call("POST", "/v1/sources/s0/poll")
    await eventually(is_stored, seconds=200, every=0.5)


@asynccontextmanager
async def _counting_writes(rig):
    """Yields a counter, which afterwards holds the rows written to each table. Triggers see even an idle update."""
    database, written = Database(rig.database_url, Keyring(), {}), Counter()
    statements = ["CREATE TABLE written (name TEXT)"]
    if database.postgres:
        body = "BEGIN INSERT INTO written VALUES (TG_TABLE_NAME); RETURN NULL; END"
        statements.append(f"CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS '{body}'")
    for name in tables.metadata.tables:
        action = "EXECUTE FUNCTION note()" if database.postgres else f"BEGIN INSERT INTO written VALUES ('{name}'); END"
        for verb in "INSERT", "UPDATE", "DELETE":
            statements.append(f"CREATE TRIGGER {name}_{verb} AFTER {verb} ON {name} FOR EACH ROW {action}")
    try:
        for statement in statements:
            async with database.write() as connection:
                await connection.exec_driver_sql(statement)
        yield written
        async with database.write() as connection:
            written.update((await connection.exec_driver_sql("SELECT name FROM written")).scalars())
    finally:
        await database.close()


class _Upstream:
    """Speaks HTTP itself, so that it can count every byte in both directions. A record is about 250 bytes."""

    def __init__(self, size, etags):
        self._ids, self._etags = [random_uuid() for _ in range(size)], etags
        self._prices = dict.fromkeys(self._ids, 1999)
        self._render()
        self._began = None
        self.is_open = asyncio.Event()  # requests wait for this, which is set together with `cpu_seconds`
        self.cpu_seconds = None
        self.bytes = 0
        self.listings = []  # the seconds, and the relay's CPU seconds, from asking for the first page to the last

    def change(self):
        edited, removed = self._ids[0], self._ids.pop()
        self._prices[edited] += 1
        self._render()
        return [f"product/{edited}", f"product/{removed}"]

    def _render(self):
        self._pages = []
        for start in range(0, len(self._ids), PAGE_SIZE):
            cursor = str(len(self._pages) + 1) if start + PAGE_SIZE < len(self._ids) else None
            data = [self._record(id) for id in self._ids[start : start + PAGE_SIZE]]
            self._pages.append(orjson.dumps({"data": data, "nextCursor": cursor}))

    def _record(self, id):
        return {
            "id": id,
            "name": f"Straight Bourbon Whiskey no. {id[:6]}, 750 ml",
            "price": self._prices[id],
            "status": "in stock",
            "tags": ["whiskey", "bourbon", "kentucky"],
            "image": {"url": f"https://images.example.com/{id[:8]}.jpg", "width": 800},
        }

    async def serve(self, reader, writer):
        await self.is_open.wait()
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while request := await reader.readuntil(b"\r\n\r\n"):
                writer.write(reply := self._answer(request))
                self.bytes += len(request) + len(reply)
        writer.close()

    def _answer(self, request):
        number = int(found[1]) if (found := _CURSOR.search(request)) else 0
        if number == 0:
            self._began = time.monotonic(), self.cpu_seconds()
        elif number == len(self._pages) - 1:
            self.listings.append((time.monotonic() - self._began[0], self.cpu_seconds() - self._began[1]))
        body, headers = self._pages[number], f"Date: {formatdate(usegmt=True)}\r\n"
        if self._etags:
            etag = f'W/"{len(body):x}-{zlib.crc32(body):027x}"'  # as long as one from Express
            headers += f"ETag: {etag}\r\n"
            if (sent := _IF_NONE_MATCH.search(request)) and sent[1].decode() == etag:
                return f"HTTP/1.1 304 Not Modified\r\n{headers}\r\n".encode()
        headers += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        return f"HTTP/1.1 200 OK\r\n{headers}\r\n".encode() + body
