"""A source's stored state, and the rules for updating it.

Each change gets the source's next sequence number, and the head is the last number given out. A subscription's position
is the number up to which it has been told. A sweep is one pass that sends it the changes above that. A gap is a point
at which changes may have been lost, so that subscribers must resync.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from refetch.core.backoff import doubling
from refetch.core.source.changes import Record
from refetch.core.source.listed import ListWrites
from refetch.core.source.total import Total

Reason = Literal[
    "source_started",
    "source_changed",
    "checkpoint_expired",
    "checkpoint_invalid",
    "unreadable_record",
    "incomplete_read",
    "parent_changed",
    "retention",
    "backlog",
    "restored",
    "subscription_changed",
    "unknown_position",
    "manual",
]

# How long changes are held back while a poll is still reading pages. The source cache refreshes every half second, so
# delivery starts at most 5 s into a long read.
HOLD_SECONDS = 4.5
# A deleted source's row stays as a tombstone, with one of these as its identity: the first while other rows remain.
DELETING, DELETED = "deleting", "deleted"
_GAP_STREAK_SECONDS = 600
# These gaps are caused by the upstream's data, so they can recur for ever. Each one empties every cache, so they are
# spaced further apart than others.
_CHRONIC: tuple[Reason, ...] = ("unreadable_record", "incomplete_read")


class Step(NamedTuple):
    """A page of a feed and the feed's state after it, which are committed together."""

    state: Mapping[str, Any]
    records: Sequence[Record] = ()
    silent: bool = False  # The records are remembered but not announced, since a gap follows and covers them.
    floor: int | None = None  # No later read will ask for records from before this time.
    gap: Reason | None = None
    forget: bool = False  # Forget all remembered records, since the upstream may use its event ids again.
    cursor_expired: bool = False
    caught_up: bool = False  # The feed has been read to its end, so changes need not be held back any longer.
    fresh_as_of: float | None = None  # Every change that the feed showed at this time has been read.
    list_writes: ListWrites | None = None
    awaits_commit: bool = False  # The feed reads back what it has written, so it goes on only once this is committed.


@dataclass(slots=True)
class Hold:
    """Holds back the changes above `ready_seq`, which belong to a read that has been going on since `since`."""

    ready_seq: int = 0
    since: float | None = None


@dataclass(slots=True)
class Freshness:
    """Every change that the feed showed at `as_of` is at or below `seq`."""

    seq: int = 0
    as_of: float | None = None
    # The previous `seq` and `as_of`, for subscriptions that have not reached `seq` yet.
    prior_seq: int = 0
    prior_as_of: float | None = None
    interval: float = 0.0  # how old `as_of` gets in normal running

    def at(self, seq: int) -> float | None:
        """How fresh a subscriber is that has been told of everything up to `seq`."""
        if seq >= self.seq:
            return self.as_of
        return self.prior_as_of if seq >= self.prior_seq else None

    def advance(self, head: int, as_of: float) -> None:
        if head != self.seq:
            self.prior_seq, self.prior_as_of = self.seq, self.as_of
        self.seq, self.as_of = head, as_of


@dataclass(slots=True)
class Gap:
    """The last loss of history. A position below `seq` gets `source.resync`."""

    seq: int = 0
    reason: Reason | None = None
    at: float = 0.0
    streak: int = 0
    # The reason for a gap that is postponed until `spacing` has passed. Freshness does not advance meanwhile.
    held: Reason | None = None

    def wait(self, reason: Reason, now: float) -> float:
        """Seconds until another gap may be raised for this reason. It is 0 if the clock has gone back."""
        return max(0.0, self.at + self.spacing - now) if reason == self.reason and now >= self.at else 0.0

    @property
    def spacing(self) -> float:
        return doubling(self.streak, longest=3600 if self.reason in _CHRONIC else 60)


@dataclass(slots=True)
class Pruned:
    """The last outbox row that was deleted for its age. A position below `seq` gets `source.resync`."""

    seq: int = 0
    at: float = 0.0  # when that row had changed


@dataclass(slots=True)
class DeduplicationWindow:
    """Decides when the entries that are kept for deduplication may be deleted.

    A round ends with each complete read that returned records. An entry may go once it was stored before the previous
    round, and its time is missing or before `floor`, the earliest time that a read will ask for.
    """

    round: int = 0
    round_used: bool = False
    floor: int | None = None

    def end_round(self, floor: int | None) -> None:
        self.floor = floor
        if self.round_used:
            self.round, self.round_used = self.round + 1, False


@dataclass(slots=True)
class Reading:
    """How polling is going."""

    # Only the feed interprets this. It is empty until the first step is stored.
    state: Mapping[str, Any] = field(default_factory=dict)
    login: str | None = None  # a digest of the credentials and headers that were last used
    events: int = 0  # how many new records have been read, plus the changes that inbound webhooks named
    error: str | None = None
    recovery_reason: str | None = None
    recovery_at: float | None = None
    poll_requests: int = 0  # how many times a user or an inbound webhook has asked for a poll at once
    requests: int = 0  # how many requests have been made to the upstream
    # Total seconds spent waiting. A wait is added in full when it begins, so nothing need be written during it.
    waited: float = 0.0
    waiting_until: float | None = None
    ignored: Sequence[str] = ()  # fields that were found to change on every read
    notes: Sequence[str] = ()  # what else has been observed of the upstream, as sentences for the status
    polls_answered: int = 0  # what `poll_requests` was when the last poll that has ended began

    def wait_left(self, now: float) -> float:
        """Seconds for which a rate limit or the budget will still hold up polls."""
        return 0.0 if self.waiting_until is None else max(0.0, self.waiting_until - now)

    def waited_so_far(self, now: float) -> float:
        return max(0.0, self.waited - self.wait_left(now))


