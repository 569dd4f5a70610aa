"""The index of filters, which finds the parked subscriptions that new changes concern."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Executable,
    Select,
    Text,
    bindparam,
    delete,
    func,
    literal_column,
    select,
    union_all,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from refetch.core import parking
from refetch.core.parking import ANY, Interest
from refetch.core.subscription import Subscription
from refetch.store import dialect
from refetch.store.database import Database
from refetch.store.dialect import Bulk
from refetch.store.tables import interests, outbox, progress

_SOURCE = bindparam("_source", type_=Text)
_NEW = (outbox.c.source == _SOURCE, outbox.c.seq > bindparam("_after"))


def _text(value: str) -> ColumnElement[str]:
    return literal_column(f"'{value}'", Text)


def _matches(field: str, terms: Select[*tuple[Any, ...]]) -> Select[*tuple[Any, ...]]:
    """For each value and type, a list of ids. As correlated subqueries, which no planner can turn into a scan."""
    is_field = interests.c.field == _text(field)
    # While nobody has such a filter, the new rows are not even read.
    in_use = select(interests.c.field).where(is_field).order_by(interests.c.value).limit(literal_column("1"))
    given = terms.where(*_NEW, in_use.scalar_subquery().is_not(None)).subquery()
    value, type = given.c
    until = select(progress.c.parked_until).where(progress.c.subscription_id == interests.c.subscription_id)
    ids = select(func.aggregate_strings(interests.c.subscription_id, ",")).where(
        is_field,
        interests.c.value == value,
        interests.c.source.in_([_text(ANY), _SOURCE]),
        interests.c.type.in_([_text(ANY), type]),
        until.scalar_subquery().is_not(None),
    )
    return select(ids.scalar_subquery()).select_from(given)


_TYPES = select(_text(ANY).label("value"), outbox.c.type).distinct()
_CONCERNED = union_all(
    _matches("id", select(outbox.c.id, outbox.c.type)),
    _matches("key", select(outbox.c.key, outbox.c.type).where(outbox.c.key.is_not(None))),
    _matches("unsure_key", _TYPES.where(outbox.c.key.is_(None) | outbox.c.former_key.is_not(None))),
    _matches("any", _TYPES),
)


async def parked_and_concerned(connection: AsyncConnection, source: str, after: int) -> set[str]:
    """Whom the rows above a sequence number concern. The twin of `Filter.passes`, which a test holds it to."""
    found = (await connection.execute(_CONCERNED, {"_source": source, "_after": after})).scalars().all()
    return {id for ids in filter(None, found) for id in ids.split(",")}


def has(subscription_id: ColumnElement[str]) -> ColumnElement[bool]:
    one = select(interests.c.field).where(interests.c.subscription_id == subscription_id).limit(literal_column("1"))
    return one.scalar_subquery().is_not(None)


async def add(database: Database, connection: AsyncConnection, subscriptions: Iterable[Subscription]) -> None:
    if rows := [(*interest, one.id) for one in subscriptions for interest in parking.interests(one.spec)]:
        bulk, statement = _insert(database.postgres)
        await connection.execute(statement, bulk.params(rows))


async def remove(connection: AsyncConnection, subscription_id: str) -> None:
    await connection.execute(delete(interests).where(interests.c.subscription_id == subscription_id))


@cache
def _insert(postgres: bool) -> tuple[Bulk, Executable]:
    bulk = Bulk.of(postgres, interests, *Interest._fields, "subscription_id")
    return bulk, dialect.insert_bulk(postgres, interests, bulk)
