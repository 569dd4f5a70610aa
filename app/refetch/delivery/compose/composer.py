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
from refetch.core.subscription.progress import Message, Position, Progress, Repeat, Sweep
from refetch.core.subscription.spec import Subscription
from refetch.delivery.compose import repeats
from refetch.delivery.compose.batches import Batches
from refetch.delivery.compose.repeat_delay import RepeatDelays
from refetch.store.changes import outbox
from refetch.store.db.database import Database
from refetch.store.source import baselines
from refetch.store.source.source_cache import SourceCache

NEVER = math.inf
_CHANGES_FIRST_SECONDS = 2
_STARTS: tuple[Reason, ...] = ("source_started", "source_changed")


class Composer:
    """Builds a subscription's next message, for push, pull and stream delivery alike."""

    def __init__(self, database: Database, source_cache: SourceCache, clock: Clock, relay_url: str) -> None:
        self._database, self._source_cache, self._clock, self._relay_url = database, source_cache, clock, relay_url
        self.batches = Batches(database, clock)
        self.repeat_delays = RepeatDelays(clock)
        source_cache.listeners.append(self.repeat_delays.check_clock)

    async def compose(self, subscription: Subscription, progress: Progress) -> float:
        """Sets `progress.message` if there is something to send, and moves positions past filtered rows.

        If there is nothing, returns the time at which something will be due, or NEVER. The caller saves `progress`.
        """
        if progress.test_due:
            body = messages.subscription_test(subscription.id, self._clock())
            progress.message, progress.test_due = Message(new_idempotency_key(), body, None, None), False
            return NEVER
        sources, due_at = self._source_cache.sources, NEVER
        for name in [*(name for name in sources if name not in progress.positions), *progress.positions]:
            if name in sources and subscription.spec.follows(name):
                due_at = min(due_at, await self.announce(subscription, progress, source := sources[name]))
                if progress.message is None:
                    due_at = min(due_at, self._heartbeat(subscription, progress, source))
                if progress.message is not None:
                    break
        return due_at

    async def supersede(self, subscription: Subscription, progress: Progress) -> None:
        """Replaces a message that is about to be sent again with a resync, if one is needed.

        The subscriber may never accept the old message. Nothing is lost, since that message has not moved any position.
        """
        if progress.message is None or progress.message.body.type == "source.resync":
            return
        for source in self._source_cache.sources.values():
            if not subscription.spec.follows(source.name):
                continue
            position = progress.position(source.name)
            reason = position.resync_reason(source)
            if reason or await self._is_too_far_behind(subscription, source, position):
                progress.message = self._resync(subscription, source, position, reason or "backlog")
                return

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

    async def announce(self, subscription: Subscription, progress: Progress, source: Source) -> float:
        """As `compose`, for one source and without heartbeats."""
        spec, position, now = subscription.spec, progress.position(source.name), self._clock()

        def set_message(body: Body, then: Position) -> float:
            progress.message = Message(new_idempotency_key(), body, source.name, then)
            return NEVER

        if reason := position.resync_reason(source):
            progress.message = self._resync(subscription, source, position, reason)
            return NEVER

        wants_baseline = spec.baselines and position.baseline_due and source.baseline_usable
        if wants_baseline and (baseline := await baselines.get(self._database, source.baseline.generation)):
            files = messages.baseline_files(self._relay_url, source.name, baseline.generation, baseline.files)
            body = messages.baseline_ready(source.name, baseline.generation, files, now)
            return set_message(body, position._replace(baseline_due=False))

        seconds = subscription.style.repeat_seconds
        if bool(seconds) != (position.repeat is not None):
            position = progress.positions[source.name] = position._replace(
                repeat=Repeat(position.seq) if seconds else None
            )
        due_at, head, delay = NEVER, source.sweep_head(now), self.repeat_delays.of(seconds)
        may_sweep = head > position.seq and not position.swept_at <= now < position.swept_at + spec.coalesce_seconds
        # New changes go before repeats, but only briefly, so that a busy feed can't starve the repeats.
        while position.sweep is None and now >= repeats.due_at(position, delay) + may_sweep * _CHANGES_FIRST_SECONDS:
            repeated = await repeats.next_repeat(
                self._database, source, position, subscription.batch_format, delay, now
            )
            if repeated.body is not None:
                return set_message(repeated.body, repeated.then)
            position = progress.positions[source.name] = repeated.then

        if position.sweep is None and head > position.seq:
            if not may_sweep:
                due_at = position.swept_at + spec.coalesce_seconds
            elif await self._is_too_far_behind(subscription, source, position):
                progress.message = self._resync(subscription, source, position, "backlog")
                return NEVER
            else:
                repeat = position.repeat and position.repeat._replace(swept_from=position.seq)
                position = progress.positions[source.name] = position._replace(
                    sweep=Sweep(head, source.fresh.as_of),
                    swept_at=now,
                    fresh_as_of=position.freshness(source),
                    repeat=repeat,
                )

        if position.sweep is not None:
            batch = await self.batches.next(source, position.seq, position.sweep, subscription.batch_format)
            if batch is None:
                # Rows were pruned. Refresh the source, so that the next call sends a resync.
                await self._source_cache.run_once()
                return now
            if batch.body is not None:
                return set_message(batch.body, position.after_batch(batch.after))
            position = progress.positions[source.name] = position.after_empty_batch()
            if source.sweep_head(now) > position.seq:  # More changes have come since the sweep began.
                due_at = now

        return min(due_at, max(now, repeats.due_at(position, delay)))

    def _heartbeat(self, subscription: Subscription, progress: Progress, source: Source) -> float:
        if subscription.spec.heartbeat_seconds is None or not source.configured:
            return NEVER
        position, now = progress.position(source.name), self._clock()
        if now < (due_at := position.heartbeat_due_at(subscription)):
            return due_at
        body = messages.heartbeat(source.name, position.freshness(source), now)
        progress.message = Message(new_idempotency_key(), body, source.name, position)
        return NEVER

    async def _is_too_far_behind(self, subscription: Subscription, source: Source, position: Position) -> bool:
        limit = subscription.spec.resync_above
        if limit is None or position.replaying or source.head - position.seq <= limit:
            return False
        return await outbox.count_pending(self._database, source, position, subscription.batch_format.filter) > limit
