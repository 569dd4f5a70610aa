"""A subscription's delivery progress, and how answers, edits and replays change it.

Messages are stored before they are sent, in the subscription's window. They may be answered in any order. But they
leave the window in order, and only then do they move a position. So no position is ever past an unanswered message.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from refetch.core.backoff import retry_delay
from refetch.core.message.messages import Body
from refetch.core.source.state import Source
from refetch.core.subscription.position import History, Position
from refetch.core.subscription.spec import Subscription

Mode = Literal["active", "paused", "disabled"]
State = Literal["active", "failing", "paused", "disabled"]

SKEW_SECONDS = 5.0  # A time up to this far in the future may come from another replica's clock, so it is accepted.
_WORTH_NOTING_SECONDS = 10.0  # Smaller changes in freshness are not worth a write.


class Message(NamedTuple):
    """A body that is ready to deliver. `key` is its idempotency key."""

    key: str
    body: Body
    source: str | None
    then: Position | None  # The position in `source` once this message is acknowledged.
    waits: bool = False  # It may be sent only when every earlier message about its source has been accepted.
    accepted_at: float | None = None  # Set if it was accepted before an earlier message. Its body is then empty.


class Attempt(NamedTuple):
    """The outcome of one attempt to deliver a message. `key` is the message's idempotency key."""

    key: str
    type: str
    resources: int
    at: float
    duration: float
    status: int | None
    error: str | None  # None when delivered
    reply: str = ""
    retry_after: float | None = None


