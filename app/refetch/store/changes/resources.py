"""Looking up resources in the outbox, for someone who doesn't know their type or their id."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Integer, ScalarSelect, func, literal_column, or_, select

from refetch.core.source.state import Source
from refetch.store.db import tables
from refetch.store.db.database import Database
from refetch.store.db.tables import outbox

MOST_TYPES = 1000  # for one source. A wrong `fields.type` could give each record a type of its own
_PRUNED_TYPES = "pruned_types"  # A key of `Source.presentation` that does not come from the config.
_c = outbox.c


class Match(NamedTuple):
    first_seq: int
    type: str
    id: str
    key: str | None


async def named(database: Database, source: str, name: str, type: str | None, after: int, limit: int) -> list[Match]:
    """The resources whose id, key or last former key is `name`, in the order of `first_seq`.

    It reads all of the source's rows. An index on the key would slow every change, to speed up a rare question.
    """
    query = select(*_c[Match._fields]).where(_c.source == source, _c.first_seq > after)
    query = query.where(or_(_c.id == name, _c.key == name, _c.former_key == name))
    if type is not None:
        query = query.where(_c.type == type)
    return [Match(*row) for row in await database.read(query.order_by(_c.first_seq).limit(limit))]


async def types(database: Database, source: str, after: str, limit: int) -> list[str]:
    """The source's types, in order. Each costs one look in an index, where `DISTINCT` would read every row."""
    first = select(func.min(_c.type).label("type")).where(_c.source == source)
    found = first.where(_c.type > after).cte("found", recursive=True)
    following = first.where(_c.type > found.c.type).correlate(found).scalar_subquery()
    found = found.union_all(select(following).where(found.c.type.is_not(None)))
    # Both databases stop the recursion at the limit, and give its rows in the order in which they were found.
    return list((await database.read(select(found.c.type).where(found.c.type.is_not(None)).limit(limit))).scalars())


async def announced_types(database: Database, sources: Sequence[Source]) -> dict[str, set[str]]:
    """The types that each source has ever announced. It makes one query, with one look in an index for each type."""
    announced = {source.name: set(source.presentation.get(_PRUNED_TYPES, ())) for source in sources}
    name = tables.sources.c.name
    start = select(name, _type_after(name, "").label("type"), literal_column("1", Integer).label("number"))
    found = start.where(name.in_(announced)).cte("found", recursive=True)
    following = select(found.c.name, _type_after(found.c.name, found.c.type), found.c.number + 1)
    found = found.union_all(following.where(found.c.type.is_not(None), found.c.number < MOST_TYPES))
    for source, type in await database.read(select(found.c.name, found.c.type).where(found.c.type.is_not(None))):
        announced[source].add(type)
    return announced


def remember_pruned_types(source: Source, types: Iterable[str]) -> None:
    """Call this with the types of rows that leave the outbox, so that `announced_types` still has them."""
    remembered = sorted({*source.presentation.get(_PRUNED_TYPES, ()), *types})[:MOST_TYPES]
    source.presentation = {**source.presentation, _PRUNED_TYPES: remembered}


def _type_after(source: ColumnElement[str], after: ColumnElement[str] | str) -> ScalarSelect[str]:
    return (
        select(func.min(_c.type)).where(_c.source == source, _c.type > after).correlate_except(outbox).scalar_subquery()
    )
