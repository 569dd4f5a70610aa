"""Parking idle subscriptions, and unparking them in the same transaction that gives them something to do.

A parked subscription has no worker, so a change that failed to unpark it would never be sent. On PostgreSQL, two
advisory locks prevent that. They are taken in this order, after any source's row lock.

`heads` is taken in shared mode by a transaction that adds changes, before it looks for the subscriptions that they
concern. Parking takes it exclusively. So either parking sees the new changes, or that transaction sees the parked
subscription.

`parked` is held by whoever parks or unparks, so that they never wait for each other's rows.

Parking never waits for either lock. If a frozen replica held one, all ingest would queue behind the waiting parker.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import NamedTuple

from sqlalchemy import Executable, bindparam, null, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from refetch.core.subscription.parking import SourceSummary, at_heads, behind, parked_until
from refetch.core.subscription.progress import Progress
from refetch.core.subscription.spec import Subscription
from refetch.store.cluster.fences import new_fence
from refetch.store.db import dialect
from refetch.store.db.database import Database
from refetch.store.db.dialect import Bulk
from refetch.store.db.tables import FOREVER, IS_NOT_TOMBSTONE, parked_counts, progress, sources, subscriptions
from refetch.store.subscription import filter_index
from refetch.store.subscription.progress import read_positions, write_positions
from refetch.store.subscription.subscription_join import IS_PARKED, JOINED, named_sources

TOTAL, ALL_SOURCES = "", "*"  # Scopes in `parked_counts`: every parked subscription, and those that follow all sources.
BATCH = 500
_SUMMARIES = select(*sources.c["name", "head", "fresh_as_of", "configured", "gap_seq", "pruned_seq"]).where(
    IS_NOT_TOMBSTONE
)
_NAMED = _SUMMARIES.where(sources.c.name.in_(bindparam("_names", expanding=True)))
_CHOSEN = progress.c.subscription_id.in_(bindparam("_ids", expanding=True))
_PARKED = (
    select(*progress.c["subscription_id", "positions", "delivered"], *subscriptions.c["declared", "sources"])
    .select_from(JOINED)
    .where(_CHOSEN, IS_PARKED)
)
_FREE = (
    select(*progress.c["subscription_id", "fence", "step"])
    .add_columns(filter_index.has(progress.c.subscription_id))
    .where(_CHOSEN)
    .with_for_update(skip_locked=True, of=progress)
)


class Idle(NamedTuple):
    """A candidate for parking."""

    subscription: Subscription
    progress: Progress  # a copy of what is stored, which its worker can't change

    @property
    def version(self) -> tuple[str, int, int]:
        return self.subscription.id, self.progress.fence, self.progress.step


class _Counted(NamedTuple):
    declared: bool
    sources: Sequence[str] | None
    delivered: int


async def park(database: Database, idle: Sequence[Idle], now: float) -> list[str]:
    """Returns those that were parked. The rest have something to do, or must be tried again."""
    async with database.write() as connection:
        if not await dialect.try_lock(database.postgres, connection, "heads", "parked"):
            return []
        free = await connection.execute(_FREE, {"_ids": [one.subscription.id for one in idle]})
        indexed = {(id, fence, step): is_indexed for id, fence, step, is_indexed in free}
        unchanged = [(one, indexed[version]) for one in idle if (version := one.version) in indexed]
        await filter_index.add(
            database, connection, [one.subscription for one, is_indexed in unchanged if not is_indexed]
        )
        if ready := await _with_nothing_to_do(connection, [one for one, _ in unchanged], now):
            bulk, statement = _update(database.postgres, given="parked_until", cleared="owner")
            rows = [(one.subscription.id, min(until, FOREVER)) for one, until in ready]
            await connection.execute(statement, {"fence": new_fence(), **bulk.params(rows)})
            counted = (_Counted(it.declared, it.spec.sources, state.delivered) for (it, state), _ in ready)
            await _count(database, connection, counted, +1)
    return [one.subscription.id for one, _ in ready]


async def _with_nothing_to_do(connection: AsyncConnection, idle: list[Idle], now: float) -> list[tuple[Idle, float]]:
    """The subscriptions that can be parked, each with the time at which it must be unparked."""
    followed = [one.subscription.spec.sources for one in idle]
    names = None if None in followed else {name for named in followed for name in named or ()}
    summaries = await _read_summaries(connection, names)
    ready = [
        (one, until, behind(*one, summaries))
        for one in idle
        if (until := parked_until(*one, summaries, now)) is not None
    ]
    positions_behind = {position for _, _, lagging in ready for position in lagging}
    concerned = {
        position: await filter_index.concerned(connection, *position, parked=False) for position in positions_behind
    }
    # The `heads` lock keeps new changes out, but pruning may have deleted rows before the look-up saw them.
    later = await _read_summaries(connection, {name for name, _ in positions_behind})
    pruned = {(name, seq) for name, seq in positions_behind if seq < later[name].pruned_seq}
    return [
        (one, until)
        for one, until, lagging in ready
        if not any(position in pruned or one.subscription.id in concerned[position] for position in lagging)
    ]


async def unpark_concerned(
    database: Database, connection: AsyncConnection, name: str, before: SourceSummary
) -> list[str]:
    """Unparks those whose filters match the changes that this transaction added.

    `before` is the source without them.
    """
    await dialect.lock(database.postgres, connection, "heads", shared=True)
    concerned = await filter_index.concerned(connection, name, before.head, parked=True)
    return await _unpark(database, connection, concerned, {name: before}) if concerned else []


async def unpark_followers(
    database: Database, connection: AsyncConnection, name: str, before: SourceSummary | None = None
) -> list[str]:
    """Unparks all of a source's followers, whatever their filters. For a gap, or a change to `configured`."""
    await dialect.lock(database.postgres, connection, "heads", shared=True)
    named = ("," + subscriptions.c.sources + ",").contains(f",{name},", autoescape=True)
    query = select(subscriptions.c.id).select_from(JOINED).where(IS_PARKED, subscriptions.c.sources.is_(None) | named)
    followers = (await connection.execute(query)).scalars().all()
    return await _unpark(database, connection, followers, {name: before} if before else {}) if followers else []


