"""The transactions that put changes into the outbox."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Executable, case, delete, func
from sqlalchemy.ext.asyncio import AsyncConnection

from refetch.core.source.changes import Change, Remembered
from refetch.core.source.deduplication import Deduplicator
from refetch.core.source.former_keys import after_change
from refetch.core.source.relations import Relations
from refetch.core.source.state import Reason, Source, Step
from refetch.store.changes.former_keys import merge, needs_no_merge
from refetch.store.changes.outbox import CONTENT_OFFSET, find
from refetch.store.db import dialect
from refetch.store.db.database import Database
from refetch.store.db.dialect import Bulk
from refetch.store.db.tables import outbox, seen, webhook_ids
from refetch.store.source import listed, relations, sources

FormerKeys = Mapping[tuple[str, str], str]  # A resource's former key, by its type and id.


class Recorded(NamedTuple):
    """What `record` stored."""

    new_records: int
    recoveries: Sequence[str]  # The reason for each gap, and "cursor_expired" if a cursor expired.
    remembered: Mapping[str, Remembered]  # The deduplication entries for these pages' records, as they are now stored.


async def record(
    database: Database,
    connection: AsyncConnection,
    source: Source,
    steps: Sequence[Step],
    former_keys: FormerKeys,
    now: float,
) -> Recorded:
    """Stores the pages' new changes, and moves `source` to the feed's state after them.

    The caller's transaction, from `sources.edit`, then saves `source` and unparks the subscriptions concerned.
    """
    count, recoveries, remembered, start = 0, list[str](), dict[str, Remembered](), 0
    for end, step in enumerate(steps, 1):
        if step.list_writes is not None:
            await listed.write(database, connection, source.name, step.list_writes)
        # A gap, a `forget` or a freshness time applies right after its own step. So the steps are stored in runs, each
        # of which ends at such a step.
        if not (step.gap or step.forget or step.fresh_as_of is not None or end == len(steps)):
            continue
        run, start = steps[start:end], end
        deduplicator = await _store_new_records(database, connection, source, run, former_keys, now)
        count += deduplicator.count
        remembered |= deduplicator.known
        source.hold_back(now)
        if any(one.caught_up for one in run):
            source.release()
        if any(one.cursor_expired for one in run):
            source.note_recovery("cursor_expired", now)
            recoveries.append("cursor_expired")
        gaps: list[Reason] = ["unreadable_record"] if deduplicator.unreadable else []
        if deduplicator.parent_changed:
            gaps.append("parent_changed")
        if step.gap is not None:
            gaps.append("source_changed" if step.gap == "source_started" and source.gap.seq else step.gap)
        for reason in gaps:
            source.note_gap(reason, now)
        recoveries += gaps
        if step.forget:
            await connection.execute(delete(seen).where(seen.c.source == source.name))
            remembered.clear()
        source.move_through(run)
    source.reading.events += count
    if count:
        source.reading.error = None
    return Recorded(count, recoveries, remembered)


async def _store_new_records(
    database: Database,
    connection: AsyncConnection,
    source: Source,
    steps: Sequence[Step],
    former_keys: FormerKeys,
    now: float,
) -> Deduplicator:
    """Drops the duplicates, stores the deduplication entries in the `seen` table, and appends the rest."""
    deduplicator = Deduplicator(await recall(database, source.name, steps, connection))
    for step in steps:
        deduplicator.sift(step.records, step.floor, step.silent)
    if deduplicator.remember:
        bulk, statement = _remember(database.postgres)
        rows = bulk.params([(name, *remembered) for name, remembered in deduplicator.remember.items()])
        await connection.execute(statement, {"_source": source.name, "_round": source.deduplication.round, **rows})

    changes = deduplicator.changes
    if deduplicator.outdated or former_keys:
        wanted = [*{changes[index][:2] for index in deduplicator.outdated} | former_keys.keys()]
        announced = {resource: e.row for resource, e in (await find(database, source.name, wanted, connection)).items()}
        newest = {resource: row.times for resource, row in announced.items()}
        for index, change in enumerate(changes):
            resource = change[:2]
            if index in deduplicator.outdated:
                change = change._replace(deleted=deduplicator.outdated[index], times=newest.get(resource, change.times))
            if resource in former_keys and (resource not in announced or announced[resource].key is None):
                change = change._replace(former_key=former_keys[resource])
            changes[index], newest[resource] = change, change.times
    await append(database, connection, source, changes, now, from_upstream=True)

    with_relations = {index: change for index, change in enumerate(changes) if change.related is not None}
    if with_relations or deduplicator.unannounced:
        found = await relations.read(
            database, connection, source.name, [*deduplicator.unannounced, *with_relations.values()]
        )
        for change in deduplicator.unannounced:
            found.after_change(change)
        found.to_announce.clear()  # A gap covers those.
        for index, change in with_relations.items():
            found.after_change(change, may_be_outdated=index in deduplicator.outdated)
        await store_relations(database, connection, source, found, changes, now)
    return deduplicator


async def record_webhook(
    database: Database,
    name: str,
    delivery_id: str | None,
    changes: Sequence[Change],
    poll: bool,
    now: float,
    *,
    has_relations: bool = False,
) -> int:
    """Stores an inbound webhook's changes, and returns how many there were. A duplicate delivery stores none.

    The deduplication entries are left alone, so a poll still skips a copy of the record that it has already read.
    """
    async with sources.edit(database, name) as (connection, source):
        if delivery_id is not None:
            first = dialect.insert(database.postgres, webhook_ids).on_conflict_do_nothing()
            if not (await connection.execute(first.values(source=name, id=delivery_id, at=now))).rowcount:
                return 0
        await append(database, connection, source, changes, now, from_upstream=True)
        if has_relations:
            found = await relations.read(database, connection, name, changes)
            for change in changes:
                found.after_change(change)
            await store_relations(database, connection, source, found, changes, now)
        source.reading.events += len(changes)
        if poll and source.reading.error is None:  # A webhook must not cut short the backoff from a failing upstream.
            source.reading.poll_requests += 1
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
    """Stamps each change with the source's next sequence number. The upsert merges changes to the same resource.

    `from_upstream` is False for a manual invalidation, which does not advance the row's `feed_seq`.
    """
    if not changes:
        return
    rows: dict[tuple[str, str], tuple[Any, ...]] = {}  # one statement can't update a row twice
    for seq, (type, id, key, deleted, times, content, former, _) in enumerate(changes, source.head + 1):
        history = None
        if (earlier := rows.get((type, id))) is not None:
            _, _, old_key, old_former, history, *_, old_seq, _ = earlier
            key = key or old_key
            former, history = after_change((old_former, history), old_seq, old_key, key, former, seq)
        stored = None if content is None else content - CONTENT_OFFSET
        rows[type, id] = (type, id, key, former, history, deleted, times, stored, seq, seq, seq * from_upstream)
    source.head += len(changes)
    source.changed_at = max(source.changed_at, now)
    bulk, statement = _upsert(database.postgres)
    shared = {"_source": source.name, "_changed_at": source.changed_at}
    if (await connection.execute(statement, {**shared, **bulk.params(list(rows.values()))})).rowcount < len(rows):
        # The upsert skipped the rows whose former resource keys it could have lost. `merge` writes the keys of those,
        # and a second upsert, with no keys, writes their other columns.
        skipped = await merge(database, connection, source.name, changes, source.head - len(changes))
        keyless = [(*resource, None, None, None, *rows[resource][5:]) for resource in skipped]
        await connection.execute(statement, {**shared, **bulk.params(keyless)})


async def store_relations(
    database: Database,
    connection: AsyncConnection,
    source: Source,
    found: Relations,
    appended: Sequence[Change],
    now: float,
) -> None:
    """Stores the relations, and announces the related resources that the changes just `appended` don't name.

    A stored relation says nothing new of the resource that it names. So that resource's row in the outbox keeps its
    resource key, and also its content and deletion mark, unless a gap has made those doubtful.
    """
    await relations.write(database, connection, source.name, found)
    named = {change[:2] for change in appended}
    if not (changes := {name: change for name, change in found.to_announce.items() if name not in named}):
        return
    for name, entry in (await find(database, source.name, list(changes), connection)).items():
        change = changes[name]._replace(key=entry.row.key or changes[name].key)
        is_current = entry.seq > source.gap.seq
        changes[name] = change._replace(deleted=entry.row.deleted, content=entry.content) if is_current else change
    await append(database, connection, source, list(changes.values()), now, from_upstream=False)


async def recall(
    database: Database, name: str, steps: Sequence[Step], connection: AsyncConnection | None = None
) -> dict[str, Remembered]:
    """The stored deduplication entries for these steps' records."""
    # `record[1:3]` is the record's `resource` and `event`, the two names under which it can be remembered.
    identities = [(name,) for step in steps for record in step.records for name in record[1:3] if name]
    if not identities:
        return {}
    bulk, statement = _lookup(database.postgres)
    params = {"_source": name, **bulk.params(identities)}
    rows = await (connection.execute(statement, params) if connection else database.read(statement, params))
    return {row[0]: Remembered(*row[1:]) for row in rows}


