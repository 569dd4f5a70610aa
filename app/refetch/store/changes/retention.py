"""Removing what is no longer needed, in transactions small enough to go unnoticed."""

from contextlib import suppress
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Table, and_, cast, delete, func, select, tuple_

from refetch.config.file import Retention
from refetch.core.errors import NotFoundError
from refetch.store.changes import resources
from refetch.store.db import tables
from refetch.store.db.database import Database
from refetch.store.db.tables import attempts, outbox, progress, seen, webhook_ids
from refetch.store.source import baselines, sources, verification_tokens
from refetch.store.subscription import subscriptions
from refetch.store.subscription.subscription_join import IS_NOT_PARKED

BATCH = 1000
_WEBHOOK_ID_SECONDS = 86400


async def prune(database: Database, retention: Retention, now: float) -> None:
    before, source = now - retention.outbox_seconds, tables.sources.c
    oldest = select(outbox.c.changed_at).where(outbox.c.source == source.name).order_by(outbox.c.seq).limit(1)
    for name in (await database.read(select(source.name).where(oldest.scalar_subquery() < before))).scalars():
        with suppress(NotFoundError):  # A deleted source's rows are left to `deletion.py`.
            await _prune_outbox(database, name, before)
    one = select(seen.c.round).where(_forgotten(source.name, source.round, source.floor)).limit(1).scalar_subquery()
    for name, round, floor in await database.read(select(*source["name", "round", "floor"]).where(one.is_not(None))):
        with suppress(NotFoundError):
            await _prune_seen(database, name, _forgotten(name, round, floor))
    await _prune_by_age(database, attempts, now - retention.attempts_seconds)
    await _prune_by_age(database, webhook_ids, now - _WEBHOOK_ID_SECONDS)
    await verification_tokens.prune(database, now)
    for baseline in await baselines.in_states(database, "retired", "removing"):
        if baseline.state == "removing" or now - baseline.read_at > baselines.READER_GRACE_SECONDS:
            await _withdraw_offers(database, baseline.generation)
            await baselines.remove(database, baseline.generation)


async def _withdraw_offers(database: Database, generation: str) -> None:
    """Discards the pending `baseline.ready` messages for a generation whose files are about to be deleted.

    A subscriber could never handle those. It gets a new one, for the active generation.
    """
    offered = select(progress.c.subscription_id).where(IS_NOT_PARKED, progress.c.message.contains('"baseline.ready"'))
    for id in (await database.read(offered)).scalars():
        with suppress(NotFoundError):
            async with subscriptions.edit(database, id) as (_, stored):
                stored.progress.withdraw(lambda message: generation.encode() in message.body.data)


async def _prune_outbox(database: Database, name: str, before: float) -> None:
    oldest = select(outbox.c.seq, outbox.c.changed_at).where(outbox.c.source == name).order_by(outbox.c.seq)
    while old := [row for row in await database.read(oldest.limit(BATCH)) if row.changed_at < before]:
        async with sources.edit(database, name) as (connection, source):
            gone = delete(outbox).where(outbox.c.source == name, outbox.c.seq <= old[-1].seq)
            removed = (await connection.execute(gone.returning(*outbox.c["seq", "changed_at", "type"]))).all()
            if removed:  # they may all have changed again since they were read
                source.pruned.seq, source.pruned.at = max((row.seq, row.changed_at) for row in removed)
                resources.remember_pruned_types(source, (row.type for row in removed))
        if len(old) < BATCH:
            return


def _forgotten(name: Any, round: Any, floor: Any) -> ColumnElement[bool]:
    """Selects the entries that are outside a `DeduplicationWindow`. Takes a source's values, or its columns."""
    below_floor = seen.c.time.is_(None) | (seen.c.time < func.coalesce(cast(floor, BigInteger), 0))
    return and_(seen.c.source == name, seen.c.round < round - 1, below_floor)


async def _prune_seen(database: Database, name: str, forgotten: ColumnElement[bool]) -> None:
    after = ""
    while True:
        rest = forgotten & (seen.c.identity > after)
        query = select(seen.c.identity).where(rest).order_by(seen.c.identity)
        batch = (await database.read(query.limit(BATCH))).scalars().all()
        if not batch:
            return
        async with sources.edit(database, name) as (connection, _):  # The source's row lock keeps the poller out.
            await connection.execute(delete(seen).where(rest, seen.c.identity <= batch[-1]))
        after = batch[-1]


async def _prune_by_age(database: Database, table: Table, before: float) -> None:
    old = select(*table.primary_key).where(table.c.at < before).limit(BATCH)
    while (await database.read(old.limit(1))).first():
        async with database.write() as connection:
            chosen = tuple_(*table.primary_key).in_(old.with_for_update(skip_locked=True))
            if not (await connection.execute(delete(table).where(chosen))).rowcount:
                return
