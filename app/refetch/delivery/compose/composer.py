"""Deciding what a subscription is told next: a resync, a baseline offer, a batch of changes, a repeat or a heartbeat.

Changes go out in sweeps, each one pass over the outbox from the subscription's position up to a fixed sequence number.
A repeat announces a change a second time, after a delay.
"""

import math

from refetch.clock import Clock
from refetch.core.message import messages
from refetch.core.message.messages import Body
from refetch.core.message.signing import new_idempotency_key
from refetch.core.source.state import Reason, Source
from refetch.core.subscription.position import Position, Repeat
from refetch.core.subscription.progress import Message, Progress
from refetch.core.subscription.spec import DeliveryStyle, Subscription
from refetch.delivery.compose import repeats
from refetch.delivery.compose.batches import Batches
from refetch.delivery.compose.repeat_delay import RepeatDelays
from refetch.store.changes import outbox
from refetch.store.db.database import Database
from refetch.store.source import baselines
from refetch.store.source.source_cache import SourceCache

NEVER = math.inf
_CHANGES_FIRST_SECONDS = 2
_INVALIDATED = "resources.invalidated"
_STARTS: tuple[Reason, ...] = ("source_started", "source_changed")


class Composer:
    """Builds a subscription's next message, for push, pull and stream delivery alike."""

    def __init__(self, database: Database, source_cache: SourceCache, clock: Clock, relay_url: str) -> None:
        self._database, self._source_cache, self._clock, self._relay_url = database, source_cache, clock, relay_url
        self.batches = Batches(database, clock)
        self.repeat_delays = RepeatDelays(clock)
        source_cache.listeners.append(self.repeat_delays.check_clock)

    async def compose(self, subscription: Subscription, progress: Progress, room: int) -> float:
        """Adds up to `room` messages to the window, and moves positions past filtered rows.

        Returns the time at which more will be due, or NEVER if there is no room for more. The caller saves `progress`.
        """
        window, most = progress.window, len(progress.window) + room
        if room > 0 and progress.test_due:
            body = messages.subscription_test(subscription.id, self._clock())
            window.append(Message(new_idempotency_key(), body, None, None))
            progress.test_due = False
        if len(window) >= most:
            return NEVER
        sources, due_at = self._source_cache.sources, NEVER
        for name in [*(name for name in sources if name not in progress.positions), *progress.positions]:
            if name not in sources or not subscription.spec.follows(name):
                continue
            while isinstance(news := await self._next(subscription, progress, sources[name]), Message):
                progress.add(news)
                if len(window) >= most:
                    return NEVER
            due_at = min(due_at, news)
        return due_at

    async def supersede(self, subscription: Subscription, progress: Progress) -> None:
        """Replaces the messages that are about to be sent again with a resync, if one is needed.

        The subscriber may never accept the old messages. Nothing is lost, since they have not moved any position.
        """
        if not progress.window or progress.window[0].body.type == "source.resync":
            return
        for source in self._source_cache.sources.values():
            if not subscription.spec.follows(source.name):
                continue
            position = progress.position(source.name)
            reason = position.resync_reason(source)
            if reason or await self._is_too_far_behind(subscription, source, position):
                progress.replace_window(self._resync(subscription, source, position, reason or "backlog"))
                return

    async def _next(self, subscription: Subscription, progress: Progress, source: Source) -> Message | float:
        news = await self.announce(subscription, progress, source)
        if isinstance(news, Message) or subscription.spec.heartbeat_seconds is None:
            return news
        if not source.configured or progress.last_message(source.name):
            return news
        position, now = progress.position(source.name), self._clock()
        if now < (due_at := position.heartbeat_due_at(subscription)):
            return min(news, due_at)
        body = messages.heartbeat(source.name, position.freshness(source), now)
        return Message(new_idempotency_key(), body, source.name, position)

    def _resync(self, subscription: Subscription, source: Source, position: Position, reason: Reason) -> Message:
        # Move to the source's latest change. From a lower position, pruning could force one resync after another.
        then = Position(max(source.head, position.seq), fresh_as_of=source.fresh.as_of)
        changed_at, now = max(source.changed_at, source.gap.at), self._clock()
        if reason in _STARTS and not position.replaying and source.gap.seq > source.pruned.seq:
            # Changes after the gap are announced one by one.
            then, changed_at = Position(source.gap.seq), source.gap.at
        delay = self.repeat_delays.of(subscription.style.repeat_seconds)
        repeat = repeats.after_resync(then.seq, reason, changed_at, delay, now)
        body = messages.resync(source, reason, subscription.batch_format, now)
        return Message(new_idempotency_key(), body, source.name, then._replace(repeat=repeat))

    async def announce(self, subscription: Subscription, progress: Progress, source: Source) -> Message | float:
        """The next message about one source, apart from a heartbeat, or else the time at which one will be due.

        The message follows those in the window, and is not added to it. Only batches and repeats are composed while
        the window has a message about the source. Anything else waits until those are accepted.
        """
        spec, style, name, now = subscription.spec, subscription.style, source.name, self._clock()
        last, position = progress.last_message(name), progress.position_after_window(name)

        def message(body: Body, then: Position, *, claims_freshness: bool = False) -> Message:
            waits = style.is_ordered and (claims_freshness or body.type != _INVALIDATED)
            return Message(new_idempotency_key(), body, name, then, waits)

        def move_to(then: Position) -> Position:
            progress.set_position_after_window(name, then)
            return then

        has_ended_a_sweep = position.seq != progress.position(name).seq
        if last and (last.body.type != _INVALIDATED or (style.is_ordered and has_ended_a_sweep)):
            return NEVER
        if reason := position.resync_reason(source):
            return NEVER if last else self._resync(subscription, source, position, reason)

        wants_baseline = spec.baselines and position.baseline_due and source.baseline_usable
        if wants_baseline and (baseline := await baselines.get(self._database, source.baseline.generation)):
            files = messages.baseline_files(self._relay_url, name, baseline.generation, baseline.files)
            body = messages.baseline_ready(name, baseline.generation, files, now)
            return NEVER if last else message(body, position._replace(baseline_due=False))

        if bool(style.repeat_seconds) != (position.repeat is not None):
            position = move_to(position._replace(repeat=Repeat(position.seq) if style.repeat_seconds else None))
        due_at = NEVER
        if position.sweep is None:
            head = source.sweep_head(now)
            is_coalescing = position.swept_at <= now < position.swept_at + spec.coalesce_seconds
            may_sweep = head > position.seq and not is_coalescing
            # New changes go before repeats, but only briefly, so that a busy feed can't starve the repeats.
            while now >= self._repeat_due_at(style, position) + may_sweep * _CHANGES_FIRST_SECONDS:
                delay = self.repeat_delays.of(style.repeat_seconds)
                repeated = await repeats.next_repeat(self._database, source, position, style.batch_format, delay, now)
                if repeated.body is not None:
                    return message(repeated.body, repeated.then)
                position = move_to(repeated.then)
            if head > position.seq and is_coalescing:
                due_at = position.swept_at + spec.coalesce_seconds
            elif may_sweep and last and style.is_ordered:
                return NEVER  # The sweep may name a resource that an unanswered repeat names.
            elif may_sweep and await self._is_too_far_behind(subscription, source, position):
                return NEVER if last else self._resync(subscription, source, position, "backlog")
            elif may_sweep:
                position = move_to(position.beginning_sweep(source, head, now))

        if position.sweep is not None:
            batch = await self.batches.next(source, position.seq, position.sweep, style.batch_format)
            if batch is None:
                # Rows were pruned. Refresh the source, so that the next call sends a resync.
                await self._source_cache.run_once()
                return now
            if batch.body is not None:
                return message(batch.body, position.after_batch(batch.after), claims_freshness=batch.after is None)
            position = move_to(position.after_empty_batch())
            if source.sweep_head(now) > position.seq:  # More changes have come since the sweep began.
                due_at = now

        return min(due_at, max(now, self._repeat_due_at(style, position)))

    def _repeat_due_at(self, style: DeliveryStyle, position: Position) -> float:
        """The delay reads the clocks, and most positions owe no repeat, so it is worked out only for those that do."""
        return repeats.due_at(position, self.repeat_delays.of(style.repeat_seconds)) if position.owes_repeat else NEVER

    async def _is_too_far_behind(self, subscription: Subscription, source: Source, position: Position) -> bool:
        limit = subscription.spec.resync_above
        if limit is None or position.replaying or source.head - position.seq <= limit:
            return False
        return await outbox.count_pending(self._database, source, position, subscription.batch_format.filter) > limit
