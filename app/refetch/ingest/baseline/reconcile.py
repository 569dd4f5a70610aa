"""Comparing a new baseline with what subscribers were last told, and announcing what differs."""

from typing import IO

from refetch.clock import Clock
from refetch.core.source.changes import Change
from refetch.core.source.missed_edits import MissedEdits
from refetch.feeds.feed import Feed
from refetch.ingest.baseline.buckets import BUCKETS, CHUNKS, Bucket, StoredBuckets, pack
from refetch.ingest.baseline.deletions import Deletions
from refetch.ingest.baseline.spool import Spool
from refetch.ingest.baseline.staging import Staging
from refetch.loops import Pacer
from refetch.store.changes import ingest, outbox
from refetch.store.db.database import Database
from refetch.store.source import baselines, relations, sources
from refetch.store.source.baselines import Baseline
from refetch.store.source.sources import Lease

_BATCH = 500
_COMMIT_BYTES = 256 * 1024
_MIN_RESOURCES = 10  # `most_differ` assumes at least this many resources, since most of a tiny set can differ by chance

_LastAnnounced = dict[tuple[str, str], tuple[bool, int | None, bool]]
"""What was last announced of each resource: deleted or not, its content hash, and whether since the old baseline."""


class Reconciler:
    """Compares a staged baseline with the active one and with the outbox, and announces the differences.

    That happens before the new baseline becomes active, so a crash can duplicate a difference but never lose it.
    """

    def __init__(
        self,
        database: Database,
        feed: Feed,
        lease: Lease,
        clock: Clock,
        staging: Staging,
        old: Baseline | None,
        file: IO[bytes],
        has_relations: bool,
    ) -> None:
        self._database, self._feed, self._lease, self._clock = database, feed, lease, clock
        self._staging, self._head, self._file = staging, staging.baseline.head, file
        self._old_head = old.head if old else 0
        self._old = old and StoredBuckets(database, old.generation, at_once=32)
        self._pacer = Pacer()
        self._resources = self._announced = self._drift = 0
        self._has_relations = has_relations
        self._new = set[tuple[str, str]]()  # of the differences yet to be announced, those that the old baseline lacks
        self._missed = MissedEdits(found_at=staging.baseline.started_at)

    @property
    def most_differ(self) -> bool:
        return self._is_most(self._announced)

    @property
    def missed_edits(self) -> MissedEdits:
        return self._missed.model_copy(update={"most_differ": self._is_most(self._missed.count - self._missed.new)})

    def _is_most(self, count: int) -> bool:
        return 2 * count > max(self._resources, _MIN_RESOURCES)

    async def count_missing(self) -> tuple[int, int]:
        """Returns how many of the resources believed to exist are missing from the snapshot, and how many are believed
        to.
        """
        assert self._old is not None
        spool, missing, known = await self._spool_outbox(), 0, 0
        for number in range(BUCKETS):
            live = _live(await self._old.read(number), _last_announced(spool, number))
            missing += len(live - (await self._bucket(number)).keys())
            known += len(live)
        return missing, known

    async def run(self, deletions: Deletions) -> int | None:
        """Stores the new digests, and announces the differences.

        Returns the drift, which is the number of differences that the feed missed. A first baseline announces nothing,
        and returns None.
        """
        spool = await self._spool_outbox()
        chunks, differences = [deletions.notes_chunk()], list[Change]()
        for number in range(BUCKETS):
            if bucket := await self._bucket(number):
                chunks.append((CHUNKS, number, pack(bucket)))
                self._resources += len(bucket)
                await self._pacer.yield_if_due()
            if self._old is not None:
                before, announced = await self._old.read(number), _last_announced(spool, number)
                await self._pacer.yield_if_due()
                differences += (found := _compare(before, bucket, announced))
                self._new |= {change[:2] for change in found if change[:2] not in before}
                marked = {resource for resource, (deleted, _, _) in announced.items() if deleted}
                proven, absence_chunks = await deletions.review(number, found, bucket, marked)
                differences += proven
                chunks += absence_chunks
            last = number == BUCKETS - 1
            if last or sum(len(chunk[2]) for chunk in chunks) >= _COMMIT_BYTES:
                await self._staging.save(chunks)
                chunks = []
            while len(differences) >= (1 if last else _BATCH):
                await self._announce(differences[:_BATCH], deletions)
                del differences[:_BATCH]
        return None if self._old is None else self._drift

    async def _bucket(self, number: int) -> Bucket:
        bucket: Bucket = {}
        add_up = self._feed.rows_add_up()
        for block in self._staging.rows.blocks(number):
            for type, id, key, content in block:
                if content is None:
                    bucket.pop((type, id), None)
                elif add_up and (earlier := bucket.get((type, id))):
                    # A sum doesn't depend on the order of the rows.
                    bucket[type, id] = (key or earlier[0], (earlier[1] + content) % 2**64)
                else:
                    bucket[type, id] = (key, content)
            await self._pacer.yield_if_due()
        return bucket

    async def _spool_outbox(self) -> Spool:
        """Sorts the outbox into buckets, since only it knows of a record that came and went between two listings."""
        spool, after = Spool(self._file), 0
        if self._old is None or self._feed.rows_add_up():  # an export's rows can't be compared with the feed's records
            return spool
        started_seq = (await sources.get(self._database, *self._lease)).started_seq
        while batch := await outbox.scan(self._database, self._lease.source, after, _BATCH):
            after = batch[-1].row.first_seq
            spool.add(
                [
                    (row.type, row.id, row.deleted, content, seq > self._old_head)
                    for row, seq, feed_seq, _, content in batch
                    if started_seq < seq <= self._head
                    # Skip an entry that says nothing of the resource's state.
                    and (row.deleted or content is not None or feed_seq == seq)
                    and self._feed.as_announced(row.type, row.id, row.key, False) is not None
                ]
            )
        return spool

    async def _announce(self, differences: list[Change], deletions: Deletions) -> None:
        """Appends to the outbox. In `differences`, `deleted` means only that the snapshot lacks the resource."""
        async with self._staging.write() as (connection, source):
            assert self._old is not None
            await baselines.replace_chunks(connection, self._old.generation, deletions.take_chunks_for_old())
            entries = await outbox.find(self._database, source.name, [one[:2] for one in differences], connection)
            changes = []
            for difference in differences:
                deleted = self._feed.as_announced(*difference[:4])
                entry, was_proven = entries.get(difference[:2]), deletions.take_proven(difference)
                if deleted is not None and (change := self._unannounced(difference, entry, is_drift=not was_proven)):
                    if change is difference:
                        change = change._replace(deleted=deleted and (was_proven or deletions.is_proven_at_once(entry)))
                    changes.append(change)
            await ingest.append(self._database, connection, source, changes, self._clock(), from_upstream=False)
            if self._has_relations:
                found = await relations.read(self._database, connection, source.name, changes)
                for change in changes:
                    found.after_difference(change, self._may_be_outdated(entries.get(change[:2])))
                await ingest.store_relations(self._database, connection, source, found, changes, self._clock())
            source.release()
        self._announced += len(changes)
        self._new.difference_update(one[:2] for one in differences)

    def _may_be_outdated(self, entry: outbox.Entry | None) -> bool:
        """A snapshot from a cache or a replica may be older than a copy that the feed has shown within the overlap."""
        settled_before = self._staging.baseline.started_at - self._feed.overlap_seconds()
        return entry is not None and entry.feed_seq > 0 and entry.changed_at > settled_before

    def _unannounced(self, difference: Change, entry: outbox.Entry | None, is_drift: bool) -> Change | None:
        if entry is not None and entry.seq > self._old_head:
            row = entry.row
            same_content = entry.content is not None and entry.content == difference.content
            if row.deleted == difference.deleted and (row.deleted or same_content):
                return None
            if entry.feed_seq > self._head:  # the feed has reported this resource since the import began
                if entry.content is not None:
                    return None  # the next baseline will be compared with the feed's content hash
                return Change(row.type, row.id, None, row.deleted, row.times)
            # The feed reported a change with no content hash. Assume that it was this one, so it is not drift.
            if entry.feed_seq > self._old_head and entry.content is None and not difference.deleted:
                return difference
        self._drift += is_drift
        if difference.content is not None and not self._may_be_outdated(entry):
            self._missed.add(
                difference, is_new=difference[:2] in self._new and (entry is None or entry.content is None)
            )
        return difference


