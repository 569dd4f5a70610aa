"""Importing one source's baselines."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from tempfile import TemporaryFile
from typing import IO

import structlog

from refetch import telemetry
from refetch.core.backoff import retry_delay
from refetch.core.source.state import Source
from refetch.core.source.total import cost_that_waits
from refetch.feeds.feed import Feed, SnapshotEnd, SnapshotPause
from refetch.ingest.baseline.deletions import Deletions
from refetch.ingest.baseline.reconcile import Reconciler
from refetch.ingest.baseline.staging import READ_SO_FAR, Staging
from refetch.loops import Pacer
from refetch.store.db.database import Database, cause
from refetch.store.source import baselines, sources
from refetch.store.source.baselines import Baseline
from refetch.store.source.sources import Lease, LeaseLostError
from refetch.upstream.client import Upstream
from refetch.upstream.errors import ExpiredSnapshotError, FeedError, TooLargeError

log = structlog.get_logger()

_IDLE_SECONDS = 3600.0  # long, because the importer is also woken if `is_due` after any write to the source
_SHORTEST_PAUSE, _LONGEST_PAUSE = 300.0, 86400.0
_POLLS_PER_REQUEST = 10
_POLLS_PER_IMPORT = 2  # an import polls the feed before it counts what is missing, and before it compares
# The wait before rereading a snapshot that lacks most resources, so that the upstream can recover.
_REREAD_DELAY_SECONDS = 30.0
_MAX_TRIES_WITHOUT_PROGRESS = 5


class Importer:
    """Reads a source's snapshots when they are due, stores each as a baseline, and announces the differences."""

    def __init__(
        self,
        database: Database,
        feed: Feed,
        upstream: Upstream,
        lease: Lease,
        catch_up: Callable[[], Awaitable[None]],
        open_files: asyncio.Semaphore,
    ) -> None:
        self._database, self._feed, self._upstream, self._lease = database, feed, upstream, lease
        self._config, self._clock, self._catch_up = upstream.config, upstream.clock, catch_up
        self._open_files = open_files  # shared by the replica's importers, which each need a descriptor
        # The current import. It yields the seconds to wait whenever it must pause.
        self._running: AsyncGenerator[float] | None = None
        self._generation: str | None = None
        self._stalls = 0  # failures since the import last made progress
        self._discards = 0  # imports that were thrown away since one last succeeded
        self._retry_at = -math.inf  # by the steady clock
        self._backoff_skipped = False  # whether the pending request has already skipped this import's backoff

    def is_due(self, source: Source) -> bool:
        """Whether an import should begin."""
        return self._running is None and self._wait(source) == 0

    async def run_once(self) -> float:
        source = await sources.get(self._database, *self._lease)
        staged = await baselines.staged(self._database, source.name)
        if self._running is not None and (staged is None or staged.generation != self._generation):
            await self.close()  # the staged import was discarded, as happens when the credentials change
        if self._running is None:
            if staged is not None and not self._can_resume(staged, source):
                source, staged = await self._abandon(staged), None
            self._backoff_skipped &= staged is not None
            if wait := self._wait(source, resuming=staged is not None):
                return min(wait, _IDLE_SECONDS)
            self._backoff_skipped = staged is not None and source.baseline.requested
            self._running = self._import(source, staged)
        try:
            if (wait := await anext(self._running, math.inf)) < math.inf:
                return wait
            self._running, self._stalls, self._discards, self._retry_at = None, 0, 0, -math.inf
        except LeaseLostError:
            self._running = None
            raise
        except Exception as problem:
            self._running = None
            await self._fail(problem)
        return min(self._wait(await sources.get(self._database, *self._lease)), _IDLE_SECONDS)

    async def close(self) -> None:
        running, self._running = self._running, None
        if running is not None:
            await running.aclose()

    def _wait(self, source: Source, resuming: bool = False) -> float:
        # The feed's position must be stored before the snapshot is read, or changes between the two would be lost.
        if not source.has_position or source.gap.held == "restored":
            return math.inf
        baseline, settings = source.baseline, self._config.baseline
        if baseline.requested and not self._backoff_skipped:
            return 0
        if baseline.refused == settings.max_records:
            return math.inf
        age = self._clock() - baseline.at  # negative if the clock was set back, in which case the age is unknown
        wanted = resuming or baseline.requested or not source.baseline_usable or baseline.error is not None or age < 0
        scheduled = 0 if wanted else (settings.every_seconds or baseline.pause) - age
        if source.total.fell_at is not None:
            scheduled = min(scheduled, source.total.wait(age))
        return max(0, scheduled, self._retry_at - self._clock.steady())

    def _can_resume(self, staged: Baseline, source: Source) -> bool:
        same_settings = staged.progress is not None and staged.progress["keep_rows"] == self._config.baseline.keep_rows
        return staged.resumable and same_settings and staged.head >= source.resync_below

    async def _import(self, source: Source, staged: Baseline | None) -> AsyncGenerator[float]:
        old = await baselines.get(self._database, source.baseline.generation)
        new = await baselines.begin(self._database, self._lease, self._clock(), staged)
        self._generation = new.generation
        async with self._temporary_file() as file:
            staging = Staging(self._database, self._lease, new, self._config.baseline.keep_rows, file)
            await staging.recall()
            reconciler = Reconciler(
                self._database,
                self._feed,
                self._lease,
                self._clock,
                staging,
                old,
                file,
                self._config.remembers_relations,
            )
            progress = staging.progress
            if not progress.endings:
                async for wait in self._read(staging, source):
                    yield wait
            if len(progress.endings) == 1:
                delay = 0.0 if progress.resume else await self._reread_delay(reconciler, progress.endings[0], old)
                if delay:
                    async for wait in self._wait_out(delay):
                        yield wait
                if delay is not None:  # the two passes are merged, so a record is gone only if both lack it
                    async for wait in self._read(staging, source):
                        yield wait
            ended_at = self._clock()
            if old is not None:
                paged = any(snapshot_end.paged for snapshot_end in progress.endings)
                async for wait in self._await_feed(reconciler if paged else None):
                    yield wait
            await staging.close()
            deletions = await Deletions.of(
                self._database, self._feed, self._config, old, new, progress.endings, ended_at
            )
            drift = await reconciler.run(deletions)
        await self._activate(staging, reconciler, drift, source)
        await baselines.remove_chunks(self._database, new.generation, READ_SO_FAR)
        telemetry.IMPORTS.labels(source.name, "ok").inc()
        log.info("baseline ready", source=source.name, generation=new.generation, records=staging.baseline.records)

    async def _activate(self, staging: Staging, reconciler: Reconciler, drift: int | None, at_start: Source) -> None:
        new, endings, missed = staging.baseline, staging.progress.endings, reconciler.missed_edits
        pause = self._seconds_between_imports(endings[-1].requests, reconciler, at_start)
        cost = 0.0
        if at_start.total.fell_at is not None:
            requests = sum(end.requests for end in endings) + _POLLS_PER_IMPORT
            cost = requests * self._upstream.quota.poll_interval(self._clock.steady())
            if missed.most_differ:  # otherwise each delete would invalidate most of every cache
                cost = max(cost, cost_that_waits(pause))
        made_at = min(new.started_at, *(end.made_at or new.started_at for end in endings))
        async with baselines.activate(self._database, self._lease, new) as source:
            source.baseline.drift, source.baseline.pause = drift, pause
            # The feed is not expected to have shown what changed in a gap.
            if missed.count and at_start.baseline.seq >= source.resync_below:
                source.baseline.missed_edits = missed.model_dump()
            source.total.after_baseline(new.started_at - at_start.baseline.at, cost, made_at, self._clock())

    @asynccontextmanager
    async def _temporary_file(self) -> AsyncIterator[IO[bytes]]:
        async with self._open_files:
            with TemporaryFile() as file:  # it has no name, so a crash can't leave it behind
                yield file

    async def _read(self, staging: Staging, source: Source) -> AsyncIterator[float]:
        pacer, read = Pacer(), 0
        async for part in self._feed.snapshot(source.reading.state, staging.progress.resume):
            if isinstance(part, SnapshotPause):
                yield part.seconds
            elif isinstance(part, SnapshotEnd):
                await staging.end_reading(part)
            else:
                await staging.add(part)
                read += 1
                if part.resume is not None and read > 2:  # an import that advances between failures is not stuck
                    self._stalls = 0
                await pacer.yield_if_due()

    async def _reread_delay(
        self, reconciler: Reconciler, snapshot_end: SnapshotEnd, old: Baseline | None
    ) -> float | None:
        """Returns how long to wait before reading the snapshot a second time, or None if one pass is enough."""
        if snapshot_end.counted:
            return None
        if old is not None:
            await self._catch_up()
            missing, known = await reconciler.count_missing()
            if 2 * missing > known:
                return _REREAD_DELAY_SECONDS
        # A second pass tells an event log from a list that showed an id twice by chance.
        return 0 if snapshot_end.lossy else None

    async def _wait_out(self, seconds: float) -> AsyncIterator[float]:
        until = self._clock.steady() + seconds
        while (left := until - self._clock.steady()) > 0:
            yield left

    async def _await_feed(self, paged_reconciler: Reconciler | None) -> AsyncIterator[float]:
        """Polls the feed, so that changes which it is about to report are not counted as differences.

        `paged_reconciler` is given for a paged snapshot, which can miss a record that was edited while it was read. If
        any record is missing, this waits until the feed is fresh as of the end of the snapshot. That can take
        minutes on a busy feed, so it is not done once the total has fallen: a missing record is then most likely gone.
        It is announced at once, and `Deletions` still waits for the feed before it marks the record as deleted.
        """
        read_at = self._clock()
        await self._catch_up()
        if paged_reconciler is None or not (await paged_reconciler.count_missing())[0]:
            return
        while True:
            source = await sources.get(self._database, *self._lease)
            if (source.fresh.as_of or 0) >= read_at or source.total.fell_at is not None:
                return
            yield self._config.poll_seconds
            read_at = min(read_at, self._clock())

    def _seconds_between_imports(self, requests: int, reconciler: Reconciler, source: Source) -> float:
        if self._config.baseline.keep_rows or self._config.baseline.export is not None:
            return _LONGEST_PAUSE
        pause = requests * _POLLS_PER_REQUEST * self._upstream.quota.poll_interval(self._clock.steady())
        if reconciler.most_differ:  # such an import invalidates most of every cache, so run it less often
            pause = max(pause, 4 * source.baseline.pause)
        return min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)

    async def _fail(self, problem: Exception) -> None:
        name = self._lease.source
        error = problem if isinstance(problem, FeedError) else FeedError(f"storing failed: {cause(problem)}")
        self._stalls += 1
        failures = self._stalls + self._discards
        # An expired export only needs a new manifest. Anything else may cost the upstream a whole download.
        at_once = isinstance(error, ExpiredSnapshotError) and failures <= 2
        delay = 0 if at_once else retry_delay(failures, error.retry_after, first=5, longest=3600)
        self._retry_at = self._clock.steady() + delay
        telemetry.IMPORTS.labels(name, "failed").inc()
        log.warning("baseline failed", source=name, error=(text := self._upstream.explain(error)))
        staged = await baselines.staged(self._database, name)
        worth_resuming = (error.transient or error is not problem) and self._stalls < _MAX_TRIES_WITHOUT_PROGRESS
        async with sources.edit(self._database, *self._lease) as (_, source):
            source.baseline.error = text
            source.baseline.refused = self._config.baseline.max_records if isinstance(error, TooLargeError) else None
        if staged is not None and not (worth_resuming and staged.resumable):
            self._stalls, self._discards, self._backoff_skipped = 0, self._discards + 1, False
            await baselines.remove(self._database, staged.generation)

    async def _abandon(self, staged: Baseline) -> Source:
        """Discards a staged import. The source is edited first, which fails unless this replica still has the lease."""
        async with sources.edit(self._database, *self._lease) as (_, source):
            source.baseline.error = source.baseline.error or "the import was interrupted, and starts again"
        await baselines.remove(self._database, staged.generation)
        return source
