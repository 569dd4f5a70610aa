"""What is stored about a source, and the rules by which it moves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from refetch.core.backoff import doubling
from refetch.core.changes import Record

Reason = Literal[
    "source_started",
    "source_changed",
    "checkpoint_expired",
    "checkpoint_invalid",
    "unreadable_record",
    "retention",
    "backlog",
    "restored",
    "subscription_changed",
    "manual",
]

# With the dispatcher's half-second tick, a sweep starts at most 5 s into a long window.
WINDOW_HOLD_SECONDS = 4.5
_GAP_STREAK_SECONDS = 600


class Step(NamedTuple):
    """A page of a feed and the position after it, which are committed together."""

    feed: Mapping[str, Any]
    records: Sequence[Record] = ()
    silent: bool = False  # remembered but not announced, since the gap that follows covers them
    floor: int | None = None  # the time that this run asked from
    gap: Reason | None = None
    cursor_expired: bool = False
    fresh_as_of: float | None = None  # set on the last step of a window: when the window was opened


@dataclass(slots=True)
class Source:
    """A source's row. Writers change it under the row's lock; readers hold snapshots."""

    name: str
    identity: str  # a digest of the settings that a position is only valid for
    configured: bool  # some running replica has it in its config
    presentation: Mapping[str, Any]  # stored, so that every replica composes the same messages
    feed: Mapping[str, Any]  # the engine's checkpoint and cursor, and the gap it owes until it has one

    # The last sequence number given out. It comes from this row and not from a database sequence,
    # so that numbers become visible in order and no reader steps over a late one.
    head: int = 0
    # Changes above `ready_seq` belong to a window that has been open since `held_since`.
    ready_seq: int = 0
    held_since: float | None = None
    started_seq: int = 0  # rows up to here are from before the source was last started anew
    changed_at: float = 0.0  # never goes back, so the outbox's times are in sequence order

    # Every change that the feed showed at `fresh_as_of` is at or below `fresh_seq`.
    fresh_seq: int = 0
    fresh_as_of: float | None = None
    # The same pair from before the head last moved, for subscriptions that are one step behind.
    prior_seq: int = 0
    prior_fresh_as_of: float | None = None

    # A position below either watermark gets `source.resync`.
    gap_seq: int = 0
    pruned_seq: int = 0
    pruned_at: float = 0.0  # when the last pruned row had changed
    gap_reason: Reason | None = None
    gap_at: float = 0.0
    gap_streak: int = 0
    held_gap: Reason | None = None  # waits out its backoff; freshness stands still meanwhile

    # A remembered record may be forgotten once two windows have not shown it and it lies below the floor.
    window: int = 0
    window_used: bool = False
    floor: int | None = None

    events: int = 0
    last_error: str | None = None
    recovery_reason: str | None = None
    recovery_at: float | None = None
    poll_requests: int = 0

    baseline: str | None = None  # the active generation
    baseline_seq: int = 0
    baseline_at: float = 0.0
    baseline_requested: bool = False
    baseline_error: str | None = None
    drift: int | None = None

    @property
    def state(self) -> Literal["starting", "ok", "failing"]:
        if self.last_error is not None:
            return "failing"
        return "starting" if self.fresh_as_of is None else "ok"

    @property
    def watermark(self) -> int:
        return max(self.gap_seq, self.pruned_seq)

    @property
    def baseline_usable(self) -> bool:
        """Whether replaying from the active baseline makes it current."""
        return self.baseline is not None and self.baseline_seq >= self.watermark

    def sweep_head(self, now: float) -> int:
        """How far a sweep that starts now may go. Waiting for a window's end merges its repeats."""
        holding = self.held_since is not None and 0 <= now - self.held_since < WINDOW_HOLD_SECONDS
        return self.ready_seq if holding else self.head

    def fresh_at(self, seq: int) -> float | None:
        """How fresh a subscriber is that has been told of everything up to `seq`."""
        if seq >= self.fresh_seq:
            return self.fresh_as_of
        return self.prior_fresh_as_of if seq >= self.prior_seq else None

    def hold(self, now: float) -> None:
        if self.held_since is None and self.head > self.ready_seq:
            self.held_since = now

    def release(self) -> None:
        self.ready_seq, self.held_since = self.head, None

    def complete_window(self, opened_at: float, floor: int | None) -> None:
        self.release()
        self.last_error, self.floor = None, floor
        if self.window_used:
            self.window, self.window_used = self.window + 1, False
        if self.held_gap is None:
            if self.head != self.fresh_seq:
                self.prior_seq, self.prior_fresh_as_of = self.fresh_seq, self.fresh_as_of
            self.fresh_seq, self.fresh_as_of = self.head, opened_at

    def gap_due_at(self, reason: Reason) -> float:
        return self.gap_at + doubling(self.gap_streak) if reason == self.gap_reason else 0.0

    def note_gap(self, reason: Reason, now: float) -> None:
        """Raises a gap, or holds it back if gaps keep coming for this reason."""
        if now < self.gap_due_at(reason):
            self.held_gap = reason
        else:
            self.raise_gap(reason, now)

    def raise_gap(self, reason: Reason, now: float) -> None:
        repeated = reason == self.gap_reason and now - self.gap_at < _GAP_STREAK_SECONDS
        self.gap_streak = self.gap_streak + 1 if repeated else 1
        self.head += 1
        self.gap_seq, self.gap_reason, self.gap_at, self.held_gap = self.head, reason, now, None
        self.release()
        if reason != "source_started":
            self.note_recovery(reason, now)

    def note_recovery(self, reason: str, now: float) -> None:
        self.recovery_reason, self.recovery_at = reason, now
