"""Finds changes that the relay never announces, such as those to a source that the proxy should follow and doesn't.

The proxy sometimes fetches a reply again although no announcement has dropped it. If the two differ, the announcement
may only be on its way. So the audit waits until the relay has announced all that had changed by the time of the fetch.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable

import structlog

from refetch._client.entries import Entry
from refetch.loops import cancel
from refetch.proxy.cache import Cache, Lookup
from refetch.proxy.differences import differing_fields
from refetch.proxy.metrics import AuditOutcome, Metrics
from refetch.proxy.reply import STORED_STATUSES, Reply

log = structlog.get_logger()

PAUSE_SECONDS = 1.1  # before the second fetch, so that a time in whole seconds differs in it
CHECK_SECONDS = 0.25
_MOST_LOGGED_FIELDS = 20

FetchAgain = Callable[[], Awaitable[Reply | None]]


class Audit:
    def __init__(self, cache: Cache, metrics: Metrics) -> None:
        self._cache, self._metrics = cache, metrics
        # By pattern. Looking into a difference costs a request, so only one is looked into at a time.
        self._running: dict[str, asyncio.Task[None]] = {}

    def compare(self, lookup: Lookup, new: Reply, pattern: str, fetch_again: FetchAgain) -> None:
        old, watch = lookup.replaced, lookup.watch
        if old is None or watch is None or new.status not in STORED_STATUSES:
            return
        if (old.status, old.body) == (new.status, new.body):
            self._metrics.audited(pattern, "same")
        elif pattern in self._running:
            self._metrics.audited(pattern, "skipped")
        else:
            lookup.watch = None  # The task removes it from the store.
            self._running[pattern] = asyncio.create_task(self._look_into(old, new, watch, pattern, fetch_again))

    async def close(self) -> None:
        await cancel(*self._running.values())

    async def _look_into(self, old: Reply, new: Reply, watch: Entry, pattern: str, fetch_again: FetchAgain) -> None:
        try:
            self._metrics.audited(pattern, await self._judge(old, new, watch, pattern, fetch_again))
        finally:
            del self._running[pattern]
            with self._cache.reader.lock:
                self._cache.store.discard(watch.key)

    async def _judge(self, old: Reply, new: Reply, watch: Entry, pattern: str, fetch_again: FetchAgain) -> AuditOutcome:
        fetched_by = self._cache.store.clock()
        if not (fields := await asyncio.to_thread(differing_fields, old, new)):
            return "same"
        await asyncio.sleep(PAUSE_SECONDS)
        if self._was_announced(watch):
            return "announced"
        if (again := await fetch_again()) is None or again.status != new.status:
            return "skipped"
        if not (fields := fields - await asyncio.to_thread(differing_fields, new, again)):
            return "volatile"
        while not (self._has_heard_all_until(fetched_by) or self._was_announced(watch)):
            await asyncio.sleep(CHECK_SECONDS)
        if self._was_announced(watch):
            return "announced"
        log.warning(
            "a reply changed with no announcement",
            path=pattern,
            fields=sorted(fields)[:_MOST_LOGGED_FIELDS],
            fix="follow the source that these fields come from, and add it to the proxy's `sources`",
        )
        return "unannounced"

    def _was_announced(self, watch: Entry) -> bool:
        with self._cache.reader.lock:
            return self._cache.store.peek(watch.key) is None

    def _has_heard_all_until(self, time: float) -> bool:
        with self._cache.reader.lock:
            return all(self._cache.store.vouched.get(source, -math.inf) >= time for source in self._cache.sources)
