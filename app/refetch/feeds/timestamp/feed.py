"""One poll of a timestamp feed: the news, and then some of the overlap. `position.py` has the rules.

The news is the scan for what has changed since the newest time seen. The overlap is the scan that reads a recent
period again, to find writes that became visible late. `Position` here is the feed's state, not a subscription's.
"""

import math
from collections.abc import AsyncIterator, Callable
from typing import Any, Literal

from refetch.config.timestamp import TimestampConfig
from refetch.core.source.state import Reason, Step
from refetch.feeds.feed import Feed, FeedStatus, SnapshotEnd, SnapshotPause, SnapshotRows, State
from refetch.feeds.timestamp.budget import CHEAP_REQUESTS, longest_wait
from refetch.feeds.timestamp.fetcher import Fetcher, Runner
from refetch.feeds.timestamp.guards import HiddenPageGuard, HistoryEndedError, check_filter
from refetch.feeds.timestamp.listing import read_listing
from refetch.feeds.timestamp.position import Position
from refetch.feeds.timestamp.queries import Context, Page, Queries, Query
from refetch.feeds.timestamp.repeated_ids import RepeatedIds
from refetch.feeds.timestamp.scan import Scan, Scanner, UnreadableError
from refetch.feeds.timestamp.search import find_newest
from refetch.feeds.timestamp.total import read_total
from refetch.feeds.timestamp.versions import as_remembered
from refetch.feeds.volatile import VolatileFields
from refetch.upstream.client import Upstream
from refetch.upstream.errors import FeedError, ThrottledError
from refetch.upstream.quota import Lane

ScanName = Literal["news", "overlap"]
Outcome = Literal["going on", "ended", "unreadable", "failed"]  # of a scan, after one of its requests

_MOST_READS_FOR_VOLATILE_FIELDS = 6
_LEAST_OVERLAP_REQUESTS = 8  # in each poll, however long the news took


