"""The engine for feeds whose position is a time. All times here are nanoseconds, except `*_at`."""

from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

from refetch.core.source import Reason, Step
from refetch.core.times import SECOND, parse_time, to_nanoseconds
from refetch.feeds.errors import FeedError
from refetch.feeds.records import RecordReader
from refetch.feeds.scan import Page, Scanner
from refetch.feeds.upstream import Upstream

# Allows for times that the upstream cuts to whole seconds, and for `since` being rounded to one.
_SETTLE_MARGIN_SECONDS = 2


@dataclass
class _State:
    owed: Reason | None = None  # the gap to commit with the first position
    named: bool = False  # the id path has worked at least once
    checkpoint: int | None = None  # the newest time handled
    checkpoint_at: float = 0.0  # when we first saw it
    settled: int = 0  # nothing more can appear before this, so the overlap stops here
    # The open run.
    since: int = 0
    cursor: str | None = None
    opened_at: float = 0.0
    newest: int = 0

    def step(self, **parts: Any) -> Step:
        return Step(dict(vars(self)), floor=self.since, **parts)


class TimestampFeed:
    def __init__(self, upstream: Upstream) -> None:
        self._config, self._clock = upstream.config, upstream.clock
        self._scanner, self._reader = Scanner(upstream), RecordReader(upstream.config)

    async def run(self, stored: Mapping[str, Any]) -> AsyncIterator[Step]:
        """Reads everything from an overlap before the checkpoint. The store skips what it has seen."""
        state = _State(**stored)
        if state.cursor is None:
            self._open(state)
        try:
            async for page in self._scanner.scan(state.since, state.cursor):
                yield self._advance(state, page)
        except FeedError as error:
            if not error.transient and state.cursor is not None:
                state.cursor = None
                yield state.step()
            raise

    def _open(self, state: _State) -> None:
        state.opened_at = self._clock()
        if state.checkpoint is None:
            now, start = to_nanoseconds(state.opened_at), self._config.start
            state.checkpoint = now if start == "now" else min(parse_time(start) or 0, now)
            state.checkpoint_at = state.opened_at
            state.settled = 0 if start == "now" else state.checkpoint - 1
        state.since = max(state.checkpoint - to_nanoseconds(self._config.overlap_seconds), state.settled, 0)
        state.newest = 0

    def _advance(self, state: _State, page: Page) -> Step:
        now = to_nanoseconds(self._clock())
        records = [self._reader.version(item, now) for item in page.items]
        state.named = state.named or self._reader.require_names(page.items, records)
        times = (record.version.time or 0 for record in records if not record.version.future)
        state.newest, state.cursor = max((state.newest, *times)), page.cursor

        # Starting from now, the first run only learns what the overlap holds. The gap at its end covers that.
        silent = state.owed is not None and self._config.start == "now"
        if page.last:
            self._close(state)
            if silent:
                self._allow_for_slow_clock(state, page)
        gap = None
        if page.last or not silent:
            gap, state.owed = state.owed, None
        return state.step(
            records=records,
            silent=silent,
            gap=gap,
            cursor_expired=page.cursor_expired,
            fresh_as_of=state.opened_at if page.last else None,
        )

    def _close(self, state: _State) -> None:
        assert state.checkpoint is not None
        if state.opened_at >= state.checkpoint_at + self._config.overlap_seconds + _SETTLE_MARGIN_SECONDS:
            # Whatever was dated up to the checkpoint had a whole overlap to show up before this run began.
            unit = self._scanner.unit
            state.settled = state.checkpoint // unit * unit + unit
        # Never past the run's start: a long run may have passed a place where a late write then appeared.
        newest = min(state.newest, to_nanoseconds(state.opened_at))
        if newest > state.checkpoint:
            state.checkpoint, state.checkpoint_at = newest, self._clock()

    def _allow_for_slow_clock(self, state: _State, page: Page) -> None:
        """The first checkpoint is the only one read from our clock, which may be ahead of the upstream's."""
        assert state.checkpoint is not None
        with suppress(ValueError, OverflowError):
            theirs = parsedate_to_datetime(page.reply.response.headers.get("date", "")).timestamp()
            if theirs < self._clock() - _SETTLE_MARGIN_SECONDS:
                state.checkpoint = min(state.checkpoint, int(theirs) * SECOND)
                state.checkpoint_at, state.settled = self._clock(), 0
