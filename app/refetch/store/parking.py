"""Parking subscriptions, and unparking them in the very transaction that gives them something to do.

Two locks keep that exact on PostgreSQL, and are taken in this order, after any source's row:

- `heads` is shared by the transactions that move a head, from before they look for whom it concerns. Parking holds it
  alone, so either it sees the new head, or the transaction that moves it sees the parked subscription.
- `parked` is held by whoever parks or unparks, so that they never wait for each other's rows.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Executable, bindparam, null, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from refetch.core.parking import Present, caught_up, parked_until
from refetch.core.progress import Progress
from refetch.core.subscription import Subscription
from refetch.store import dialect, interests
from refetch.store.database import Database
from refetch.store.dialect import Bulk
from refetch.store.fences import new_fence
from refetch.store.progress import read_positions, write_positions
from refetch.store.tables import FOREVER, parked_counts, progress, sources, subscriptions

TOTAL, ALL_SOURCES = "", "*"  # rows of `parked_counts` that are no source's
_BATCH = 2000
_PARKED = progress.c.parked_until.is_not(None)
_PRESENT = select(*sources.c["name", "head", "fresh_as_of", "configured"])
_NAMED = _PRESENT.where(sources.c.name.in_(bindparam("_names", expanding=True)))
_ROWS = select(
    *progress.c["subscription_id", "positions", "delivered"], *subscriptions.c["declared", "sources"]
).select_from(progress.join(subscriptions, progress.c.subscription_id == subscriptions.c.id))
_CHOSEN = progress.c.subscription_id.in_(bindparam("_ids", expanding=True))
_PARKED_ROWS = _ROWS.where(_CHOSEN, progress.c.parked_until + 0 > 0)  # the sum keeps it off the other index
_FREE = (
    select(*progress.c["subscription_id", "fence", "step"])
    .add_columns(interests.has(progress.c.subscription_id))
    .where(_CHOSEN)
    .with_for_update(skip_locked=True, of=progress)
)


class Idle(NamedTuple):
    subscription: Subscription
    progress: Progress  # a copy of what is stored, which its courier can't change


class _Counted(NamedTuple):
    declared: bool
    sources: Sequence[str]
    delivered: int


async def park(database: Database, idle: Sequence[Idle], now: float) -> list[str]:
    """Returns those that were parked. The rest have been given something to do meanwhile."""
    async with database.write() as connection:
        await dialect.lock(database.postgres, connection, "heads", "parked")
        present = _by_name(await connection.execute(_PRESENT))
        free = await connection.execute(_FREE, {"_ids": [one.subscription.id for one in idle]})
        indexed = {(id, fence, step): is_indexed for id, fence, step, is_indexed in free}
        rows, unindexed, counted = [], [], []
        for subscription, state in idle:
            is_indexed = indexed.get((subscription.id, state.fence, state.step))
            if is_indexed is None or (until := parked_until(subscription, state, present, now)) is None:
                continue
            rows.append((subscription.id, min(until, FOREVER)))
            unindexed += [] if is_indexed else [subscription]
            counted.append(_Counted(subscription.declared, subscription.spec.sources or (), state.delivered))
        if rows:
            bulk, statement = _park(database.postgres)
            await connection.execute(statement, {"fence": new_fence(), **bulk.params(rows)})
            await interests.add(database, connection, unindexed)
            await _count(database, connection, counted, +1)
    return [id for id, _ in rows]


async def unpark_concerned(database: Database, connection: AsyncConnection, name: str, before: Present) -> list[str]:
    """For a transaction that has added changes to a source, which stood at `before` when it began."""
    await dialect.lock(database.postgres, connection, "heads", shared=True)
    concerned = await interests.parked_and_concerned(connection, name, before.head)
    return await _unpark(database, connection, concerned, {name: before}) if concerned else []


async def unpark_followers(
    database: Database, connection: AsyncConnection, name: str, before: Present | None = None
) -> list[str]:
    """For what no filter leaves out: a gap, or a source that joins or leaves the config."""
    await dialect.lock(database.postgres, connection, "heads", shared=True)
    named = ("," + subscriptions.c.sources + ",").contains(f",{name},", autoescape=True)
    query = _ROWS.with_only_columns(progress.c.subscription_id).where(
        _PARKED, subscriptions.c.sources.is_(None) | named
    )
    followers = (await connection.execute(query)).scalars().all()
    return await _unpark(database, connection, followers, {name: before} if before else {}) if followers else []


async def unpark_due(database: Database, time: float, set_back: float = 0) -> list[str]:
    """Some of those that have a heartbeat or a repeat to send before then. `set_back` is a step of the clock."""
    query = select(progress.c.subscription_id).where(progress.c.parked_until < min(time, FOREVER)).limit(_BATCH)
    if not (due := (await database.read(query)).scalars().all()):
        return []
    async with database.write() as connection:
        return await _unpark(database, connection, due, {}, set_back)


async def withdraw(database: Database, connection: AsyncConnection, id: str) -> None:
    """Before an edit, which may change its filter. It is indexed again when it is next parked."""
    await _unpark(database, connection, [id], {})
    await interests.remove(connection, id)


async def _unpark(
    database: Database,
    connection: AsyncConnection,
    ids: Collection[str],
    before: dict[str, Present],
    set_back: float = 0,
) -> list[str]:
    """This replica takes them. `before` has the source that this transaction is moving, as it was."""
    await dialect.lock(database.postgres, connection, "parked")
    unparked, present, ids = list[str](), dict(before), list(ids)
    for start in range(0, len(ids), _BATCH):
        found = (await connection.execute(_PARKED_ROWS, {"_ids": ids[start : start + _BATCH]})).all()
        if not found:
            continue
        stored = {row.subscription_id: read_positions(row.positions) for row in found}
        if names := {name for positions in stored.values() for name in positions} - present.keys():
            present |= _by_name(await connection.execute(_NAMED, {"_names": list(names)}))
        for id, positions in stored.items() if set_back else ():
            Progress(id, fence=0, positions=positions).set_back(set_back)
        bulk, statement = _resume(database.postgres)
        rows = [(id, write_positions(caught_up(positions, present))) for id, positions in stored.items()]
        await connection.execute(statement, {"owner": database.replica, "fence": new_fence(), **bulk.params(rows)})
        counted = [
            _Counted(row.declared, row.sources.split(",") if row.sources else (), row.delivered) for row in found
        ]
        await _count(database, connection, counted, -1)
        unparked += stored
    return unparked


def _by_name(rows: Iterable[Any]) -> dict[str, Present]:
    return {name: Present(*facts) for name, *facts in rows}


async def _count(database: Database, connection: AsyncConnection, counted: Iterable[_Counted], sign: int) -> None:
    """Declared subscriptions are left out: each has its own metrics, so each is read anyway."""
    members, delivered = Counter[str](), Counter[str]()
    for one in counted:
        for scope in () if one.declared else {TOTAL, *(one.sources or [ALL_SOURCES])}:
            members[scope] += sign
            delivered[scope] += sign * one.delivered
    if members:
        bulk, statement = _add_counts(database.postgres)
        await connection.execute(
            statement, bulk.params([(scope, members[scope], delivered[scope]) for scope in members])
        )


def _same_subscription(bulk: Bulk) -> ColumnElement[bool]:
    return progress.c.subscription_id == bulk.rows.c.subscription_id


@cache
def _park(postgres: bool) -> tuple[Bulk, Executable]:
    bulk = Bulk.of(postgres, progress, "subscription_id", "parked_until")
    values = {"parked_until": bulk.rows.c.parked_until, "owner": null()}
    return bulk, update(progress).where(_same_subscription(bulk)).values(values)


@cache
def _resume(postgres: bool) -> tuple[Bulk, Executable]:
    bulk = Bulk.of(postgres, progress, "subscription_id", "positions")
    values = {"positions": bulk.rows.c.positions, "parked_until": null()}
    return bulk, update(progress).where(_same_subscription(bulk)).values(values)


@cache
def _add_counts(postgres: bool) -> tuple[Bulk, Executable]:
    bulk = Bulk.of(postgres, parked_counts, "scope", "members", "delivered")
    insert = dialect.insert_bulk(postgres, parked_counts, bulk)
    sums = {name: parked_counts.c[name] + insert.excluded[name] for name in ("members", "delivered")}
    return bulk, insert.on_conflict_do_update(index_elements=["scope"], set_=sums)
