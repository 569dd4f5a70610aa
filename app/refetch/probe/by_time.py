"""Deciding whether `refetch add` may read a list by time, which is cheaper, but can miss what a listing sees."""

from collections.abc import Sequence
from typing import Any

from refetch.core.paths import getter
from refetch.core.times import SECOND, TimeStyle
from refetch.probe import guesses

CHEAP_REQUESTS = 10  # at the default pace, a listing of this many announces a change within 10 s
_CHANGED = r"updated|modified|changed|edited|mtime"
_SAME_WRITE = 2 * SECOND


def time_field(records: Sequence[Any]) -> str | None:
    return guesses.path_of("updated_at", records, lambda path: guesses.is_named(path, _CHANGED))


def has_event_ids(records: Sequence[Any]) -> bool:
    return guesses.path_of("event_id", records, lambda path: path != "id") is not None


def objection(records: Sequence[Any], path: str | None) -> str | None:
    """Why the records themselves show that some changes don't move this time. None if they show no such thing."""
    if path is None:
        return "The records have no time of their last change."
    changed = _times(records, path)
    if timeless := changed.count(None):
        return f"{timeless:,} of {len(records):,} records have no time at `{path}`, so a filter would hide them."
    if created_at := guesses.path_of("created_at", records):
        ages = _differences(changed, _times(records, created_at))
        if ages and min(ages) > _SAME_WRITE:
            return f"Every record has been edited, so nothing shows that a new one gets a time at `{path}`."
    published_at = guesses.path_of("published_at", records)
    if published_at and max(_differences(_times(records, published_at), changed), default=0) > 0:
        return f"Some records' `{published_at}` is after their `{path}`, so publishing may not move that time."
    return None


def _times(records: Sequence[Any], path: str) -> list[int | None]:
    values = list(map(getter(path), records))
    formats = guesses.time_formats_of([value for value in values if value is not None][:100])
    style = TimeStyle(formats[0]) if formats else TimeStyle()
    return [None if value is None else style.read(value) for value in values]


def _differences(times: list[int | None], others: list[int | None]) -> list[int]:
    return [time - other for time, other in zip(times, others, strict=True) if time is not None and other is not None]