def _last_announced(spool: Spool, number: int) -> _LastAnnounced:
    return {(type, id): tuple(rest) for block in spool.blocks(number) for type, id, *rest in block}


def _live(before: Bucket, announced: _LastAnnounced) -> set[tuple[str, str]]:
    deleted = {resource for resource, (gone, _, recent) in announced.items() if gone and recent}
    return (before.keys() - deleted) | {resource for resource, (gone, _, _) in announced.items() if not gone}


def _compare(before: Bucket, now: Bucket, announced: _LastAnnounced) -> list[Change]:
    differing = [resource for resource, value in now.items() if before.get(resource) != value]
    # These are the same in both baselines, but a change was announced in between, so they may have changed back.
    differing += (
        resource
        for resource, (deleted, content, recent) in announced.items()
        if recent and resource in now and before.get(resource) == now[resource] and (deleted or content is not None)
    )
    changes = []
    for resource in differing:
        (key, content), (former_key, _) = now[resource], before.get(resource, (None, 0))
        changes.append(Change(*resource, key, content=content, former_key=former_key if former_key != key else None))
    gone = (_live(before, announced) if announced else before.keys()) - now.keys()
    for resource in sorted(gone):
        # A resource known only from a webhook or another record may still exist, outside the source's `params`.
        listed = resource in before or announced[resource][1] is not None
        changes.append(Change(*resource, before.get(resource, (None,))[0], listed))
    return changes
