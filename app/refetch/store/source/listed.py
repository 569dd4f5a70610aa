"""A `list` source's pages and resources, as its last listing showed them."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import orjson
from sqlalchemy import Executable, bindparam, delete, func, select, tuple_, update
from sqlalchemy.ext.asyncio import AsyncConnection

from refetch.core.source.listed import NO_PAGE, Entry, Listed, ListWrites, Name, StoredPage
from refetch.store.db import dialect
from refetch.store.db.database import Database
from refetch.store.db.dialect import Bulk
from refetch.store.db.tables import listed_pages as pages
from refetch.store.db.tables import listed_resources as resources

_c = resources.c
_COLUMNS = [_c[name] for name in Listed._fields]
_IN_SOURCE = _c.source == bindparam("_source")
_ON_PAGE = select(*_COLUMNS).where(_IN_SOURCE, _c.page == bindparam("_page"))
_AFTER = tuple_(_c.type, _c.id) > tuple_(bindparam("_type", type_=_c.type.type), bindparam("_id", type_=_c.id.type))
_IN_ORDER = _ON_PAGE.where(_AFTER).order_by(_c.type, _c.id).limit(bindparam("_most"))
_NOT_ANNOUNCED = _ON_PAGE.with_only_columns(func.count()).where(_c.absent_from.is_(None))
_PAGE = select(pages.c.content).where(pages.c.source == bindparam("_source"), pages.c.number == bindparam("_number"))


class ListedResources:
    """Reads what one source has stored."""

    def __init__(self, database: Database, source: str) -> None:
        self._database, self._source = database, {"_source": source}

    async def page(self, number: int) -> StoredPage | None:
        if (content := (await self._database.read(_PAGE, self._source | {"_number": number})).scalar()) is None:
            return None
        values = orjson.loads(content)
        return StoredPage(**values | {"entries": tuple(map(_entry, values["entries"]))})

    async def on_page(self, number: int) -> list[Listed]:
        return await self._read(_ON_PAGE, {"_page": number})

    async def find(self, names: Sequence[Name]) -> list[Listed]:
        bulk, statement = _lookup(self._database.postgres)
        return await self._read(statement, bulk.params(names))

    async def on_no_page(self, after: Name, most: int) -> list[Listed]:
        return await self._read(_IN_ORDER, {"_page": NO_PAGE, "_type": after[0], "_id": after[1], "_most": most})

    async def count_newly_missing(self) -> int:
        return int((await self._database.read(_NOT_ANNOUNCED, self._source | {"_page": NO_PAGE})).scalar_one())

    async def _read(self, statement: Executable, params: dict[str, Any]) -> list[Listed]:
        rows = await self._database.read(statement, self._source | params)
        return [Listed(_entry(orjson.loads(entry)), *rest) for entry, *rest in rows]


async def write(database: Database, connection: AsyncConnection, source: str, writes: ListWrites) -> None:
    for number, page in writes.pages:
        content = orjson.dumps(page._asdict() | {"entries": [tuple(entry) for entry in page.entries]})
        insert = dialect.insert(database.postgres, pages).values(source=source, number=number, content=content)
        upsert = insert.on_conflict_do_update(index_elements=["source", "number"], set_={"content": content})
        await connection.execute(upsert)
    if writes.resources:
        bulk, statement = _upsert(database.postgres)
        rows = [(*one.entry.name, orjson.dumps(tuple(one.entry)).decode(), *one[1:]) for one in writes.resources]
        await connection.execute(statement, {"_source": source, **bulk.params(rows)})
    if writes.forgotten:
        named = delete(resources).where(_IN_SOURCE, _c.type == bindparam("_type"), _c.id == bindparam("_id"))
        await connection.execute(
            named, [{"_source": source, "_type": type, "_id": id} for type, id in writes.forgotten]
        )
    if (count := writes.page_count) is not None:
        await connection.execute(delete(pages).where(pages.c.source == source, pages.c.number >= count))
        await connection.execute(update(resources).where(_c.source == source, _c.page >= count).values(page=NO_PAGE))


async def forget(connection: AsyncConnection, source: str) -> None:
    for table in pages, resources:
        await connection.execute(delete(table).where(table.c.source == source))


def _entry(values: Sequence[Any]) -> Entry:
    type, id, key, deleted, content, related = values
    return Entry(type, id, key, deleted, content, tuple(map(tuple, related)) if related else ())


@cache
def _lookup(postgres: bool) -> tuple[Bulk, Executable]:
    bulk = Bulk.of(postgres, resources, "type", "id")
    return bulk, bulk.lookup(_COLUMNS, _c.type, _c.id)


@cache
def _upsert(postgres: bool) -> tuple[Bulk, Executable]:
    bulk = Bulk.of(postgres, resources, "type", "id", *Listed._fields)
    return bulk, dialect.upsert_bulk(postgres, resources, bulk, "source")
