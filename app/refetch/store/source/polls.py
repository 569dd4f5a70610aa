"""What pollers read and commit. Most polls find nothing, and those of many sources share one statement."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import JSON, Executable, Text, cast, update

from refetch.core.source.changes import Remembered
from refetch.core.source.state import Source, Step
from refetch.store.changes import ingest
from refetch.store.db import tables
from refetch.store.db.database import Database
from refetch.store.db.dialect import Bulk
from refetch.store.db.group_commit import GroupCommit
from refetch.store.source import sources
from refetch.store.source.sources import Editing, Lease

# A quiet poll is one that found no changes. These are the columns that it may write, besides the feed's state. None of
# them can unpark a subscription.
_QUIET = (
    *("fresh_seq", "fresh_as_of", "prior_seq", "prior_fresh_as_of", "fresh_interval"),
    *("round", "round_used", "floor", "login", "requests", "waited", "waiting_until", "polls_answered"),
)
_quiet_values = attrgetter(*(sources.FIELDS[name] for name in _QUIET))
_other_values = attrgetter(*(field for name, field in sources.FIELDS.items() if name not in ("feed", *_QUIET)))
# These are below the size of the connection pool, so that no heartbeat, callback or API request queues behind every
# source's poll.
_MOST_READS, _MOST_EDITS = 2, 3


class _Save(NamedTuple):
    lease: Lease
    version: int  # The save succeeds only if the row still has this version.
    values: tuple[Any, ...]


class Polls:
    """The database access that all of a replica's pollers share."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._poll_ends, self._earlier_pages = GroupCommit(self._commit), GroupCommit(self._commit)
        self._reads, self._edits = asyncio.Semaphore(_MOST_READS), asyncio.Semaphore(_MOST_EDITS)

    def set_gathering(self, seconds: float) -> None:
        """Sets how long the end of a quiet poll waits for others to share its commit.

        An earlier page waits a tenth as long, since it holds up the pages after it, which may have changes.
        """
        self._poll_ends.gathering_seconds, self._earlier_pages.gathering_seconds = seconds, seconds / 10

    async def get(self, lease: Lease) -> Source:
        async with self._reads:
            return await sources.get(self._database, *lease)

    async def recall(self, lease: Lease, steps: Sequence[Step]) -> dict[str, Remembered]:
        async with self._reads:
            return await ingest.recall(self._database, lease.source, steps)

    @asynccontextmanager
    async def edit(self, lease: Lease) -> AsyncIterator[Editing]:
        async with self._edits, sources.edit(self._database, *lease) as held:
            yield held

    async def save_quietly(
        self, lease: Lease, source: Source, change: Callable[[Source], None], *, ends_poll: bool
    ) -> bool:
        """Applies `change` to a source that was read earlier, and commits it in a group, without reading it again.

        Returns False if the row has been written since, or if the change needs an `edit`. The caller must then discard
        `source`.
        """
        before, group = _other_values(source), self._poll_ends if ends_poll else self._earlier_pages
        change(source)
        if _other_values(source) != before or lease.source in group:
            return False
        values = (json.dumps(source.reading.state), *_quiet_values(source))
        if (version := await group.add(lease.source, _Save(lease, source.version, values))) is None:
            return False
        source.version = version
        return True

    async def close(self) -> None:
        await asyncio.gather(self._poll_ends.close(), self._earlier_pages.close())

    async def _commit(self, group: list[_Save]) -> list[int | None]:
        """Returns the new version of each row, or None for one that was not saved."""
        bulk, statement = _update(self._database.postgres)
        version = tables.new_version()
        async with self._database.write("sources") as connection:
            free = await sources.lock_available(self._database, connection, [save.lease.source for save in group])
            if saved := [save for save in group if free.get(save.lease) == save.version]:
                rows = [(save.lease.source, *save.values) for save in saved]
                await connection.execute(statement, {"version": version, **bulk.params(rows)})
        return [version if free.get(save.lease) == save.version else None for save in group]


@cache
def _update(postgres: bool) -> tuple[Bulk, Executable]:
    table = tables.sources
    bulk = Bulk(postgres, name=Text(), feed=Text(), **{name: table.c[name].type for name in _QUIET})
    given = bulk.rows.c
    values = {name: given[name] for name in _QUIET} | {"feed": cast(given.feed, JSON().with_variant(Text, "sqlite"))}
    return bulk, update(table).where(table.c.name == given.name).values(values)
