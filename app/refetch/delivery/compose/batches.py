"""Splitting a sweep into batches. Subscriptions at the same position share each query and each body.

A sweep is one pass over the outbox, which sends the changes up to a fixed sequence number, its head. Sharing is safe
because rows that are cached for a head were read after all of those changes. A later change has a higher sequence
number, and so is in the next sweep.
"""

import asyncio
from bisect import bisect_right
from collections import deque
from operator import itemgetter
from typing import NamedTuple

from refetch.clock import Clock
from refetch.core.message import messages
from refetch.core.message.messages import Body, Row
from refetch.core.source.state import Source
from refetch.core.subscription.position import Sweep
from refetch.core.subscription.spec import BatchFormat
from refetch.store.changes import outbox
from refetch.store.db.database import Database

_CHUNK_ROWS = 1000
_CACHED_ROWS = 30_000
_CACHED_BYTES = 16 * 1024 * 1024
_ENTRY_BYTES = 1024  # The approximate overhead of each cached batch.


class Batch(NamedTuple):
    body: Body | None  # None if the filters left nothing
    after: int | None  # where the next batch starts; None if this is the sweep's last


class _Walk(NamedTuple):
    """Identifies the outbox rows that a sweep reads. Sweeps with the same walk share them, whatever their filters."""

    source: str
    position: int
    head: int


class _Chunk(NamedTuple):
    """All of a walk's rows with `after < first_seq <= until`."""

    after: int
    until: int
    rows: list[Row]


class Batches:
    """Builds batches, and caches them and the outbox rows that they are made from."""

    def __init__(self, database: Database, clock: Clock) -> None:
        self._database, self._clock = database, clock
        self._loading: dict[tuple[_Walk, int], asyncio.Task[_Chunk | None]] = {}
        self.forget()

    def forget(self) -> None:
        self._chunks: dict[_Walk, list[_Chunk]] = {}
        self._chunk_order: deque[_Walk] = deque()
        self._batches: dict[object, Batch] = {}
        self._batch_order: deque[object] = deque()
        self._rows = self._bytes = 0

    async def next(self, source: Source, position: int, sweep: Sweep, batch_format: BatchFormat) -> Batch | None:
        """The sweep's next batch, or None if rows above the position have been pruned."""
        key = (source.name, position, sweep, batch_format)
        if shared := self._batches.get(key):
            return shared
        walk = _Walk(source.name, position, sweep.head)
        limit = min(batch_format.max_batch, sweep.limit or batch_format.max_batch)
        rows, after, size = list[Row](), sweep.after, min(max(10 * limit, 200), _CHUNK_ROWS)
        # One row past the limit shows whether this batch is the last, which alone carries `fresh_as_of`.
        while key not in self._batches and len(rows) <= limit and after < sweep.head:
            chunk = await self._chunk(source, walk, after, size)
            if chunk is None:
                return None
            if key in self._batches:
                break
            for index in range(bisect_right(chunk.rows, after, key=itemgetter(0)), len(chunk.rows)):
                row = chunk.rows[index]
                if batch_format.filter.passes(row.type, row.id, row.key, row.former_key):
                    rows.append(row)
                    if len(rows) > limit:
                        break
            after, size = chunk.until, min(2 * size, _CHUNK_ROWS)
        if key in self._batches:
            return self._batches[key]

        count = limit if batch_format.purge is None else messages.purgeable(source, rows[:limit], batch_format.purge)
        last = len(rows) <= count
        fresh_as_of = sweep.fresh_as_of if last else None
        body = (
            messages.invalidation(source, rows[:count], fresh_as_of, batch_format.tags, self._clock()) if rows else None
        )
        batch = Batch(body, None if last else rows[count].first_seq - 1)
        self._keep_batch(key, batch)
        return batch

    async def _chunk(self, source: Source, walk: _Walk, after: int, size: int) -> _Chunk | None:
        for chunk in reversed(self._chunks.get(walk, ())):
            if chunk.after <= after < chunk.until:
                return chunk
        if (walk, after) not in self._loading:
            self._loading[walk, after] = asyncio.create_task(self._load(source, walk, after, size))
        return await asyncio.shield(self._loading[walk, after])

    async def _load(self, source: Source, walk: _Walk, after: int, size: int) -> _Chunk | None:
        try:
            rows = await outbox.walk(self._database, source, walk.position, walk.head, after, size)
        finally:
            del self._loading[walk, after]
        if rows is None:
            return None
        chunk = _Chunk(after, rows[-1].first_seq if len(rows) == size else walk.head, rows)
        self._chunks.setdefault(walk, []).append(chunk)
        self._chunk_order.append(walk)
        self._rows += len(rows) + 1
        while self._rows > _CACHED_ROWS:
            oldest = self._chunk_order.popleft()
            self._rows -= len(self._chunks[oldest].pop(0).rows) + 1
            if not self._chunks[oldest]:
                del self._chunks[oldest]
        return chunk

    def _keep_batch(self, key: object, batch: Batch) -> None:
        self._batches[key] = batch
        self._batch_order.append(key)
        self._bytes += _size(batch)
        while self._bytes > _CACHED_BYTES:
            self._bytes -= _size(self._batches.pop(self._batch_order.popleft()))


def _size(batch: Batch) -> int:
    return _ENTRY_BYTES + (len(batch.body.data) if batch.body else 0)
