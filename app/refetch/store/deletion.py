"""Deleting a source, with all that it stored.

One short transaction turns the source's row into a tombstone, and from then on the source is gone for every reader.
Its other rows are removed afterwards, in transactions too small to hold up other writers. Any replica can do that, so
a crash only delays it.

The tombstone stays, and holds only the name and the last sequence number. A new source of that name goes on from that
number, so its first gap is above every position in the old one, wherever that position was kept.
"""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any

from sqlalchemy import ColumnElement, Table, bindparam, delete, func, select, tuple_, update
from sqlalchemy.ext.asyncio import AsyncConnection

from refetch.core.errors import ConflictError, NotFoundError
from refetch.core.source.state import DELETED, DELETING, Pruned, Source
from refetch.core.subscription.parking import SourceSummary
from refetch.store.cluster.fences import new_fence
from refetch.store.db import dialect, tables
from refetch.store.db.database import Database
from refetch.store.db.tables import interests, logins, parked_counts, progress, replicas
from refetch.store.source import baselines, sources, verification_tokens
from refetch.store.source.source_definitions import STORED_LOGIN
from refetch.store.subscription import parking, subscriptions
from refetch.store.subscription.progress import from_row, to_row

# The tables whose primary key starts with the source, and how many of their rows one transaction deletes.
_BATCHES = {
    tables.outbox: 1000,
    tables.seen: 1000,
    tables.listed_pages: 20,
    tables.listed_resources: 1000,
    tables.relations: 1000,
    tables.webhook_ids: 1000,
}
_SUBSCRIPTIONS_BATCH = 100
_row = tables.sources.c


class _SupersededError(Exception):
    """Someone else has finished the deletion, so any rows under the name now belong to a new source."""


async def require_unconfigured(database: Database, name: str, connection: AsyncConnection | None = None) -> None:
    query = select(replicas.c.identities)
    configs = (await (connection.execute(query) if connection else database.read(query))).scalars().all()
    if count := sum(name in identities for identities in configs):
        where = "the relay's config" if len(configs) == 1 else f"the config of {count} of {len(configs)} replicas"
        raise ConflictError(
            f'"{name}" is still in {where}. Remove it from the config file, and reload or restart every replica. '
            "Then delete it."
        )


async def begin(database: Database, name: str, delivered_head: int | None = None) -> None:
    """Replaces the source with a tombstone, and removes its credentials.

    With `delivered_head`, it refuses if the source has a later change than that.

    A replica that starts with the source just then may go unseen here. It finds the tombstone, and adds the source
    again as a new one.
    """
    async with sources.edit(database, name) as (connection, source):
        await require_unconfigured(database, name, connection)
        if delivered_head not in (None, source.head):
            raise ConflictError(f'A change to "{name}" has just come in. Let it be delivered, and try again.')
        # `pruned` makes a sweep that is under way stop, and not take the missing rows for the end of the changes.
        tombstone = Source(name, DELETING, False, {}, source.head, pruned=Pruned(source.head))
        values = sources.to_row(tombstone) | {"owner": None, "fence": new_fence(), "version": tables.new_version()}
        await connection.execute(update(tables.sources).where(_row.name == name).values(values))
        theirs = update(tables.baselines).where(tables.baselines.c.source == name)
        await connection.execute(theirs.values(state="removing"))
        await verification_tokens.forget(connection, name)
        if login := source.presentation.get(STORED_LOGIN):
            others = (await sources.get_all(database, connection)).values()
            if all(other.presentation.get(STORED_LOGIN) != login for other in others):
                await connection.execute(delete(logins).where(logins.c.id == login))
        await dialect.lock(database.postgres, connection, "heads", shared=True)  # Parking sees all of this, or none.
        if source.configured:
            await parking.unpark_followers(database, connection, name, SourceSummary.of(source))


async def is_under_way(database: Database, name: str) -> bool:
    return await _fence_of_deletion(database, name) is not None


async def carry_on(database: Database, name: str, seconds: float) -> bool:
    """Removes a deleted source's rows for about this long. Returns whether none are left."""
    deadline = time.monotonic() + seconds
    if (fence := await _fence_of_deletion(database, name)) is None:
        return True
    try:
        async with aclosing(_Removal(database, name, fence).steps()) as steps:
            async for _ in steps:
                if time.monotonic() >= deadline:
                    return False
    except _SupersededError:
        pass
    return True


