"""Proving that a resource which a listing lacks has been deleted. It is announced at once either way.

A resource that one listing can't prove deleted is kept as an *absence*, with the baseline's digests, until later
listings settle it. `Evidence` has the rule.
"""

from collections.abc import Container, Sequence
from typing import NamedTuple, Self

from pydantic import BaseModel

from refetch.config.source import SourceConfig
from refetch.core.source.absence import Evidence
from refetch.core.source.changes import Change
from refetch.feeds.feed import Feed, SnapshotEnd
from refetch.ingest.baseline.buckets import StoredBuckets, pack
from refetch.store.changes import outbox
from refetch.store.db.database import Database
from refetch.store.source import baselines, sources
from refetch.store.source.baselines import Baseline

Chunk = tuple[str, int, bytes]

_ABSENCES, _NOTES = "#absences", "#notes"  # the names of a baseline's chunks
_MOST_LISTINGS_OF_A_LOG = 5  # an absence is kept for so many, in case the source only seemed to be a log


class _Absence(NamedTuple):
    key: str | None
    listings: int  # how many listings in a row have lacked it
    first_at: float  # when the first of them began
    first_ended_at: float = 0.0  # when it ended. Earlier releases stored none


class _Notes(BaseModel):
    """What one baseline passes on to the next."""

    is_log: bool = False  # every pass over the snapshot had several rows for one resource, as an event log does
    # A resource that has never been announced was in the first baseline, and last changed no later than this.
    unannounced_changed_at: float = 0.0


class Deletions:
    """Decides which of the resources that a new baseline lacks are proven to be deleted."""

    def __init__(
        self,
        feed: Feed,
        can_delete: bool,
        old: StoredBuckets | None,
        old_notes: _Notes | None,
        new: Baseline,
        snapshot_ends: Sequence[SnapshotEnd],
        ended_at: float,
        fresh_as_of: float = 0.0,
    ) -> None:
        self._feed, self._old = feed, old
        self._started_at, self._ended_at, self._fresh_as_of = new.started_at, ended_at, fresh_as_of
        self._notes = _Notes(is_log=all(end.lossy for end in snapshot_ends))
        if old_notes is None:
            self._notes.unannounced_changed_at = max(end.newest_change_at or 0.0 for end in snapshot_ends)
        elif old_notes.unannounced_changed_at <= new.started_at:  # unless our clock has been set back
            self._notes.unannounced_changed_at = old_notes.unannounced_changed_at
        # A log's old rows age out while their resources live on.
        self._seems_log = self._notes.is_log or bool(old_notes and old_notes.is_log)
        self._can_delete = can_delete
        self._is_export = all(end.counted for end in snapshot_ends)
        made_at = min(new.started_at, *(end.made_at or new.started_at for end in snapshot_ends))
        self._evidence = Evidence(
            may_skip=all(end.may_skip for end in snapshot_ends),
            edits_hide=all(end.edits_hide for end in snapshot_ends),
            shows_all_before=made_at - feed.overlap_seconds(),
        )
        self._proven = set[tuple[str, str]]()
        self._for_old = list[Chunk]()  # the old baseline's absences with this one's new ones, until they are stored

    @classmethod
    async def of(
        cls,
        database: Database,
        feed: Feed,
        config: SourceConfig,
        old: Baseline | None,
        new: Baseline,
        snapshot_ends: Sequence[SnapshotEnd],
        ended_at: float,
    ) -> Self:
        """`ended_at` is when the last page of the new baseline had been read."""
        if old is None:
            return cls(feed, config.baseline.deletes, None, None, new, snapshot_ends, ended_at)
        notes = _Notes.model_validate_json(await baselines.read_chunk(database, old.generation, _NOTES, 0) or b"{}")
        absences = StoredBuckets(database, old.generation, at_once=32, name=_ABSENCES)
        fresh_as_of = (await sources.get(database, new.source)).fresh.as_of or 0.0
        return cls(feed, config.baseline.deletes, absences, notes, new, snapshot_ends, ended_at, fresh_as_of)

    def notes_chunk(self) -> Chunk:
        return _NOTES, 0, self._notes.model_dump_json().encode()

    async def review(
        self,
        bucket: int,
        differences: Sequence[Change],
        listed: Container[tuple[str, str]],
        marked: Container[tuple[str, str]],
    ) -> tuple[list[Change], list[Chunk]]:
        """Returns the bucket's earlier absences that are now proven, and the chunk that stores its present ones.

        `listed` are the resources that the new baseline has, and `marked` those that were last announced as deleted.
        """
        if self._old is None or self._is_export or not self._can_delete:
            return [], []
        absences = {
            (change.type, change.id): _Absence(change.key, 1, self._started_at, self._ended_at)
            for change in differences
            if change.deleted and self._feed.as_announced(change.type, change.id, change.key, True)
        }
        earlier = {(type, id): _Absence(*stored) for type, id, *stored in await self._old.entries(bucket)}
        if absences:
            self._for_old.append((_ABSENCES, bucket, pack(earlier | absences)))
        proven = []
        for resource, (key, listings, first_at, first_ended_at) in earlier.items():
            if resource in listed or resource in marked or resource in absences:
                continue
            if self._seems_log and listings >= _MOST_LISTINGS_OF_A_LOG:
                continue
            absences[resource] = _Absence(key, listings + 1, first_at, first_ended_at)
            # An edit may have hidden the record from the first listing, and the feed may have yet to show that edit.
            awaits_feed = self._evidence.edits_hide and self._fresh_as_of < first_ended_at
            if self._evidence.proves(listings + 1, first_at) and not (self._seems_log or awaits_feed):
                proven.append(Change(*resource, key, deleted=True))
                self._proven.add(resource)
        return proven, [(_ABSENCES, bucket, pack(absences))] if absences else []

    def take_chunks_for_old(self) -> list[Chunk]:
        """The old baseline must get these as the absences are announced, in case the import is then interrupted.

        A resource that came after the old baseline is known only by its row in the outbox, which the announcement
        overwrites. So no later listing would find it missing.
        """
        chunks, self._for_old = self._for_old, []
        return chunks

    def take_proven(self, difference: Change) -> bool:
        """Whether `review` proved this deletion. The answer is then forgotten, so ask only once for each."""
        was_proven = difference[:2] in self._proven
        self._proven.discard(difference[:2])
        return was_proven

    def is_proven_at_once(self, last_announced: outbox.Entry | None) -> bool:
        """Whether a resource that this baseline is the first to lack can be announced as deleted straight away."""
        changed_at = last_announced.changed_at if last_announced else self._notes.unannounced_changed_at
        is_proven = self._is_export or self._evidence.proves_at_once(changed_at)
        return is_proven and self._can_delete and not self._seems_log
