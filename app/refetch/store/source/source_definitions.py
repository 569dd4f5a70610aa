"""Bringing the stored sources into line with a replica's config."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from sqlalchemy import bindparam, select, update

from refetch.config.source import SourceConfig
from refetch.core.errors import NotFoundError
from refetch.core.source.state import DELETED, Source
from refetch.store.cluster.fences import new_fence
from refetch.store.db import dialect, tables
from refetch.store.db.database import Database
from refetch.store.db.tables import baselines, new_version
from refetch.store.source import sources

STORED_LOGIN = "stored_login"  # A key of `Source.presentation`, by which deleting a source finds its refresh token.
_END_LEASE = update(tables.sources).where(tables.sources.c.name == bindparam("_name")).values(owner=None)


async def define(database: Database, configs: Collection[SourceConfig], logins: Mapping[str, str]) -> None:
    """Stores these sources' settings. A source whose identity has changed forgets its feed position and starts anew.

    `logins` has the id of each source's stored refresh token. A source is skipped while the rows of a deleted one of
    the same name are being removed.
    """
    presentations = {
        config.name: config.presentation | ({STORED_LOGIN: logins[config.name]} if config.name in logins else {})
        for config in configs
    }
    stored = await sources.get_all(database)
    if new := sorted((config for config in configs if config.name not in stored), key=lambda config: config.name):
        async with database.write("sources") as connection:  # in order, or replicas that start together could deadlock
            rows = [_first_row(config, presentations[config.name]) for config in new]
            await connection.execute(_insert(database.postgres), rows)
        stored = await sources.get_all(database)
    importing = set((await database.read(select(baselines.c.source).where(baselines.c.state == "staging"))).scalars())
    for config in configs:
        if (source := stored.get(config.name)) is None:
            continue
        presentation = presentations[config.name]
        same = source.identity == config.identity and presentation.items() <= source.presentation.items()
        leftovers = not config.has_baselines and (source.baseline.error is not None or source.name in importing)
        if leftovers or not (same and source.configured and source.fresh.interval):
            with suppress(NotFoundError):  # It may have been deleted just now.
                await _redefine(database, config, presentation)


def _insert(postgres: bool) -> dialect.Insert:
    """Adds a source, which takes the place of a tombstone and goes on from its last sequence number."""
    insert, old = dialect.insert(postgres, tables.sources), tables.sources.c
    values: dict[str, Any] = {column.name: column for column in insert.excluded if column.name != "name"}
    values |= dict.fromkeys(("head", "started_seq", "ready_seq"), old.head)
    return insert.on_conflict_do_update(index_elements=["name"], set_=values, where=old.identity == DELETED)


def _first_row(config: SourceConfig, presentation: Mapping[str, Any]) -> dict[str, Any]:
    source = Source(config.name, config.identity, True, presentation, version=new_version())
    source.fresh.interval = config.poll_seconds
    return {"name": source.name, "fence": new_fence(), **sources.to_row(source)}


async def _redefine(database: Database, config: SourceConfig, presentation: Mapping[str, Any]) -> None:
    async with sources.edit(database, config.name) as (connection, source):
        source.configured, source.presentation = True, {**source.presentation, **presentation}
        source.fresh.interval = source.fresh.interval or config.poll_seconds
        if source.identity != config.identity:
            source.identity = config.identity
            await sources.start_anew(connection, source)
            await connection.execute(_END_LEASE, {"_name": source.name, "fence": new_fence()})
        if not config.has_baselines:  # no importer will come to clear these
            source.baseline.error = None
            await sources.discard_import(connection, source.name)
