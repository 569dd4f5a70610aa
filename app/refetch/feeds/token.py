"""The engine for feeds whose upstream issues the position."""

import math
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any

from refetch.core.paths import getter
from refetch.core.source import Reason, Step
from refetch.feeds.errors import FeedError
from refetch.feeds.pages import Pages, Trail, as_token, describe
from refetch.feeds.records import RecordReader
from refetch.feeds.upstream import Reply, Upstream


@dataclass
class _State:
    owed: Reason | None = None  # the gap to commit with the next checkpoint
    named: bool = False  # the id path has worked at least once
    checkpoint: str | None = None
    cursor: str | None = None
    opened_at: float | None = None  # kept with the cursor, since a window can span a restart

    def step(self, **parts: Any) -> Step:
        return Step(dict(vars(self)), **parts)

    def close_window(self) -> None:
        self.cursor = self.opened_at = None


class TokenFeed:
    def __init__(self, upstream: Upstream) -> None:
        self._upstream, self._config = upstream, upstream.config
        self._pages, self._reader = Pages(upstream), RecordReader(upstream.config)

    async def run(self, stored: Mapping[str, Any]) -> AsyncIterator[Step]:
        """Reads one window to its end, recovering on the way where the upstream refuses a token."""
        state = _State(**stored)
        try:
            async for step in self._read(state):
                yield step
        except FeedError as error:
            if not error.transient and state.cursor is not None:
                state.close_window()
                yield state.step()
            raise

    async def _read(self, state: _State) -> AsyncIterator[Step]:
        errors = self._config.errors
        trail = Trail(state.cursor, state.checkpoint)
        restarted = renewed = False  # each once a run, so that repeats wait for the poller's backoff
        while True:
            if state.opened_at is None:
                state.opened_at = self._upstream.clock()
            reply = await self._pages.get(self._query(state), state.cursor)

            if state.cursor is not None and reply.matches(errors.cursor_expired):
                state.close_window()
                yield state.step(cursor_expired=True)
                if restarted:
                    raise FeedError(f"the cursor expired twice in one poll: {reply.error}")
                restarted, trail = True, Trail()
                continue

            if state.checkpoint is not None and (lost := await self._lost(state, reply)):
                if renewed:
                    raise FeedError(f"a checkpoint was refused as soon as it was issued: {reply.error or lost}")
                state.owed, state.checkpoint = lost, None
                state.close_window()
                trail = Trail()
                continue

            step = await self._advance(state, reply, trail)
            yield step
            if step.fresh_as_of is not None:
                return
            renewed = renewed or step.gap is not None

    def _query(self, state: _State) -> list[tuple[str, str]]:
        """Never both tokens."""
        token = state.checkpoint or self._config.start_tokens.get(self._start(state))
        return [(self._config.checkpoint_param, token)] if token and state.cursor is None else []

    def _start(self, state: _State) -> str:
        return self._config.start if state.owed in ("source_started", "source_changed") else "now"

    async def _advance(self, state: _State, reply: Reply, trail: Trail) -> Step:
        items = self._pages.items(reply)
        records = [self._reader.event(item, state.checkpoint) for item in items]
        state.named = state.named or self._reader.require_names(items, records)
        silent = state.owed is not None and self._start(state) == "now"

        if (cursor := self._pages.cursor(reply)) is not None:
            trail.follow(cursor)
            state.cursor = cursor
            return state.step(records=records, silent=silent)

        path = self._config.fields.checkpoint
        checkpoint = as_token(getter(path)(reply.json), "fields.checkpoint")
        if checkpoint is None:
            raise FeedError(
                f"a page has neither a checkpoint at `fields.checkpoint` ({path}) nor a next page at "
                f"`{self._pages.setting}`. It {describe(reply.json)}"
            )
        ends_at = self._config.ends_at
        if ends_at == "checkpoint" and state.cursor is None:
            await self._pages.confirm_end(self._query(state), reply)
        goes_on_from = {"checkpoint": math.inf, "empty_page": 1, "short_page": self._config.page_size}[ends_at]
        more = self._pages.has_more(reply) or len(items) >= goes_on_from
        if more:
            trail.follow(checkpoint)
        state.checkpoint, state.cursor = checkpoint, None
        if more and silent:  # still on the way to the present
            return state.step(records=records, silent=True)
        # A new checkpoint is tried at once, so that one which doesn't work never looks like a recovery.
        gap, state.owed = state.owed, None
        if more or gap is not None:
            return state.step(records=records, silent=silent, gap=gap)
        opened_at = state.opened_at
        state.close_window()
        return state.step(records=records, fresh_as_of=opened_at)

    async def _lost(self, state: _State, reply: Reply) -> Reason | None:
        """Why the checkpoint can't be continued from, if it can't."""
        if reply.matches(self._config.errors.checkpoint_expired):
            return "checkpoint_expired"
        if reply.matches(self._config.errors.checkpoint_invalid):
            return "checkpoint_invalid"
        check = self._config.reset_check
        if check is None or not str(state.checkpoint).isdecimal() or self._pages.items(reply):
            return None
        head = getter(check.head)((await self._upstream.get(self._upstream.resolve(check.url))).ok())
        return "checkpoint_invalid" if type(head) is int and int(str(state.checkpoint)) > head else None
