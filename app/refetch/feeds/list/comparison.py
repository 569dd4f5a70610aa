"""Comparing one page of a listing with what subscribers were last told. No I/O and no clock."""

from collections.abc import Iterable, Sequence

from refetch.core.source.changes import Change, Record
from refetch.core.source.listed import NO_PAGE, Entry, Listed, Name, with_related


class PageComparison:
    """Collects what one page announces, and what it stores.

    A resource is *placed* on the first page that shows it, and loses its place when that page is next read without
    it. Pages are compared in order. So a resource that is placed on an earlier page has been shown by this listing.
    """

    def __init__(self, number: int, known: Iterable[Listed], records: Sequence[Record], now: float) -> None:
        """`known` must hold the stored resources that are, or were, on the page. `records` only supply the times."""
        self._number, self._now = number, now
        self._known, self._page_records = {one.entry.name: one for one in known}, records
        self._times: dict[Name, str] = {}
        self.records: list[Record] = []
        self.resources: dict[Name, Listed] = {}
        self.forgotten: list[Name] = []
        self.placed = 0  # how many resources the listing had not shown until now
        self.has_news = False  # a resource is new or has changed, and is not merely back

    def repeated(self, entries: Sequence[Entry]) -> list[Entry]:
        """Those whose resources an earlier page has shown."""
        return [entry for entry in entries if NO_PAGE < self._page_of(entry) < self._number]

    def is_unchanged(self, entry: Entry) -> bool:
        known = self._known.get(entry.name)
        return known is not None and known.entry == entry and known.absent_from is None

    def add_page(self, entries: Sequence[Entry], before: Sequence[Entry]) -> None:
        """`before` is what this page held when it was last read."""
        repeated = set(self.repeated(entries))
        # A resource may have a different row on each of two pages. The later is only news if it has itself changed.
        repeated_before = repeated.intersection(before) if repeated else repeated
        for entry in entries:
            if entry not in repeated:
                self._place(entry)
            elif entry not in repeated_before:
                self._compare(entry, self._page_of(entry))
        shown = {entry.name for entry in entries}
        for name, known in self._known.items():
            if known.page == self._number and name not in shown:  # a later page may yet show it
                self.resources[name] = known._replace(page=NO_PAGE)

    def add_recheck(self, entries: Sequence[Entry]) -> None:
        """Takes the page before this one, read again. What has slid back onto it unseen is placed on this one."""
        for entry in entries:
            if not NO_PAGE < self._page_of(entry) <= self._number:
                self._place(entry)

    def forget_fallen_off(self, entries: Sequence[Entry], before: Sequence[Entry]) -> None:
        """For a page of only the latest entries. Those that newer ones have pushed off its end have not changed."""
        shown = {entry.name for entry in entries}
        gained = len(shown - {entry.name for entry in before})
        for entry in before[max(len(before) - gained, 0) :]:
            if entry.name not in shown:
                self.resources.pop(entry.name, None)
                self.forgotten.append(entry.name)

    def _page_of(self, entry: Entry) -> int:
        known = self._known.get(entry.name)
        return NO_PAGE if known is None else known.page

    def _place(self, entry: Entry) -> None:
        self.placed += 1
        self._compare(entry, self._number)

    def _compare(self, entry: Entry, page: int) -> None:
        """Announces the entry if it is new, has changed or is back."""
        known = self._known.get(entry.name)
        if known is not None and self.is_unchanged(entry):
            if known.page != page:
                self.resources[entry.name] = known._replace(page=page)
            return
        self.has_news |= known is None or known.entry != entry
        former = known.entry if known else entry
        former_key = former.key if former.key != entry.key else None
        change = Change(*entry[:4], self._times_of(entry), entry.content, former_key)
        self.records.append(Record(with_related(change, [*entry.related_changes(), *former.related_changes()])))
        self.resources[entry.name] = Listed(entry, page, self._now)

    def _times_of(self, entry: Entry) -> str:
        if not self._times:
            self._times = {one.changes[0][:2]: one.changes[0].times for one in self._page_records if one.changes}
        return self._times.get(entry.name, "{}")
