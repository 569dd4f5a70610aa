"""How far a subscription has come in one source.

Changes have sequence numbers, and a source's head is its highest. A repeat is a second announcement of a change, sent
after a delay in case a cache stored an old copy after the first.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from refetch.core.source.state import Reason, Source
from refetch.core.subscription.spec import Subscription


class Sweep(NamedTuple):
    """One pass over the outbox that sends, in batches, the changes between a position and `head`."""

    head: int
    fresh_as_of: float | None  # The source's freshness when the sweep began. Only its last message carries this.
    after: int = 0  # Rows whose `first_seq` is at most this have been sent or filtered out.
    limit: int | None = None  # a smaller batch, after a 413


class History(NamedTuple):
    """Sequence numbers that record replays and edits, so that a trace can tell whether a change was delivered."""

    # Changes up to here are older than the subscription, and no replay or resync has covered them. None if not
    # recorded.
    start: int | None = None
    # Changes above `told_after`, up to `told_through`, were acknowledged or filtered out before a replay.
    told_after: int = 0
    told_through: int = 0
    cut_short: int = 0  # An abandoned sweep may have delivered some of the changes up to here.
    refiltered: int = 0  # A different filter may have applied to the changes up to here.


class Repeat(NamedTuple):
    """How far the repeats have come. This is a second position, which trails the main one."""

    seq: int  # every change up to here has been announced again, or needn't be
    since: float = 0.0  # Every change that is still to be repeated happened at or after this time. 0 if unknown.
    resync: Reason | None = None  # A resync that is still to be repeated. It covers the changes up to `seq`.
    swept_from: int = 0  # Where the last sweep began. Changes that it announced after the repeat delay need no repeat.
    limit: int | None = None  # a smaller batch, after a 413


class Position(NamedTuple):
    """How far a subscription has come in one source. It is stored as a JSON array, so new fields must go last."""

    seq: int = 0  # every change up to here has been acknowledged or filtered out
    sweep: Sweep | None = None
    fresh_as_of: float | None = None
    resync: Reason | None = None  # A pending resync that concerns only this subscription.
    baseline_due: bool = True
    replaying: bool = False  # A replay was requested, so `resync_above` must not replace it with a resync.
    swept_at: float = 0.0  # When the last sweep began.
    spoke_at: float = 0.0  # When the last acknowledged message about this source was sent.
    failed_at: float = 0.0  # When the wait for `retry_at` began, if the message that failed is from this source.
    history: History = History()
    repeat: Repeat | None = None

    def resync_reason(self, source: Source) -> Reason | None:
        if self.seq < source.gap.seq:
            return source.gap.reason
        return "retention" if self.seq < source.pruned.seq else self.resync

    @property
    def owes_repeat(self) -> bool:
        return self.repeat is not None and (self.repeat.resync is not None or self.repeat.seq < self.seq)

    def repeat_due_at(self, seconds: float) -> float:
        """When there may next be something to repeat."""
        return self.repeat.since + seconds if self.repeat and self.owes_repeat else math.inf

    def heartbeat_due_at(self, subscription: Subscription) -> float:
        return max(self.spoke_at, subscription.created_at) + (subscription.spec.heartbeat_seconds or math.inf)

    def beginning_sweep(self, source: Source, head: int, now: float) -> "Position":
        repeat = self.repeat and self.repeat._replace(swept_from=self.seq)
        sweep = Sweep(head, source.fresh.as_of)
        return self._replace(sweep=sweep, swept_at=now, fresh_as_of=self.freshness(source), repeat=repeat)

    def after_batch(self, after: int | None) -> "Position":
        """The position once a batch is acknowledged. `after` is where the sweep continues, or None at its end."""
        assert self.sweep is not None
        if after is not None:  # nearly every callback comes here, and `_replace` is several times slower
            head, fresh_as_of, _, limit = self.sweep
            return Position(self.seq, Sweep(head, fresh_as_of, after, limit), *self[2:])
        return self._replace(seq=self.sweep.head, sweep=None, fresh_as_of=self.sweep.fresh_as_of, replaying=False)

    def after_empty_batch(self) -> "Position":
        """Ends a sweep whose last rows the filter left out. If it left out all, there is nothing new to repeat."""
        assert self.sweep is not None
        then, told = self.after_batch(None), self.sweep.after or self.owes_repeat
        return then if self.repeat is None or told else then._replace(repeat=Repeat(then.seq))

    def with_limit(self, limit: int) -> "Position":
        """Limits the batch size of the current sweep. With no sweep, the message was a repeat, so it limits those."""
        if self.sweep is not None:
            return self._replace(sweep=self.sweep._replace(limit=limit))
        assert self.repeat is not None
        return self._replace(repeat=self.repeat._replace(limit=limit))

    def without_sweep(self) -> "Position":
        return self.cut_short_at(self.sweep.head if self.sweep and self.sweep.after else 0)._replace(sweep=None)

    def cut_short_at(self, seq: int) -> "Position":
        return self._replace(history=self.history._replace(cut_short=max(self.history.cut_short, seq)))

    def rewound(self, seq: int) -> "Position":
        history = self.history
        if not (self.replaying or self.resync):
            history = history._replace(told_after=history.start or 0, told_through=self.seq)
        if seq >= self.seq:
            return self._replace(history=history)
        history = history._replace(start=history.start and min(history.start, seq))
        return self._replace(seq=seq, fresh_as_of=None, history=history)

    def refiltered(self) -> "Position":
        history = self.history
        reached = max(self.seq, history.told_through, history.cut_short, history.refiltered)
        return self._replace(history=history._replace(refiltered=reached))

    def freshness(self, source: Source) -> float | None:
        known = None if self.resync else source.fresh.at(self.seq)
        return self.fresh_as_of if known is None else known


def freshness(positions: Mapping[str, Position], followed: list[Source]) -> float | None:
    """A subscription is as fresh as its stalest source."""
    known = [(positions.get(source.name) or Position()).freshness(source) for source in followed]
    return None if not known or None in known else min(time for time in known if time is not None)
