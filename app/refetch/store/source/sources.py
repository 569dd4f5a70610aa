"""Reading and editing source rows. Writers lock the row, so its sequence numbers are committed in order."""

from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager
from dataclasses import fields
from functools import cache
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import Executable, bindparam, delete, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from refetch.core.errors import NotFoundError
from refetch.core.source.state import BaselineState, DeduplicationWindow, Freshness, Gap, Hold, Pruned, Reading, Source
from refetch.core.source.total import Total
from refetch.core.subscription.parking import SourceSummary
from refetch.store.db.database import Database
from refetch.store.db.dialect import Bulk
from refetch.store.db.tables import IS_NOT_TOMBSTONE, baselines, new_version, replicas, seen, sources
from refetch.store.source import listed, relations
from refetch.store.subscription import parking

# The columns that are plain fields of `Source`, in the order of those fields.
_OWN = ("name", "identity", "configured", "presentation", "head", "started_seq", "changed_at", "version")
# The columns of each of a source's parts, in the order of its fields.
_PARTS: dict[str, tuple[type, tuple[str, ...]]] = {
    "hold": (Hold, ("ready_seq", "held_since")),
    "fresh": (Freshness, ("fresh_seq", "fresh_as_of", "prior_seq", "prior_fresh_as_of", "fresh_interval")),
    "gap": (Gap, ("gap_seq", "gap_reason", "gap_at", "gap_streak", "held_gap")),
    "pruned": (Pruned, ("pruned_seq", "pruned_at")),
    "deduplication": (DeduplicationWindow, ("round", "round_used", "floor")),
    "reading": (
        Reading,
        (
            *("feed", "login", "events", "last_error", "recovery_reason", "recovery_at", "poll_requests"),
            *("requests", "waited", "waiting_until", "ignored", "notes", "polls_answered"),
        ),
    ),
    "baseline": (
        BaselineState,
        (
            *("baseline", "baseline_seq", "baseline_at", "drift", "baseline_pause", "baseline_requested"),
            *("baseline_error", "baseline_refused", "missed_edits"),
        ),
    ),
    "total": (Total, ("total", "total_fell_at", "total_error", "total_debt")),
}
# Maps each column to the path of its attribute in `Source`.
FIELDS = {name: name for name in _OWN} | {
    column: f"{name}.{field.name}"
    for name, (part, columns) in _PARTS.items()
    for column, field in zip(columns, fields(part), strict=True)
}
_values = attrgetter(*FIELDS.values())
_ALL = select(*(sources.c[name] for name in FIELDS)).order_by(sources.c.name)
_EXISTING = _ALL.where(IS_NOT_TOMBSTONE)
_ONE = _ALL.add_columns(sources.c.fence).where(sources.c.name == bindparam("_name"))
_LOCK = _ONE.with_for_update()
_SAVE = update(sources).where(sources.c.name == bindparam("_name"))

Editing = tuple[AsyncConnection, Source]


class Lease(NamedTuple):
    """A replica's right to write a source. A takeover changes the stored `fence`, and writes with the old one fail."""

    source: str
    fence: int


class LeaseLostError(Exception):
    """Another replica holds the source now, so nothing was written."""


class LostCommitError(Exception):
    """The database has lost a worker's last commit, so the write that depends on it was refused."""

    def __init__(self) -> None:
        super().__init__(
            "the database no longer has what was last stored, so the work goes on from what it has. "
            "After a failover that lost commits, run `refetch migrate --restored`"
        )


def to_row(source: Source) -> dict[str, Any]:
    """The values of all the source's columns, except its name."""
    return dict(islice(zip(FIELDS, _values(source), strict=True), 1, None))


def _source(row: Iterable[Any]) -> Source:
    values = iter(row)
    own = list(islice(values, len(_OWN)))
    return Source(*own, *(part(*islice(values, len(columns))) for part, columns in _PARTS.values()))


def _checked(row: Any, name: str, fence: int | None) -> Source:
    if row is not None and fence is not None and row.fence != fence:
        raise LeaseLostError(name)
    if row is None or (source := _source(row)).is_tombstone:
        raise NotFoundError(f'There is no source "{name}".')
    return source


