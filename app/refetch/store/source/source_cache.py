"""A recent snapshot of every source, which all of a replica's workers share."""

import asyncio
from collections.abc import Callable, Mapping

from refetch.core.source.state import Source
from refetch.store.db.database import Database
from refetch.store.source import sources

_TICK_SECONDS = 0.5


class SourceCache:
    """Reads the changed sources after each write to one, or else every half second, and then calls the listeners."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._refresh_lock = asyncio.Lock()  # so that an older snapshot never replaces a newer one
        self.sources: Mapping[str, Source] = {}
        self.changed: Mapping[str, Source] = {}  # The sources that changed in the last refresh. Listeners read it.
        self.tombstones: dict[str, Source] = {}  # Deleted sources, which are in neither of the above.
        self.deleted: list[str] = []  # The names of the tombstones that the last refresh found.
        self.listeners: list[Callable[[], None]] = []
        self.wake = asyncio.Event()
        database.on("sources", self.wake.set)

    async def run_once(self) -> float:
        async with self._refresh_lock:
            rows = await sources.get_changed(self._database, [*self.sources.values(), *self.tombstones.values()])
            self.changed = {name: source for name, source in rows.items() if not source.is_tombstone}
            self.deleted = [name for name in rows if name not in self.changed]
            if self.deleted or self.tombstones:
                self.tombstones = {name: row for name, row in (self.tombstones | rows).items() if row.is_tombstone}
            if self.deleted:
                self.sources = {name: source for name, source in self.sources.items() if name not in self.tombstones}
            if self.changed:
                merged = {**self.sources, **self.changed}  # a copy, since workers keep a snapshot while they wait
                self.sources = merged if len(merged) == len(self.sources) else dict(sorted(merged.items()))
        for listener in self.listeners:
            listener()
        return _TICK_SECONDS
