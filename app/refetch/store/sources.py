"""Source rows. Locking one is what puts its writers, and so its sequence numbers, in order."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import fields
from typing import Any, NamedTuple

from sqlalchemy import bindparam, delete, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from refetch.config.source import SourceConfig
from refetch.core.errors import NotFoundError
from refetch.core.source import Source
from refetch.store import dialect
from refetch.store.database import Database
from refetch.store.leases import new_fence
from refetch.store.tables import baselines, replicas, seen, sources

_FIELDS = [field.name for field in fields(Source)]
_ALL = select(*(sources.c[name] for name in _FIELDS)).order_by(sources.c.name)
_ONE = _ALL.add_columns(sources.c.fence).where(sources.c.name == bindparam("_name"))
_LOCK = _ONE.with_for_update()
_SAVE = update(sources).where(sources.c.name == bindparam("_name"))


class Lease(NamedTuple):
    source: str
    fence: int


class LeaseLostError(Exception):
    """Another replica holds the source now, so nothing was written."""


def _values(source: Source) -> dict[str, Any]:
    return {name: getattr(source, name) for name in _FIELDS if name != "name"}


def _checked(row: Any, name: str, fence: int | None) -> Source:
    if row is None:
        raise NotFoundError(f'There is no source "{name}".')
    if fence is not None and row.fence != fence:
        raise LeaseLostError(name)
    return Source(*row[:-1])


async def get(database: Database, name: str, fence: int | None = None) -> Source:
    return _checked((await database.read(_ONE, {"_name": name})).first(), name, fence)


async def get_all(database: Database, connection: AsyncConnection | None = None) -> dict[str, Source]:
    rows = await (connection.execute(_ALL) if connection else database.read(_ALL))
    return {row[0]: Source(*row) for row in rows}


@asynccontextmanager
async def edit(
    database: Database, name: str, fence: int | None = None
) -> AsyncIterator[tuple[AsyncConnection, Source]]:
    """A transaction that holds the row and saves it at the end. Workers pass their lease's fence."""
    async with database.write("sources") as connection:
        source = _checked((await connection.execute(_LOCK, {"_name": name})).first(), name, fence)
        before = _values(source)
        yield connection, source
        if (after := _values(source)) != before:
            await connection.execute(_SAVE, {"_name": name, **after})


async def define(database: Database, configs: Iterable[SourceConfig]) -> None:
    """Stores a starting replica's definitions. One whose identity has changed starts anew."""
    for config in configs:
        new = Source(config.name, config.identity, True, config.presentation, {"owed": "source_started"})
        async with database.write() as connection:
            statement = dialect.insert(database.postgres, sources).on_conflict_do_nothing()
            await connection.execute(statement, {"name": new.name, "fence": new_fence(), **_values(new)})
        async with edit(database, config.name) as (connection, source):
            source.configured, source.presentation = True, config.presentation
            if source.identity != config.identity:
                await _start_anew(connection, source, config.identity)
            if not config.baseline.every_seconds:  # no importer will come to clear these
                source.baseline_error = None
                staged = update(baselines).where(baselines.c.source == source.name, baselines.c.state == "staging")
                await connection.execute(staged.values(state="removing"))


async def _start_anew(connection: AsyncConnection, source: Source, identity: str) -> None:
    feed: Mapping[str, Any] = {"owed": "source_changed" if source.gap_seq else "source_started"}
    source.identity, source.feed, source.floor, source.last_error = identity, feed, None, None
    source.baseline = source.baseline_error = source.drift = None
    source.started_seq = source.head
    await connection.execute(delete(seen).where(seen.c.source == source.name))
    await connection.execute(_SAVE, {"_name": source.name, "owner": None, "fence": new_fence()})


async def mark_restored(database: Database) -> None:
    """A copy lacks the webhooks and manual invalidations that came after it. Each poller raises the gap."""
    async with database.write("sources") as connection:
        await connection.execute(update(sources).where(sources.c.gap_seq > 0).values(held_gap="restored"))
        await connection.execute(delete(replicas))  # their leases were copied too
