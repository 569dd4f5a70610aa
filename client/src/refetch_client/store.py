"""What is cached, and how long it may be used. No I/O, no locks and no clock of its own."""

import math
from collections import OrderedDict
from collections.abc import Collection, Hashable, Iterable, Mapping

from .clock import Clock
from .coverage import Coverage
from .entries import Entry, keys_of
from .errors import NotCoveredError
from .invalidations import Invalidations
from .messages import Invalidation, Resync
from .tags import Tag


class Store:
    def __init__(
        self, clock: Clock, *, max_staleness: float, max_age: float, max_entries: int, max_invalidations: int = 50_000
    ) -> None:
        self.clock, self.max_staleness, self.max_age = clock, max_staleness, max_age
        self.coverage: Coverage | None = None  # unknown until the relay has answered
        self.vouched: dict[str, float] = {}  # by source: every change that it showed by then has been applied
        self.invalidations = Invalidations(max_invalidations)
        self.running_loads = 0  # invalidations are remembered only while there are some
        self._max_entries = max_entries
        self._kept: OrderedDict[Hashable, Entry] = OrderedDict()  # the least recently used first
        self._labelled: dict[Hashable, set[Entry]] = {}  # exactly the kept entries

    def __len__(self) -> int:
        return len(self._kept)

    def find(self, key: Hashable) -> Entry | None:
        """The kept entry, if it may be served."""
        entry = self._kept.get(key)
        if entry is None or not self.is_fresh(entry, self.clock(), self.vouched):
            return None
        self._kept.move_to_end(key)
        return entry

    def is_fresh(self, entry: Entry, now: float, vouched: Mapping[str, float]) -> bool:
        if now >= entry.expires:
            return False
        limit, read_at = now - self.max_staleness, entry.read_at
        for source in read_at:
            if (source not in vouched or vouched[source] <= limit) and read_at[source] <= limit:
                return False
        return True

    def staleness(self, entry: Entry) -> float:
        """For how many seconds a change to what it depends on could have gone unnoticed."""
        vouched = self.vouched if all(map(self._is_vouched_for, entry.tags)) else {}
        times = (max(time, vouched.get(source, time)) for source, time in entry.read_at.items())
        return self.clock() - min(times, default=entry.began)

    def keep(self, entry: Entry) -> None:
        self.discard(entry.key)
        self._kept[entry.key] = entry
        for label in entry.labels:
            self._labelled.setdefault(label, set()).add(entry)
        if len(self._kept) > self._max_entries:
            self.discard(next(iter(self._kept)))

    def discard(self, key: Hashable) -> None:
        if entry := self._kept.pop(key, None):
            for label in entry.labels:
                self._labelled[label].remove(entry)
                if not self._labelled[label]:
                    del self._labelled[label]

    def invalidate(self, labels: Collection[Hashable]) -> None:
        if labels and self.running_loads:
            self.invalidations.add(labels)
        for label in labels:
            for entry in list(self._labelled.get(label, ())):
                self.discard(entry.key)

    def apply(self, message: Invalidation | Resync) -> None:
        """Drops the entries that depend on what the message names."""
        self.invalidate(message.tags)
        if isinstance(message, Invalidation):
            self.invalidate({keys_of(message.source, one.type) for one in message.resources if one.key is None})

    def clear(self) -> None:
        self.invalidations.add_everything()
        self._kept.clear()
        self._labelled.clear()

    def vouch(self, source: str, time: float) -> None:
        self.vouched[source] = max(time, self.vouched.get(source, time))

    def cover(self, coverage: Coverage) -> None:
        """Applies a new filter to the kept entries, so that a hit needs no check."""
        if coverage != self.coverage:
            self.coverage, now = coverage, self.clock()
            for entry in list(self._kept.values()):
                self.limit_to_coverage(entry)
                if entry.expires <= now:
                    self.discard(entry.key)

    def require_coverage(self, tags: Iterable[Tag]) -> None:
        if objection := self.objection(tags):
            raise NotCoveredError(f"The subscription can't keep this right: {objection}.")

    def limit_to_coverage(self, entry: Entry) -> None:
        """Shortens the life of an entry whose changes the subscription might not announce."""
        if self.objection(entry.tags):
            entry.expire_by(-math.inf)
        elif not all(map(self._is_vouched_for, entry.tags)):
            entry.expire_by(entry.began + self.max_staleness)

    def objection(self, tags: Iterable[Tag]) -> str | None:
        """Why the subscription might not announce a change to one of these tags, if it might not."""
        if self.coverage is None:
            return None
        return next(filter(None, map(self.coverage.objection, tags)), None)

    def _is_vouched_for(self, tag: Tag) -> bool:
        """A resource can lose a key that the relay never saw it with, and an unseen name may be misspelt."""
        return tag.kind != "key" and (self.coverage is None or not self.coverage.is_unseen(tag))
