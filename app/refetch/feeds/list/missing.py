"""What to announce of the resources that a whole listing has lacked. No I/O and no clock."""

from collections.abc import Iterable
from typing import NamedTuple

from refetch.core.source.absence import Evidence
from refetch.core.source.changes import Change, Record
from refetch.core.source.listed import Listed, ListWrites, Name, with_related


class EndedListing(NamedTuple):
    number: int
    ended_at: float
    proves: range  # the numbers of the listings that are proven by this one. One of a single page proves itself
    evidence: Evidence | None  # None if leaving the list doesn't mean that a resource is deleted
    may_be_glitch: bool  # the listing before it lacked most of the resources


def settle_missing(missing: Iterable[Listed], listing: EndedListing) -> tuple[list[Record], ListWrites]:
    """A missing resource is announced at three moments, which may coincide.

    The first is at once. The second is when the first listing to lack it is proven: that listing may only have
    skipped it, and it may have gone since. The last is when it is proven deleted.
    """
    records, marked, forgotten = list[Record](), list[Listed](), list[Name]()
    for known in missing:
        entry, is_new = known.entry, known.absent_from is None
        if entry.deleted:  # subscribers know that already
            forgotten.append(entry.name)
            continue
        first_to_lack = listing.number if known.absent_from is None else known.absent_from
        is_deleted = _is_deleted(known, listing)
        if is_new or is_deleted or first_to_lack in listing.proves:
            related = entry.related_changes() if first_to_lack >= listing.proves.start else []
            records.append(Record(with_related(Change(*entry[:3], deleted=is_deleted), related)))
        if is_deleted or (listing.evidence is None and first_to_lack < listing.proves.stop):
            forgotten.append(entry.name)
        elif is_new:
            marked.append(known._replace(absent_from=listing.number, absent_at=listing.ended_at))
    return records, ListWrites(resources=marked, forgotten=forgotten)


def _is_deleted(known: Listed, listing: EndedListing) -> bool:
    if listing.evidence is None:
        return False
    if known.absent_from is None or known.absent_at is None:
        return listing.evidence.proves_at_once(known.changed_at) and not listing.may_be_glitch
    return listing.evidence.proves(listing.number - known.absent_from + 1, known.absent_at)
