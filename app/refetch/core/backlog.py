"""Counting what subscriptions have yet to be told of, at a cost that doesn't grow with the count.

The newest rows are counted one by one. Older sequence numbers are cut into bands, each twice as wide as the one
before, since the older a number is, the likelier its row has changed again and left it. Each band is sampled.
"""

from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

from refetch.core.progress import Position
from refetch.core.subscription import Filter

EXACT_ROWS = 2000
_SAMPLE = 128


class Pending(NamedTuple):
    resources: int
    estimated: bool = False


class Waiting(NamedTuple):
    """As much of an outbox row as counting needs."""

    seq: int
    first_seq: int
    type: str
    id: str
    key: str | None
    former_key: str | None


class Band(NamedTuple):
    """The sequence numbers in `(low, high]`, and those of them that are looked at."""

    low: int
    high: int
    sample: list[int]


def bands(low: int, high: int) -> Iterator[Band]:
    width, random = EXACT_ROWS // 2, Random(0)  # seeded, so that a backlog which stands still keeps its count
    while high > low:
        numbers = range(max(low, high - width) + 1, high + 1)
        yield Band(numbers.start - 1, high, random.sample(numbers, min(_SAMPLE, len(numbers))))
        high, width = numbers.start - 1, 2 * width


class Backlog:
    """One source's rows, for every position down to the one that they were read for."""

    def __init__(self, newest: Sequence[Waiting], older: Sequence[tuple[Band, Sequence[Waiting]]] = ()) -> None:
        self._newest, self._older = newest, older
        self._counted: dict[object, Pending] = {}

    def pending(self, position: Position, filter: Filter) -> Pending:
        if (key := (position.seq, position.sweep, filter)) not in self._counted:
            total, estimated = float(_count(self._newest, position.seq, position, filter)), False
            for band, rows in self._older:
                if band.high > position.seq:
                    width = band.high - max(band.low, position.seq)
                    total, estimated = total + _count(rows, 0, position, filter) * width / len(band.sample), True
            # A sample can miss all that a narrow filter passes, so an estimate never says that nothing is waiting.
            self._counted[key] = Pending(max(round(total), int(estimated)), estimated)
        return self._counted[key]


def _count(rows: Sequence[Waiting], above: int, position: Position, filter: Filter) -> int:
    walked, head = (position.sweep.after, position.sweep.head) if position.sweep else (0, 0)
    return sum(
        seq > above and (first_seq > walked or seq > head) and filter.passes(type, id, key, former_key)
        for seq, first_seq, type, id, key, former_key in rows
    )
