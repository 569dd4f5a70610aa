"""Fields that change on every read, and so are no news: leaving them out, and finding them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from refetch.core.source.changes import Record

_WATCHED = 64
_READS_IN_A_ROW = 3
_APART_SECONDS = 2  # a field that shows the time of the request is equal in reads that come closer


def without(value: Any, paths: Collection[str]) -> Any:
    """A path is keys with dots between, and goes through lists. A `*` before a dot stands for any one key."""
    if type(value) is list:
        return [without(item, paths) for item in value]
    if type(value) is not dict:
        return value
    kept = {}
    for key, inner in value.items():
        if key not in paths:
            below = [path[len(key) + 1 :] for path in paths if path.startswith(f"{key}.")]
            below += [path[2:] for path in paths if path.startswith("*.")]
            kept[key] = without(inner, below) if below else inner
    return kept


def differing(first: Any, second: Any) -> tuple[set[str], set[str]]:
    """The paths at which two copies differ, and those at which they hold the same value."""
    one, other = _by_path(first), _by_path(second)
    differ = {path for path in one.keys() | other.keys() if one.get(path) != other.get(path)}
    return differ, {path for path, values in one.items() if path not in differ and any(values)}


def _by_path(item: Any) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for path, value in _leaves(item, ""):
        found.setdefault(path, []).append(value)
    return found


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if type(value) is dict:
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}" if path else key)
    elif type(value) is list:
        for inner in value:
            yield from _leaves(inner, path)
    else:
        yield path, value


@dataclass
class _Watched:
    item: Any
    read_at: float
    item_before: Any = None
    streak: int = 0
    paths: frozenset[str] = frozenset()  # what differed in each read of the streak


class VolatileFields:
    """Compares a few records from read to read. A field that ever holds still in one of them is real data."""

    def __init__(self) -> None:
        self._watched: dict[tuple[str, int | None], _Watched] = {}
        self._steady: set[str] = set()

    @property
    def has_suspects(self) -> bool:
        return any(0 < watched.streak < _READS_IN_A_ROW for watched in self._watched.values())

    def review(
        self, items: Sequence[Any], records: Sequence[Record], ignored: Sequence[str], settled: int, now: float
    ) -> list[str]:
        """Returns the fields to ignore from now on. Records from `settled` on may still get writes at their time.

        `now` is when the page was made, so that a cache which gives the same page again shows no field to hold still.
        """
        found = set(ignored)
        for place, (item, record) in enumerate(zip(items, records, strict=True)):
            time = record.version.time
            if record.resource is None or record.event or (time is not None and time >= settled):
                continue
            if (watched := self._watched.get((record.resource, time))) is not None:
                found |= self._compare(watched, item, now)
            elif place < 2 or place >= len(items) - 2:
                self._watched[record.resource, time] = _Watched(item, now)
        while len(self._watched) > _WATCHED:
            del self._watched[next(iter(self._watched))]
        return sorted(found - self._steady)

    def _compare(self, watched: _Watched, item: Any, now: float) -> frozenset[str]:
        apart = now - watched.read_at >= _APART_SECONDS
        if item == watched.item and not apart:
            return frozenset()
        differ, same = differing(watched.item, item)
        if apart and len(self._steady) < 10_000:  # keys can be data
            self._steady |= same
        if item == watched.item_before:  # two rows of a log, or two replicas, are taking turns
            differ = set()
        paths = watched.paths & differ
        watched.streak = watched.streak + 1 if paths else int(bool(differ))
        watched.item_before, watched.item = watched.item, item
        watched.read_at, watched.paths = now, paths or frozenset(differ)
        return watched.paths if watched.streak >= _READS_IN_A_ROW else frozenset()