@cache
def _lookup(postgres: bool) -> tuple[Bulk, Executable]:
    bulk = Bulk.of(postgres, seen, "identity")
    columns = seen.c.identity, seen.c.time, seen.c.digest, seen.c.future
    return bulk, bulk.lookup(columns, seen.c.identity)


@cache
def _remember(postgres: bool) -> tuple[Bulk, Executable]:
    bulk = Bulk.of(postgres, seen, "identity", "time", "digest", "future")
    return bulk, dialect.upsert_bulk(postgres, seen, bulk, "source", "round")


@cache
def _upsert(postgres: bool) -> tuple[Bulk, Executable]:
    names = "type", "id", "key", "former_key", "key_history"
    bulk = Bulk.of(postgres, outbox, *names, "deleted", "times", "content", "first_seq", "seq", "feed_seq")
    insert = dialect.insert_bulk(postgres, outbox, bulk, "source", "changed_at")
    old, new = outbox.c, insert.excluded
    updates = {
        **{name: new[name] for name in ("seq", "deleted", "times", "content", "changed_at")},
        "feed_seq": case((new.feed_seq > old.feed_seq, new.feed_seq), else_=old.feed_seq),
        "key": func.coalesce(new.key, old.key),
        "former_key": case((new.key != old.key, old.key), else_=old.former_key),
    }
    resource = ["source", "type", "id"]
    return bulk, insert.on_conflict_do_update(index_elements=resource, set_=updates, where=needs_no_merge(new))
