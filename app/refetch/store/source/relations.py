"""The stored relations of each resource, for timestamp and token feeds that have `also`."""

from collections.abc import Iterable
from functools import cache

import orjson
from sqlalchemy import Executable, bindparam, delete
from sqlalchemy.ext.asyncio import AsyncConnection

from refetch.core.source.changes import Change, Related
from refetch.core.source.relations import Relations, StoredRelations
from refetch.store.db import dialect
from refetch.store.db.database import Database
from refetch.store.db.dialect import Bulk
from refetch.store.db.tables import relations as table

_c = table.c
_DELETE = delete(table).where(
    _c.source == bindparam("_source"), _c.type == bindparam("_type"), _c.id == bindparam("_id")
)


async def read(database: Database, connection: AsyncConnection, source: str, changes: Iterable[Change]) -> Relations:
    """The caller must hold the lock on the source's row until it has called `write`."""
    if not (names := list({change[:2] for change in changes})):
        return Relations({})
    bulk, statement = _lookup(database.postgres)
    rows = await connection.execute(statement, {"_source": source, **bulk.params(names)})
    return Relations(
        {(type, id): StoredRelations(_parse(named), listed and _parse(listed)) for type, id, named, listed in rows}
    )


async def write(database: Database, connection: AsyncConnection, source: str, relations: Relations) -> None:
    kept, removed = [], []
    for (type, id), (named, listed) in relations.writes.items():
        if named or listed:
            kept.append((type, id, _text(named), None if listed is None else _text(listed)))
        else:
            removed.append({"_source": source, "_type": type, "_id": id})
    if kept:
        bulk, statement = _upsert(database.postgres)
        await connection.execute(statement, {"_source": source, **bulk.params(kept)})
    if removed:
        await connection.execute(_DELETE, removed)


async def forget(connection: AsyncConnection, source: str) -> None:
    await connection.execute(delete(table).where(_c.source == source))


def _text(related: Related) -> str:
    return orjson.dumps(related).decode()


def _parse(text: str) -> Related:
    return tuple(map(tuple, orjson.loads(text)))


@cache
def _lookup(postgres: bool) -> tuple[Bulk, Executable]:
    bulk = Bulk.of(postgres, table, "type", "id")
    return bulk, bulk.lookup([_c.type, _c.id, _c.named, _c.listed], _c.type, _c.id)


@cache
def _upsert(postgres: bool) -> tuple[Bulk, Executable]:
    bulk = Bulk.of(postgres, table, "type", "id", *StoredRelations._fields)
    return bulk, dialect.upsert_bulk(postgres, table, bulk, "source")
