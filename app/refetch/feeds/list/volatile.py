"""Finding the fields of a list that change on every read, such as signed URLs."""

from refetch.core.source.listed import StoredPage
from refetch.feeds.list.fetcher import Page
from refetch.feeds.list.position import Position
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

    def begin_listing(self) -> None:
        self._is_due = True

    async def changes_ignored_fields(
        self, page: Page, stored: StoredPage | None, walk: Walk, position: Position
    ) -> bool:
        """Reads one page of each listing again, if its records differ. After True, the page must be fetched anew."""
        observed, is_first = position.observed, position.listing is not None and position.listing.pages == 0
        ignored = set(observed.ignored_fields)
        if self._is_due and page.items and (_has_edits(page, stored) if stored else not position.counted):
            self._is_due = False
            ignored |= await _changing_on_each_read(page, walk)
        if ignored:
            items, records = (page.items, page.records) if is_first else ((), ())
            ignored &= set(self._watched.review(items, records, list(ignored), 0, page.made_at))
        has_changed = ignored != set(observed.ignored_fields)
        observed.ignored_fields = sorted(ignored)
        return has_changed


def _has_edits(page: Page, stored: StoredPage) -> bool:
    contents = {entry.name: entry.content for entry in stored.entries}
    return any(contents.get(entry.name, entry.content) != entry.content for entry in page.copy.entries)


async def _changing_on_each_read(page: Page, walk: Walk) -> set[str]:
    """The paths that differ on each read, in every record that has them."""
    found: set[str] | None = None
    for _ in range(_READS_IN_A_ROW):
        if (again := await walk.fetch_next(None)) is None:
            return set()
        before = {record.resource: item for item, record in zip(page.items, page.records, strict=True)}
        differ, same = set[str](), set[str]()
        for item, record in zip(again.items, again.records, strict=True):
            if record.resource is not None and record.resource in before:
                differ_here, same_here = differing(before[record.resource], item)
                differ, same = differ | differ_here, same | same_here
        page, found = again, (differ if found is None else found & differ) - same
        if not found:
            break
    return found or set()
