"""A listing that is compared with nothing: for a baseline that subscribers download, and for trying a source."""

from collections import deque
from collections.abc import AsyncIterator, Container
from itertools import chain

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
    walk, requests_before = Walk(config, fetcher, listing, observed), upstream.quota.requests
    last_two_pages = deque[list[Name]](maxlen=2)
    while listing.recheck_is_due or not walk.has_ended:
        try:
            if listing.recheck_is_due:
                rows = _rows_of(await walk.recheck(), config, listing, leaving_out=set(chain(*last_two_pages)))
            else:
                walk.advance(page := await walk.fetch_next(None))
                # A subscriber takes a download for whole, so its pages are rechecked.
                listing.recheck_is_due = walk.pages_can_shift and config.baseline.keep_rows
                last_two_pages.append(page.copy.names)
                rows = _rows_of(page, config, listing)
        except ThrottledError as throttle:
            yield SnapshotPause(throttle.seconds)
        else:
            yield rows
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
