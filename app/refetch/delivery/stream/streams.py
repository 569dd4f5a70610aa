"""Admitting readers to streams, and disconnecting them when a stream is edited. Nothing here writes to the database."""

import asyncio
from typing import NamedTuple

from refetch.clock import Clock
from refetch.core.errors import ConflictError, ForbiddenError, InvalidError
from refetch.core.source.state import Source
from refetch.core.spelling import suggest
from refetch.core.subscription import bookmark
from refetch.core.subscription.position import Position
from refetch.core.subscription.progress import Progress
from refetch.core.subscription.spec import Spec, Subscription
from refetch.core.subscription.stream_readers import StreamReaders
from refetch.delivery.compose import repeats
from refetch.delivery.compose.composer import Composer
from refetch.delivery.stream.broadcaster import Broadcaster, Write
from refetch.delivery.stream.clock_jumps import ClockJumps
from refetch.store.db.database import Database
from refetch.store.source.source_cache import SourceCache
from refetch.store.subscription import subscriptions
from refetch.store.subscription.subscriptions import StoredSubscription
from refetch.targets import target_of

_RECHECK_SECONDS = 1.0  # in case a notification was lost
_UNSTORED = "_"  # starts the id of a stream that has no subscription; no real id can


class Ticket(NamedTuple):
    """An admitted reader's subscription, and the bookmark from which it starts."""

    stored: StoredSubscription
    bookmark: str


