"""A timestamp feed with one unkind habit at a time, and a relay that follows it on the rig's clock."""

import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import formatdate
from zoneinfo import ZoneInfo

import httpx

URL = "https://catalog.test/items"
AUTOMATIC = {"every_seconds": None}


def names(count, prefix="r"):
    return [f"{prefix}{number:05}" for number in range(count)]


def since_of(request):
    return datetime.fromisoformat(request.url.params["updatedSince"]).timestamp()


def is_listing(request):
    """Only true of the first query of a listing whose order is declared."""
    return request.url.params["updatedSince"].startswith("1970")


class Workers:
    """Runs the workers of the source "main" whenever they are due or woken, and delivers what they find."""

    def __init__(self, rig):
        self.rig, self._due, self._delivered = rig, {}, None

    async def run(self, seconds):
        """Returns the ids told meanwhile, with "-" before a deleted one and a resync's reason in its place."""
        rig, clock = self.rig, self.rig.clock
        end, source_workers = clock.steady() + seconds, rig.relay.owned_sources.workers["main"]
        wakes = {
            source_workers.poller: source_workers.wake_poller,
            source_workers.importer: source_workers.wake_importer,
        }
        wakes.pop(None, None)
        rig.subscriber.take()
        await rig.relay.source_cache.run_once()
        while True:
            for worker, wake in wakes.items():
                if wake.is_set() or self._due.get(worker, 0) <= clock.steady():
                    wake.clear()
                    self._due[worker] = await worker.run_once() + clock.steady()
            await rig.relay.source_cache.run_once()
            source = rig.relay.source_cache.sources["main"]
            if self._delivered != (ready := source.sweep_head(clock())):
                self._delivered = ready
                await rig.deliver()
            if clock.steady() >= end:
                return [name for call in rig.subscriber.calls for name in told(call)]
            if not any(wake.is_set() for wake in wakes.values()):
                clock.advance(max(min(end, *map(self._due.get, wakes)) - clock.steady(), 0) + 1e-5)

    async def run_until_fresh(self, after=0):
        """Returns what has been told by the time that `fresh_as_of` has passed the present.

        The workers start `after` seconds from now.
        """
        told, now = [], self.rig.clock()
        self.rig.clock.advance(after)
        for _ in range(200):
            told += await self.run(5)
            if (self.rig.relay.source_cache.sources["main"].fresh.as_of or 0) >= now:
                return told
        raise AssertionError("fresh_as_of stands still")

    async def skip(self, seconds):
        """The relay is down for this long."""
        await self.rig.stop()
        self.rig.clock.advance(seconds)
        await self.rig.start(poll=False)


def told(call):
    if call.type == "source.resync":
        return [call.data["reason"]]
    return ["-" * one["deleted"] + one["id"] for one in call.data.get("resources", ())]


