"""Resources of which one scan shows several copies, as a log does that has not been declared as one. No I/O.

A record is news if it differs from the last copy that was read. Two rows of one resource would take turns at that on
every scan. So once they have done so, only the newest copy and those never seen before are let through.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from refetch.core.source.changes import TOMBSTONE, Record, Version

_MOST_REMEMBERED = 10_000  # first copies of one scan, which take about 3 MB


@dataclass
class _Copies:
    seen: set[Version]
    last: Version  # to be let through
    has_gone_back: bool = False  # to an earlier copy. Once may be an edit that was undone

    def lets_through(self, version: Version) -> bool:
        goes_back = version in self.seen and version != self.last
        if goes_back and self.has_gone_back and version != max(self.seen, key=_recency):
            return False
        self.seen.add(version)
        self.last, self.has_gone_back = version, self.has_gone_back or goes_back
        return True


class RepeatedIds:
    """Kept in memory only. A resource is forgotten once a whole overlap scan has shown only one copy of it."""

    def __init__(self) -> None:
        self._first: dict[str, dict[str, Version]] = {}  # by scan and resource: the first copy that the scan showed
        self._repeated: dict[str, _Copies] = {}
        self._still_repeated = set[str]()  # since the last overlap scan began

    def begin_scan(self, scan: str) -> None:
        self._first[scan] = {}
        if scan == "overlap":
            self._repeated = {resource: self._repeated[resource] for resource in self._still_repeated}
            self._still_repeated = set()

    def sift(self, scan: str, records: Sequence[Record]) -> list[Record]:
        if len(first := self._first[scan]) > _MOST_REMEMBERED:
            first.clear()
        kept = []
        for record in records:
            resource, version = record.resource, _comparable(record.version)
            if resource and not record.event and (other := first.setdefault(resource, version)) != version:
                self._repeated.setdefault(resource, _Copies({other}, other))
                self._still_repeated.add(resource)
            if resource not in self._repeated or self._repeated[resource].lets_through(version):
                kept.append(record)
        return kept


def _comparable(version: Version) -> Version:
    return version._replace(future=False) if version.future else version


def _recency(version: Version) -> tuple[int, bool, str]:
    """Of two rows with one time, the deletion is taken to be the later."""
    return version.time or 0, version.digest.startswith(TOMBSTONE), version.digest