class TimestampFeed(Feed):
    def __init__(self, config: TimestampConfig, upstream: Upstream) -> None:
        self._config, self._upstream, self._clock = config, upstream, upstream.clock
        self._volatile, self._hidden_pages = VolatileFields(), HiddenPageGuard()
        self._load({})

    async def changes(self, state: State) -> AsyncIterator[Step]:
        if state != self._state:  # otherwise what is in memory is what was stored, and knows more
            self._load(state)
        self._position.budget.save_for_poll()
        self._position.observed.expire_quirks(self._clock())
        while True:
            try:
                async for step in self._poll():
                    yield step
                return
            except HistoryEndedError as ended:
                is_lost = self._position.skip_refused(ended.page, self._context)
                yield self._step(gap="checkpoint_expired" if is_lost and self._position.phase != "priming" else None)

    def feed_status(self, state: State) -> FeedStatus:
        position = self._position if state == self._state else Position.model_validate(state)
        observed = position.observed
        return FeedStatus(position.budget.polls_until_proven(self._config), observed.ignored_fields, observed.notes())

    def snapshot(self, state: State, resume: State | None) -> AsyncIterator[SnapshotRows | SnapshotPause | SnapshotEnd]:
        return read_listing(self._config, self._upstream, Position.model_validate(state).observed, resume)

    async def total(self) -> int:
        return await read_total(self._config, self._upstream)

    def overlap_seconds(self) -> float:
        return self._config.overlap_seconds

    def as_announced(self, type: str, id: str, key: str | None, gone: bool) -> bool | None:
        if self._config.fields.type:  # the listing need not hold what its records only refer to
            return gone and type not in [also.type for also in self._config.also]
        return gone if type == self._config.resource_type else None

    def _load(self, state: State) -> None:
        self._state, self._position = state, Position.model_validate(state)
        self._context = Context(self._config, self._position.observed)
        self._fetcher = Fetcher(self._context, self._upstream, self._volatile)
        self._repeated_ids = RepeatedIds()
        self._preparation: Runner[Reason | None] | None = None
        self._runners: dict[ScanName, tuple[Scan, Runner[None]]] = {}
        self._began: dict[ScanName, float] = {}  # by the steady clock

    def _step(self, **parts: Any) -> Step:
        self._state = self._position.model_dump(mode="json")
        return Step(self._state, floor=self._position.overlap_since, **parts)

    async def _poll(self) -> AsyncIterator[Step]:
        position, deadline = self._position, self._clock.steady() + self._config.poll_seconds
        if self._needs_preparation():
            yield await self._prepare()
        if position.phase == "priming":
            async for step in self._read_news():
                yield step
            return

        if position.overlap_leads(self._clock(), self._context):
            async for step in self._read("overlap", "news", lambda requests: requests < CHEAP_REQUESTS):
                yield step
            if position.overlap is None:  # it has shown the news too
                return
        if self._overlap_is_starved():
            async for step in self._read_overlap(deadline):
                yield step
        throttle = None
        try:
            async for step in self._read_news():
                yield step
        except ThrottledError as error:  # the overlap has a share of the quota of its own
            throttle = error
        async for step in self._read_overlap(deadline):
            yield step
        if throttle is not None:
            raise throttle

    def _overlap_is_starved(self) -> bool:
        """Then it gets a turn before the news, which may be using up the whole poll or a rate limit."""
        waited = self._clock.steady() - self._began.get("overlap", math.inf)
        return self._position.overlap is not None and waited > longest_wait(self._config)

    def _needs_preparation(self) -> bool:
        observed = self._position.observed
        has_unchecked_record = observed.newest_time is not None and not observed.filter_checked
        return self._position.phase in ("searching", "recovering") or has_unchecked_record

    async def _prepare(self) -> Step:
        if self._preparation is None or not self._preparation.is_running:
            self._preparation = Runner(self._find_position(), self._fetcher)
        while self._preparation.is_running:
            await self._preparation.step("news")
        return self._step(gap=self._preparation.result)

    def _find_position(self) -> Queries[Reason | None]:
        """None of this is stored until it is done, since it takes few requests. Returns the gap to raise, if any."""
        position, context = self._position, self._context
        if position.phase == "recovering":
            position.recover((yield from find_newest(self._clock(), context)), context)
            return None
        if position.phase != "searching":  # the upstream had no record to check the filter with until now
            yield from check_filter(position.overlap_since, context)
            return None
        found = yield from find_newest(self._clock(), context)
        if found.times:
            yield from check_filter(found.query.since, context)
        for _ in range(_MOST_READS_FOR_VOLATILE_FIELDS):  # if known now, they stay out of the first baseline too
            if self._volatile.has_suspects:
                yield Query(found.query.since, is_check=True)
        return position.start(found, context)

    async def _read_news(self) -> AsyncIterator[Step]:
        if self._position.phase != "recovering":
            self._position.begin_news()
            async for step in self._read("news", "news", lambda _: True):
                yield step

    async def _read_overlap(self, deadline: float) -> AsyncIterator[Step]:
        """Until the next poll is due, or the quota has no room."""
        position = self._position

        def has_time(requests: int) -> bool:
            return requests < _LEAST_OVERLAP_REQUESTS or self._clock.steady() < deadline

        if position.phase == "following":
            position.begin_overlap(self._clock(), self._context)
        if (scan := position.overlap) is None or scan.ended_at is not None:
            return
        try:
            async for step in self._read("overlap", "overlap", has_time):
                yield step
        except ThrottledError:
            return
        if scan.ended_at is not None and position.news is None:
            async for step in self._read_news():
                yield step

    async def _read(self, name: ScanName, lane: Lane, may_go_on: Callable[[int], bool]) -> AsyncIterator[Step]:
        """Takes that scan further, with a step for each page. `may_go_on` is given the requests made so far."""
        runner, requests = self._runner_of(name), 0
        while runner.is_running and may_go_on(requests):
            requests += 1
            try:
                await runner.step(lane)
            except ThrottledError:
                raise
            except UnreadableError:
                yield self._step_after(name, runner.page, "unreadable")
            except FeedError:
                yield self._step_after(name, runner.page, "failed")
                raise
            else:
                yield self._step_after(name, runner.page, "going on" if runner.is_running else "ended")

    def _runner_of(self, name: ScanName) -> Runner[None]:
        """One that is running is kept from poll to poll, since it knows more than the stored scan does."""
        scan: Scan = getattr(self._position, name)
        running_scan, runner = self._runners.get(name, (None, None))
        if running_scan is not scan or runner is None or not runner.is_running:
            runner = Runner(Scanner(scan, name, self._context, self._hidden_pages).run(), self._fetcher)
            self._runners[name], self._began[name] = (scan, runner), self._clock.steady()
            self._repeated_ids.begin_scan(name)
        return runner

    def _step_after(self, name: ScanName, page: Page | None, outcome: Outcome) -> Step:
        position, context = self._position, self._context
        if page is None:  # the request failed. If it was only a check, the scan has ended without it
            return self._step(caught_up=True, fresh_as_of=self._end(name) if outcome == "ended" else None)
        was_priming, fresh_as_of = position.phase == "priming", None
        gap: Reason | None = None
        if name == "news":
            position.save_for_news(page, context)
        if outcome == "unreadable":
            gap = "incomplete_read"
            position.give_up(page.made)
        elif not (was_priming or page.refusal) and position.outlast_history(page.made, context):
            gap = "checkpoint_expired"
        if outcome == "ended":
            fresh_as_of = self._end(name)
        if was_priming and position.phase != "priming":  # the first gap covers all that priming read, or failed to
            gap = "source_started"
        records = [] if page.query.is_check else self._repeated_ids.sift(name, page.records)
        return self._step(
            records=as_remembered(records, self._config.time_style),
            silent=was_priming,
            gap=gap,
            cursor_expired=page.cursor_expired,
            caught_up=outcome != "going on",
            fresh_as_of=fresh_as_of,
        )

    def _end(self, name: ScanName) -> float | None:
        end = self._position.end_news if name == "news" else self._position.end_overlap
        return end(self._clock(), self._context)
