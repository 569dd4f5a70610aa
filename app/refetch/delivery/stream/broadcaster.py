"""Serves one stream to its readers on this replica.

A reader has no queue, only a bookmark: the text that encodes its positions in the sources. After writing a frame of
events, it waits for the frame that follows its bookmark. Readers at the same bookmark share the task that composes that
frame. One that has fallen behind gets its own frames until it catches up with the others.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from refetch.clock import Clock
from refetch.core.subscription import bookmark
from refetch.core.subscription.spec import Subscription
from refetch.core.subscription.stream_readers import StreamReaders
from refetch.delivery.compose.composer import Composer
from refetch.delivery.stream.clock_jumps import ClockJumps
from refetch.delivery.stream.frames import Frame, Frames, ReaderPosition
from refetch.loops import log_and_back_off, wait
from refetch.store.source.source_cache import SourceCache

Write = Callable[[bytes], Awaitable[None]]


@dataclass(slots=True)
class _PendingFrame:
    task: asyncio.Task[Frame]
    # Readers wait for this event and not for the task, since a reader that disconnects would cancel the task for all.
    ready: asyncio.Event = field(default_factory=asyncio.Event)
    waiters: int = 0


@dataclass(slots=True, eq=False)
class _Reader:
    bookmark: str
    # The last known value for each source, since a source soon forgets it for an old position.
    fresh_as_of: dict[str, float] = field(default_factory=dict)
    # This starts at 0, so that even a reader whose connections are brief gets further with each.
    bytes_until_id: int = 0

    def take(self, frame: Frame) -> bytes:
        """The bytes to write. Frames that are too small to have an id of their own add up to one."""
        self.bytes_until_id -= frame.bytes_without_id
        if not frame.bytes_without_id or self.bytes_until_id > 0:
            return frame.events
        self.bytes_until_id = frame.then.id_spacing
        return frame.events_with_last_id


class Broadcaster:
    """Composes each frame of a stream once, for all the readers that are waiting for it."""

    def __init__(
        self, subscription: Subscription, composer: Composer, source_cache: SourceCache, clock: Clock, jumps: ClockJumps
    ) -> None:
        self._subscription, self._source_cache, self._clock = subscription, source_cache, clock
        self._frames, self._jumps = Frames(subscription, composer, source_cache, clock, jumps), jumps
        self._readers: set[_Reader] = set()
        self._pending_frames: dict[ReaderPosition, _PendingFrame] = {}  # only those that are still being composed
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
        """Writes what follows this bookmark, until `end` is called or the clock jumps.

        `write` must wait while the socket has no room.
        """
        jumps, opening = self._jumps.count(), self._frames.opening(text)
        frame: Frame | None = opening
        self._readers.add(reader := _Reader(opening.then.bookmark))
        try:
            while frame is not None and not self._ended and jumps == self._jumps.count():
                if frame.events:
                    await write(reader.take(frame))
                reader.bookmark = frame.then.bookmark
                reader.fresh_as_of.update(frame.fresh_as_of)
                frame = await self._next_frame(frame.then)
        finally:
            self._readers.remove(reader)

    async def _next_frame(self, at: ReaderPosition) -> Frame | None:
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

    def _close(self, at: ReaderPosition, pending: _PendingFrame) -> None:
        if self._pending_frames.get(at) is pending:
            del self._pending_frames[at]
        pending.ready.set()

    async def _answer(self, at: ReaderPosition) -> Frame:
        failures = 0
        while True:
            news = self._news
            try:
                frame, due_at = await self._frames.after(at)
            except Exception as error:
                failures += 1
                await asyncio.sleep(log_and_back_off(f"stream {self._subscription.id}", error, failures))
                continue
            if frame.events or frame.then != at:
                return frame
            await wait(news, max(0.001, min(due_at - self._clock(), self._frames.seconds_until_heartbeats(at))))
