"""Baselines, which are snapshots of a source's records. Each import makes a generation, in compressed chunks."""

import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, Literal, NamedTuple

from sqlalchemy import Integer, LargeBinary, bindparam, delete, func, insert, select, true, tuple_, update
from sqlalchemy.ext.asyncio import AsyncConnection

from refetch.core.errors import ConflictError
from refetch.core.source.state import Source
from refetch.store.db.database import Database
from refetch.store.db.tables import baseline_chunks as chunks
from refetch.store.db.tables import baselines
from refetch.store.source import sources
from refetch.store.source.sources import Editing, Lease, LostCommitError

READER_GRACE_SECONDS = 600
_CHUNKS_PER_DELETE = 16


class Baseline(NamedTuple):
    """One generation of a source's baseline."""

    generation: str
    source: str
    state: Literal["staging", "active", "previous", "retired", "removing"]
    phase: str  # what the import is doing
    head: int  # the outbox's head from just before the snapshot was asked for
    records: int
    started_at: float
    read_at: float
    files: dict[str, int]  # record counts; empty where only digests are kept
    progress: dict[str, Any] | None = None  # how far the import has come

    @property
    def resumable(self) -> bool:
        return self.progress is not None and self.progress.get("resumable", True)


_ALL = select(*(baselines.c[name] for name in Baseline._fields))
_THIS = baselines.c.generation == bindparam("_generation")
_STAGED_PROGRESS = select(baselines.c.progress).where(_THIS, baselines.c.state == "staging").with_for_update()


async def get(database: Database, generation: str | None) -> Baseline | None:
    """None once its removal has begun."""
    query = _ALL.where(_THIS, baselines.c.state != "removing")
    row = (await database.read(query, {"_generation": generation})).first()
    return None if row is None else Baseline(*row)


async def in_states(database: Database, *states: str) -> list[Baseline]:
    return [Baseline(*row) for row in await database.read(_ALL.where(baselines.c.state.in_(states)))]


async def staged(database: Database, source: str) -> Baseline | None:
    row = (await database.read(_ALL.where(baselines.c.source == source, baselines.c.state == "staging"))).first()
    return None if row is None else Baseline(*row)


async def begin(database: Database, lease: Lease, now: float, resumed: Baseline | None) -> Baseline:
    async with sources.edit(database, *lease) as (connection, source):
        if resumed is not None:
            return resumed  # Keep `requested`: this import began before that request, so another must follow.
        source.baseline.requested = False
        baseline = Baseline(
            f"gen_{secrets.token_hex(8)}", source.name, "staging", "reading", source.head, 0, now, 0, {}
        )
        await connection.execute(insert(baselines), baseline._asdict())
    return baseline


@asynccontextmanager
async def advance(database: Database, lease: Lease, last: Baseline, next: Baseline) -> AsyncIterator[Editing]:
    """One of an import's transactions, which moves its row from `last` to `next`.

    The row counts its commits, since a database failover can lose some of them and keep the lease.
    """
    async with sources.edit(database, *lease) as (connection, source):
        this = {"_generation": last.generation}
        stored = (await connection.execute(_STAGED_PROGRESS, this)).first()
        if stored is None:
            raise ConflictError("the import was discarded, as the source's settings have changed")
        if _commits(stored.progress) != _commits(last.progress):
            raise LostCommitError
        yield connection, source
        values = {name: getattr(next, name) for name in ("state", "phase", "records", "progress")}
        await connection.execute(update(baselines).where(_THIS), this | values)


def _commits(progress: dict[str, Any] | None) -> int:
    return int((progress or {}).get("commits", 0))


async def add_chunks(connection: AsyncConnection, generation: str, new: Sequence[tuple[str, int, bytes]]) -> None:
    """Each is a name, a number and data."""
    if new:
        rows = [dict(zip(chunks.c.keys(), (generation, *chunk), strict=True)) for chunk in new]
        await connection.execute(insert(chunks), rows)