@dataclass
class Catalog:
    """Its cursors and links are page numbers in disguise."""

    rig: object
    paging: str = "cursor"
    order: str = "oldest"  # or "newest", or "id"
    digits: int = 3  # of a second
    skew: float = 0  # of its clock
    zone: str | None = None  # it keeps this local time, writes no offset, and ignores the one that it is sent
    dated: bool = True  # it sends a Date header
    says_more: bool = True
    refuses_past_end: bool = False
    is_log: bool = False  # each write is a row of its own
    cap: float = math.inf  # results deeper than this are refused
    quota: float = math.inf  # requests in each minute of its clock
    quota_tells: str = "retry-after"  # or "remaining", or "nothing"
    latency: float = 0
    hidden: set = field(default_factory=set)  # left out after paging, as by access rules
    present: Callable = dict  # gives each record's served form
    before: Callable = lambda request: None  # a response from it is sent instead
    after: Callable = lambda ids: None  # is given each page

    def __post_init__(self):
        self.asked, self.statuses = [], Counter()  # `asked` holds (steady time, request)
        workers = Workers(self.rig)
        self.run, self.run_until_fresh, self.skip = workers.run, workers.run_until_fresh, workers.skip
        self._rows, self._index, self._writes, self._spent, self._writer = {}, [], 0, Counter(), None
        self.rig.transport = httpx.MockTransport(self._answer)

    def source(self, **settings):
        source = {"kind": "timestamp", "url": URL, "paging": self.paging, "baseline": {"every_seconds": 0}} | settings
        return source | {"fields": {"next_url": "next"} | settings.get("fields", {})}

    async def follow(self, subscription=(), **settings):
        """Starts a relay, and returns a few seconds later with its first baseline taken and `asked` empty."""
        await self.rig.start(self.source(**settings))
        await self.rig.subscribe(**{"max_batch": 1000} | dict(subscription))
        assert await self.run(3) == []
        self.asked.clear()
        return self

    def now(self):
        return self.rig.clock.steady() + self.skew

    def put(self, *ids, age=0, step=0, **fields):
        """Writes records, the last dated `age` seconds ago and each `step` after the one before."""
        for left, id in zip(range(len(ids) - 1, -1, -1), ids, strict=True):
            self._writes += 1
            moment = datetime.fromtimestamp(self.now() - age - left * step, ZoneInfo(self.zone or "UTC"))
            moment = moment.replace(tzinfo=None) if self.zone else moment
            text = moment.isoformat(timespec="milliseconds" if self.digits else "seconds")
            name = f"e{self._writes:06}" if self.is_log else id
            self.remove(name)
            record = {"id": id, "updatedAt": text, "revision": self._writes, **fields}
            self._rows[name] = (self._stamp(text), name, record)
            insort(self._index, self._rows[name])

    def remove(self, *names):
        for name in set(names) & self._rows.keys():
            del self._index[bisect_left(self._index, self._rows.pop(name)[:2])]

    def drop_older_than(self, seconds):
        self.remove(*[name for stamp, name, _ in self._index if stamp < self.now() - seconds])

    def keep_writing(self, ids, every):
        """One of these is written every so many seconds from now, until they run out."""
        self._writer = [iter(ids), every, self.now() + every]

    def busiest_minute(self):
        times = [at for at, _ in self.asked]
        return max(bisect_left(times, at + 60) - place for place, at in enumerate(times))

    def _stamp(self, text):
        moment = datetime.fromisoformat(text)
        return (moment.replace(tzinfo=UTC) if self.zone else moment).timestamp()

    def _answer(self, request):
        self.rig.clock.advance(self.latency)
        self.asked.append((self.rig.clock.steady(), request))
        while (writer := self._writer) and writer[2] <= self.now() and (id := next(writer[0], None)):
            self.put(id, age=self.now() - writer[2])
            writer[2] += writer[1]
        refusal, headers = self._spend()
        response = refusal or self.before(request) or self._page(request)
        response.headers.update(headers | ({"Date": formatdate(self.now(), usegmt=True)} if self.dated else {}))
        self.statuses[response.status_code] += 1
        return response

    def _spend(self):
        minute = int(self.now() // 60)
        self._spent[minute] += 1
        left, reset = self.quota - self._spent[minute], 60 * (minute + 1)
        if self.quota_tells == "remaining":
            headers = {"X-RateLimit-Remaining": str(max(left, 0)), "X-RateLimit-Reset": str(reset)}
            return httpx.Response(403) if left < 0 else None, headers
        headers = {"Retry-After": str(math.ceil(reset - self.now()))} if self.quota_tells == "retry-after" else {}
        return httpx.Response(429, headers=headers) if left < 0 else None, {}

    def _page(self, request):
        query = request.url.params
        rows = self._index[bisect_left(self._index, (self._stamp(query["updatedSince"]),)) :]
        if self.order != "oldest":
            rows = rows[::-1] if self.order == "newest" else sorted(rows, key=lambda row: row[1])
        size, number = int(query["limit"]), int(query.get("cursor") or query.get("page", 1))
        start = int(query.get("offset", (number - 1) * size))
        if start >= self.cap or (self.refuses_past_end and start >= len(rows) > 0):
            return httpx.Response(400, json={"code": "no_such_page"})
        records = [record for _, name, record in rows[start : start + size] if name not in self.hidden]
        more, link = start + size < len(rows), str(request.url.copy_set_param("page", number + 1))
        body, headers = {"data": list(map(self.present, records))}, {}
        if self.paging == "link":
            headers = {"Link": f'<{link}>; rel="next"' if more else f'<{URL}>; rel="first"'}
        elif self.paging == "url":
            body["next"] = link if more else None
        elif self.paging == "cursor":
            body["nextCursor"] = str(number + 1) if more else None
        elif self.says_more:
            body["hasMore"] = more
        self.after([record["id"] for record in records])
        return httpx.Response(200, json=body, headers=headers)
