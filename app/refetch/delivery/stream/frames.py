"""Composing frames. A frame is the run of events that follows a bookmark, and it is written to a reader at once.

An event's `id` is a bookmark, whose length grows with the number of sources. So a stream of many sources spaces its ids
out, and a reader that reconnects gets the events after its last id again.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from refetch.clock import Clock
from refetch.core.message import messages
from refetch.core.message.messages import Body
from refetch.core.source.state import Source
from refetch.core.subscription import bookmark
from refetch.core.subscription.position import Position
from refetch.core.subscription.progress import Message, Progress
from refetch.core.subscription.spec import Subscription
from refetch.delivery.compose.composer import NEVER, Composer
from refetch.delivery.stream.clock_jumps import ClockJumps
from refetch.store.source.source_cache import SourceCache

HEARTBEAT_SECONDS = 2.0
_COMMENT = b":\n\n"
# A source takes 10 to 30 bytes of a compressed id, so ids add at most 15% to the events between them.
_ID_SPACING_BYTES_PER_SOURCE = 200


@dataclass(frozen=True, slots=True)
class ReaderPosition:
    """Readers with equal positions can be sent the same frame."""

    bookmark: str
    beat: int  # The number of the last heartbeat interval for which heartbeats were sent.
    marks: Mapping[str, str] = field(compare=False)  # Each source's part of the bookmark, by name.

    @property
    def id_spacing(self) -> int:
        """How many bytes of events are sent for each id."""
        sources = len(self.marks)
        return 0 if sources <= bookmark.FEW_SOURCES else sources * _ID_SPACING_BYTES_PER_SOURCE


@dataclass(frozen=True)
class Frame:
    events: bytes  # Empty if the bookmark only moved past changes that the filter leaves out.
    then: ReaderPosition
    fresh_as_of: Mapping[str, float]  # by source, where it is known
    bytes_without_id: int = 0  # The size of the last events, if no id covers them.
    last_event_start: int = 0  # Where the last of those begins in `events`.

    @cached_property
    def events_with_last_id(self) -> bytes:
        """The same events, for a reader that is due an id."""
        start = self.last_event_start
        return self.events[:start] + _id_line(self.then.bookmark) + self.events[start:]


class _Check(NamedTuple):
    """What came of asking the composer what follows a mark, in one snapshot of a source."""

    source: Source
    body: Body | None
    mark: str  # This and the next two fields are as they will be once `body` is sent.
    position: Position
    fresh_as_of: float | None
    due_at: float  # When to ask again, if the source has not changed by then.


class Frames:
    """Composes the frames of one stream."""

    def __init__(
        self, subscription: Subscription, composer: Composer, source_cache: SourceCache, clock: Clock, jumps: ClockJumps
    ) -> None:
        self._subscription, self._composer = subscription, composer
        self._source_cache, self._clock, self._jumps = source_cache, clock, jumps
        self._beat_seconds = subscription.spec.heartbeat_seconds or HEARTBEAT_SECONDS
        # The last check of each source that found nothing to do. A change in one source wakes the whole stream, and
        # these spare it from checking all the others. They last for one heartbeat interval, as the clock may be set.
        self._idle: dict[str, _Check] = {}
        self._idle_beat = self._beat()

    def opening(self, text: str) -> Frame:
        """The heartbeats that begin a connection from this bookmark."""
        subscription, sources = self._subscription, self._source_cache.sources
        positions = bookmark.read(subscription, text, sources)
        marks = bookmark.write_marks(subscription, positions, sources)
        at = ReaderPosition(bookmark.join(subscription, marks), self._beat(), marks)
        fresh_as_of = {name: time for name, one in positions.items() if (time := one.freshness(sources[name]))}
        return Frame(self._heartbeats(at.bookmark, positions, sources) or _COMMENT, at, fresh_as_of)

    async def after(self, at: ReaderPosition) -> tuple[Frame, float]:
        """The next frame, and the time at which more will be due.

        It has at most one message from each source, so that none can starve another, and then any heartbeats.
        """
        subscription, sources = self._subscription, bookmark.followed(self._subscription, self._source_cache.sources)
        if self._idle_beat != self._beat():
            self._idle, self._idle_beat = {}, self._beat()
        marks = {name: mark for name, mark in at.marks.items() if name in sources}
        checks, now = dict[str, _Check](), self._clock()
        events, bytes_without_id, last_event_start = bytearray(), 0, 0
        for name, source in sources.items():
            check, mark = self._idle.get(name), marks.get(name)
            if check is None or check.source is not source or check.mark != mark or check.due_at <= now:
                check = await self._check(source, mark)
            checks[name], marks[name] = check, check.mark
            if check.body is not None:
                event, last_event_start = _data_line(check.body), len(events)
                bytes_without_id += len(event)
                if bytes_without_id >= at.id_spacing:
                    events += _id_line(bookmark.join(subscription, marks))
                    bytes_without_id = 0
                events += event

        then = ReaderPosition(bookmark.join(subscription, marks), self._beat(), marks)
        if then.beat != at.beat:
            positions = {name: check.position for name, check in checks.items()}
            heartbeats = self._heartbeats(then.bookmark, positions, sources)
            events += heartbeats or _COMMENT
            bytes_without_id = 0 if heartbeats else bytes_without_id
        fresh_as_of = {name: check.fresh_as_of for name, check in checks.items() if check.fresh_as_of}
        due_at = min((check.due_at for check in checks.values()), default=NEVER)
        return Frame(bytes(events), then, fresh_as_of, bytes_without_id, last_event_start), due_at

    def seconds_until_heartbeats(self, at: ReaderPosition) -> float:
        return (at.beat + 1) * self._beat_seconds - self._clock.steady()

    async def _check(self, source: Source, mark: str | None) -> _Check:
        subscription, name = self._subscription, source.name
        progress = Progress(subscription.id, fence=0, positions={name: bookmark.read_mark(mark, source)})
        news = await self._composer.announce(subscription, progress, source)
        if isinstance(news, Message):
            assert news.then is not None
            body, position, due_at = news.body, news.then, NEVER
            if self._jumps.is_ambiguous(position.fresh_as_of):
                body = messages.without_freshness(body)
        else:
            body, position, due_at = None, progress.positions[name], news
        new_mark = bookmark.write_mark(subscription, position, source)
        check = _Check(source, body, new_mark, position, position.freshness(source), due_at)
        # Below the head there are changes that are held back, and the composer does not say for how long.
        if body is None and new_mark == mark and position.seq == source.head:
            self._idle[name] = check
        return check

    def _beat(self) -> int:
        return int(self._clock.steady() // self._beat_seconds)

    def _heartbeats(self, text: str, positions: Mapping[str, Position], sources: Mapping[str, Source]) -> bytes:
        """Only the first has an `id`, since the others would have the same."""
        events = b"".join(
            _data_line(messages.heartbeat(name, self._claim(position, sources[name]), self._clock()))
            for name, position in positions.items()
            if sources[name].configured and not position.resync_reason(sources[name])
        )
        return events and _id_line(text) + events

    def _claim(self, position: Position, source: Source) -> float | None:
        fresh_as_of = position.freshness(source)
        return None if self._jumps.is_ambiguous(fresh_as_of) else fresh_as_of


def _id_line(text: str) -> bytes:
    return b"id: %s\n" % bookmark.event_id(text).encode()


def _data_line(body: Body) -> bytes:
    """This also ends the event. A body is one line, since JSON escapes every line break."""
    return b"data: %s\n\n" % body.data
