"""Reading one source's feed into the outbox."""

import asyncio
import math
from collections.abc import Mapping
from contextlib import aclosing
from typing import NamedTuple

import structlog

from refetch import telemetry
from refetch.core.backoff import retry_delay
from refetch.core.source.changes import Record, Remembered
from refetch.core.source.deduplication import is_quiet
from refetch.core.source.state import ExpectedState, Hold, Source, Step
from refetch.feeds.feed import Feed
from refetch.ingest.baseline.keys import BaselineKeys
from refetch.ingest.baseline.total_watch import TotalWatch
from refetch.ingest.read_ahead import read_ahead
from refetch.loops import wait
from refetch.store.changes import ingest
from refetch.store.db.database import Database
from refetch.store.source import sources
from refetch.store.source.polls import Polls
from refetch.store.source.sources import Lease, LostCommitError
from refetch.upstream.client import Upstream
from refetch.upstream.errors import TOO_DEEP, FeedError, ThrottledError

log = structlog.get_logger()

# Pages that were read ahead are stored in one transaction. A larger one is faster, but on SQLite it blocks the writes
# of deliveries for longer.
_READ_AHEAD_RECORDS = 3200
# A quiet feed may return its last few records on every poll. Up to this many are kept in memory, so that they are
# recognised as duplicates without a query.
_MOST_REMEMBERED = 100


class _Outcome(NamedTuple):
    raised: Exception | None
    error: str | None  # the text for the source's status
    poll_requests: int  # the count of "poll now" requests that this poll answers


