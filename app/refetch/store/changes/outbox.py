"""Reading the outbox, which has one row for each resource that has changed.

A row's `seq` is the sequence number of its last change, and its `first_seq` is the number that it was created with. A
sweep is one pass that sends a subscription the rows whose `seq` is above its position.
"""

import math
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Executable, bindparam, func, literal_column, or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from refetch.core.message.messages import Row
from refetch.core.source.former_keys import seen_from
from refetch.core.source.state import Source
from refetch.core.subscription.backlog import EXACT_ROWS, Backlog, BacklogRow, Band, bands
from refetch.core.subscription.position import Position
from refetch.core.subscription.spec import Filter
from refetch.store.db.database import Database
from refetch.store.db.dialect import Bulk
from refetch.store.db.tables import outbox, sources

_c = outbox.c
_IN_SOURCE = _c.source == bindparam("_source")
_SMALL_BACKLOG = 20_000


class Entry(NamedTuple):
    """An outbox row, with the columns that messages don't need."""

    row: Row
    seq: int
    feed_seq: int
    changed_at: float
    content: int | None


_ENTRY = [_c[name] for name in (*Row._fields, *Entry._fields[1:])]
CONTENT_OFFSET = 2**63  # A content digest is an unsigned 64-bit number, and the column is signed.


def _entry(row: Sequence[Any]) -> Entry:
    return Entry(Row(*row[:-4]), row[-4], row[-3], row[-2], None if row[-1] is None else row[-1] + CONTENT_OFFSET)


def _seen_from(row: Row, position: int) -> Row:
    return row._replace(key_history=seen_from(row.key_history, position)) if row.key_history else row


def _unindexed(column: ColumnElement[int]) -> ColumnElement[int]:
    """Adding 0 stops the planner from using an index on the column."""
    return column + literal_column("0", BigInteger)


def _walk(seq: ColumnElement[int], first_seq: ColumnElement[int]) -> Executable:
    # A row that changes during a sweep gets a higher `seq` and keeps its `first_seq`, so it stays in the walk.
    return (
        select(*(_c[name] for name in Row._fields))
        .where(_IN_SOURCE, seq > bindparam("_position"))
        .where(first_seq > bindparam("_after"), first_seq <= bindparam("_head"))
        .order_by(first_seq)
        .limit(bindparam("_limit"))
    )


_WALK_FEW = _walk(_c.seq, _unindexed(_c.first_seq))
_WALK_MANY = _walk(_unindexed(_c.seq), _c.first_seq)
_PRUNED = select(sources.c.pruned_seq).where(sources.c.name == bindparam("_source"))


async def walk(
    database: Database, source: Source, position: int, head: int, after: int, limit: int
) -> list[Row] | None:
    """A sweep's next rows, or None if pruning has overtaken the position."""
    # The index on `seq` suits a small backlog, since each call sorts all of it. The primary key suits a large one,
    # since it needs no sort but a sweep then reads all of the source's rows.
    backlog = max(source.head, head) - position
    few = backlog <= limit or (backlog <= _SMALL_BACKLOG and 10 * backlog * backlog <= limit * head)
    params = {"_source": source.name, "_position": position, "_head": head, "_after": after, "_limit": limit}
    rows = [Row(*row) for row in await database.read(_WALK_FEW if few else _WALK_MANY, params)]
    # Read this after the rows. Pruning commits its deletions together with `pruned_seq`, so no missing row goes
    # unnoticed.
    pruned = (await database.read(_PRUNED, {"_source": source.name})).scalar_one()
    return None if pruned > position else [_seen_from(row, position) for row in rows]


async def count_pending(database: Database, source: Source, position: Position, filter: Filter) -> int:
    """Counts the resources that a subscription has yet to be told of. The SQL must agree with `Filter.passes`."""
    if position.seq >= source.head:
        return 0
    query = select(func.count()).where(_c.source == source.name, _c.seq > position.seq)
    if position.sweep is not None and position.sweep.after:
        query = query.where(or_(_c.first_seq > position.sweep.after, _c.seq > position.sweep.head))
    if filter.types is not None:
        query = query.where(_c.type.in_(filter.types))
    if filter.ids is not None:
        query = query.where(_c.id.in_(filter.ids))
    if filter.keys is not None:
        query = query.where(or_(_c.key.is_(None), _c.former_key.is_not(None), _c.key.in_(filter.keys)))
    return int((await database.read(query)).scalar_one())


