"""Bringing the stored sources into line with a replica's config."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import bindparam, select, update

from refetch.config.source import SourceConfig
from refetch.core.source.state import Source
from refetch.store.cluster.fences import new_fence
from refetch.store.db import dialect, tables
from refetch.store.db.database import Database
from refetch.store.db.tables import baselines, new_version
from refetch.store.source import sources

_END_LEASE = update(tables.sources).where(tables.sources.c.name == bindparam("_name")).values(owner=None)


async def define(database: Database, configs: Collection[SourceConfig]) -> None:
    """Stores these sources' settings. A source whose identity has changed forgets its feed position and starts anew."""
    stored = await sources.get_all(database)
    if new := sorted((config for config in configs if config.name not in stored), key=lambda config: config.name):
        async with database.write("sources") as connection:  # in order, or replicas that start together could deadlock
            statement = dialect.insert(database.postgres, tables.sources).on_conflict_do_nothing()
            await connection.execute(statement, [_first_row(config) for config in new])
        stored = await sources.get_all(database)
    importing = set((await database.read(select(baselines.c.source).where(baselines.c.state == "staging"))).scalars())
    for config in configs:
        source = stored[config.name]
        same = source.identity == config.identity and config.presentation.items() <= source.presentation.items()
        leftovers = not config.has_baselines and (source.baseline.error is not None or source.name in importing)
        if leftovers or not (same and source.configured and source.fresh.interval):
            await _redefine(database, config)


def _first_row(config: SourceConfig) -> dict[str, Any]:
    source = Source(config.name, config.identity, True, config.presentation, version=new_version())
    source.fresh.interval = config.poll_seconds
    return {"name": source.name, "fence": new_fence(), **sources.to_row(source)}


async def _redefine(database: Database, config: SourceConfig) -> None:
    async with sources.edit(database, config.name) as (connection, source):
        source.configured, source.presentation = True, {**source.presentation, **config.presentation}
        source.fresh.interval = source.fresh.interval or config.poll_seconds
        if source.identity != config.identity:
            source.identity = config.identity
            await sources.start_anew(connection, source)
            await connection.execute(_END_LEASE, {"_name": source.name, "fence": new_fence()})
        if not config.has_baselines:  # no importer will come to clear these
            source.baseline.error = None
            await sources.discard_import(connection, source.name)
