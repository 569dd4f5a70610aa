"""Repeats: announcing a change a second time, for a cache whose fetch was in flight or read a lagging copy.

A second position trails the subscription's main one through the outbox. A resource that changes again gets a new
sequence number, so it is repeated only once, after its last change.
"""

from typing import NamedTuple

from refetch.core.message import messages
from refetch.core.message.messages import Body, Row
from refetch.core.source.state import Reason, Source
from refetch.core.subscription.position import Position, Repeat
from refetch.core.subscription.spec import BatchFormat
from refetch.delivery.compose.repeat_delay import RepeatDelay
from refetch.store.changes import outbox
from refetch.store.db.database import Database

_CHUNK_ROWS = 1000


class Repeated(NamedTuple):
    """A repeat's body, and the position once it is acknowledged."""

    body: Body | None  # None if the filters left nothing
    then: Position


def due_at(position: Position, delay: RepeatDelay) -> float:
    """When to call `next_repeat`. If the time of the oldest change is unknown, that is at once, to find it out."""
    earliest = position.repeat_due_at(delay.seconds)
    return max(earliest, delay.not_before) if position.repeat and position.repeat.since else earliest


def after_resync(seq: int, reason: Reason, changed_at: float, delay: RepeatDelay, now: float) -> Repeat | None:
    """The repeat position after a resync that covers every change up to `seq`. The last was at `changed_at`."""
    if not delay.seconds:
        return None
    return Repeat(seq, changed_at, reason) if now < delay.due_at(changed_at) else Repeat(seq)


async def for_new_reader(database: Database, source: Source, delay: RepeatDelay, now: float) -> Repeat | None:
    """A new stream reader's repeat position, one delay in the past.

    The reader may load an outdated copy of a resource that changed just before it connected, so it gets those repeats.
    """
    if not delay.seconds:
        return None
    gap, since = source.gap, now - delay.seconds
    if now < delay.not_before:
        # The last changes before the delay started again may be only moments old, whatever their times say.
        last_at = await outbox.last_change_before(database, source, delay.restarted_at)
        since = min(since, (last_at or gap.at) - delay.seconds)
    if gap.reason is not None and gap.at >= since:
        return after_resync(gap.seq, gap.reason, gap.at, delay, now)
    return Repeat(min(source.head, await outbox.position_at(database, source, since)))


async def next_repeat(
    database: Database, source: Source, position: Position, batch_format: BatchFormat, delay: RepeatDelay, now: float
) -> Repeated:
    repeat = position.repeat
    assert repeat is not None
    if repeat.resync is not None or repeat.seq < source.pruned.seq:
        resync = messages.resync(source, repeat.resync or "retention", batch_format, now, repeat=True)
        seq = max(repeat.seq, source.pruned.seq)
        return Repeated(resync, position._replace(repeat=Repeat(seq), baseline_due=True))

    limit = min(batch_format.max_batch, repeat.limit or batch_format.max_batch)
    size = min(10 * limit, _CHUNK_ROWS) + 1 if repeat.since else limit + 1
    entries = await outbox.by_seq(database, source.name, repeat.seq, position.seq, size)
    rows, indexes, end = list[Row](), list[int](), len(entries) - (len(entries) == size)
    for index, (row, seq, _, changed_at, _) in enumerate(entries[:end]):
        if not batch_format.filter.passes(row.type, row.id, row.key, row.former_key):
            continue  # Skip it even if it is not due. Waiting for it would keep the subscription from being parked.
        if delay.due_at(changed_at) > now or len(rows) == limit:
            end = index
            break
        told_late = seq > repeat.swept_from and delay.due_at(changed_at) <= position.swept_at
        if not told_late:
            rows.append(row)
            indexes.append(index)
    if batch_format.purge is not None and (fit := messages.purgeable(source, rows, batch_format.purge)) < len(rows):
        rows, end = rows[:fit], indexes[fit]

    if end < len(entries):
        row, seq, _, changed_at, _ = entries[end]
        worth_the_wait = batch_format.filter.passes(row.type, row.id, row.key, row.former_key)
        since = changed_at if worth_the_wait else min(changed_at, now - delay.seconds)
        repeat = repeat._replace(seq=seq - 1, since=since)
    else:
        repeat = Repeat(position.seq)
    body = messages.invalidation(source, rows, None, batch_format.tags, now, repeat=True) if rows else None
    return Repeated(body, position._replace(repeat=repeat))
