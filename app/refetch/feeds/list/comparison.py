"""Comparing a listing with what subscribers were last told. No I/O and no clock."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from refetch.core.source.absence import Evidence
from refetch.core.source.changes import Change, Record
from refetch.core.source.listed import NO_PAGE, Entry, Listed, Name


class Comparison:
    """Collects what one step announces, and what it stores."""

    def __init__(self, known: Iterable[Listed], now: float) -> None:
        self._known, self._now = {one.entry.name: one for one in known}, now
        self.records: list[Record] = []
        self.resources: dict[Name, Listed] = {}
        self.forgotten: list[Name] = []
        self.has_news = False  # a resource is new or has changed, and is not merely back

    def is_on_earlier_page(self, entry: Entry, number: int) -> bool:
        """Pages are compared in order, so this says that the present listing has shown it already."""
        known = self._known.get(entry.name)
        return known is not None and NO_PAGE < known.page < number

    def is_unchanged(self, entry: Entry) -> bool:
        known = self._known.get(entry.name)
        return known is not None and known.entry == entry and known.absent_from is None

    def place(self, entry: Entry, number: int, times: Mapping[Name, str]) -> None:
        """Notes that this page shows the entry, and announces it if it is new, has changed or is back."""
        known = self._known.get(entry.name)
        page = known.page if known and self.is_on_earlier_page(entry, number) else number
        if known is not None and self.is_unchanged(entry):
            if known.page != page:
                self.resources[entry.name] = known._replace(page=page)
            return
        self.has_news |= known is None or known.entry != entry
        former = known.entry if known else entry
        former_key = former.key if former.key != entry.key else None
        change = Change(*entry[:4], times.get(entry.name, "{}"), entry.content, former_key)
        self._announce(change, [*entry.related_changes(), *former.related_changes()])
        self.resources[entry.name] = Listed(entry, page, self._now)

    def unplace_others(self, number: int, shown: Collection[Name], fallen_off: Collection[Name]) -> None:
        """For the resources that were on this page, and are not now. A later page may yet show them."""
        for name, known in self._known.items():
            if name in fallen_off:
                self.forgotten.append(name)
            elif known.page == number and name not in shown:
                self.resources[name] = known._replace(page=NO_PAGE)

    def settle_missing(self, listing: int, began_at: float, evidence: Evidence | None, may_be_glitch: bool) -> None:
        """For resources that a whole listing has lacked. Each is announced at once, and again when proven deleted.

        With no `evidence`, leaving the list doesn't mean that a resource is deleted.
        """
        for name, known in self._known.items():
            entry = known.entry
            if evidence is None or entry.deleted:
                is_proven = False
            elif known.absent_from is None or known.absent_at is None:
                is_proven = evidence.proves_at_once(known.changed_at) and not may_be_glitch
            else:
                is_proven = evidence.proves(listing - known.absent_from + 1, known.absent_at)
            is_new = known.absent_from is None and not entry.deleted
            if is_new or is_proven:
                self._announce(Change(*entry[:3], deleted=is_proven), entry.related_changes() if is_new else ())
            if is_proven or evidence is None or entry.deleted:
                self.forgotten.append(name)
            elif is_new:
                self.resources[name] = known._replace(absent_from=listing, absent_at=began_at)

    def _announce(self, change: Change, related: Sequence[Change]) -> None:
        self.records.append(Record((change, *dict.fromkeys(related))))


def fallen_off(before: Sequence[Entry], now: Sequence[Entry]) -> set[Name]:
    """On a page that holds only the latest entries, those that newer ones have pushed off its end."""
    shown = {entry.name for entry in now}
    gained = len(shown - {entry.name for entry in before})
    last_ones = before[max(len(before) - gained, 0) :]
    return {entry.name for entry in last_ones} - shown
