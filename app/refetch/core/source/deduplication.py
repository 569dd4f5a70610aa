"""Telling new records from duplicates, which a feed returns when reads overlap or are retried."""

from collections.abc import Iterable, Mapping

from refetch.core.source.changes import TOMBSTONE, Change, Record, Remembered
from refetch.core.source.state import Step


class Deduplicator:
    """Picks the new records out of one commit's pages, given what is remembered of their resources and events."""

    def __init__(self, known: dict[str, Remembered]) -> None:
        self.known = known
        self.remember: dict[str, Remembered] = {}
        self.changes: list[Change] = []
        # The indexes in `changes` of copies older than one already read, each with whether that newer copy is a
        # deletion.
        self.outdated: dict[int, bool] = {}
        self.unannounced: list[Change] = []  # The newest copies in silent steps, if they have relations to remember.
        self.count = 0
        self.unreadable = False
        self.parent_changed = False

    def sift(self, records: Iterable[Record], floor: int | None, silent: bool) -> None:
        """Adds the new records' changes to `changes`, and the entries that must be stored to `remember`.

        `floor` and `silent` are those of the records' `Step`.
        """
        known = self.known
        for record in records:
            changes, resource, event, version, _, wanted, is_parent = record
            if not wanted:
                continue
            last = known.get(resource) if resource else None
            handled = known.get(event) if event else None
            # An event id that comes again with another time was reused, as after a restore.
            if (handled is not None and handled.time == version.time) or (last is not None and last.shows(version)):
                if event and handled is None:
                    self._keep(event, Remembered(version.time))
                # The feed returned this record although it has no time or is older than the floor, so it will return it
                # again. Store its entry again, so that pruning keeps it.
                if version.time is None or version.time < (floor or 0):
                    self.remember.update((name, known[name]) for name in (resource, event) if name and name in known)
                continue

            older = last is not None and last.is_newer_than(record)
            if event:
                self._keep(event, Remembered(version.time))
            if resource:
                self._keep(resource, last.after_older(version) if last and older else Remembered(*version))
            if not silent:
                if last and older:
                    self.outdated[len(self.changes)] = last.digest.startswith(TOMBSTONE)
                self.count += 1
                self.changes += changes
                self.unreadable = self.unreadable or not changes
                self.parent_changed = self.parent_changed or is_parent
            elif changes and changes[0].related is not None and not older:
                self.unannounced.append(changes[0])

    def _keep(self, name: str, remembered: Remembered) -> None:
        self.known[name] = self.remember[name] = remembered


def is_quiet(steps: Iterable[Step], known: Mapping[str, Remembered]) -> bool:
    """Whether the steps hold nothing to store except the feed's state and freshness.

    `known` may be incomplete, since a missing entry only makes a record look new.
    """
    deduplicator = Deduplicator(dict(known))
    for step in steps:
        deduplicator.sift(step.records, step.floor, step.silent)
        has_own_writes = step.gap or step.forget or step.cursor_expired or step.list_writes
        if has_own_writes or deduplicator.count or deduplicator.remember:
            return False
    return True
