"""Reading one source's feed into the outbox."""

import asyncio

import structlog

from refetch import telemetry
from refetch.core.backoff import retry_delay
from refetch.core.source import Step
from refetch.feeds.errors import FeedError
from refetch.feeds.timestamp import TimestampFeed
from refetch.feeds.token import TokenFeed
from refetch.feeds.upstream import Upstream
from refetch.loops import cancel
from refetch.store import ingest, sources
from refetch.store.database import Database
from refetch.store.sources import Lease

log = structlog.get_logger()

# What is read ahead is stored in one transaction. More is faster, but keeps SQLite's one writer from callbacks.
_READ_AHEAD_RECORDS = 3200
_TRIES_PER_CURSOR = 5


class Poller:
    def __init__(self, database: Database, upstream: Upstream, lease: Lease) -> None:
        self._database, self._upstream, self._lease = database, upstream, lease
        self._clock = upstream.clock
        self._feed = TokenFeed(upstream) if upstream.config.engine == "token" else TimestampFeed(upstream)
        self._turn = asyncio.Lock()
        self._failures = 0
        self._due_at = 0.0
        self.requests: int | None = None  # how many "poll now" requests had come when the last poll began

    async def run_once(self) -> float:
        """Does what is due, and returns the seconds until more is."""
        async with self._turn:
            # Always from the database: what is in memory may belong to a commit that failed.
            source = await sources.get(self._database, *self._lease)
            if source.held_gap and self._clock() >= source.gap_due_at(source.held_gap):
                async with sources.edit(self._database, *self._lease) as (_, source):
                    if source.held_gap:
                        source.raise_gap(source.held_gap, self._clock())
            if self._clock() >= self._due_at or source.poll_requests != self.requests:
                self.requests, self._due_at = source.poll_requests, 0.0
                self._due_at = await self._poll(dict(source.feed))
                source = await sources.get(self._database, *self._lease)
        due_at = min(self._due_at, source.gap_due_at(source.held_gap)) if source.held_gap else self._due_at
        return max(0.0, due_at - self._clock())

    async def catch_up(self) -> None:
        """Polls now, unless the upstream is failing and so is owed its backoff."""
        if not self._failures:
            self.requests = None
            await self.run_once()

    async def _poll(self, feed: dict[str, object]) -> float:
        """Reads the feed to its end, fetching the next pages while the last are stored. Returns when to poll next."""
        name, started_at, progressed = self._lease.source, self._clock(), False
        if self._failures >= _TRIES_PER_CURSOR:
            feed["cursor"] = None  # it may be what the upstream fails on, and the checkpoint is always safe
        queue = asyncio.Queue[Step | Exception | None](max(1, _READ_AHEAD_RECORDS // self._upstream.config.page_size))
        reader = asyncio.create_task(self._read(feed, queue))
        try:
            while True:
                ready = [await queue.get(), *(queue.get_nowait() for _ in range(queue.qsize()))]
                if steps := [step for step in ready if isinstance(step, Step)]:
                    await self._store(steps)
                    progressed = True
                if not isinstance(end := ready[-1], Step):
                    break
        finally:
            await cancel(reader)

        telemetry.POLLS.labels(name, "ok" if end is None else "failed").inc()
        if end is None:
            self._failures = 0
            return started_at + self._upstream.config.poll_seconds
        error = end if isinstance(end, FeedError) else FeedError(f"unexpected {type(end).__name__}: {end}")
        self._failures = 1 if progressed and error.transient else self._failures + 1
        self._due_at = self._clock() + retry_delay(self._failures, error.retry_after)
        log.warning("poll failed", source=name, error=self._upstream.explain(error))
        async with sources.edit(self._database, *self._lease) as (_, source):
            source.last_error = self._upstream.explain(error)
        return self._due_at

    async def _read(self, feed: dict[str, object], queue: asyncio.Queue[Step | Exception | None]) -> None:
        try:
            async for step in self._feed.run(feed):
                await queue.put(step)
        except Exception as error:
            await queue.put(error)  # behind the pages that were read, which are still stored
        else:
            await queue.put(None)

    async def _store(self, steps: list[Step]) -> None:
        name = self._lease.source
        count, recoveries = await ingest.record_steps(self._database, self._lease, steps, self._clock())
        telemetry.EVENTS.labels(name).inc(count)
        for reason in recoveries:
            if reason == "source_started":
                log.info("source started", source=name)
            else:
                telemetry.RECOVERIES.labels(name, reason).inc()
                log.warning("recovered", source=name, reason=reason)