class Streams:
    """This replica's open streams, each with one `Broadcaster`."""

    def __init__(self, database: Database, source_cache: SourceCache, composer: Composer, clock: Clock) -> None:
        self._database, self._source_cache, self._composer, self._clock = database, source_cache, composer, clock
        self._broadcasters: dict[str, tuple[StoredSubscription, Broadcaster]] = {}
        self._lookup_lock = asyncio.Lock()
        # Look-ups that have not begun yet, which newly arrived readers can share.
        self._waiting: dict[str, asyncio.Task[Ticket]] = {}
        self._closing = False
        self._jumps = ClockJumps(clock)
        self._has_seen_sources = False
        self._naming = {name: _naming(source) for name, source in source_cache.sources.items()}
        self.edited = asyncio.Event()
        database.on("subscriptions", self.edited.set)
        source_cache.listeners.append(self._wake)

    async def admit(self, id: str, last: str | None, token_hash: str | None) -> Ticket:
        """Checks that a reader may read this stream. `last` is the bookmark (the event id) that it resumes from."""
        if id not in self._waiting:
            self._waiting[id] = asyncio.create_task(self._look_up(id))
        stored, latest = await asyncio.shield(self._waiting[id])
        if token_hash not in (None, stored.token_hash):
            raise ForbiddenError("This token has been replaced.")
        return Ticket(stored, last or latest)

    async def admit_unsubscribed(self, names: list[str] | None, last: str | None) -> Ticket:
        """Admits a reader with no subscription to a stream of every change in these sources, or in all of them."""
        await self._source_cache.run_once()
        for name in names or ():
            if name not in (known := list(self._source_cache.sources)):
                raise InvalidError(f'source: there is no source "{name}". {suggest(name, known)}')
        spec = Spec(target="stream", sources=sorted(set(names)) if names else None, repeat_after_seconds=0)
        id = _UNSTORED + ",".join(spec.sources or ())
        subscription = Subscription(id, spec, target_of(spec).style(spec), secret="", created_at=0.0)
        return Ticket(
            StoredSubscription(subscription, Progress(id, fence=0), None, None),
            last or await self._new_bookmark(subscription),
        )

    async def serve(self, ticket: Ticket, write: Write) -> None:
        """Returns when the reader must connect again."""
        if self._closing:
            return
        subscription = ticket.stored.subscription
        self._apply_edit(subscription.id, ticket.stored)
        if subscription.id not in self._broadcasters:
            self._broadcasters[subscription.id] = (
                ticket.stored,
                Broadcaster(subscription, self._composer, self._source_cache, self._clock, self._jumps),
            )
        await self._broadcasters[subscription.id][1].serve(ticket.bookmark, write)

    async def run_once(self) -> float:
        """Passes on edits made through any replica."""
        self._broadcasters = {id: held for id, held in self._broadcasters.items() if not held[1].is_empty}
        if ids := [id for id in self._broadcasters if not id.startswith(_UNSTORED)]:
            async with self._lookup_lock:
                seen = {id: self._broadcasters[id][0].progress.fence for id in ids if id in self._broadcasters}
                fences = await subscriptions.fences(self._database, ids)
                for id in [id for id, fence in seen.items() if fences.get(id) != fence]:
                    found = await subscriptions.get_many(self._database, [id], bodies=False)
                    self._apply_edit(id, found[0] if found else None)
        return _RECHECK_SECONDS

    def connected_readers(self) -> dict[str, StreamReaders]:
        subscribed = (
            (id, broadcaster) for id, (_, broadcaster) in self._broadcasters.items() if not id.startswith(_UNSTORED)
        )
        return {id: broadcaster.connected_readers() for id, broadcaster in subscribed if not broadcaster.is_empty}

    def close(self) -> None:
        self._closing = True
        for id in list(self._broadcasters):
            self._apply_edit(id, None)

    def _check_clock(self) -> None:
        self._jumps.count()
        if not self._has_seen_sources:
            self._has_seen_sources = True
            self._jumps.note_stored(source.fresh.as_of for source in self._source_cache.sources.values())

    def _wake(self) -> None:
        self._check_clock()
        for name, source in self._source_cache.changed.items():
            if self._naming.setdefault(name, naming := _naming(source)) != naming:
                self._naming[name] = naming
                self._end_streams_of(name)
        for _, broadcaster in self._broadcasters.values():
            broadcaster.wake()

    def _end_streams_of(self, source: str) -> None:
        """Readers learn a source's types and lists from their subscription, which they read on connecting."""
        for id, (stored, _) in list(self._broadcasters.items()):
            if not id.startswith(_UNSTORED) and stored.subscription.spec.follows(source):
                self._apply_edit(id, None)

    def _apply_edit(self, id: str, stored: StoredSubscription | None) -> None:
        """Ends the stream if its settings, mode or token have changed. A new fence alone may only mean a new owner."""
        if id not in self._broadcasters:
            return
        before, broadcaster = self._broadcasters[id]
        if stored is not None and _stream_settings(stored) == _stream_settings(before):
            self._broadcasters[id] = stored, broadcaster
        else:
            del self._broadcasters[id]
            broadcaster.end()

    async def _look_up(self, id: str) -> Ticket:
        """Reads the subscription and the sources afresh.

        It must begin after its readers arrived, since they may come from a replica that has seen newer changes.
        """
        async with self._lookup_lock:
            del self._waiting[id]
            stored = await subscriptions.get(self._database, id)
            if not stored.subscription.is_stream:
                raise ConflictError(f'"{id}" is not a stream. To read it as one, set its `target` to "stream".')
            if stored.progress.mode != "active":
                raise ConflictError(f'"{id}" is {stored.progress.mode}. Once it is resumed, readers carry on.')
            await self._source_cache.run_once()
            return Ticket(stored, await self._new_bookmark(stored.subscription))

    async def _new_bookmark(self, subscription: Subscription) -> str:
        """A new reader's bookmark."""
        sources, now = self._source_cache.sources, self._clock()
        delay = self._composer.repeat_delays.of(subscription.style.repeat_seconds)
        positions = {
            name: Position(source.head, repeat=await repeats.for_new_reader(self._database, source, delay, now))
            for name, source in sources.items()
            if subscription.spec.follows(name)
        }
        return bookmark.write(subscription, positions, sources)


def _naming(source: Source) -> object:
    return [source.presentation.get(setting) for setting in ("resource_types", "types_are_fixed", "lists")]


def _stream_settings(stored: StoredSubscription) -> object:
    return stored.subscription, stored.progress.mode, stored.token_hash
