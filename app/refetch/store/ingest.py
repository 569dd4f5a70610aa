"""The transactions that put changes into the outbox."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from sqlalchemy import Executable, case, func
from sqlalchemy.ext.asyncio import AsyncConnection

from refetch.core.changes import Change, Version, is_news
from refetch.core.source import Reason, Source, Step
from refetch.store import dialect, sources
from refetch.store.database import Database
from refetch.store.dialect import Bulk
from refetch.store.sources import Lease
from refetch.store.tables import outbox, seen, webhook_ids


async def record_steps(database: Database, lease: Lease, steps: Sequence[Step], now: float) -> tuple[int, list[str]]:
    """Commits pages with the feed position after them. Returns how many records were news, and any recoveries."""
    async with sources.edit(database, *lease) as (connection, source):
        known = await _recall(database, connection, source.name, steps)
        changes, remember, count, unreadable = list[Change](), dict[str, Version](), 0, False
        for step in steps:
            for identity, named, version in step.records:
                news = identity is None or is_news(version, known.get(identity))
                if news and not step.silent:
                    count += 1
                    changes += named
                    unreadable = unreadable or not named
                if identity is None:
                    continue
                if news:
                    known[identity] = version
                # What a feed shows though it lies below the floor, it will show again: don't let that be pruned.
                if news or (time := known[identity].time) is None or time < (step.floor or 0):
                    remember[identity] = known[identity]
        if remember:
            bulk, statement = _remember(database.postgres)
            rows = bulk.params([(identity, *version) for identity, version in remember.items()])
            await connection.execute(statement, {"_source": source.name, "_window": source.window, **rows})
        await append(database, connection, source, changes, now, from_upstream=True)

        last = steps[-1]
        source.feed = last.feed
        source.events += count
        source.window_used = source.window_used or any(step.records for step in steps)
        source.hold(now)
        if count:
            source.last_error = None
        expired = ["cursor_expired" for step in steps if step.cursor_expired]
        if expired:
            source.note_recovery("cursor_expired", now)
        gaps: list[Reason] = ["unreadable_record"] if unreadable else []
        gaps += [step.gap for step in steps if step.gap is not None]
        for reason in gaps:
            source.note_gap(reason, now)
        if last.fresh_as_of is not None:
            source.complete_window(last.fresh_as_of, last.floor)
    return count, [*expired, *gaps]


async def record_webhook(
    database: Database, name: str, delivery_id: str | None, changes: Sequence[Change], now: float
) -> int:
    """Leaves alone what is remembered of the feed, so the overlap's older copy is still skipped."""
    async with sources.edit(database, name) as (connection, source):
        if delivery_id is not None:
            first = dialect.insert(database.postgres, webhook_ids).on_conflict_do_nothing()
            if not (await connection.execute(first.values(source=name, id=delivery_id, at=now))).rowcount:
                return 0
        await append(database, connection, source, changes, now, from_upstream=True)
        source.events += len(changes)
        source.release()
    return len(changes)


async def record_manual(database: Database, name: str, changes: Sequence[Change], now: float) -> None:
    async with sources.edit(database, name) as (connection, source):
        await append(database, connection, source, changes, now, from_upstream=False)
        source.release()


async def append(
    database: Database,
    connection: AsyncConnection,
    source: Source,
    changes: Sequence[Change],
    now: float,
    *,
    from_upstream: bool,
) -> None:
    """Stamps each change with the source's next sequence number. This upsert is all the coalescing there is."""
    if not changes:
        return
    rows: dict[tuple[str, str], tuple[Any, ...]] = {}  # one statement can't update a row twice
    for seq, (type, id, key, deleted, times) in enumerate(changes, source.head + 1):
        former = None
        if (earlier := rows.get((type, id))) is not None:
            key = key or earlier[2]
            former = earlier[2] if earlier[2] != key else earlier[3]
        rows[type, id] = (type, id, key, former, deleted, times, seq, seq, seq if from_upstream else 0)
    source.head += len(changes)
    source.changed_at = max(source.changed_at, now)
    bulk, statement = _upsert(database.postgres)
    shared = {"_source": source.name, "_changed_at": source.changed_at}
    await connection.execute(statement, {**shared, **bulk.params(list(rows.values()))})


async def _recall(
    database: Database, connection: AsyncConnection, name: str, steps: Sequence[Step]
) -> dict[str, Version]:
    identities = [(record.identity,) for step in steps for record in step.records if record.identity]
    if not identities:
        return {}
    bulk, statement = _lookup(database.postgres)
    rows = await connection.execute(statement, {"_source": name, **bulk.params(identities)})
    return {row[0]: Version(*row[1:]) for row in rows}


@cache
def _lookup(postgres: bool) -> tuple[Bulk, Executable]:
    bulk = Bulk.of(postgres, seen, "identity")
    columns = seen.c.identity, seen.c.time, seen.c.digest, seen.c.future
    return bulk, bulk.lookup(columns, seen.c.identity)


@cache
def _remember(postgres: bool) -> tuple[Bulk, Executable]:
    bulk = Bulk.of(postgres, seen, "identity", "time", "digest", "future")
    insert = dialect.insert_bulk(postgres, seen, bulk, "source", "window")
    updates = {name: insert.excluded[name] for name in ("time", "digest", "future", "window")}
    return bulk, insert.on_conflict_do_update(index_elements=["source", "identity"], set_=updates)


@cache
def _upsert(postgres: bool) -> tuple[Bulk, Executable]:
    names = "type", "id", "key", "former_key", "deleted", "times", "first_seq", "seq", "feed_seq"
    bulk = Bulk.of(postgres, outbox, *names)
    insert = dialect.insert_bulk(postgres, outbox, bulk, "source", "changed_at")
    old, new = outbox.c, insert.excluded
    updates = {
        **{name: new[name] for name in ("seq", "deleted", "times", "changed_at")},
        "feed_seq": case((new.feed_seq > old.feed_seq, new.feed_seq), else_=old.feed_seq),
        "key": func.coalesce(new.key, old.key),
        "former_key": case((new.key != old.key, old.key), else_=func.coalesce(new.former_key, old.former_key)),
    }
    return bulk, insert.on_conflict_do_update(index_elements=["source", "type", "id"], set_=updates)