async def get(database: Database, name: str, fence: int | None = None) -> Source:
    return _checked((await database.read(_ONE, {"_name": name})).first(), name, fence)


async def get_all(database: Database, connection: AsyncConnection | None = None) -> dict[str, Source]:
    rows = await (connection.execute(_EXISTING) if connection else database.read(_EXISTING))
    return {row[0]: _source(row) for row in rows}


async def get_changed(database: Database, known: Iterable[Source]) -> dict[str, Source]:
    """The sources and tombstones that are new or differ from `known`.

    Comparing versions misses none, in any order of commits.
    """
    if not (versions := [(version,) for version in {source.version for source in known}]):
        return {row[0]: _source(row) for row in await database.read(_ALL)}
    bulk, statement = _changed(database.postgres)
    return {row[0]: _source(row) for row in await database.read(statement, bulk.params(versions))}


async def lock_available(database: Database, connection: AsyncConnection, names: Collection[str]) -> dict[Lease, int]:
    """Locks those rows that nobody else holds, and returns their versions. It never waits, so it can't deadlock."""
    bulk, statement = _free(database.postgres)
    rows = await connection.execute(statement, bulk.params([(name,) for name in names]))
    return {Lease(name, fence): version for name, fence, version in rows}


@asynccontextmanager
async def edit(database: Database, name: str, fence: int | None = None) -> AsyncIterator[Editing]:
    """A transaction that locks the row and saves it at the end. Workers pass their lease's fence.

    It also unparks the idle subscriptions that the edit concerns.
    """
    async with database.write("sources") as connection:
        source = _checked((await connection.execute(_LOCK, {"_name": name})).first(), name, fence)
        before, summary, unparked = to_row(source), SourceSummary.of(source), list[str]()
        yield connection, source
        if (after := to_row(source)) != before:
            source.version = after["version"] = new_version()
            await connection.execute(_SAVE, {"_name": name, **after})
        if source.gap.seq > summary.head or source.configured != summary.configured:
            unparked = await parking.unpark_followers(database, connection, name, summary)
        elif source.head > summary.head:
            unparked = await parking.unpark_concerned(database, connection, name, summary)
    database.note_unparked(unparked)


async def start_anew(connection: AsyncConnection, source: Source) -> None:
    """Forgets the feed position. The next one is stored with a gap, so that subscribers resync."""
    source.reading.state, source.reading.error, source.reading.login = {}, None, None
    source.deduplication.floor, source.baseline, source.started_seq = None, BaselineState(), source.head
    source.total = Total()
    await connection.execute(delete(seen).where(seen.c.source == source.name))
    await listed.forget(connection, source.name)
    await relations.forget(connection, source.name)
    await discard_import(connection, source.name)


async def discard_import(connection: AsyncConnection, name: str) -> None:
    staged = update(baselines).where(baselines.c.source == name, baselines.c.state == "staging")
    await connection.execute(staged.values(state="removing"))


async def mark_restored(database: Database) -> None:
    """Makes each source's poller raise a gap, so that subscribers resync.

    A restored copy lacks the webhooks and manual invalidations that came after it was made.
    """
    async with database.write("sources") as connection:
        await connection.execute(update(sources).where(sources.c.gap_seq > 0).values(held_gap="restored"))
        await connection.execute(delete(replicas))  # their leases were copied too


@cache
def _changed(postgres: bool) -> tuple[Bulk, Executable]:
    bulk = Bulk.of(postgres, sources, "version")
    return bulk, _ALL.order_by(None).where(sources.c.version.not_in(select(bulk.rows.c.version)))


@cache
def _free(postgres: bool) -> tuple[Bulk, Executable]:
    bulk = Bulk.of(postgres, sources, "name")
    named = select(*sources.c["name", "fence", "version"]).where(sources.c.name.in_(select(bulk.rows.c.name)))
    return bulk, named.with_for_update(skip_locked=True, of=sources)
