"""Which other resources a resource's record has named through `also`, such as its parent or its tags.

A copy of a record shows only its present relations, and a deletion often shows none. A parent that has lost a child has
changed too, so the relations are stored, and the resource's next change announces them.
"""

from collections.abc import Mapping
from typing import NamedTuple

from refetch.core.source.changes import Change, Related
from refetch.core.source.listed import Name


class StoredRelations(NamedTuple):
    """What is kept for one resource."""

    named: Related = ()  # all that it may have been related to since its last change was announced
    listed: Related | None = None  # what the last baseline to read its record found there


class Relations:
    """Collects what one transaction announces and stores, given what is stored for its resources."""

    def __init__(self, stored: Mapping[Name, StoredRelations]) -> None:
        self._stored = stored
        self.writes: dict[Name, StoredRelations] = {}  # one that is empty removes the row
        self.to_announce: dict[Name, Change] = {}

    def after_change(self, change: Change, may_be_outdated: bool = False) -> None:
        """Announces what the resource was related to. A copy that may be outdated only adds to what is stored."""
        stored = self._of(change)
        self.to_announce |= {(type, id): Change(type, id, key, times=change.times) for type, id, key in stored.named}
        if change.deleted:
            self._keep(change, StoredRelations())
        elif change.related is not None:
            named = _union(stored.named, change.related) if may_be_outdated else change.related
            self._keep(change, stored._replace(named=named))

    def after_listing(self, row: Change) -> None:
        """For a row that a baseline has just read. Only the comparison, which comes later, knows if it is news."""
        assert row.related is not None
        self._keep(row, StoredRelations(_union(self._of(row).named, row.related), row.related))

    def after_difference(self, change: Change, may_be_outdated: bool) -> None:
        """For a change that a baseline's comparison found. It has no content if the baseline lacks the resource."""
        related = None if change.content is None else self._of(change).listed
        self.after_change(change._replace(related=related), may_be_outdated)

    def _of(self, change: Change) -> StoredRelations:
        return self.writes.get(change[:2]) or self._stored.get(change[:2]) or StoredRelations()

    def _keep(self, change: Change, relations: StoredRelations) -> None:
        if (relations := relations if any(relations) else StoredRelations()) != self._of(change):
            self.writes[change[:2]] = relations


def _union(older: Related, newer: Related) -> Related:
    return tuple({one[:2]: one for one in (*older, *newer)}.values())
