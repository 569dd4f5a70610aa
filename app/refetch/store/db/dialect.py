"""All that differs between SQLite and PostgreSQL, apart from connecting."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import orjson
from sqlalchemy import (
    ARRAY,
    JSON,
    Boolean,
    Column,
    ColumnElement,
    Double,
    Executable,
    FromClause,
    Select,
    Table,
    Text,
    and_,
    bindparam,
    cast,
    func,
    literal_column,
    select,
    text,
    true,
    tuple_,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.asyncio import AsyncConnection
from sqlalchemy.types import TypeEngine

from refetch.store.db.tables import ColumnType, replicas

Insert = postgresql.Insert | sqlite.Insert
CHANNEL = "refetch"
LEASE_SECONDS = 8
_DISCONNECTED_SECONDS = 2


class Bulk:
    """Many rows as one statement's parameters.

    The statement is compiled once, whatever the number of rows. On SQLite it is also one call in the
    driver's thread, where `executemany` would wait for the interpreter's lock after every row.
    """

    def __init__(self, postgres: bool, **columns: ColumnType) -> None:
        self._postgres, self._names = postgres, list(columns)
        self.rows: FromClause
        if postgres:
            arrays = [_array(name, type) for name, type in columns.items()]
            self.rows = func.unnest(*arrays).table_valued(*columns).render_derived("given")
        else:
            # Without an OFFSET, SQLite flattens this subquery into the outer query, and renders each row again for each
            # column.
            elements = func.json_each(bindparam("_rows")).table_valued("value")
            each = select(elements.c.value).suffix_with("LIMIT -1 OFFSET 0").subquery("each")
            values = (
                func.json_extract(each.c.value, literal_column(f"'$[{index}]'")).label(name)
                for index, name in enumerate(columns)
            )
            self.rows = select(*values).subquery("given")

    @classmethod
    def of(cls, postgres: bool, table: Table, *names: str, **more: ColumnType) -> "Bulk":
        types: dict[str, TypeEngine[Any]] = {name: table.c[name].type for name in names}
        return cls(postgres, **types, **more)

    def lookup(self, columns: Sequence[Column[Any]], *keys: Column[Any]) -> Select[*tuple[Any, ...]]:
        """Finds each row in the source `_source`, by a unique key. A plain join may be planned as a scan."""
        table = keys[0].table
        matches = [key == value for key, value in zip(keys, self.rows.c, strict=True)]
        matches.append(table.c.source == bindparam("_source"))
        if self._postgres:
            found = select(*columns).where(*matches).limit(literal_column("1")).lateral()
            return select(found).select_from(self.rows.join(found, true()))
        # An outer join fixes the order of the loops. `IS NOT NULL` would turn it back into a plain one.
        found_one = func.typeof(table.c.source) == literal_column("'text'")
        return select(*columns).select_from(self.rows.outerjoin(table, and_(*matches))).where(found_one)

    def lookup_by_index(self, columns: Sequence[Column[Any]], key: Column[Any]) -> Executable:
        """As `lookup`, for an index that is not declared unique.

        SQLite would use such an index only for the columns that it holds, so there the primary keys are looked up
        first.
        """
        if self._postgres:
            return self.lookup(columns, key)
        primary_key = [column for column in key.table.primary_key if column.name != "source"]
        primary_keys = self.lookup(primary_key, key).correlate(None)
        return select(*columns).where(
            key.table.c.source == bindparam("_source"), tuple_(*primary_key).in_(primary_keys)
        )

    def params(self, rows: Sequence[tuple[Any, ...]]) -> dict[str, Any]:
        if self._postgres:
            columns = zip(self._names, zip(*rows, strict=True) if rows else [()] * len(self._names), strict=True)
            return {f"_{name}": orjson.dumps(values).decode() for name, values in columns}
        return {"_rows": orjson.dumps(rows).decode()}


def _array(name: str, type: ColumnType) -> ColumnElement[Any]:
    """An array made from a JSON parameter. Given a list, the driver would convert each element in Python."""
    elements = select(func.json_array_elements_text(cast(bindparam(f"_{name}", type_=Text), JSON)))
    return cast(func.array(elements.scalar_subquery()), ARRAY(Text() if isinstance(type, Text) else type))


def insert(postgres: bool, table: Table) -> Insert:
    return postgresql.insert(table) if postgres else sqlite.insert(table)


def insert_bulk(postgres: bool, table: Table, bulk: Bulk, *shared: str) -> Insert:
    """Inserts the rows, with the parameters named in `shared` added to each."""
    constants = [bindparam(f"_{name}", type_=table.c[name].type) for name in shared]
    # Without a WHERE, SQLite reads the ON of ON CONFLICT as a join's.
    rows = select(*constants, *bulk.rows.c).where(true())
    return insert(postgres, table).from_select([*shared, *bulk.rows.c.keys()], rows)


def upsert_bulk(postgres: bool, table: Table, bulk: Bulk, *shared: str) -> Executable:
    """As `insert_bulk`, but a row that is already stored under the same primary key is replaced."""
    insert = insert_bulk(postgres, table, bulk, *shared)
    updates = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=updates)


def database_now(postgres: bool) -> ColumnElement[float]:
    if postgres:
        return cast(func.extract("epoch", func.clock_timestamp()), Double)
    return literal_column("(julianday('now') - 2440587.5) * 86400.0", Double)


def replica_is_gone(postgres: bool, pooled: bool) -> ColumnElement[bool]:
    """The condition that a row of `replicas` belongs to a dead replica. The caller must exclude its own row."""
    if not postgres:
        return true()  # the file's lock proves that there is no other
    silent = func.abs(database_now(postgres) - replicas.c.seen_at)  # the clock may have stepped back
    if pooled:  # between its transactions, a live replica has no connection of its own
        return silent > LEASE_SECONDS
    connected = literal_column("replicas.id IN (SELECT application_name FROM pg_stat_activity)", Boolean)
    return (silent > LEASE_SECONDS) | ((silent > _DISCONNECTED_SECONDS) & ~connected)


async def disconnect(postgres: bool, connection: AsyncConnection, replica: str) -> None:
    """Frees the row locks of a replica that froze inside a statement, where no server timeout runs."""
    if postgres:
        ours = "application_name = :replica AND usename = current_user AND datname = current_database()"
        statement = text(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {ours}")
        await connection.execute(statement, {"replica": replica})


_NOTIFY = select(func.pg_notify(CHANNEL, bindparam("payload", type_=Text)))


async def notify(postgres: bool, connection: AsyncConnection, payload: str) -> None:
    if postgres:
        await connection.execute(_NOTIFY, {"payload": payload})


@cache
def _lock(name: str, shared: bool) -> Executable:
    take = func.pg_advisory_xact_lock_shared if shared else func.pg_advisory_xact_lock
    return select(take(func.hashtext(f"refetch {name}")))


async def lock(postgres: bool, connection: AsyncConnection, *names: str, shared: bool = False) -> None:
    """Takes advisory locks until the transaction ends. SQLite needs none, since it has one writer at a time."""
    for name in names if postgres else ():
        await connection.execute(_lock(name, shared))


async def try_lock(postgres: bool, connection: AsyncConnection, *names: str) -> bool:
    """As `lock`, but False at once if one is held."""
    tries = (func.pg_try_advisory_xact_lock(func.hashtext(f"refetch {name}")) for name in names)
    return not postgres or all((await connection.execute(select(*tries))).one())


async def lock_for_migration(postgres: bool, connection: AsyncConnection) -> None:
    """Makes replicas that start together take turns. A SQLite file has one process anyway."""
    if postgres:
        await connection.execute(text("SET LOCAL lock_timeout = 0"))
        await connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = '60s'"))
        await lock(postgres, connection, "migrations")
