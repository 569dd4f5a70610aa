"""Storing subscriptions' positions, messages and attempts, many to a commit."""

import asyncio
import zlib
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import orjson
from sqlalchemy import Executable, Integer, LargeBinary, bindparam, func, literal_column, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from refetch.core.messages import Body
from refetch.core.progress import Attempt, History, Message, Position, Progress, Repeat, Sweep
from refetch.store import dialect
from refetch.store.database import Database
from refetch.store.dialect import Bulk
from refetch.store.tables import attempts, progress

_MAX_GROUP = 500
_PLAIN = ("subscription_id", "fence", "step", "mode", "failures", "retry_at", "last_error", "test_due")
_COLUMNS = (*_PLAIN, "attempts", "delivered")
_ATTEMPT = ("key", "type", "resources", "at", "duration", "status", "error", "reply")
_PARTS = [(Position._fields.index(part.__name__.lower()), part) for part in (Sweep, History, Repeat)]


def _position(values: list[Any]) -> Position:
    """An earlier release wrote fewer fields."""
    for place, part in _PARTS:
        if place < len(values) and values[place]:
            values[place] = part(*values[place])
    return Position(*values)


def read_positions(text: str) -> dict[str, Position]:
    return {name: _position(values) for name, values in orjson.loads(text).items()}


def write_positions(positions: Mapping[str, Position]) -> str:
    return orjson.dumps(positions, default=tuple).decode()


def from_row(row: Mapping[Any, Any]) -> Progress:
    """Without the `body` column, a stored message comes back with an empty one."""
    message = None
    if row["message"] is not None:
        key, type, resources, source, then = orjson.loads(row["message"])
        data = zlib.decompress(row["body"]) if "body" in row else b""
        message = Message(key, Body(type, data, resources), source, then and _position(then))
    plain = {name: row[name] for name in _COLUMNS}
    return Progress(**plain, positions=read_positions(row["positions"]), message=message)


def to_row(state: Progress) -> dict[str, Any]:
    row = {name: getattr(state, name) for name in _COLUMNS}
    row |= {"positions": write_positions(state.positions), "message": None, "body": None}
    if state.message is not None:
        key, body, source, then = state.message
        row["message"] = orjson.dumps((key, body.type, body.resources, source, then), default=tuple).decode()
        row["body"] = body.compressed
    return row


class _Save(NamedTuple):
    row: dict[str, Any]
    attempt: Attempt | None
    done: asyncio.Future[bool]


class ProgressWriter:
    """Whatever is saved while one commit is under way goes into the next, so load makes commits cheaper."""

    def __init__(self, database: Database, attempts_kept: int) -> None:
        self._database, self.attempts_kept = database, attempts_kept
        self._waiting: dict[str, _Save] = {}
        self._flusher: asyncio.Task[None] | None = None

    async def save(self, state: Progress, attempt: Attempt | None = None) -> bool:
        """False if it was edited, taken over or saved by another since it was read. Then read it again."""
        if state.subscription_id in self._waiting:
            return False
        state.attempts += attempt is not None
        save = _Save(to_row(state), attempt, asyncio.get_running_loop().create_future())
        self._waiting[state.subscription_id] = save
        if self._flusher is None or self._flusher.done():
            self._flusher = asyncio.create_task(self._flush())
        state.step += 1
        return await save.done

    async def log(self, connection: AsyncConnection, entries: Sequence[tuple[str, int, Attempt]]) -> None:
        """Adds attempts, each with its subscription and its number there."""
        bulk, statement = _log(self._database.postgres)
        rows = [(id, number % self.attempts_kept, number, *attempt[:8]) for id, number, attempt in entries]
        await connection.execute(statement, bulk.params(rows))

    async def close(self) -> None:
        if self._flusher is not None:
            await asyncio.wait([self._flusher], timeout=1)
            self._flusher.cancel()

    async def _flush(self) -> None:
        while self._waiting:
            await asyncio.sleep(0)  # workers that were woken together get to join
            group = [self._waiting.pop(id) for id in list(self._waiting)[:_MAX_GROUP]]
            try:
                saved = await self._commit(group)
            except Exception as error:
                for save in group:
                    if not save.done.done():
                        save.done.set_exception(error)
            else:
                for save in group:
                    if not save.done.done():
                        save.done.set_result(save.row["subscription_id"] in saved)

    async def _commit(self, group: list[_Save]) -> set[str]:
        # Bodies travel as one blob that each row points into, so a shared one is sent once.
        bodies, starts, rows = bytearray(), dict[bytes, int](), []
        for save in group:
            *values, body = save.row.values()
            if body is not None and body not in starts:
                starts[body] = len(bodies) + 1
                bodies += body
            rows.append((*values, starts.get(body), len(body or b"")))
        bulk, statement = _update(self._database.postgres)
        async with self._database.write() as connection:
            result = await connection.execute(statement, {"_bodies": bytes(bodies), **bulk.params(rows)})
            saved = set(result.scalars())
            made = [(row["subscription_id"], row["attempts"], attempt) for row, attempt, _ in group if attempt]
            if logged := [entry for entry in made if entry[0] in saved]:
                await self.log(connection, logged)
        return saved


async def recent_attempts(
    database: Database, subscription_id: str, before: int | None, limit: int
) -> list[tuple[int, Attempt]]:
    query = select(attempts.c.number, *(attempts.c[name] for name in _ATTEMPT))
    query = query.where(attempts.c.subscription_id == subscription_id)
    if before is not None:
        query = query.where(attempts.c.number < before)
    rows = await database.read(query.order_by(attempts.c.number.desc()).limit(limit))
    return [(row[0], Attempt(*row[1:])) for row in rows]


@cache
def _update(postgres: bool) -> tuple[Bulk, Executable]:
    names = (*_COLUMNS, "positions", "message")
    bulk = Bulk.of(postgres, progress, *names, body_start=Integer, body_length=Integer)
    given = bulk.rows.c
    values = {name: given[name] for name in names if name not in ("subscription_id", "fence")} | {
        "step": given.step + literal_column("1"),
        "body": func.substr(bindparam("_bodies", type_=LargeBinary), given.body_start, given.body_length),
    }
    unchanged = (progress.c[name] == given[name] for name in ("subscription_id", "fence", "step"))
    return bulk, update(progress).where(*unchanged).values(values).returning(progress.c.subscription_id)


@cache
def _log(postgres: bool) -> tuple[Bulk, Executable]:
    bulk = Bulk.of(postgres, attempts, "subscription_id", "slot", "number", *_ATTEMPT)
    insert = dialect.insert_bulk(postgres, attempts, bulk)
    updates = {name: insert.excluded[name] for name in ("number", *_ATTEMPT)}
    return bulk, insert.on_conflict_do_update(index_elements=["subscription_id", "slot"], set_=updates)