class Poller:
    """Polls one source's feed when it is due, and commits the changes together with the feed's new position."""

    def __init__(self, database: Database, polls: Polls, feed: Feed, upstream: Upstream, lease: Lease) -> None:
        self._database, self._feed, self._upstream, self._lease = database, feed, upstream, lease
        self._config, self._clock, self._quota = upstream.config, upstream.clock, upstream.quota
        self._polls, self._keys = polls, BaselineKeys(database)
        self._total_watch = TotalWatch(polls, feed, upstream, lease) if self._config.watches_total else None
        self._lock = asyncio.Lock()
        self._interrupt = asyncio.Event()  # ends a `listen`, which holds the lock
        self._source: Source | None = None  # as this poller last read or committed it. None after a commit that failed
        # The deduplication entries stored with `_source`, or None if unknown.
        self._remembered: Mapping[str, Remembered] | None = None
        self._pages_ahead = max(2, _READ_AHEAD_RECORDS // self._config.page_size)
        self._listening_fails = False
        self._failures = 0
        self._last_record: Record | None = None  # shows whether a failed poll got any further than the one before
        self.last_seen_version: int | None = None  # the version of the source's row that this replica last saw
        self._due_at = -math.inf  # by the steady clock
        self.tick_seconds = 0.0  # If set, the time until the next poll counts from a multiple of this.
        self._throttled_until = -math.inf  # by the steady clock: when a rate limit or the budget lets polls go on
        self._counted = self._totals()  # the totals that are already in the source's row
        self._reported_wait = self._counted[1]  # the seconds already added to the metric, which counts no future wait
        self._counters = [one.labels(lease.source) for one in (telemetry.EVENTS, telemetry.REQUESTS, telemetry.WAITED)]
        # How many "poll now" requests had come when the last poll began. Setting it to None makes a poll due.
        self.poll_requests: int | None = None

    async def run_once(self, for_import: bool = False) -> float:
        """Does what is due, and returns the seconds until more is."""
        async with self._lock:
            source = self._unchanged() or await self._polls.get(self._lease)
            if source.reading.login not in (None, self._upstream.login):
                source = await self._change_login()
            if self._gap_wait(source) == 0:
                async with self._polls.edit(self._lease) as (_, source):
                    if source.gap.held:
                        source.raise_gap(source.gap.held, self._clock())
            if self._clock.steady() >= self._due_at or source.reading.poll_requests != self.poll_requests:
                self.poll_requests, self._due_at = source.reading.poll_requests, -math.inf
                if self._source is None or source.version != self._source.version:
                    self._remembered = None  # a database that was rolled back has lost these entries too
                self._source = source
                await self._poll(source)
                source = self._source or source
                if self._total_watch and source.has_position and not (self._failures or for_import):
                    await self._total_watch.after_poll(source)
        return max(0.0, min(self._due_at - self._clock.steady(), self._gap_wait(source)))

    async def catch_up(self) -> None:
        """Polls now, unless the last poll failed, in which case the backoff applies."""
        if not self._failures:
            self._interrupt.set()
            self.poll_requests = None
            await self.run_once(for_import=True)

    def _unchanged(self) -> Source | None:
        """Returns the cached source if the last poll succeeded, the next is due, and no other write has been seen.

        This saves a query. It is safe because only the lease's owner changes the feed's state, and the commit detects
        any write that was not seen.
        """
        source = self._source
        if source is None or source.version != self.last_seen_version or self._failures or source.reading.waiting_until:
            return None
        return source if self.poll_requests is not None and self._clock.steady() >= self._due_at > -math.inf else None

    def _gap_wait(self, source: Source) -> float:
        return source.gap.wait(source.gap.held, self._clock()) if source.gap.held else math.inf

    async def _change_login(self) -> Source:
        """Requests a baseline, or starts the source anew, since other credentials may see other records."""
        async with self._polls.edit(self._lease) as (connection, source):
            if source.has_position and not self._config.polls_list_everything:
                await sources.discard_import(connection, source.name)
                if self._config.has_baselines and source.baseline.generation and source.baseline.refused is None:
                    source.baseline.requested = True
                else:
                    await sources.start_anew(connection, source)
            source.reading.login = self._upstream.login
            source.reading.waited, source.reading.waiting_until = source.reading.waited_so_far(self._clock()), None
        return source

    def _totals(self) -> tuple[int, float]:
        """Returns the requests made and the seconds spent waiting, including the rest of the current wait."""
        return self._quota.requests, self._quota.waited_by(max(self._clock.steady(), self._throttled_until))

    async def listen(self, seconds: float, wake: asyncio.Event) -> float:
        """Uses the wait until the next poll for a long poll or a stream, if the feed has one. Returns the time left."""
        if self._failures or self._source is None or seconds <= 0 or wake.is_set():
            return seconds
        if (news := self._feed.listen(self._source.reading.state, seconds)) is None:
            return seconds
        until, source = self._clock.steady() + seconds, self._source
        async with self._lock:
            if source is not self._source:  # the importer has run a poll meanwhile
                return 0
            self._interrupt = wake
            async with aclosing(read_ahead(news, self._pages_ahead, lambda: wait(wake, seconds))) as batches:
                async for steps, end in batches:
                    if steps:
                        await self._store(source, steps)
                    if end is not None:
                        self._note_listening(end.error)
        return max(0.0, until - self._clock.steady())

    def _note_listening(self, error: Exception | None) -> None:
        """Logs only the first of a run of failures. They lose nothing, since the next poll reads the same changes."""
        failed = error is not None and not isinstance(error, ThrottledError)
        if failed and not self._listening_fails:
            text = self._upstream.explain(str(error) or type(error).__name__)
            log.warning("listening failed, so changes wait for polls", source=self._lease.source, error=text)
        self._listening_fails = failed

    async def _poll(self, source: Source) -> None:
        """Reads the feed to its end, fetching the next pages while the last are stored."""
        started_at, last_before = self._clock.steady(), self._last_record
        poll_requests = source.reading.poll_requests
        try:
            async with aclosing(read_ahead(self._feed.changes(source.reading.state), self._pages_ahead)) as batches:
                async for steps, end in batches:
                    self._last_record = next((s.records[-1] for s in reversed(steps) if s.records), self._last_record)
                    outcome = None
                    if end is not None:
                        error = self._schedule(end.error, started_at, self._last_record != last_before)
                        outcome = _Outcome(end.error, error, poll_requests)
                    await self._store(source, steps, outcome)
        except BaseException:
            self._due_at = self._due_at if self._failures else -math.inf  # what was read was not stored, so poll again
            raise

    async def _store(self, at_start: Source, steps: list[Step], outcome: _Outcome | None = None) -> None:
        """Commits the steps, and the poll's `outcome` if they are its last.

        Steps with no changes to store ("quiet" ones) join a group commit with other sources. Any others, and quiet ones
        that the group commit refuses, get a transaction of their own, in which `ingest.record` stores them.
        """
        source, self._source = self._source or at_start, None
        remembered, self._remembered = self._remembered, None
        if remembered is None:  # loading them lets an empty poll join the group commit, even just after a restart
            remembered = await self._polls.recall(self._lease, steps)
        counted, recorded = self._totals(), ingest.Recorded(0, (), remembered)

        def finish(source: Source) -> None:
            if outcome is not None:
                self._record_outcome(source, outcome.raised, outcome.error)
                source.reading.polls_answered = outcome.poll_requests
            source.reading.login = self._upstream.login
            source.reading.requests += counted[0] - self._counted[0]  # this includes the importer's requests
            source.reading.waited += counted[1] - self._counted[1]

        def advance_without_changes(source: Source) -> None:
            for step in steps:
                source.move_through([step])
            finish(source)

        expected_state = ExpectedState.of(source)
        quiet = source.hold == Hold(source.head) and is_quiet(steps, remembered)
        is_saved = quiet and await self._polls.save_quietly(
            self._lease, source, advance_without_changes, ends_poll=outcome is not None
        )
        if not is_saved:
            former_keys = await self._keys.former(source.baseline.generation, steps)
            async with self._polls.edit(self._lease) as (connection, source):
                if not expected_state.is_in(source):
                    raise LostCommitError
                recorded = await ingest.record(self._database, connection, source, steps, former_keys, self._clock())
                finish(source)
        self._source = source
        self._remembered = recorded.remembered if len(recorded.remembered) <= _MOST_REMEMBERED else {}
        self._report(recorded, counted)

    def _schedule(self, end: Exception | None, started_at: float, progressed: bool) -> str | None:
        """Sets when to poll next. Returns the error to show, if the poll failed."""
        name, now = self._lease.source, self._clock.steady()
        self._throttled_until = now + max(
            self._quota.blocked_for(now), end.seconds if isinstance(end, ThrottledError) else 0
        )
        if end is None or isinstance(end, ThrottledError):
            telemetry.POLLS.labels(name, "ok" if end is None else "throttled").inc()
            self._failures = 0
            interval = self._quota.poll_interval(now)
            # A longer interval is the budget's, and must not be cut short.
            if self.tick_seconds and interval == self._config.poll_seconds:
                started_at -= started_at % self.tick_seconds
            due_at = started_at + interval if end is None else now
            self._due_at = max(due_at, self._throttled_until, self._feed.earliest_next_poll())
            return None
        telemetry.POLLS.labels(name, "failed").inc()
        error = _as_feed_error(end)
        self._failures = 1 if progressed and error.transient else self._failures + 1
        self._due_at = max(now + retry_delay(self._failures, error.retry_after), self._feed.earliest_next_poll())
        text = self._upstream.explain(error)
        log.warning("poll failed", source=name, error=text)
        log.debug("traceback", exc_info=None if isinstance(end, FeedError | RecursionError) else end)
        return text

    def _record_outcome(self, source: Source, end: Exception | None, error: str | None) -> None:
        reading, now = source.reading, self._clock.steady()
        if not isinstance(end, ThrottledError):  # a throttled poll doesn't show whether the last error is over
            reading.error = error
        reading.waiting_until = self._clock() + self._throttled_until - now if self._throttled_until > now else None
        if end is None:
            status = self._feed.feed_status(reading.state)
            source.fresh.interval = status.polls * max(self._quota.poll_interval(now), status.least_interval)
            reading.ignored = [self._upstream.explain(path) for path in status.ignored]
            reading.notes = list(status.notes)

    def _report(self, recorded: ingest.Recorded, counted: tuple[int, float]) -> None:
        name = self._lease.source
        waited = max(self._reported_wait, self._quota.waited_by(self._clock.steady()))
        amounts = recorded.new_records, counted[0] - self._counted[0], waited - self._reported_wait
        for counter, amount in zip(self._counters, amounts, strict=True):
            if amount:
                counter.inc(amount)
        self._counted, self._reported_wait = counted, waited
        for reason in recorded.recoveries:
            if reason == "source_started":
                log.info("source started", source=name)
            else:
                telemetry.RECOVERIES.labels(name, reason).inc()
                log.warning("recovered", source=name, reason=reason)


def _as_feed_error(error: Exception) -> FeedError:
    if isinstance(error, RecursionError):  # it could be parsed, but not compared
        return FeedError(f"the upstream answered with {TOO_DEEP}")
    return error if isinstance(error, FeedError) else FeedError(f"unexpected {type(error).__name__}: {error}")