@dataclass(slots=True)
class Progress:
    """The part of a subscription that its worker writes."""

    subscription_id: str
    # A write succeeds only if `fence` and `step` both match the stored row. `fence` changes with every takeover and
    # every edit. `step` counts the saves.
    fence: int
    step: int = 0
    mode: Mode = "active"
    # By source, in round-robin order: the source that was served last is at the end.
    positions: dict[str, Position] = field(default_factory=dict)
    # Oldest first, but for resyncs. A message is committed before it is first sent, and keeps its key and body until it
    # is accepted.
    window: list[Message] = field(default_factory=list)
    failures: int = 0
    retry_at: float = 0.0
    last_error: str | None = None
    test_due: bool = False  # A test message was requested, and has not yet been composed.
    attempts: int = 0
    delivered: int = 0

    @property
    def spoke_at(self) -> float:
        """When the last acknowledged message about any source was sent, or 0."""
        return max((position.spoke_at for position in self.positions.values()), default=0.0)

    @property
    def swept_at(self) -> float:
        return max((position.swept_at for position in self.positions.values()), default=0.0)

    def copy(self) -> "Progress":
        return replace(self, positions=dict(self.positions), window=list(self.window))

    def position(self, source: str) -> Position:
        """The position in a source. One newer than the subscription starts at 0, which leads to a resync."""
        return self.positions.get(source) or Position()

    def last_message(self, source: str) -> Message | None:
        """The newest message in the window that is about this source."""
        for message in reversed(self.window):
            if message.source == source:
                return message
        return None

    def position_after_window(self, source: str) -> Position:
        """The position once the whole window is accepted. The source's next message is composed from here."""
        last = self.last_message(source)
        return last.then if last and last.then else self.position(source)

    def set_position_after_window(self, source: str, position: Position) -> None:
        """Makes a move that needs no message, such as past filtered rows. It takes effect in its turn."""
        if last := self.last_message(source):
            self.window[self.window.index(last)] = last._replace(then=position)
        else:
            self.positions[source] = position

    def add(self, message: Message) -> None:
        """A resync that follows no message of its source goes first, since it is costly for a subscriber to get twice.

        Behind another source's message, it would be composed again whenever that one was.
        """
        source = message.source
        goes_first = message.body.type == "source.resync" and source is not None and not self.last_message(source)
        self.window.insert(0 if goes_first else len(self.window), message)

    def sendable(self) -> list[Message]:
        """The unaccepted messages that may be in flight together. After a failure, that is only the oldest."""
        if self.failures:
            return self.window[:1]
        found, sources = list[Message](), set[str | None]()
        for message in self.window:
            if message.accepted_at is None:
                if not (message.waits and message.source in sources):
                    found.append(message)
                sources.add(message.source)
        return found

    def settle(self, attempts: Sequence[Attempt]) -> int:
        """Applies the outcomes of attempts, and returns how many changes the positions have moved past.

        If any of them failed, they must be all that were in flight. They then count as one failure, which no success
        among them clears. An attempt at a message that has left the window is passed over.
        """
        by_key, failed, too_large, any_accepted = {one.key: one for one in attempts}, [], None, False
        for index, message in enumerate(self.window):
            if (attempt := by_key.get(message.key)) is None or message.accepted_at is not None:
                continue
            if attempt.error is None:
                key, body, source, then, waits, _ = message
                self.window[index] = Message(key, Body(body.type, b"", body.resources), source, then, waits, attempt.at)
                self.delivered, any_accepted = self.delivered + 1, True
            elif attempt.status == 413 and message.source is not None and message.body.resources > 1:
                too_large = too_large or message
            else:
                failed.append((message, attempt))
        changes = self._move_past_accepted()
        if too_large is not None:
            self._split(too_large)
        if failed:
            self._count_failure(failed)
        elif any_accepted or too_large:
            self.failures, self.retry_at, self.last_error = 0, 0.0, None
        return changes

    def _move_past_accepted(self) -> int:
        changes = 0
        while self.window and (accepted_at := self.window[0].accepted_at) is not None:
            _, body, source, then, _, _ = self.window.pop(0)
            if source is not None and then is not None:
                # Popping moves the source to the end of the round-robin order.
                before = self.positions.pop(source, None) or Position()
                history = before.history._replace(start=0) if body.type == "source.resync" else before.history
                self.positions[source] = then._replace(spoke_at=accepted_at, history=history)
                changes += max(0, then.seq - before.seq) if body.resources else 0
        return changes

    def _split(self, message: Message) -> None:
        """Has a message that was too large composed again in smaller batches, and with it all later ones."""
        assert message.source is not None
        self._drop_from(self.window.index(message))
        position = self.position_after_window(message.source)
        self.set_position_after_window(message.source, position.with_limit((message.body.resources + 1) // 2))

    def _count_failure(self, failed: Sequence[tuple[Message, Attempt]]) -> None:
        message, oldest = failed[0]
        attempts = [attempt for _, attempt in failed]
        gone = next((attempt for attempt in attempts if attempt.status == 410), None)
        self.failures += 1
        self.last_error = (gone or oldest).error
        failed_at = max(attempt.at + attempt.duration for attempt in attempts)
        retry_after = max((one.retry_after for one in attempts if one.retry_after is not None), default=None)
        self.retry_at = failed_at + retry_delay(self.failures, retry_after)
        if message.source is not None:
            self.positions[message.source] = self.position(message.source)._replace(failed_at=failed_at)
        if gone:
            self.mode = "disabled"

    def set_back(self, seconds: float) -> None:
        """Moves stored times back after the clock has jumped back, so that each wait keeps its length."""
        self.retry_at = max(0.0, self.retry_at - seconds)
        for name, position in self.positions.items():
            times = (max(0.0, time - seconds) for time in (position.swept_at, position.spoke_at, position.failed_at))
            swept_at, spoke_at, failed_at = times
            self.positions[name] = position._replace(swept_at=swept_at, spoke_at=spoke_at, failed_at=failed_at)

    def end_future_waits(self, now: float) -> None:
        """A wait that began in the future shows that the clock went back. How much is left is unknown, so it ends."""
        latest = now + SKEW_SECONDS
        for name, position in self.positions.items():
            if position.failed_at > latest:
                self.retry_at = min(self.retry_at, now)
                self.positions[name] = position = position._replace(failed_at=0.0)
            if position.spoke_at > latest:
                self.positions[name] = position._replace(spoke_at=0.0)

    def withdraw(self, is_unwanted: Callable[[Message], bool]) -> None:
        """Drops the first such message, and the failures if it is the oldest. All later ones are composed again."""
        for index, message in enumerate(self.window):
            if is_unwanted(message):
                self._drop_from(index)
                if index == 0:
                    self._clear_failures()
                    self.retry_at = 0.0
                return

    def forget_source(self, name: str) -> None:
        self.withdraw(lambda message: message.source == name)
        self.positions.pop(name, None)

    def replace_window(self, message: Message) -> None:
        self._drop_from(0)
        self.window.append(message)

    def restart(self) -> None:
        """Drops the messages and the sweeps, so that a late answer can't undo what comes next."""
        self._drop_from(0)
        self.retry_at = 0.0
        self.positions = {name: position.without_sweep() for name, position in self.positions.items()}

    def _drop_from(self, index: int) -> None:
        for _, _, source, then, _, accepted_at in self.window[index:]:
            if accepted_at is not None and source is not None and then is not None:
                reached = then.sweep.head if then.sweep else then.seq
                self.positions[source] = self.position(source).cut_short_at(reached)
        del self.window[index:]

    def stop(self, mode: Mode, sources: Mapping[str, Source]) -> None:
        self.mode = mode
        for name, position in self.positions.items():
            if name in sources:  # It may have been deleted.
                self.positions[name] = position._replace(fresh_as_of=position.freshness(sources[name]))

    def note_freshness(self, sources: Mapping[str, Source]) -> None:
        """Copies the sources' freshness into the positions, before a pull returns with no message.

        A source keeps its freshness for only its last two heads, so it may have lost this value by the next pull.
        """
        for name, position in self.positions.items():
            known = position.freshness(sources[name]) if name in sources else None
            if known is not None and abs(known - (position.fresh_as_of or 0)) > _WORTH_NOTING_SECONDS:
                self.positions[name] = position._replace(fresh_as_of=known)

    def resume(self) -> None:
        self.mode, self.retry_at = "active", 0.0
        if not self.failures:
            self.last_error = None

    def replay(self, source: str, seq: int, *, from_baseline: bool) -> None:
        """Rewinds the position in a source to `seq`.

        Failures still count, since a replay does not fix the subscriber.
        """
        # A subscriber may request the replay from inside its `baseline.ready` handler. The request then counts as its
        # answer to that message.
        if from_baseline and any((one.source, one.body.type) == (source, "baseline.ready") for one in self.window[:1]):
            self._clear_failures()
        self.restart()
        position = self.position(source).rewound(seq)
        baseline_due = position.baseline_due and not from_baseline
        self.positions[source] = position._replace(replaying=True, baseline_due=baseline_due, swept_at=0.0)

    def follow_edit(self, was: Subscription, now: Subscription, sources: Mapping[str, Source]) -> None:
        old, new, before, after = was.spec, now.spec, was.batch_format, now.batch_format
        if (before, old.sources, old.target) != (after, new.sources, new.target):
            # There may be nothing left to send, and then no success would ever clear the failures.
            self._clear_failures()
            self.restart()
        wanted = {"source.heartbeat": new.heartbeat_seconds, "baseline.ready": new.baselines}
        self.withdraw(lambda message: not wanted.get(message.body.type, True))
        self.retry_at = 0.0  # the edit may be the fix
        wider = after.filter.is_wider_than(before.filter)
        for name, source in sources.items():
            if not new.follows(name):
                self.positions.pop(name, None)
                continue
            if name in self.positions and after.filter != before.filter:
                self.positions[name] = self.positions[name].refiltered()
            if source.head and (wider or not old.follows(name)):
                # Changes that the old settings left out were never announced, so a resync is needed. `refiltered` tells
                # a trace up to where other settings may have applied.
                reached = self.position(name).history.refiltered if old.follows(name) else source.head
                history = History(start=0, refiltered=reached)
                self.positions[name] = Position(seq=source.head, resync="subscription_changed", history=history)

    def _clear_failures(self) -> None:
        """A disabled subscription keeps its error until it is resumed."""
        self.failures = 0
        if self.mode != "disabled":
            self.last_error = None


def for_heartbeats(subscription: Subscription, progress: Progress, now: float) -> Subscription:
    """The subscription to time heartbeats by.

    They are timed from `created_at` at the earliest. If the clock has gone back past that, it is replaced by 0, so that
    heartbeats don't stop.
    """
    if subscription.spec.heartbeat_seconds is None:
        return subscription
    earliest = min([now, *(position.spoke_at for position in progress.positions.values() if position.spoke_at)])
    return subscription if subscription.created_at <= earliest + SKEW_SECONDS else replace(subscription, created_at=0.0)


def state_of(mode: Mode, failures: int) -> State:
    return "failing" if mode == "active" and failures else mode