@dataclass(slots=True)
class BaselineState:
    """The active baseline, and when the next is wanted."""

    generation: str | None = None
    seq: int = 0
    at: float = 0.0
    drift: int | None = None
    pause: float = 0.0  # Seconds between imports, unless the config says otherwise.
    requested: bool = False
    error: str | None = None
    refused: int | None = None  # the `max_records` that the collection was too large for
    missed_edits: Mapping[str, Any] | None = None  # the `MissedEdits` of the last baseline that found any


@dataclass(slots=True)
class Source:
    """A source's row. Writers change it under the row's lock; readers hold snapshots."""

    name: str
    identity: str  # a digest of the settings that a position is only valid for
    configured: bool  # Some running replica has this source in its config.
    # The settings that shape messages. They are stored so that every replica composes the same ones.
    presentation: Mapping[str, Any]

    # The last sequence number given out. It comes from this row and not from a database sequence,
    # so that numbers become visible in order and no reader steps over a late one.
    head: int = 0
    started_seq: int = 0  # rows up to here are from before the source was last started anew
    changed_at: float = 0.0  # never goes back, so the outbox's times are in sequence order
    version: int = 0  # Changes with every write. Two rows have the same version only if they were committed together.

    hold: Hold = field(default_factory=Hold)
    fresh: Freshness = field(default_factory=Freshness)
    gap: Gap = field(default_factory=Gap)
    pruned: Pruned = field(default_factory=Pruned)
    deduplication: DeduplicationWindow = field(default_factory=DeduplicationWindow)
    reading: Reading = field(default_factory=Reading)
    baseline: BaselineState = field(default_factory=BaselineState)
    total: Total = field(default_factory=Total)

    @property
    def state(self) -> Literal["starting", "ok", "failing"]:
        if self.reading.error is not None:
            return "failing"
        return "starting" if self.fresh.as_of is None else "ok"

    @property
    def is_tombstone(self) -> bool:
        return self.identity in (DELETING, DELETED)

    @property
    def has_position(self) -> bool:
        """Whether the feed has stored a position since it was last started anew. The first one comes with a gap."""
        return self.gap.seq > self.started_seq and bool(self.reading.state)

    @property
    def resync_below(self) -> int:
        """The sequence number below which a position needs a resync."""
        return max(self.gap.seq, self.pruned.seq)

    @property
    def baseline_usable(self) -> bool:
        """Whether replaying from the active baseline makes it current."""
        return self.baseline.generation is not None and self.baseline.seq >= self.resync_below

    def sweep_head(self, now: float) -> int:
        """The highest sequence number that a sweep starting now may include.

        Changes from an unfinished read are held back briefly, so that several changes to one resource merge.
        """
        holding = self.hold.since is not None and 0 <= now - self.hold.since < HOLD_SECONDS
        return self.hold.ready_seq if holding else self.head

    def hold_back(self, now: float) -> None:
        if self.hold.since is None and self.head > self.hold.ready_seq:
            self.hold.since = now

    def release(self) -> None:
        """Lets the changes that were held back be delivered."""
        self.hold = Hold(self.head)

    def move_through(self, steps: Sequence[Step]) -> None:
        """Moves the feed's state past steps whose changes are already in the outbox.

        Only the last step may have a `fresh_as_of`.
        """
        self.deduplication.round_used |= any(step.records for step in steps)
        if (last := steps[-1]).fresh_as_of is not None:
            self.mark_fresh(last.fresh_as_of, last.floor)
        self.reading.state = last.state

    def mark_fresh(self, as_of: float, floor: int | None) -> None:
        """Records that every change which the feed showed at `as_of` is in the outbox."""
        self.release()
        self.deduplication.end_round(floor)
        if self.gap.held is None:
            self.fresh.advance(self.head, as_of)

    def note_gap(self, reason: Reason, now: float) -> None:
        """Raises a gap, or postpones it if the last gap had the same reason and was too recent."""
        if self.gap.wait(reason, now):
            self.gap.held = reason
        else:
            self.raise_gap(reason, now)

    def raise_gap(self, reason: Reason, now: float) -> None:
        last = self.gap
        repeated = reason == last.reason and now - last.at < max(_GAP_STREAK_SECONDS, 2 * last.spacing)
        self.head += 1
        self.gap = Gap(self.head, reason, now, last.streak + 1 if repeated else 1)
        self.release()
        if reason != "source_started":
            self.note_recovery(reason, now)

    def note_recovery(self, reason: str, now: float) -> None:
        self.reading.recovery_reason, self.reading.recovery_at = reason, now


class ExpectedState(NamedTuple):
    """The stored state that a feed's next steps continue from. A database failover can lose it and keep the lease."""

    version: int
    head: int
    state: Mapping[str, Any]

    @classmethod
    def of(cls, source: Source) -> "ExpectedState":
        return cls(source.version, source.head, source.reading.state)

    def is_in(self, stored: Source) -> bool:
        """Whether the stored source still has this state.

        A higher head is allowed, since webhooks and other writers raise it without touching the feed's state. The
        states are compared as JSON, which is how they are stored.
        """
        if stored.version == self.version:
            return True
        return stored.head >= self.head and json.dumps(stored.reading.state) == json.dumps(self.state)
