"""Every subscription in a few numbers, read fast enough to summarise ten thousand of them."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from sqlalchemy import select

from refetch.core.progress import Position, State, freshness, state_of
from refetch.core.source import Source
from refetch.store.database import Database
from refetch.store.progress import read_positions
from refetch.store.tables import progress, subscriptions

_ALL = select(
    subscriptions.c.id,
    subscriptions.c.declared,
    subscriptions.c.sources,
    progress.c.positions,
    progress.c.mode,
    progress.c.failures,
    progress.c.delivered,
).join_from(subscriptions, progress, progress.c.subscription_id == subscriptions.c.id)


class Standing(NamedTuple):
    id: str
    declared: bool
    state: State
    delivered: int
    fresh_as_of: float | None
    behind: int  # changes above its positions, before merging and filtering


async def standings(database: Database, sources: Mapping[str, Source]) -> list[Standing]:
    @cache
    def measure(names: str | None, text: str) -> tuple[float | None, int]:
        wanted = sources if names is None else names.split(",")
        followed = [sources[name] for name in wanted if name in sources and sources[name].configured]
        positions = read_positions(text)
        behind = sum(max(0, source.head - (positions.get(source.name) or Position()).seq) for source in followed)
        return freshness(positions, followed), behind

    return [
        Standing(id, declared, state_of(mode, failures), delivered, *measure(names, positions))
        for id, declared, names, positions, mode, failures, delivered in (await database.read(_ALL)).all()
    ]
