"""Full copies of an upstream's data: an export's files, or a listing of the whole collection."""

import hashlib
import json
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import orjson

from refetch.config.source import Export, SourceConfig
from refetch.core.changes import as_name, digest
from refetch.core.paths import getter
from refetch.feeds.bodies import MIB, Budget, pieces
from refetch.feeds.errors import FeedError
from refetch.feeds.pages import describe
from refetch.feeds.records import RecordReader
from refetch.feeds.scan import Scanner
from refetch.feeds.upstream import Upstream

FILE_RECORDS = 2_000_000
FILE_BYTES = 1024 * MIB
FILE_SECONDS = 150.0
RECORD_BYTES = 8 * MIB

Entry = tuple[str, str, str | None, int | None]
"""A row's type, id, key and digest. The digest of a tombstone is None."""


class Piece(NamedTuple):
    file: str
    lines: bytes  # whole NDJSON lines, as they came
    entries: list[Entry]


class ExportExpiredError(FeedError):
    """The files of a manifest are gone, and a new manifest will name others."""


def read_snapshot(upstream: Upstream) -> AsyncIterator[Piece]:
    export = upstream.config.baseline.export
    return _listing(upstream) if export is None else _export(upstream, export)


def _compared(row: Any, config: SourceConfig) -> Any:
    """The row without the fields that change on every check."""
    ignored = tuple(config.baseline.ignore_prefixes)
    if not ignored or type(row) is not dict:
        return row
    return {name: value for name, value in row.items() if not name.startswith(ignored)}


async def _listing(upstream: Upstream) -> AsyncIterator[Piece]:
    config, reader = upstream.config, RecordReader(upstream.config)
    budget, count = Budget("the listing", FILE_SECONDS, FILE_BYTES), 0
    async for page in Scanner(upstream).scan(since=0):
        lines, entries = [], list[Entry]()
        for item in page.items:
            for type, id, key, deleted, _ in reader.changes(item)[:1]:
                entries.append((type, id, key, None if deleted else int(digest(_compared(item, config))[:16], 16)))
                if not deleted:
                    lines.append(json.dumps(item, separators=(",", ":")).encode() + b"\n")
        if page.items and not count + len(entries):
            raise FeedError(f"`fields.id` finds nothing in the listing. Its first record {describe(page.items[0])}")
        count += len(entries)
        if count > FILE_RECORDS:
            raise FeedError(f"the listing has more than the limit of {FILE_RECORDS:,} records")
        budget.spend(sum(map(len, lines)))
        yield Piece("records", b"".join(lines), entries)


async def _export(upstream: Upstream, export: Export) -> AsyncIterator[Piece]:
    reply = await upstream.get(upstream.config.base_url + export.path)
    manifest = getter("data")(reply.ok())
    if not isinstance(manifest, dict) or not isinstance(manifest.get("files"), list):
        raise FeedError(f"the manifest has no list at data.files. It {describe(reply.json)}")
    if (version := manifest.get("schema_version")) != export.schema_version:
        raise FeedError(f"the manifest has schema version {version!r:.20}, not {export.schema_version}")
    if (revision := manifest.get("revision")) is None:
        raise FeedError("the manifest names no revision")
    downloads = []
    for name in export.files:
        listed = [file for file in manifest["files"] if getter("resource")(file) == name]
        if len(listed) != 1 or type(count := listed[0].get("record_count")) is not int:
            raise FeedError(f"the manifest must list the resource {name} once, with its record count")
        if count > FILE_RECORDS:
            raise FeedError(f"the {name} file has {count:,} records, more than the limit of {FILE_RECORDS:,}")
        downloads.append((name, upstream.resolve(listed[0].get("url"), reply.response.url), count))

    for name, url, count in downloads:
        file = _ExportFile(upstream.config, name, revision, count)
        budget = Budget(f"the {name} file", FILE_SECONDS, FILE_BYTES)
        async with upstream.open(url, budget) as response:
            if response.status_code == 410:
                raise ExportExpiredError(f"the export expired (410) before its {name} file was read")
            if not response.is_success:
                (await upstream.read(response, Budget("an error reply", 15, MIB))).ok()
            async for data in pieces(response, budget):
                yield file.feed(data)
        yield file.finish()


class _ExportFile:
    """Checks one NDJSON file against the manifest as it arrives."""

    def __init__(self, config: SourceConfig, name: str, revision: object, expected: int) -> None:
        assert config.baseline.export is not None
        self._config, self._name, self._expected = config, name, expected
        self._file = config.baseline.export.files[name]
        self._envelope = (config.baseline.export.schema_version, name, revision)
        self._id, self._key = getter(self._file.id), getter(self._file.key)
        self._partial, self._count = bytearray(), 0

    def feed(self, data: bytes) -> Piece:
        end = data.rfind(b"\n") + 1
        if len(self._partial) + (data.find(b"\n") if end else len(data)) > RECORD_BYTES:
            self._count += 1
            raise self._error(f"is larger than the limit of {RECORD_BYTES // MIB} MiB a record")
        lines = b""
        if end:
            lines, self._partial = bytes(self._partial) + data[:end], bytearray()
        self._partial += data[end:]
        return Piece(self._name, lines, [self._entry(line) for line in lines.split(b"\n")[:-1]])

    def finish(self) -> Piece:
        if self._partial:
            raise FeedError(f"the {self._name} file is badly framed: it ends in the middle of a line")
        if self._count != self._expected:
            raise FeedError(
                f"the {self._name} file has a record count of {self._count:,}, and the manifest says {self._expected:,}"
            )
        return Piece(self._name, b"", [])

    def _entry(self, line: bytes) -> Entry:
        self._count += 1
        if self._count > self._expected:
            raise self._error(f"is past the manifest's record count of {self._expected:,}")
        try:
            row = orjson.loads(line)
            envelope = (row.get("schema_version"), row.get("resource"), row.get("revision"))
            content = orjson.dumps(_compared(row.get("data"), self._config), option=orjson.OPT_SORT_KEYS)
        except (ValueError, TypeError, AttributeError):
            raise self._error("is badly framed: it is not one JSON object") from None
        if envelope != self._envelope:
            parts = zip(("schema version", "resource", "revision"), envelope, self._envelope, strict=True)
            what, found, wanted = next(part for part in parts if part[1] != part[2])
            raise self._error(f"has {what} {found!r:.40}, not {wanted!r:.40}")
        id = as_name(self._id(row.get("data")))
        if id is None:
            raise self._error(f"has no usable data.{self._file.id}")
        hashed = int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())
        return self._file.type, id, as_name(self._key(row["data"])), hashed

    def _error(self, problem: str) -> FeedError:
        return FeedError(f"line {self._count:,} of the {self._name} file {problem}")
