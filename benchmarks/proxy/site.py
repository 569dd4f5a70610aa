"""The upstream of the proxy's scenarios: a content API with pages, lists of them, and a feed of their edits."""

import asyncio
import time
from collections import Counter
from contextlib import asynccontextmanager

import orjson
from aiohttp import web

from benchmarks.collection import Collection
from tests.support.servers import free_port

PAGES, LISTS = 300, 20
CALLER_HEADERS = {
    "Authorization": "Bearer 4f1c9a7e2b8d4c06a3e5f7091b2d6c8e4a0f3b57",
    "Accept": "application/json",
    "Accept-Encoding": "gzip, deflate",
    "User-Agent": "storefront/2.4",
}
_REPLY_HEADERS = {  # The server adds Content-Length, Date and Server.
    "Content-Type": "application/json; charset=utf-8",
    "Cache-Control": "private, max-age=0",
    "Vary": "Origin",
    "Strict-Transport-Security": "max-age=31536000",
    "X-Content-Type-Options": "nosniff",
}
_TEXT = "Some words of a page. " * 90


def page_path(number):
    return f"/content/pages/{number}"


def list_path(number):
    return f"/content/lists/{number}"


class Site:
    def __init__(self, port):
        self.port = port
        self.versions = Counter()  # by path: the edits so far that have changed its reply
        self.fetches = Counter()  # by User-Agent, which both caches pass on
        self.polls = 0  # all of the relay's requests
        self.delay_seconds = 0
        self._feed = Collection()
        for number in range(PAGES):
            self._feed.put(str(number), int(time.time() - 86400 + number) * 1000)

    def edit(self, number):
        """Changes a page, and the one list that shows it."""
        self.versions.update([page_path(number), list_path(number % LISTS)])
        self._feed.put(str(number), int(time.time() * 1000))

    async def feed(self, request):
        self.polls += 1
        return web.Response(body=self._feed.page(request.query), content_type="application/json")

    async def content(self, request):
        self.fetches[request.headers["User-Agent"]] += 1
        version = self.versions[request.path]
        await asyncio.sleep(self.delay_seconds)
        body = orjson.dumps({"version": version, "text": _TEXT})
        return web.Response(body=body, headers=_REPLY_HEADERS | {"ETag": f'"{version}"'})

    async def filler(self, request):
        return web.Response(body=bytes(int(request.query["bytes"])), headers=_REPLY_HEADERS)


@asynccontextmanager
async def serve_site():
    site, app = Site(free_port()), web.Application()
    app.router.add_get("/feed", site.feed)
    app.router.add_get("/content/filler", site.filler)
    app.router.add_get("/content/{kind}/{number}", site.content)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", site.port, backlog=1024).start()
        yield site
    finally:
        await runner.cleanup()
