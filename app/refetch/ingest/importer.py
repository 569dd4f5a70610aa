"""Importing one source's baselines."""

import asyncio
import zlib
from collections.abc import Awaitable, Callable
from tempfile import TemporaryFile

import structlog

from refetch import telemetry
from refetch.core.backoff import doubling
from refetch.core.source import Source
from refetch.feeds.errors import FeedError
from refetch.feeds.snapshots import ExportExpiredError, read_snapshot
from refetch.feeds.upstream import Upstream
from refetch.ingest.reconcile import Reconciler
from refetch.ingest.spool import Spool
from refetch.loops import Pacer
from refetch.store import baselines, sources
from refetch.store.baselines import Baseline
from refetch.store.database import Database, cause
from refetch.store.sources import Lease, LeaseLostError

log = structlog.get_logger()

_CHUNK_BYTES = 1024 * 1024
_IDLE_SECONDS = 60.0


class Importer:
    def __init__(
        self, database: Database, upstream: Upstream, lease: Lease, catch_up: Callable[[], Awaitable[None]]
    ) -> None:
        self._database, self._upstream, self._lease, self._catch_up = database, upstream, lease, catch_up
        self._config, self._clock = upstream.config, upstream.clock
        self._failures = 0
        self._retry_at = 0.0

    def is_due(self, source: Source) -> bool:
        # The checkpoint must be durable before the snapshot is asked for. An overlap is harmless; a gap is not.
        if source.feed.get("owed") or source.held_gap:
            return False
        now = self._clock()
        old = now >= source.baseline_at + self._config.baseline.every_seconds
        wanted = old or not source.baseline_usable or source.baseline_error is not None
        return source.baseline_requested or (wanted and now >= self._retry_at)

    async def run_once(self) -> float:
        await self._abandon("the relay stopped during the import")
        source = await sources.get(self._database, *self._lease)
        if self.is_due(source):
            await self._attempt(source)
        return _IDLE_SECONDS

    async def _attempt(self, source: Source) -> None:
        name = self._lease.source
        try:
            baseline = await self._import(source)
        except LeaseLostError:
            raise
        except Exception as problem:
            error = problem if isinstance(problem, FeedError) else FeedError(f"storing failed: {cause(problem)}")
            self._failures += 1
            # An expired export only needs a new manifest. Anything else costs the upstream a whole download.
            at_once = isinstance(error, ExportExpiredError) and self._failures <= 2
            delay = 0 if at_once else doubling(self._failures, first=5, longest=3600)
            self._retry_at = self._clock() + max(delay, error.retry_after or 0)
            telemetry.IMPORTS.labels(name, "failed").inc()
            log.warning("baseline failed", source=name, error=self._upstream.explain(error))
            await self._abandon(self._upstream.explain(error))
        else:
            self._failures, self._retry_at = 0, 0.0
            telemetry.IMPORTS.labels(name, "ok").inc()
            log.info("baseline ready", source=name, generation=baseline.generation, records=baseline.records)

    async def _abandon(self, error: str) -> None:
        """The fenced write comes first, so only the holder can clear away an import."""
        for staged in await baselines.in_states(self._database, "staging"):
            if staged.source == self._lease.source:
                async with sources.edit(self._database, *self._lease) as (_, source):
                    source.baseline_error = error
                await baselines.remove(self._database, staged.generation)

    async def _import(self, source: Source) -> Baseline:
        old = await baselines.get(self._database, source.baseline)
        new = await baselines.begin(self._database, self._lease, self._clock())
        with TemporaryFile() as file:  # nameless, so that no crash leaves it behind
            rows, known = Spool(file), Spool(file)
            new = (await self._download(new, rows))._replace(phase="reconciling")
            await baselines.add_chunks(self._database, self._lease, new, [])
            if old is not None:
                await self._catch_up()  # so that what the feed was about to tell doesn't count as drift
            drift = await Reconciler(self._database, self._config, self._lease, self._clock, new, old).run(rows, known)
        await baselines.activate(self._database, self._lease, new, drift)
        return new

    async def _download(self, baseline: Baseline, rows: Spool) -> Baseline:
        keep, pacer = self._config.baseline.keep_rows, Pacer()
        files: dict[str, _GzipChunks] = {}
        records = 0

        async def store(file: _GzipChunks, *, last: bool) -> None:
            chunks = [await asyncio.to_thread(file.take, last)] if keep else []
            file.waiting.clear()
            await baselines.add_chunks(self._database, self._lease, baseline._replace(records=records), chunks)

        async for piece in read_snapshot(self._upstream):
            if piece.file not in files:
                files[piece.file] = _GzipChunks(piece.file)
            file = files[piece.file]
            rows.add(piece.entries)
            records += len(piece.entries)
            file.lines += piece.lines.count(b"\n")
            file.waiting += piece.lines
            if len(file.waiting) >= _CHUNK_BYTES:
                await store(file, last=False)
            await pacer.breathe()
        for file in files.values():
            await store(file, last=True)
        counts = {name: file.lines for name, file in files.items() if keep}
        return baseline._replace(records=records, files=counts)


class _GzipChunks:
    """A file's chunks, which joined are one gzip stream that can be served as it is."""

    def __init__(self, name: str) -> None:
        self._name, self._number = name, -1
        self._compressor = zlib.compressobj(level=3, wbits=31)
        self.waiting = bytearray()
        self.lines = 0

    def take(self, last: bool) -> tuple[str, int, bytes]:
        self._number += 1
        data = self._compressor.compress(self.waiting)
        return (
            self._name,
            self._number,
            data + self._compressor.flush(zlib.Z_FINISH if last else zlib.Z_SYNC_FLUSH),
        )
