"""A listing that is compared with nothing: for a baseline that subscribers download, and for trying a source."""

from collections.abc import AsyncIterator, Container

from refetch.config.list import ListConfig
from refetch.core.source.listed import Name
from refetch.feeds.feed import Digest, SnapshotEnd, SnapshotPause, SnapshotRows, State
from refetch.feeds.list.fetcher import Page, PageFetcher
from refetch.feeds.list.position import Listing, Observed
from refetch.feeds.list.walk import Walk
from refetch.feeds.records import ndjson
from refetch.upstream.client import Upstream
from refetch.upstream.errors import ThrottledError


async def read_snapshot(
    config: ListConfig, upstream: Upstream, observed: Observed, resume: State | None
) -> AsyncIterator[SnapshotRows | SnapshotPause | SnapshotEnd]:
    fetcher = PageFetcher(config, upstream, "listing")
    listing = Listing.model_validate(resume or {"paging": fetcher.paging, "began_at": upstream.clock()})
    if listing.paging != fetcher.paging:
        listing = Listing(paging=fetcher.paging, began_at=listing.began_at)
    walk, requests_before, last_names = Walk(config, fetcher, listing, observed), upstream.quota.requests, set[Name]()
    while not walk.has_ended:
        try:
            if (page := await walk.fetch_next(None)) is None:
                break
            # A subscriber takes a download for whole, so its pages are rechecked.
            recheck = await walk.recheck(None) if walk.pages_can_shift and config.baseline.keep_rows else None
        except ThrottledError as throttle:
            yield SnapshotPause(throttle.seconds)
            continue
        if recheck is not None:
            yield _rows_of(recheck, config, listing, leaving_out=last_names)
        walk.advance(page)
        last_names = set(page.copy.names)
        yield _rows_of(page, config, listing)
    yield SnapshotEnd(
        upstream.quota.requests - requests_before,
        paged=listing.is_paged,
        may_skip=listing.is_paged and not config.stable_cursors,
        edits_hide=listing.pages > 1,
        made_at=listing.began_at,
    )


def _rows_of(page: Page, config: ListConfig, listing: Listing, leaving_out: Container[Name] = ()) -> SnapshotRows:
    entries = [entry for entry in page.copy.entries if entry.name not in leaving_out]
    digests: list[Digest] = [(*entry[:3], None if entry.deleted else entry.content) for entry in entries]
    live = {entry.name for entry in entries if not entry.deleted and config.baseline.keep_rows}
    pairs = zip(page.items, page.records, strict=True)
    rows = [item for item, record in pairs if record.wanted and record.changes and record.changes[0][:2] in live]
    return SnapshotRows("records", ndjson(rows), digests, listing.model_dump())
