"""Finding the fields of a list that change on every read, such as signed URLs."""

from typing import Any

from refetch.core.source.changes import as_name
from refetch.core.source.listed import StoredPage
from refetch.feeds.list.fetcher import Page
from refetch.feeds.list.position import Listing, Observed, Position
from refetch.feeds.list.walk import Walk
from refetch.feeds.volatile import VolatileFields, differing

_READS_IN_A_ROW = 3


class VolatileCheck:
    """A list's records have no time that shows whether they were edited, and a price may differ in every poll.

    So a field is only ignored if it differs in several reads that come one straight after the other.
    """

    def __init__(self) -> None:
        self._watched = VolatileFields()  # knows which fields have held still from one poll to another
        self._is_due = True

    def end_listing(self) -> None:
        """A check that a rate limit cuts short waits for the next listing, or it might hold this one up for ever."""
        self._is_due = True

    def needs_items(self, listing: Listing, observed: Observed) -> bool:
        """Only the first page's items can show that an ignored field holds still after all, and a 304 has none."""
        return listing.pages == 0 and bool(observed.ignored_fields)

    async def changes_ignored_fields(
        self, page: Page, stored: StoredPage | None, walk: Walk, position: Position
    ) -> bool:
        """Reads one page of each listing again, if its records differ. After True, the page must be fetched anew."""
        observed, is_first = position.observed, position.listing is not None and position.listing.pages == 0
        ignored = set(observed.ignored_fields)
        if self._is_due and page.items and (_has_edits(page, stored) if stored else not position.counted):
            self._is_due = False
            ignored |= await _changing_on_each_read(page, walk)
        items, records = (page.items, page.records) if is_first else ((), ())
        ignored &= set(self._watched.review(items, records, list(ignored), 0, page.made_at))
        has_changed = ignored != set(observed.ignored_fields)
        observed.ignored_fields = sorted(ignored)
        return has_changed


def _has_edits(page: Page, stored: StoredPage) -> bool:
    contents = {entry.name: entry.content for entry in stored.entries}
    return any(contents.get(entry.name, entry.content) != entry.content for entry in page.copy.entries)


async def _changing_on_each_read(page: Page, walk: Walk) -> set[str]:
    """The paths that have a new value on each read, in every record that has them.

    Each read is compared with all the earlier ones, since two replicas that take turns differ from read to read too.
    """
    reads, found = [_items_by_resource(page)], set[str]()
    for _ in range(_READS_IN_A_ROW):
        again = _items_by_resource(await walk.fetch_next(None))
        differences = [_differing_throughout(earlier, again) for earlier in reads]
        found = set.intersection(*differences, *([found] if found else []))
        if not found:
            break
        reads.append(again)
    return {path for path in found if as_name(path)}  # no other text can be stored


def _items_by_resource(page: Page) -> dict[str, Any]:
    return {record.resource: item for item, record in zip(page.items, page.records, strict=True) if record.resource}


def _differing_throughout(first: dict[str, Any], second: dict[str, Any]) -> set[str]:
    differ, same = set[str](), set[str]()
    for resource in first.keys() & second.keys():
        differ_here, same_here = differing(first[resource], second[resource])
        differ |= differ_here
        same |= same_here
    return differ - same
