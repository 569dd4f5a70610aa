"""Recent invalidations, which are kept because a load may learn of a tag after that tag was invalidated."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Hashable, Iterable


class Invalidations:
    """They are numbered from 1. Past `limit` labels, the oldest are forgotten."""

    def __init__(self, limit: int) -> None:
        self.count = 0
        self._limit = limit
        self._forgotten = 0  # every invalidation after this one is remembered whole
        self._in_order: deque[tuple[int, Hashable]] = deque()
        self._by_label: dict[Hashable, list[int]] = {}  # the same pairs, with each list ascending

    def __len__(self) -> int:
        return len(self._in_order)

    def add(self, labels: Iterable[Hashable]) -> None:
        self.count += 1
        for label in labels:
            self._in_order.append((self.count, label))
            self._by_label.setdefault(label, []).append(self.count)
        if len(self._in_order) > self._limit:
            self.forget_through(self._in_order[-self._limit - 1][0])

    def add_everything(self) -> None:
        """Counts an invalidation of every label. A forgotten one has just that effect."""
        self.count += 1
        self.forget_through(self.count)

    def forget_through(self, number: int) -> None:
        self._forgotten = max(self._forgotten, number)
        while self._in_order and self._in_order[0][0] <= number:
            _, label = self._in_order.popleft()
            del self._by_label[label][0]
            if not self._by_label[label]:
                del self._by_label[label]

    def first_of(self, labels: Iterable[Hashable], after: int) -> float:
        """The number of the first later invalidation that may have named one of these labels, or infinity."""
        if after < self._forgotten:
            return after + 1
        found = (numbers for label in labels if (numbers := self._by_label.get(label)) and numbers[-1] > after)
        return min((numbers[bisect_right(numbers, after)] for numbers in found), default=math.inf)
