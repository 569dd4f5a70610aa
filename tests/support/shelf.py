"""A collection with no time filter, and a relay that follows it as a `list` source on the rig's clock."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import httpx

from tests.support.catalog import Workers, told
from tests.support.statements import intercept

URL = "https://shelf.test/items"


@dataclass
class Shelf:
    """It lists its records in the order of their ids. Its cursors and links are offsets in disguise."""

    rig: object
    paging: str = "cursor"
    total: str | None = None  # where it gives one: "header" or "body"
    etags: bool = False
    version: Callable = lambda body: body  # what an ETag is made of
    signs_links: bool = False  # no two of its links are the same
    past_end: int = 200  # the status for a page past the last
    cap: float = math.inf  # results deeper than this are refused
    present: Callable = dict  # gives each record's served form
    order: Callable = lambda ids, start: sorted(ids)
    before: Callable = lambda request: None  # a response from it is sent instead
    after: Callable = lambda ids: None  # is given each page
    records: dict = field(default_factory=dict)

    def __post_init__(self):
        self.asked, self.statuses, self._writes = [], Counter(), 0
        workers = Workers(self.rig)
        self.run, self.run_until_fresh, self.skip = workers.run, workers.run_until_fresh, workers.skip
        self.rig.transport = httpx.MockTransport(self._answer)

    def source(self, **settings):
        source = {"kind": "list", "url": URL, "paging": self.paging, "page_size": 3, "resource_type": "item"} | settings
        fields = {"next_url": "next"} | ({"total": "total"} if self.total == "body" else {})
        return source | {"fields": fields | settings.get("fields", {})}

    async def follow(self, **settings):
        """Starts a relay, and returns once the source has started, with `asked` empty."""
        await self.rig.start(self.source(**settings))
        assert (await self.rig.source())["last_error"] is None
        await self.rig.subscribe(max_batch=1000)
        assert await self.poll() == []
        self.asked.clear()
        self.statuses.clear()
        return self

    async def poll(self, after=5):
        """Returns the ids told, with "-" before a deleted one and a resync's reason in its place."""
        await self.rig.news(after)
        return [name for call in self.rig.subscriber.calls for name in told(call)]

    async def tables_written_by_a_poll(self, monkeypatch):
        executed = []
        intercept(self.rig.database, monkeypatch, lambda sql, _: executed.append(sql))
        await self.rig.poll()
        return {text.split()[1] for text in executed if not text.lstrip().startswith(("SELECT", "BEGIN"))}

    def put(self, *ids, **fields):
        for id in ids:
            self._writes += 1
            self.records[id] = {"id": id, "revision": self._writes, **fields}
        return self

    def remove(self, *ids):
        for id in ids:
            del self.records[id]

    def _signature(self):
        return self.rig.clock() if self.signs_links else 0

    def _answer(self, request):
        self.asked.append(request)
        response = self.before(request) or self._page(request)
        self.statuses[response.status_code] += 1
        return response

    def _page(self, request):
        query = request.url.params
        size = int(query.get("limit", 1000))
        start = int(query.get("cursor") or query.get("offset") or (int(query.get("page", 1)) - 1) * size)
        ids = self.order(self.records, start)
        if start >= self.cap:
            return httpx.Response(422, json={"code": "too_deep"})
        if self.past_end != 200 and start >= len(ids) > 0:
            return httpx.Response(self.past_end, json={"code": "no_such_page"})
        page, more = ids[start : start + size], start + size < len(ids)
        link = str(request.url.copy_set_param("offset", start + size).copy_set_param("sig", self._signature()))
        body, headers = {"data": [self.present(self.records[id]) for id in page]}, {}
        if self.paging == "link":
            headers["Link"] = f'<{link}>; rel="next"' if more else f'<{URL}>; rel="first"'
        elif self.paging == "header":
            headers["Next-Page"] = link if more else ""
        elif self.paging == "url":
            body["next"] = link if more else None
        elif self.paging == "cursor":
            body["nextCursor"] = str(start + size) if more else None
        if self.total == "header":
            headers["X-Total-Count"] = str(len(ids))
        elif self.total == "body":
            body["total"] = len(ids)
        self.after(page)
        if self.etags:
            headers["ETag"] = f'W/"{hashlib.sha1(json.dumps(self.version(body)).encode()).hexdigest()}"'
            # As in Express, `no-cache` always gets the whole body.
            if (
                request.headers.get("if-none-match") == headers["ETag"]
                and request.headers["cache-control"] != "no-cache"
            ):
                return httpx.Response(304, headers={"ETag": headers["ETag"]})
        return httpx.Response(200, json=body, headers=headers)
