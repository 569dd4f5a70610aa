"""Storing a snapshot's rows as they arrive, so that an import can resume after a wait, a crash or a takeover."""

import asyncio
import struct
import zlib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import IO, Any

import orjson
from pydantic import BaseModel

from refetch.core.source.changes import Change
from refetch.feeds.feed import SnapshotEnd, SnapshotRows
from refetch.ingest.baseline.spool import Spool
from refetch.store.db.database import Database
from refetch.store.source import baselines, relations
from refetch.store.source.baselines import Baseline
from refetch.store.source.sources import Editing, Lease

CHUNK_BYTES = 1024 * 1024
READ_SO_FAR = "#read"  # the name of the chunks that hold the digests read so far, for resuming
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"


class _GzipFile(BaseModel):
    """A gzip file being written. Its chunks are compressed one by one, and concatenate into one valid stream."""

    chunks: int = 0
    lines: int = 0
    size: int = 0
    crc: int = 0

    def compress(self, data: bytes, last: bool) -> tuple[int, bytes]:
        compressor = zlib.compressobj(level=3, wbits=-15)
        packed = compressor.compress(data) + compressor.flush(zlib.Z_FINISH if last else zlib.Z_SYNC_FLUSH)
        self.chunks, self.lines = self.chunks + 1, self.lines + data.count(b"\n")
        self.size, self.crc = self.size + len(data), zlib.crc32(data, self.crc)
        head = _GZIP_HEADER if self.chunks == 1 else b""
        return self.chunks - 1, head + packed + (struct.pack("<II", self.crc, self.size % 2**32) if last else b"")


class ImportProgress(BaseModel):
    """How far an import has got. It is stored with the staged baseline."""

    keep_rows: bool
    commits: int = 0
    resumable: bool = True
    resume: dict[str, Any] | None = None  # the feed's state within the current pass over the snapshot
    endings: list[SnapshotEnd] = []  # one for each completed pass
    pieces: int = 0
    files: dict[str, _GzipFile] = {}


class Staging:
    """Writes a new baseline, which is not yet active, to the database."""

    def __init__(self, database: Database, lease: Lease, baseline: Baseline, keep_rows: bool, file: IO[bytes]) -> None:
        self._database, self._lease, self.baseline = database, lease, baseline
        self.progress = ImportProgress.model_validate(baseline.progress or {"keep_rows": keep_rows})
        self.rows = Spool(file)
        self._waiting: dict[str, bytearray] = {}

    async def recall(self) -> None:
        """Reloads the digests that were read before a restart."""
        for number in range(self.progress.pieces):
            packed = await baselines.read_chunk(self._database, self.baseline.generation, READ_SO_FAR, number)
            assert packed is not None
            self.rows.add(orjson.loads(zlib.decompress(packed)))

    async def add(self, batch: SnapshotRows) -> None:
        self.rows.add(batch.digests)
        self.baseline = self.baseline._replace(records=self.baseline.records + len(batch.digests))
        waiting = self._waiting.setdefault(batch.file, bytearray())
        waiting += batch.lines
        if batch.resume is not None:
            digests = (READ_SO_FAR, self.progress.pieces, zlib.compress(orjson.dumps(batch.digests), 1))
            self.progress.resume, self.progress.pieces = dict(batch.resume), self.progress.pieces + 1
            await self.save([digests, *await self._take(batch.file)], resumable=True, related=batch.relations)
        elif len(waiting) >= CHUNK_BYTES or batch.relations:
            await self.save(await self._take(batch.file), related=batch.relations)

    async def end_reading(self, snapshot_end: SnapshotEnd) -> None:
        resumable = self.progress.resume is not None
        self.progress.resume, self.progress.endings = None, [*self.progress.endings, snapshot_end]
        await self.save([], resumable)

    async def close(self) -> None:
        """Finishes the files. The import can't resume after this, so a restart reads the snapshot again."""
        names = list(self.progress.files | self._waiting)
        chunks = [chunk for name in names for chunk in await self._take(name, last=True)]
        files = {name: file.lines for name, file in self.progress.files.items()}
        self.baseline = self.baseline._replace(phase="reconciling", files=files)
        await self.save(chunks)

    async def save(
        self, chunks: Sequence[tuple[str, int, bytes]], resumable: bool = False, related: Sequence[Change] = ()
    ) -> None:
        async with self.write(resumable) as (connection, _):
            await baselines.add_chunks(connection, self.baseline.generation, chunks)
            found = await relations.read(self._database, connection, self._lease.source, related)
            for row in related:
                found.after_listing(row)
            await relations.write(self._database, connection, self._lease.source, found)

    @asynccontextmanager
    async def write(self, resumable: bool = False) -> AsyncIterator[Editing]:
        """A transaction that also stores the import's progress. Every write uses it, so a lost commit is detected."""
        self.progress.commits, self.progress.resumable = self.progress.commits + 1, resumable
        last, self.baseline = self.baseline, self.baseline._replace(progress=self.progress.model_dump())
        async with baselines.advance(self._database, self._lease, last, self.baseline) as held:
            yield held

    async def _take(self, name: str, last: bool = False) -> list[tuple[str, int, bytes]]:
        data, self._waiting[name] = self._waiting.get(name, bytearray()), bytearray()
        if not self.progress.keep_rows:
            return []
        file = self.progress.files.setdefault(name, _GzipFile())
        return [(name, *await asyncio.to_thread(file.compress, bytes(data), last))]
