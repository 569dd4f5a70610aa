"""A snapshot of a timestamp feed: one scan from the beginning of time."""

from collections.abc import AsyncIterator

from pydantic import BaseModel

from refetch.config.timestamp import TimestampConfig
from refetch.feeds.errors import FeedError, ThrottledError, TooLargeError
from refetch.feeds.feed import Digest, Ending, Pause, Piece, State
from refetch.feeds.records import ndjson
from refetch.feeds.timestamp.habits import Habits
from refetch.feeds.timestamp.rules import Rules
from refetch.feeds.timestamp.scan import Scan
from refetch.feeds.timestamp.scanner import Scanner
from refetch.feeds.upstream import Upstream

_REMEMBERED = 100_000


class _Listing(BaseModel):
    habits: Habits  # its own copy, so that all of its rows are digested alike
    scan: Scan
    records: int = 0
    earlier: int = 0  # how many of them came before the scan's present `since`


async def read_listing(
    config: TimestampConfig, upstream: Upstream, habits: Habits, resume: State | None
) -> AsyncIterator[Piece | Pause | Ending]:
    listing = _Listing(habits=habits, scan=Scan(since=0)) if resume is None else _Listing.model_validate(resume)
    scan, scanner = listing.scan, Scanner(Rules(config, listing.habits), upstream)
    given: dict[str | None, str] = {}  # pages overlap, and are read again
    while not scan.done:
        since = scan.since
        if not scan.walk.depth:  # a walk that begins again shows the same records, of which `given` holds few
            listing.records = listing.earlier
        try:
            page = await scanner.turn(scan, "listing")
        except ThrottledError as throttle:
            yield Pause(throttle.seconds)
            continue
        if page.problem is not None:
            raise page.problem
        if scan.lost:
            advice = "Sort by id as well" if config.oldest_first else "Ask for the oldest first, and set `order`"
            raise FeedError(f"the upstream caps or shuffles its results, so it can't be listed whole. {advice}")

        if len(given) > _REMEMBERED:
            given.clear()
        rows, digests = [], list[Digest]()
        for item, record in zip(page.items, page.records, strict=True):
            if record.wanted and record.changes and given.get(record.resource) != record.version.digest:
                listing.records += record.resource not in given
                given[record.resource] = record.version.digest
                type, id, key, deleted, _, content, _ = record.changes[0]
                digests.append((type, id, key, None if deleted else content))
                if config.baseline.keep_rows and not deleted:
                    rows.append(item)
        if listing.records > config.baseline.max_records:
            raise TooLargeError("the listing", config.baseline.max_records)
        if scan.since != since:
            listing.earlier = listing.records
        yield Piece("records", ndjson(rows), digests, listing.model_dump())
    yield Ending(scan.requests, paged=scan.paged, moved=scan.moved, lossy=listing.habits.repeats)
