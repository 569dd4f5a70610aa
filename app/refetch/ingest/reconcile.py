"""Comparing a new baseline with the last, and announcing what differs."""

import zlib

import orjson

from refetch.clock import Clock
from refetch.config.source import SourceConfig
from refetch.core.changes import Change
from refetch.ingest.spool import BUCKETS, Spool
from refetch.loops import Pacer
from refetch.store import baselines, ingest, outbox, sources
from refetch.store.baselines import Baseline
from refetch.store.database import Database
from refetch.store.sources import Lease

_DIGESTS = "#digests"  # the chunks' name; no file's can start with "#"
_BATCH = 500
_COMMIT_BYTES = 256 * 1024

Digests = dict[tuple[str, str], tuple[str | None, int]]
"""Each resource's key, and the digest of its rows."""


class Reconciler:
    """Differences are announced before the generations switch, so a crash can repeat one but never lose it."""

    def __init__(
        self,
        database: Database,
        config: SourceConfig,
        lease: Lease,
        clock: Clock,
        new: Baseline,
        old: Baseline | None,
    ) -> None:
        self._database, self._config, self._lease, self._clock = database, config, lease, clock
        self._new, self._old = new, old
        export = config.baseline.export
        self._files = {} if export is None else {file.type: file for file in export.files.values()}
        self._params = dict(config.query)
        self._pacer = Pacer()
        self._drift = 0

    async def run(self, rows: Spool, known: Spool) -> int | None:
        """Stores the new digests. Returns the drift, or None for a first baseline, which announces nothing."""
        if self._old is not None and not self._files:
            await self._spool_outbox(known)
        filled = await baselines.chunk_numbers(self._database, self._old.generation, _DIGESTS) if self._old else ()
        chunks, differences = list[tuple[str, int, bytes]](), list[Change]()
        for bucket in range(BUCKETS):
            digests = await self._digests(rows, bucket)
            if digests:
                packed = orjson.dumps([(*resource, *value) for resource, value in digests.items()])
                await self._pacer.breathe()
                chunks.append((_DIGESTS, bucket, zlib.compress(packed, 1)))
            if self._old is not None:
                before = await self._stored_digests(self._old, bucket) if bucket in filled else {}
                differences += self._compare(before, digests, known, bucket)
            last = bucket == BUCKETS - 1
            if last or sum(len(chunk[2]) for chunk in chunks) >= _COMMIT_BYTES:
                await baselines.add_chunks(self._database, self._lease, self._new, chunks)
                chunks = []
            while len(differences) >= (1 if last else _BATCH):
                await self._announce(differences[:_BATCH])
                del differences[:_BATCH]
        return None if self._old is None else self._drift

    async def _digests(self, rows: Spool, bucket: int) -> Digests:
        digests: Digests = {}
        for block in rows.blocks(bucket):
            for type, id, key, digest in block:
                if digest is None:
                    digests.pop((type, id), None)
                elif self._files and (earlier := digests.get((type, id))):
                    # An export may have many rows for a resource. A sum ignores their order.
                    digests[type, id] = (key or earlier[0], (earlier[1] + digest) % 2**64)
                else:
                    digests[type, id] = (key, digest)  # in a listing, the later copy counts
            await self._pacer.breathe()
        return digests

    async def _spool_outbox(self, known: Spool) -> None:
        """A record that was created and removed between two listings is in neither, but the outbox knows it."""
        after, typed = 0, bool(self._config.fields.type)
        started_seq = (await sources.get(self._database, *self._lease)).started_seq
        while batch := await outbox.scan(self._database, self._lease.source, after, _BATCH):
            after = batch[-1].first_seq
            live = (row for row in batch if not row.deleted and started_seq < row.seq <= self._new.head)
            known.add([(row.type, row.id) for row in live if typed or row.type == self._config.resource_type])

    async def _stored_digests(self, old: Baseline, bucket: int) -> Digests:
        packed = await baselines.read_chunk(self._database, old.generation, _DIGESTS, bucket)
        assert packed is not None  # the active generation is never removed
        entries = orjson.loads(zlib.decompress(packed))
        await self._pacer.breathe()
        return {(type, id): (key, digest) for type, id, key, digest in entries}

    def _compare(self, before: Digests, digests: Digests, known: Spool, bucket: int) -> list[Change]:
        changes = [Change(*resource, value[0]) for resource, value in digests.items() if before.get(resource) != value]
        gone = {(type, id): None for block in known.blocks(bucket) for type, id in block} | {
            resource: before[resource][0] for resource in before.keys() - digests.keys()
        }
        for (type, id), key in gone.items():
            if (type, id) not in digests:
                changes.append(Change(type, id, key, deleted=type not in self._files or self._files[type].deletes))
        return [change for change in changes if self._is_followed(change)]

    def _is_followed(self, change: Change) -> bool:
        """The source's filters narrow its stream but not the export, so they are applied here."""
        file = self._files.get(change.type)
        return file is None or all(
            getattr(change, part) in (None, *self._params[param].split(","))
            for param, part in file.filters.items()
            if param in self._params
        )

    async def _announce(self, changes: list[Change]) -> None:
        assert self._old is not None
        entries = await outbox.find(self._database, self._lease.source, [change[:2] for change in changes])
        for index, change in enumerate(changes):
            entry = entries.get(change[:2])
            if entry is None or entry.feed_seq <= self._old.head:
                self._drift += 1
            elif entry.feed_seq > self._new.head:  # the feed's word is newer than the snapshot's
                changes[index] = change._replace(key=None, deleted=entry.row.deleted, times=entry.row.times)
            elif change.deleted and not entry.row.deleted:  # it told of a change, but not of the deletion
                self._drift += 1
        async with sources.edit(self._database, *self._lease) as (connection, source):
            await ingest.append(self._database, connection, source, changes, self._clock(), from_upstream=False)
            source.release()