async def _fence_of_deletion(database: Database, name: str) -> int | None:
    return (await database.read(select(_row.fence).where(_row.name == name, _row.identity == DELETING))).scalar()


class _Removal:
    """Removes what a deleted source has left. Its generators yield after each batch, when it is safe to stop."""

    def __init__(self, database: Database, name: str, fence: int) -> None:
        self._database, self._name = database, name
        self._is_tombstone = (_row.name == name) & (_row.identity == DELETING) & (_row.fence == fence)

    async def steps(self) -> AsyncGenerator[None, None]:
        database, name = self._database, self._name
        for table, size in _BATCHES.items():
            async for _ in self._delete_rows(table, size):
                yield
        for baseline in await baselines.in_states(database, "removing"):
            if baseline.source == name:
                await baselines.remove(database, baseline.generation)
                yield
        # An edit takes a subscription out of the filter index whole, and parking then writes all its entries again.
        indexed = select(interests.c.subscription_id).where(interests.c.source == name).distinct()
        for id in (await database.read(indexed)).scalars():
            try:
                async with subscriptions.edit(database, id):
                    pass
            except NotFoundError:
                continue
            yield
        async for _ in self._forget_positions():
            yield
        async with self._transaction() as connection:
            await dialect.lock(database.postgres, connection, "parked")
            await connection.execute(
                delete(parked_counts).where(parked_counts.c.scope == name, parked_counts.c.members == 0)
            )
            await connection.execute(update(tables.sources).where(self._is_tombstone).values(identity=DELETED))
            await database.notify(connection, "sources")

    @asynccontextmanager
    async def _transaction(self) -> AsyncIterator[AsyncConnection]:
        """Locks the tombstone, so that no new source can take its place until the commit."""
        async with self._database.write() as connection:
            if not (await connection.execute(select(_row.name).where(self._is_tombstone).with_for_update())).first():
                raise _SupersededError
            yield connection

    async def _delete_rows(self, table: Table, size: int) -> AsyncIterator[None]:
        """Goes through the rows in key order, so that no batch has to step over those that are already deleted."""
        key = [column for column in table.primary_key if column is not table.c.source]
        ours = rest = table.c.source == self._name
        while batch := (await self._database.read(select(*key).where(rest).order_by(*key).limit(size))).all():
            last = tuple(batch[-1])
            async with self._transaction() as connection:
                await connection.execute(delete(table).where(rest, tuple_(*key) <= last))
            rest = ours & (tuple_(*key) > last)
            yield

    async def _forget_positions(self) -> AsyncIterator[None]:
        """Drops each subscription's position in the source, and its stored messages about it."""
        c, done = progress.c, set[str]()
        mentions = _has_text(c.positions, f'"{self._name}":') | _has_text(c.message, f',"{self._name}",')
        query = select(c.subscription_id).where(mentions)
        while ids := [id for id in (await self._database.read(query)).scalars() if id not in done]:
            for start in range(0, len(ids), _SUBSCRIPTIONS_BATCH):
                done.update(await self._forget_positions_of(ids[start : start + _SUBSCRIPTIONS_BATCH]))
                yield

    async def _forget_positions_of(self, ids: Sequence[str]) -> list[str]:
        """Returns those that it has dealt with. It skips a locked row, since waiting for one could deadlock."""
        database, id = self._database, progress.c.subscription_id
        async with self._transaction() as connection:
            await dialect.lock(database.postgres, connection, "parked")  # Unparking writes positions too.
            found = await connection.execute(select(progress).where(id.in_(ids)).with_for_update(skip_locked=True))
            if states := [from_row(row) for row in found.mappings()]:
                for state in states:
                    state.forget_source(self._name)
                    state.fence = new_fence()
                rows = [to_row(state) for state in states]
                rows = [{"_id": row.pop("subscription_id"), **row} for row in rows]
                await connection.execute(update(progress).where(id == bindparam("_id")), rows)
                await database.notify(connection, "subscriptions")
        return [state.subscription_id for state in states]


def _has_text(column: ColumnElement[Any], text: str) -> ColumnElement[bool]:
    """LIKE would ignore case on SQLite, and two sources' names may differ only in that."""
    return func.replace(column, text, "") != column
