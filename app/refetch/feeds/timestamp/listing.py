"""A snapshot of a timestamp feed: one scan from the beginning of time."""

from collections.abc import AsyncIterator

from refetch.config.timestamp import TimestampConfig
from refetch.core.times import SECOND
from refetch.feeds.feed import Digest, SnapshotEnd, SnapshotPause, SnapshotRows, State
from refetch.feeds.records import ndjson
from refetch.feeds.stored import Stored
from refetch.feeds.timestamp.fetcher import Fetcher, Runner
from refetch.feeds.timestamp.guards import HiddenPageGuard
from refetch.feeds.timestamp.observed import Observed
from refetch.feeds.timestamp.queries import Context, Page
from refetch.feeds.timestamp.scan import Scan, Scanner
from refetch.upstream.client import Upstream
from refetch.upstream.errors import ThrottledError, TooLargeError

_REMEMBERED = 100_000


class Listing(Stored):
    """Where a listing has got to. It is stored with each page."""

    observed: Observed  # its own copy, so that all of its rows are digested alike
    scan: Scan
    records: int = 0  # so far, to keep within `baseline.max_records`
    records_before_query: int = 0  # what that goes back to when the present query is read again
    repeats_ids: bool = False  # a page held two rows of one resource, as a log's does


async def read_listing(
    config: TimestampConfig, upstream: Upstream, observed: Observed, resume: State | None
) -> AsyncIterator[SnapshotRows | SnapshotPause | SnapshotEnd]:
    listing = Listing(observed=observed, scan=Scan(since=0)) if resume is None else Listing.model_validate(resume)
    scan, context = listing.scan, Context(config, listing.observed)
    runner = Runner(Scanner(scan, "listing", context, HiddenPageGuard()).run(), Fetcher(context, upstream))
    given: dict[str | None, str] = {}  # each resource's last digest, since pages overlap and are read again
    pages = 0 if resume is None else 1  # at least. A refused request gave no page
    while runner.is_running:
        since = scan.since
        try:
            await runner.step("listing")
        except ThrottledError as throttle:
            yield SnapshotPause(throttle.seconds)
            continue
        if (page := runner.page) is None or page.query.is_check:
            continue
        pages += page.refusal is None
        if scan.since != since:
            listing.records_before_query = listing.records
        elif page.query.token is None and page.query.since == since and not page.query.is_recheck:
            listing.records = listing.records_before_query
        if len(given) > _REMEMBERED:
            given.clear()
        yield _rows_of(page, listing, given, config)

    assert scan.began is not None
    newest, began = listing.observed.newest_time, scan.began
    yield SnapshotEnd(
        scan.requests,
        paged=scan.paged,
        may_skip=scan.paged and not config.stable_cursors,
        lossy=listing.repeats_ids,
        edits_hide=pages > 1,
        made_at=began.at,
        newest_change_at=None if newest is None else began.at - max(0, began.stated - newest) / SECOND,
    )


def _rows_of(page: Page, listing: Listing, given: dict[str | None, str], config: TimestampConfig) -> SnapshotRows:
    rows, digests, relations = [], list[Digest](), []
    for item, record in zip(page.items, page.records, strict=True):
        if record.wanted and record.changes and given.get(record.resource) != record.version.digest:
            listing.records += record.resource not in given
            given[record.resource] = record.version.digest
            type, id, key, deleted, _, content, _, related = record.changes[0]
            digests.append((type, id, key, None if deleted else content))
            if related is not None and not deleted:
                relations.append(record.changes[0])
            if config.baseline.keep_rows and not deleted:
                rows.append(item)
    if listing.records > config.baseline.max_records:
        raise TooLargeError("the listing", config.baseline.max_records)
    copies = {record.version.digest: record.resource for record in page.records if record.resource}
    listing.repeats_ids |= len(set(copies.values())) < len(copies)
    return SnapshotRows("records", ndjson(rows), digests, listing.model_dump(), relations)