async def unpark_due(database: Database, time: float, set_back: float = 0) -> None:
    """Unparks those with a heartbeat or a repeat due before `time`. `set_back` is how far the clock has jumped back."""
    query = select(progress.c.subscription_id).where(progress.c.parked_until < min(time, FOREVER))
    due = (await database.read(query)).scalars().all()  # once, since other replicas may park them again meanwhile
    for start in range(0, len(due), BATCH):
        async with database.write() as connection:
            await _unpark_batch(database, connection, due[start : start + BATCH], {}, None, set_back)


async def withdraw(database: Database, connection: AsyncConnection, id: str) -> None:
    """Unparks a subscription and removes it from the filter index, before an edit that may change its filter."""
    await _unpark(database, connection, [id], {})
    await filter_index.remove(connection, id)


async def _unpark(
    database: Database, connection: AsyncConnection, ids: Collection[str], before: dict[str, SourceSummary]
) -> list[str]:
    """Returns the first batch, which this replica takes. The rest get no owner, and lease balancing shares them out.

    `before` holds the source that this transaction is changing, as it was when the transaction began.
    """
    summaries, ids = dict(before), list(ids)
    taken = await _unpark_batch(database, connection, ids[:BATCH], summaries, database.replica)
    for start in range(BATCH, len(ids), 4 * BATCH):
        await _unpark_batch(database, connection, ids[start : start + 4 * BATCH], summaries, None)
    return taken


async def _unpark_batch(
    database: Database,
    connection: AsyncConnection,
    ids: Sequence[str],
    summaries: dict[str, SourceSummary],
    owner: str | None,
    set_back: float = 0,
) -> list[str]:
    """Returns the ids that were parked. Any source that it has to read is added to `summaries`."""
    await dialect.lock(database.postgres, connection, "parked")
    if not (found := (await connection.execute(_PARKED, {"_ids": ids})).all()):
        return []
    stored = {row.subscription_id: read_positions(row.positions) for row in found}
    summaries |= await _read_summaries(
        connection, {name for positions in stored.values() for name in positions} - {*summaries}
    )
    rows = []
    for id, positions in stored.items():
        state = Progress(id, fence=0, positions=at_heads(positions, summaries))
        if set_back:
            state.set_back(set_back)
        rows.append((id, write_positions(state.positions)))
    bulk, statement = _update(database.postgres, given="positions", cleared="parked_until")
    await connection.execute(statement, {"owner": owner, "fence": new_fence(), **bulk.params(rows)})
    counted = (_Counted(row.declared, named_sources(row.sources), row.delivered) for row in found)
    await _count(database, connection, counted, -1)
    return list(stored)


async def _read_summaries(connection: AsyncConnection, names: Collection[str] | None) -> dict[str, SourceSummary]:
    """Reads the summaries of the named sources, or of every source if `names` is None."""
    if names is not None and not names:
        return {}
    rows = await (connection.execute(_SUMMARIES) if names is None else connection.execute(_NAMED, {"_names": [*names]}))
    return {name: SourceSummary(*facts) for name, *facts in rows}


async def _count(database: Database, connection: AsyncConnection, counted: Iterable[_Counted], sign: int) -> None:
    """Updates `parked_counts`. Declared subscriptions are left out: each has its own metrics, so it is read anyway."""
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


@cache
def _update(postgres: bool, *, given: str, cleared: str) -> tuple[Bulk, Executable]:
    """Sets one column of each row to the value given for it, and another to null."""
    bulk = Bulk.of(postgres, progress, "subscription_id", given)
    same = progress.c.subscription_id == bulk.rows.c.subscription_id
    return bulk, update(progress).where(same).values({given: bulk.rows.c[given], cleared: null()})


@cache
def _add_counts(postgres: bool) -> tuple[Bulk, Executable]:
    bulk = Bulk.of(postgres, parked_counts, "scope", "members", "delivered")
    insert = dialect.insert_bulk(postgres, parked_counts, bulk)
    sums = {name: parked_counts.c[name] + insert.excluded[name] for name in ("members", "delivered")}
    return bulk, insert.on_conflict_do_update(index_elements=["scope"], set_=sums)
