"""Storing subscriptions' positions, messages and attempts, many to a commit."""

import zlib
from collections.abc import Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

import orjson
from sqlalchemy import (
    ClauseElement,
    ColumnElement,
    FromClause,
    Integer,
    LargeBinary,
    Text,
    Update,
    and_,
    bindparam,
    exists,
    func,
    literal_column,
    select,
    true,
    update,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from refetch.core.message.messages import Body
from refetch.core.subscription.position import History, Position, Repeat, Sweep
from refetch.core.subscription.progress import Attempt, Message, Progress
from refetch.store.db import dialect
from refetch.store.db.database import Database
from refetch.store.db.dialect import Bulk
from refetch.store.db.direct_commit import BoundStatement
from refetch.store.db.group_commit import GroupCommit
from refetch.store.db.tables import attempts, progress

_Values = tuple[Any, ...]
_FENCED = ("subscription_id", "fence", "step")
_COLUMNS = (*_FENCED, "mode", "failures", "retry_at", "last_error", "test_due", "attempts", "delivered")
_WRITTEN = (*_COLUMNS, "positions", "message")
_plain_values = attrgetter(*_COLUMNS)
_ATTEMPT = ("key", "type", "resources", "at", "duration", "status", "error", "reply")
_LOGGED = ("slot", "number", *_ATTEMPT)
_PARTS = [(Position._fields.index(part.__name__.lower()), part) for part in (Sweep, History, Repeat)]


def _position(values: list[Any]) -> Position:
    """Parses a stored position. One that an earlier release wrote may have fewer fields."""
    for index, part in _PARTS:
        if index < len(values) and values[index]:
            values[index] = part(*values[index])
    return Position(*values)


def read_positions(text: str) -> dict[str, Position]:
    return {name: _position(values) for name, values in orjson.loads(text).items()}


def write_positions(positions: Mapping[str, Position]) -> str:
    return orjson.dumps(positions, default=tuple).decode()


def from_row(row: Mapping[Any, Any]) -> Progress:
    """Without the `body` column, the window's messages come back with empty bodies."""
    window, bodies = list[Message](), row.get("body") or b""
    for key, type, resources, source, then, *rest in orjson.loads(row["message"] or "[]"):
        message = Message(key, Body(type, b"", resources), source, then and _position(then), *rest)
        if bodies and message.accepted_at is None:
            stream = zlib.decompressobj()
            data, bodies = stream.decompress(bodies), stream.unused_data
            message = message._replace(body=Body(type, data, resources))
        window.append(message)
    plain = {name: row[name] for name in _COLUMNS}
    return Progress(**plain, positions=read_positions(row["positions"]), window=window)


def _values(state: Progress) -> tuple[_Values, bytes | None]:
    """The values of the columns in `_WRITTEN`, and the unaccepted messages' bodies, each compressed by itself."""
    window = bodies = None
    if state.window:
        listed = [
            (key, body.type, body.resources, source, then, waits, accepted_at)
            for key, body, source, then, waits, accepted_at in state.window
        ]
        window = orjson.dumps(listed, default=tuple).decode()
        bodies = b"".join([message.body.compressed for message in state.window if message.accepted_at is None])
    return (*_plain_values(state), write_positions(state.positions), window), bodies


def to_row(state: Progress) -> dict[str, Any]:
    values, body = _values(state)
    return dict(zip(_WRITTEN, values, strict=True), body=body)


class _Save(NamedTuple):
    values: _Values
    body: bytes | None
    log: list[_Values]


class ProgressWriter:
    """Saves subscriptions' progress and delivery attempts, grouping concurrent saves into one commit."""

    def __init__(self, database: Database, attempts_kept: int) -> None:
        self._database, self.attempts_kept = database, attempts_kept
        self._group = GroupCommit(self._commit)

    async def save(self, state: Progress, attempts: Sequence[Attempt] = ()) -> bool:
        """Returns False if the row was edited, taken over or saved since it was read. The caller must read it again."""
        if state.subscription_id in self._group:
            return False
        log = [self._log_row(number, attempt) for number, attempt in enumerate(attempts, state.attempts + 1)]
        state.attempts += len(attempts)
        values, body = _values(state)
        state.step += 1
        return await self._group.add(state.subscription_id, _Save(values, body, log[-self.attempts_kept :]))

    async def log(self, connection: AsyncConnection, entries: Sequence[tuple[str, int, Attempt]]) -> None:
        """Logs attempts without saving progress. Each entry is a subscription id, an attempt number and the attempt."""
        rows = [
            dict(zip(_LOGGED, self._log_row(number, one), strict=True), subscription_id=id)
            for id, number, one in entries
        ]
        await connection.execute(_into_ring(dialect.insert(self._database.postgres, attempts)), rows)

    async def close(self) -> None:
        await self._group.close()

    async def _commit(self, group: list[_Save]) -> list[bool]:
        # Bodies travel as one blob that each row points into, so a shared one is sent once.
        bodies, starts, rows = bytearray(), dict[bytes | None, int](), []
        for values, body, _ in group:
            if body is not None and body not in starts:
                starts[body] = len(bodies) + 1
                bodies += body
            rows.append((*values, starts.get(body), len(body or b"")))
        statements = _postgres_statements if self._database.postgres else _sqlite_statements
        saved = await self._database.commit_directly(statements(rows, [save.log for save in group], bytes(bodies)))
        ids = set(orjson.loads(saved or "[]"))
        return [save.values[0] in ids for save in group]

    def _log_row(self, number: int, attempt: Attempt) -> _Values:
        return number % self.attempts_kept, number, *attempt[: len(_ATTEMPT)]


async def recent_attempts(
    database: Database, subscription_id: str, before: int | None, limit: int
) -> list[tuple[int, Attempt]]:
    query = select(attempts.c.number, *(attempts.c[name] for name in _ATTEMPT))
    query = query.where(attempts.c.subscription_id == subscription_id)
    if before is not None:
        query = query.where(attempts.c.number < before)
    rows = await database.read(query.order_by(attempts.c.number.desc()).limit(limit))
    return [(row[0], Attempt(*row[1:])) for row in rows]


def _postgres_statements(rows: list[_Values], logs: list[list[_Values]], bodies: bytes) -> list[BoundStatement]:
    bulk, log_bulk, statement = _update_and_log()
    logged = [(*entry, row[0]) for row, log in zip(rows, logs, strict=True) for entry in log]
    return [(statement, {"_bodies": bodies, **bulk.params(rows), **log_bulk.params(logged)})]


def _sqlite_statements(rows: list[_Values], logs: list[list[_Values]], bodies: bytes) -> list[BoundStatement]:
    """The update comes last, because it increments `step`, which the other statements compare."""
    fences = [row[: len(_FENCED)] for row in rows]
    logged = [fence + entry for fence, log in zip(fences, logs, strict=True) for entry in log]
    plan = (_find_unchanged(), fences), (_log_unchanged(), logged), (_update(False), rows)
    return [(statement, {"_bodies": bodies, **bulk.params(given)}) for (bulk, statement), given in plan]


def _is_unchanged(bulk: Bulk) -> ColumnElement[bool]:
    return and_(*(progress.c[name] == bulk.rows.c[name] for name in _FENCED))


@cache
def _update(postgres: bool) -> tuple[Bulk, Update]:
    bulk = Bulk.of(postgres, progress, *_WRITTEN, body_start=Integer, body_length=Integer)
    given = bulk.rows.c
    values = {name: given[name] for name in _WRITTEN if name not in _FENCED} | {
        "step": given.step + literal_column("1"),
        "body": func.substr(bindparam("_bodies", type_=LargeBinary), given.body_start, given.body_length),
    }
    return bulk, update(progress).where(_is_unchanged(bulk)).values(values)


@cache
def _update_and_log() -> tuple[Bulk, Bulk, ClauseElement]:
    bulk, statement = _update(True)
    saved = statement.returning(progress.c.subscription_id).cte("saved")
    # Both sets of rows are parameters of one statement, so their columns need different names.
    log_bulk = Bulk.of(True, attempts, *_LOGGED, logged_for=Text())
    id = log_bulk.rows.c.logged_for
    # A bare IN becomes a join, and our sessions turn hash joins off, so each attempt would be compared with every saved
    # row. With IS TRUE it stays a subquery, which is hashed.
    log = _log(True, id, log_bulk.rows, id.in_(select(saved.c.subscription_id)).self_group().is_(true()))
    return bulk, log_bulk, select(func.json_agg(saved.c.subscription_id)).add_cte(log.cte("logged"))


@cache
def _find_unchanged() -> tuple[Bulk, ClauseElement]:
    """Selects the ids as one JSON value. With RETURNING, SQLite's thread would wait for the GIL at every row."""
    bulk = Bulk.of(False, progress, *_FENCED)
    return bulk, select(func.json_group_array(bulk.rows.c.subscription_id)).where(exists().where(_is_unchanged(bulk)))


@cache
def _log_unchanged() -> tuple[Bulk, ClauseElement]:
    bulk = Bulk.of(False, progress, *_FENCED, **{name: attempts.c[name].type for name in _LOGGED})
    return bulk, _log(False, bulk.rows.c.subscription_id, bulk.rows, exists().where(_is_unchanged(bulk)))


def _log(postgres: bool, id: ColumnElement[str], given: FromClause, wanted: ColumnElement[bool]) -> dialect.Insert:
    names = ["subscription_id", *_LOGGED]
    rows = select(id, *(given.c[name] for name in _LOGGED)).where(wanted)
    return _into_ring(dialect.insert(postgres, attempts).from_select(names, rows))


def _into_ring(insert: dialect.Insert) -> dialect.Insert:
    updates = {name: insert.excluded[name] for name in ("number", *_ATTEMPT)}
    return insert.on_conflict_do_update(index_elements=["subscription_id", "slot"], set_=updates)
