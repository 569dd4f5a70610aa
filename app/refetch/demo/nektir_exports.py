"""The simulated Nektir's full exports."""

import zlib
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from itertools import islice

import orjson

from refetch.demo.nektir_streams import Json


@dataclass(frozen=True)
class NektirExport:
    revision: str
    retrieved_at: str
    expires: float
    files: dict[str, list[Json]]

    def manifest(self) -> Json:
        files = [
            {"resource": name, "url": f"/v1/exports/{self.revision}/{name}.ndjson", "record_count": len(rows)}
            for name, rows in self.files.items()
        ]
        return {"data": {"schema_version": 1, "revision": self.revision, "files": files}}

    def lines(self, resource: str) -> Iterator[bytes]:
        envelope = {"schema_version": 1, "resource": resource, "revision": self.revision}
        for row in self.files[resource]:
            data = {**row, "retrieved_at": self.retrieved_at}
            yield orjson.dumps({**envelope, "data": data}, option=orjson.OPT_APPEND_NEWLINE)

    async def chunks(self, resource: str, gzip: bool) -> AsyncIterator[bytes]:
        lines = self.lines(resource)
        compressor = zlib.compressobj(level=1, wbits=31)
        while chunk := b"".join(islice(lines, 500)):
            yield compressor.compress(chunk) if gzip else chunk
        if gzip:
            yield compressor.flush()
