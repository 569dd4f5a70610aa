"""Serves one stream to its readers on this replica.

A reader has no queue, only a bookmark: the text that encodes its positions in the sources. After writing a frame of
events, it waits for the frame that follows its bookmark. Readers at the same bookmark share the task that composes that
frame. One that has fallen behind gets its own frames until it catches up with the others.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from refetch.clock import Clock
from refetch.core.message import messages
from refetch.core.message.messages import Body
from refetch.core.source.state import Source
from refetch.core.subscription import bookmark
from refetch.core.subscription.position import Position
from refetch.core.subscription.progress import Message, Progress
from refetch.core.subscription.spec import Subscription
from refetch.core.subscription.stream_readers import StreamReaders
from refetch.delivery.compose.composer import NEVER, Composer
from refetch.loops import log_and_back_off, wait
from refetch.store.source.source_cache import SourceCache

HEARTBEAT_SECONDS = 2.0
_COMMENT = b":\n\n"

Write = Callable[[bytes], Awaitable[None]]


class _ReaderPosition(NamedTuple):
    bookmark: str
    beat: int  # The number of the last heartbeat interval for which heartbeats were sent.


class _Frame(NamedTuple):
    events: bytes  # Empty if the bookmark only moved past changes that the filter leaves out.
    then: _ReaderPosition
    fresh_as_of: Mapping[str, float]  # by source, where it is known


@dataclass(slots=True)
class _PendingFrame:
    task: asyncio.Task[_Frame]
    # Readers wait for this event and not for the task, since a reader that disconnects would cancel the task for all.
    ready: asyncio.Event = field(default_factory=asyncio.Event)
    waiters: int = 0


@dataclass(slots=True, eq=False)
class _Reader:
    bookmark: str
    # The last known value for each source, since a source soon forgets it for an old position.
    fresh_as_of: dict[str, float]


class Broadcaster:
    """Composes each frame of a stream once, for all the readers that are waiting for it."""

    def __init__(self, subscription: Subscription, composer: Composer, source_cache: SourceCache, clock: Clock) -> None:
        self._subscription, self._composer, self._source_cache, self._clock = (
            subscription,
            composer,
            source_cache,
            clock,
        )
        self._beat_seconds = subscription.spec.heartbeat_seconds or HEARTBEAT_SECONDS
        self._readers: set[_Reader] = set()
        self._pending_frames: dict[_ReaderPosition, _PendingFrame] = {}  # only those that are still being composed
        self._news = asyncio.Event()
        self._ended = False

    @property
    def is_empty(self) -> bool:
        return not self._readers

    def wake(self) -> None:
        self._news.set()
        self._news = asyncio.Event()

    def end(self) -> None:
        self._ended = True
        for pending in self._pending_frames.values():
            pending.task.cancel()

    def connected_readers(self) -> StreamReaders:
        parts, sources = [], self._source_cache.sources
        alike = Counter((reader.bookmark, tuple(reader.fresh_as_of.items())) for reader in self._readers)
        for (text, times), readers in alike.items():
            known = dict(times)
            positions = {
                name: position._replace(fresh_as_of=position.freshness(sources[name]) or known.get(name))
                for name, position in bookmark.read(self._subscription, text, sources).items()
            }
            parts.append(StreamReaders(readers, positions))
        return StreamReaders.of(parts)

    async def serve(self, text: str, write: Write) -> None:
        """Writes what follows this bookmark, until `end` is called. `write` must wait while the socket has no room."""
        sources = self._source_cache.sources
        positions = bookmark.read(self._subscription, text, sources)
        at = _ReaderPosition(bookmark.write(self._subscription, positions, sources), self._beat())
        opening = self._heartbeats(at.bookmark, positions, sources)
        frame: _Frame | None = _Frame(opening, at, _freshness(positions, sources))
        self._readers.add(reader := _Reader(at.bookmark, {}))
        try:
            while frame is not None and not self._ended:
                if frame.events:
                    await write(frame.events)
                reader.bookmark = frame.then.bookmark
                reader.fresh_as_of.update(frame.fresh_as_of)
                frame = await self._next_frame(frame.then)
        finally:
            self._readers.remove(reader)

    async def _next_frame(self, at: _ReaderPosition) -> _Frame | None:
        if self._ended:
            return None
        if (pending := self._pending_frames.get(at)) is None:
            pending = self._pending_frames[at] = _PendingFrame(asyncio.create_task(self._answer(at)))
            pending.task.add_done_callback(lambda _: self._close(at, pending))
        pending.waiters += 1
        try:
            await pending.ready.wait()
        except asyncio.CancelledError:
            pending.waiters -= 1
            if not pending.waiters:
                pending.task.cancel()
                self._close(at, pending)
            raise
        return None if self._ended else pending.task.result()

    def _close(self, at: _ReaderPosition, pending: _PendingFrame) -> None:
        if self._pending_frames.get(at) is pending:
            del self._pending_frames[at]
        pending.ready.set()

    async def _answer(self, at: _ReaderPosition) -> _Frame:
        failures = 0
        while True:
            news = self._news
            try:
                frame, due_at = await self._compose(at)
            except Exception as error:
                failures += 1
                await asyncio.sleep(log_and_back_off(f"stream {self._subscription.id}", error, failures))
                continue
            if frame.events or frame.then != at:
                return frame
            until_beat = (at.beat + 1) * self._beat_seconds - self._clock.steady()
            await wait(news, max(0.001, min(due_at - self._clock(), until_beat)))

    async def _compose(self, at: _ReaderPosition) -> tuple[_Frame, float]:
        """At most one message from each source, so that none can starve another, and then any heartbeats."""
        subscription, sources = self._subscription, self._source_cache.sources
        progress = Progress(subscription.id, fence=0, positions=bookmark.read(subscription, at.bookmark, sources))
        positions, events, due_at = progress.positions, [], NEVER
        for name in list(positions):
            news = await self._composer.announce(subscription, progress, sources[name])
            if isinstance(news, Message):
                assert news.then is not None
                positions[name] = news.then
                events.append(_event(bookmark.write(subscription, positions, sources), news.body))
            else:
                due_at = min(due_at, news)
        then = _ReaderPosition(bookmark.write(subscription, positions, sources), self._beat())
        if then.beat != at.beat:
            events.append(self._heartbeats(then.bookmark, positions, sources))
        return _Frame(b"".join(events), then, _freshness(positions, sources)), due_at

    def _beat(self) -> int:
        return int(self._clock.steady() // self._beat_seconds)

    def _heartbeats(self, text: str, positions: Mapping[str, Position], sources: Mapping[str, Source]) -> bytes:
        """Only the first event has an `id`.

        A client keeps the last id that it saw, and one with many sources is long.
        """
        bodies = [
            messages.heartbeat(name, position.freshness(sources[name]), self._clock())
            for name, position in positions.items()
            if sources[name].configured and not position.resync_reason(sources[name])
        ]
        return b"".join(_event(None if index else text, body) for index, body in enumerate(bodies)) or _COMMENT


def _freshness(positions: Mapping[str, Position], sources: Mapping[str, Source]) -> dict[str, float]:
    return {name: time for name, position in positions.items() if (time := position.freshness(sources[name]))}


def _event(id: str | None, body: Body) -> bytes:
    """A body is one line: JSON escapes every line break."""
    return (b"" if id is None else b"id: %s\n" % id.encode()) + b"data: %s\n\n" % body.data
