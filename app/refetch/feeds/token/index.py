"""A snapshot from an endpoint that lists every id in order."""

import json
from collections.abc import AsyncIterator

from refetch.config.baseline import Index
from refetch.config.token import TokenConfig
from refetch.core.paths import getter
from refetch.core.source.changes import Change, as_name, content_of, digest
from refetch.feeds.feed import Digest, SnapshotEnd, SnapshotPause, SnapshotRows, State
from refetch.feeds.records import RecordReader, ndjson
from refetch.upstream.client import Upstream
from refetch.upstream.errors import FeedError, ThrottledError, TooLargeError
from refetch.upstream.pages import describe
from refetch.upstream.request import with_query

_PAGE_SIZE = 1000


async def read_index(
    config: TokenConfig, index: Index, upstream: Upstream, resume: State | None
) -> AsyncIterator[SnapshotRows | SnapshotPause | SnapshotEnd]:
    """Each page starts at the last id of the one before, so no edit or deletion can shift it."""
    after, records, requests = (resume["after"], resume["records"], resume["requests"]) if resume else (None, 0, 0)
    made_at: float | None = resume.get("made_at") if resume else None  # when the oldest cached page was generated
    keep = config.baseline.keep_rows
    reader = RecordReader(config) if config.remembers_relations else None
    needs_records = keep or reader is not None
    params = {config.limit_param: str(max(config.page_size, 2) if needs_records else _PAGE_SIZE)}
    params |= index.row_params if needs_records else {}
    while True:
        start = {} if after is None else {index.from_param: json.dumps(after)}
        asked_at = upstream.clock()
        try:
            reply = await upstream.get(with_query(config.base_url + index.path, (params | start).items()), "listing")
        except ThrottledError as throttle:
            yield SnapshotPause(throttle.seconds)
            continue
        if reply.staleness:
            made_at = min(made_at or asked_at, asked_at - reply.staleness)
        items = getter(index.items)(reply.ok())
        if not isinstance(items, list):
            raise FeedError(f"there is no list at `baseline.index.items` ({index.items}). It {describe(reply.json)}")
        ids = list(map(getter(index.id), items))
        if after in ids[1:]:
            raise FeedError(f"the upstream ignores `baseline.index.from_param` ({index.from_param})")
        rows = [(name, item) for id, item in zip(ids, items, strict=True) if id != after and (name := as_name(id))]
        digests: list[Digest] = [
            (config.resource_type, id, None, content_of(digest(getter(index.version)(item)))) for id, item in rows
        ]
        ended = not ids or ids[-1] == after
        after, records, requests = after if ended else ids[-1], records + len(rows), requests + 1
        if records > config.baseline.max_records:
            raise TooLargeError("the listing", config.baseline.max_records)
        lines = ndjson(item for _, item in rows) if keep else b""
        progress = {"after": after, "records": records, "requests": requests, "made_at": made_at}
        relations = [Change(config.resource_type, id, related=reader.related(item)) for id, item in rows if reader]
        yield SnapshotRows("records", lines, digests, progress, relations)
        if ended:
            yield SnapshotEnd(requests, made_at=made_at)
            return
