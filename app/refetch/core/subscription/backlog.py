"""Counting the resources that subscriptions have yet to be told of, at a bounded cost.

A short backlog is counted row by row. A long one is cut into bands of sequence numbers, and each band is sampled. The
first band is the newest rows. Each older band is twice as wide as the one before, because old numbers are sparse: a row
gets a new number whenever its resource changes again.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from random import Random
from typing import NamedTuple

from refetch.core.subscription.position import Position, Sweep
from refetch.core.subscription.spec import Filter

EXACT_ROWS = 2000
# A backlog just over EXACT_ROWS is nearly all in the first band, so that band needs a larger sample to be accurate.
_FIRST_SAMPLE, _SAMPLE = 384, 128


class Pending(NamedTuple):
    """How many resources a subscription has yet to be told of."""

    resources: int
    estimated: bool = False


class BacklogRow(NamedTuple):
    """As much of an outbox row as counting needs."""

    seq: int
    first_seq: int
    type: str
    id: str
    key: str | None
    former_key: str | None


class Band(NamedTuple):
    """A range of sequence numbers, and a sample of them. Both are in rising order."""

    numbers: Sequence[int]
    sample: list[int]


def bands(low: int, newest: Sequence[int]) -> Iterator[Band]:
    """Splits the numbers above `low` into bands. `newest` holds the numbers of the newest EXACT_ROWS + 1 rows."""
    high, *numbers = sorted(newest)
    width, random = EXACT_ROWS, Random(0)  # seeded, so that a backlog which stands still keeps its count
    yield Band(numbers, _sample(random, numbers, _FIRST_SAMPLE))
    while older := range(max(low, high - width) + 1, high + 1):
        yield Band(older, _sample(random, older, _SAMPLE))
        high, width = older.start - 1, 2 * width


def _sample(random: Random, numbers: Sequence[int], size: int) -> list[int]:
    """Always includes the highest number, so that a position inside the band has part of the sample above it."""
    return [*sorted(random.sample(numbers[:-1], min(size, len(numbers)) - 1)), numbers[-1]]


class Backlog:
    """Counts one source's backlog for several positions. `rows` must be all the rows above `exact_from`."""

    def __init__(
        self, exact_from: float, rows: Iterable[BacklogRow], samples: Iterable[tuple[Band, Iterable[BacklogRow]]] = ()
    ) -> None:
        self._exact_from, self._rows = exact_from, _Rows(rows)
        self._samples = [(band, _Rows(found)) for band, found in samples]
        self._counted: dict[object, Pending] = {}

    def pending(self, position: Position, filter: Filter) -> Pending:
        # A sweep matters only once it has got past some rows.
        sweep = position.sweep if position.sweep and position.sweep.after else None
        if (key := (position.seq, sweep, filter)) not in self._counted:
            self._counted[key] = self._count(*key)
        return self._counted[key]

    def _count(self, seq: int, sweep: Sweep | None, filter: Filter) -> Pending:
        if seq >= self._exact_from:
            return Pending(self._rows.count(seq, sweep, filter))
        estimate = 0.0
        for band, found in self._samples:
            if width := len(band.numbers) - bisect_right(band.numbers, seq):
                # Ignore the part of the band below the position, which may be much sparser or denser.
                looked_at = len(band.sample) - bisect_right(band.sample, seq)
                estimate += found.count(seq, sweep, filter) * width / looked_at
        # A sample can miss all that a narrow filter passes, so an estimate never says that nothing is waiting.
        return Pending(max(round(estimate), 1), estimated=True)


class _Rows:
    """A filter is tried on a row only once, however many positions it is counted from."""

    def __init__(self, rows: Iterable[BacklogRow]) -> None:
        self._newest_first = sorted(rows, reverse=True)
        self._passed: dict[Filter, list[bool]] = {}

    def count(self, above: int, sweep: Sweep | None, filter: Filter) -> int:
        rows = self._newest_first[: bisect_left(self._newest_first, -above, key=lambda row: -row.seq)]
        passed = self._passed.setdefault(filter, [])
        passed += [filter.passes(type, id, key, former) for _, _, type, id, key, former in rows[len(passed) :]]
        if sweep is None:
            return passed[: len(rows)].count(True)
        return sum(row.first_seq > sweep.after or row.seq > sweep.head for row in compress(rows, passed))