_ABOVE = select(*_c[BacklogRow._fields]).where(_IN_SOURCE, _c.seq > bindparam("_after")).order_by(_c.seq.desc())
_NEWEST = _ABOVE.with_only_columns(_c.seq).limit(EXACT_ROWS + 1)


async def backlog(database: Database, source: Source, positions: Collection[int]) -> Backlog:
    """Enough rows to count what is above each of these positions, or to estimate a large number."""
    params, samples = {"_source": source.name, "_after": min(positions)}, []
    if source.head - min(positions) > EXACT_ROWS:
        newest = (await database.read(_NEWEST, params)).scalars().all()
        if len(newest) > EXACT_ROWS:
            samples = await _sample(database, source.name, list(bands(min(positions), newest)))
            positions = [seq for seq in positions if seq >= newest[-1]]
    if not positions:
        return Backlog(math.inf, (), samples)
    rows = await database.read(_ABOVE, params | {"_after": min(positions)})
    return Backlog(min(positions), map(BacklogRow._make, rows.all()), samples)


async def _sample(database: Database, source: str, bands: Sequence[Band]) -> list[tuple[Band, list[BacklogRow]]]:
    bulk, statement = _at_seq(database.postgres)
    numbers = bulk.params(sorted((seq,) for band in bands for seq in band.sample))
    rows = await database.read(statement, {"_source": source, **numbers})
    found = {row[0]: BacklogRow._make(row) for row in rows.all()}
    return [(band, [found[seq] for seq in band.sample if seq in found]) for band in bands]


@cache
def _at_seq(postgres: bool) -> tuple[Bulk, Executable]:
    bulk = Bulk.of(postgres, outbox, "seq")
    return bulk, bulk.lookup_by_index([_c[name] for name in BacklogRow._fields], _c.seq)


async def find(
    database: Database, source: str, resources: Sequence[tuple[str, str]], connection: AsyncConnection | None = None
) -> dict[tuple[str, str], Entry]:
    bulk, statement = _find(database.postgres)
    params = {"_source": source, **bulk.params(resources)}
    rows = await (connection.execute(statement, params) if connection else database.read(statement, params))
    return {(entry.row.type, entry.row.id): entry for entry in map(_entry, rows)}


@cache
def _find(postgres: bool) -> tuple[Bulk, Executable]:
    bulk = Bulk.of(postgres, outbox, "type", "id")
    return bulk, bulk.lookup(_ENTRY, _c.type, _c.id)


async def scan(database: Database, source: str, after: int, limit: int) -> list[Entry]:
    """The rows that were created after a sequence number, whatever their state."""
    query = select(*_ENTRY).where(_c.source == source, _c.first_seq > after)
    return list(map(_entry, await database.read(query.order_by(_c.first_seq).limit(limit))))


_BY_SEQ = (
    select(*_ENTRY)
    .where(_IN_SOURCE, _c.seq > bindparam("_after"), _c.seq <= bindparam("_through"))
    .order_by(_c.seq)
    .limit(bindparam("_limit"))
)


async def by_seq(database: Database, source: str, after: int, through: int, limit: int) -> list[Entry]:
    """The rows whose last change lies between two sequence numbers, oldest first."""
    params = {"_source": source, "_after": after, "_through": through, "_limit": limit}
    entries = map(_entry, await database.read(_BY_SEQ, params))
    return [one._replace(row=_seen_from(one.row, after)) if one.row.key_history else one for one in entries]


async def last_change_before(database: Database, source: Source, time: float) -> float | None:
    """When the last change before `time` was read, if the outbox holds one."""
    earlier = select(_c.changed_at).where(_c.source == source.name, _c.changed_at < time)
    return (await database.read(earlier.order_by(_c.seq.desc()).limit(1))).scalar()


async def position_at(database: Database, source: Source, time: float) -> int:
    """The position whose backlog is every change read since `time`.

    If some of those were pruned or lost in a gap, the position is low enough to cause a resync.
    """
    earlier = select(_c.seq).where(_c.source == source.name, _c.changed_at < time)
    seq = (await database.read(earlier.order_by(_c.seq.desc()).limit(1))).scalar() or 0
    for lost_through, at in (source.gap.seq, source.gap.at), (source.pruned.seq, source.pruned.at):
        if at < time:
            seq = max(seq, lost_through)
    if source.pruned.seq and source.pruned.at >= time:
        seq = max(seq, source.pruned.seq - 1)
    return min(seq, source.gap.seq - 1) if source.gap.seq and source.gap.at >= time else int(seq)
