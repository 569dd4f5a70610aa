"""Upstreams that cost next to nothing: pages are rendered before they are asked for, and exports are files."""

import asyncio
import random
import time
import zlib
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import orjson
from aiohttp import web

from benchmarks.collection import Collection
from tests.support.servers import free_port

PAGE_SIZE = 100


def random_uuid():
    text = random.randbytes(16).hex()
    return f"{text[:8]}-{text[8:12]}-4{text[13:16]}-a{text[17:20]}-{text[20:]}"


def key_of(id):
    return f"{zlib.crc32(id.encode()) % 1_000_000:06}"


def _stamp(moment):
    return f"{moment:%Y-%m-%dT%H:%M:%S.%fZ}"


def _times(moment):
    names = "retrieved_at_min", "retrieved_at_max", "published_at", "source_updated_at"
    return orjson.Fragment(orjson.dumps(dict.fromkeys(names, _stamp(moment))))


class Feed:
    """Every event names a product. A change is written `type/id`, here and in the sink."""

    def __init__(self, url):
        self.url = url
        self.trickle = 0  # how many new events each poll finds
        self.served = []  # (time, changes) of each page, when it was first sent
        self.export = asyncio.get_running_loop().create_future()  # the manifest waits for this
        self.export_asked_at = None
        self.collection = Collection()  # served at /products, for a source that is read by time
        self.collection.put(random_uuid(), int(time.time() - 3600) * 1000)
        self._pages = []

    def publish(self, count):
        return self.change([random_uuid() for _ in range(count)])

    def change(self, ids, *, dated=False):
        """With `dated`, each event has a time of its own, and its change is written `type/id@time`."""
        now, changes = datetime.now(UTC), []
        shared = _times(now)
        for start in range(0, len(ids), PAGE_SIZE):
            events, named = [], []
            for number, id in enumerate(ids[start : start + PAGE_SIZE], start):
                at = now - timedelta(microseconds=len(ids) - number) if dated else None
                resource = {"type": "product", "id": id, "source_key": key_of(id)}
                events.append({"id": random_uuid(), "resource": resource, "times": _times(at) if at else shared})
                named.append(f"product/{id}@{_stamp(at)}" if at else f"product/{id}")
            self._pages.append((orjson.dumps(events), named))
            changes += named
        return changes

    def take_served(self):
        served, self.served = self.served, []
        return served

    def forget(self):
        """Frees the pages so far, once they are stored."""
        self._pages, self.served = [(b"[]", None)] * len(self._pages), []

    def page(self, query):
        """A checkpoint is the number of the next page. A cursor adds the end of its window."""
        if "cursor" in query:
            number, end = map(int, query["cursor"].split("-"))
        else:
            number = int(query.get("checkpoint", len(self._pages)))
            if "checkpoint" in query and number == len(self._pages):
                self.publish(self.trickle)
            end = len(self._pages)
        data, changes = self._pages[number] if number < end else (b"[]", None)
        if changes:
            self.served.append((time.monotonic(), changes))
            self._pages[number] = data, None
        checkpoint, cursor = (None, f"{number + 1}-{end}") if number + 1 < end else (str(end), None)
        meta = {"sync": {"checkpoint": checkpoint}, "page": {"next_cursor": cursor}}
        return orjson.dumps({"data": orjson.Fragment(data), "meta": meta})


@asynccontextmanager
async def serve_feeds(count):
    port = free_port()
    feeds = [Feed(f"http://127.0.0.1:{port}/{number}") for number in range(count)]

    async def page(request):
        body = feeds[int(request.match_info["feed"])].page(request.query)
        return web.Response(body=body, content_type="application/json")

    async def products(request):
        body = feeds[int(request.match_info["feed"])].collection.page(request.query)
        return web.Response(body=body, content_type="application/json")

    async def manifest(request):
        feed = feeds[int(request.match_info["feed"])]
        export = await feed.export
        feed.export_asked_at = time.monotonic()
        files = [
            {"resource": name, "url": f"{feed.url}/v1/exports/{name}", "record_count": records}
            for name, records in export.counts.items()
        ]
        return web.json_response({"data": {"schema_version": 1, "revision": export.revision, "files": files}})

    async def file(request):
        export = await feeds[int(request.match_info["feed"])].export
        return web.FileResponse(export.folder / request.match_info["name"])

    app = web.Application()
    app.router.add_get("/{feed}/v1/updates/sync", page)
    app.router.add_get("/{feed}/products", products)
    app.router.add_get("/{feed}/v1/exports", manifest)
    app.router.add_get("/{feed}/v1/exports/{name:[a-z]+}", file)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        yield feeds
    finally:
        await runner.cleanup()