async def replace_chunks(connection: AsyncConnection, generation: str, new: Sequence[tuple[str, int, bytes]]) -> None:
    if new:
        replaced = tuple_(chunks.c.name, chunks.c.number).in_([chunk[:2] for chunk in new])
        await connection.execute(delete(chunks).where(chunks.c.generation == generation, replaced))
        await add_chunks(connection, generation, new)


@asynccontextmanager
async def activate(database: Database, lease: Lease, baseline: Baseline) -> AsyncIterator[Source]:
    """Switches generations in one commit, in which the caller adds to the source what the import found."""
    active, files = baseline._replace(state="active", progress=None), baseline.files
    async with advance(database, lease, baseline, active) as (connection, source):
        for old, new in ("previous", "retired"), ("active", "previous"):
            older = update(baselines).where(baselines.c.source == source.name, baselines.c.state == old)
            await connection.execute(older.values(state=new))
        await connection.execute(update(baselines).where(_THIS), {"_generation": active.generation, "files": files})
        state = source.baseline
        state.generation, state.seq, state.at = baseline.generation, baseline.head, baseline.started_at
        state.error = state.refused = None
        yield source


async def remove(database: Database, generation: str) -> None:
    """In small transactions, and the row last, so that a crash leaves nothing that can't be found again."""
    async with database.write() as connection:
        await connection.execute(update(baselines).where(_THIS).values(state="removing"), {"_generation": generation})
    await remove_chunks(database, generation)
    async with database.write() as connection:
        await connection.execute(delete(baselines).where(_THIS), {"_generation": generation})


async def remove_chunks(database: Database, generation: str, name: str | None = None) -> None:
    ours = (chunks.c.generation == generation) & (true() if name is None else chunks.c.name == name)
    first = select(chunks.c.name, chunks.c.number).where(ours).order_by(chunks.c.name, chunks.c.number)
    while some := (await database.read(first.limit(_CHUNKS_PER_DELETE))).all():
        last = max(number for name, number in some if name == some[0].name)
        async with database.write() as connection:
            await connection.execute(delete(chunks).where(ours, chunks.c.name == some[0].name, chunks.c.number <= last))


_CHUNK = select(chunks.c.data).where(*(chunks.c[key] == bindparam(key) for key in ("generation", "name", "number")))


async def read_chunk(database: Database, generation: str, name: str, number: int) -> bytes | None:
    return (await database.read(_CHUNK, {"generation": generation, "name": name, "number": number})).scalar()


async def read_chunks(database: Database, generation: str, name: str, numbers: range) -> dict[int, bytes]:
    query = select(chunks.c.number, chunks.c.data).where(
        chunks.c.generation == generation, chunks.c.name == name, chunks.c.number.between(numbers[0], numbers[-1])
    )
    return {row.number: row.data for row in await database.read(query)}


_SLICE = _CHUNK.with_only_columns(
    func.substr(chunks.c.data, bindparam("first", type_=Integer), bindparam("size", type_=Integer), type_=LargeBinary)
)


async def read_slice(
    database: Database, generation: str, name: str, number: int, start: int, size: int
) -> bytes | None:
    """Up to `size` bytes of a chunk, from the offset `start`. None if there is no such chunk."""
    params = {"generation": generation, "name": name, "number": number, "first": start + 1, "size": size}
    return (await database.read(_SLICE, params)).scalar()


async def chunk_numbers(database: Database, generation: str, name: str) -> set[int]:
    query = select(chunks.c.number).where(chunks.c.generation == generation, chunks.c.name == name)
    return set((await database.read(query)).scalars())


async def note_reader(database: Database, generation: str, now: float) -> None:
    """Keeps a retired generation from being pruned while someone is downloading it."""
    async with database.write() as connection:
        await connection.execute(update(baselines).where(_THIS).values(read_at=now), {"_generation": generation})
