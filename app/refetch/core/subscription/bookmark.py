"""Bookmarks: a stream reader's positions in all its sources, encoded as the `id` of a server-sent event.

Readers with equal bookmarks share queries and messages, so a bookmark holds nothing that is particular to a reader.
Clients send bookmarks back, so every field is validated: a number past the source's head would corrupt a batch that
other readers share.
"""

import hashlib
from collections.abc import Mapping
from typing import Annotated, NamedTuple

from pydantic import Field, TypeAdapter

from refetch.core.source.state import Reason, Source
from refetch.core.subscription.position import Position, Repeat, Sweep
from refetch.core.subscription.spec import Subscription

_Seq = Annotated[int, Field(ge=0)]
_Time = Annotated[float, Field(ge=0, le=1e11)]


class _Mark(NamedTuple):
    """One source's part of a bookmark.

    Fields that are usually empty go last, since trailing empty ones are left out.
    """

    source: str
    stamp: str
    seq: _Seq
    repeat_seq: _Seq | None = None
    repeat_since: _Time | None = None
    repeat_resync: Reason | None = None
    swept_at: _Time | None = None
    swept_from: _Seq | None = None
    resync: Reason | None = None
    sweep_head: _Seq | None = None
    sweep_after: _Seq | None = None
    sweep_fresh_as_of: _Time | None = None


_MARKS = TypeAdapter(list[_Mark])


def write(subscription: Subscription, positions: Mapping[str, Position], sources: Mapping[str, Source]) -> str:
    marks = (_mark(subscription, position, sources[name]) for name, position in sorted(positions.items()))
    parts = (",".join("" if field is None else str(field) for field in mark).rstrip(",") for mark in marks)
    return ";".join([_stamp(subscription.id, subscription.created_at), str(subscription.widenings), *parts])


def read(subscription: Subscription, text: str, sources: Mapping[str, Source]) -> dict[str, Position]:
    """A position in each followed source. Where the bookmark has no usable one, the position calls for a resync."""
    followed = {name: source for name, source in sources.items() if subscription.spec.follows(name)}
    try:
        stamp, widenings, *parts = text.split(";")
        marks = _MARKS.validate_python([[field or None for field in part.split(",")] for part in parts])
    except ValueError:
        stamp = None
    if stamp != _stamp(subscription.id, subscription.created_at):
        return {name: _needing_resync(source, "unknown_position") for name, source in followed.items()}
    if widenings != str(subscription.widenings):
        return {name: _needing_resync(source, "subscription_changed") for name, source in followed.items()}
    by_source = {mark.source: mark for mark in marks}
    return {name: _position(by_source.get(name), source) for name, source in followed.items()}


def _stamp(*facts: object) -> str:
    return hashlib.blake2s(repr(facts).encode(), digest_size=5).hexdigest()


def _history_stamp(source: Source) -> str:
    """Identifies a source's history by its last gap, since a restored or different database reuses sequence numbers."""
    return _stamp(source.gap.seq, source.gap.at, source.gap.held == "restored")


def _needing_resync(source: Source, reason: Reason) -> Position:
    return Position(source.head, resync=reason)


def _mark(subscription: Subscription, position: Position, source: Source) -> _Mark:
    mark = _Mark(source.name, _history_stamp(source), position.seq, resync=position.resync)
    sweep, repeat = position.sweep, position.repeat
    if sweep is not None:
        mark = mark._replace(sweep_head=sweep.head, sweep_after=sweep.after, sweep_fresh_as_of=sweep.fresh_as_of)
    if repeat is not None:
        mark = mark._replace(repeat_seq=repeat.seq, repeat_since=repeat.since or None, repeat_resync=repeat.resync)
        repeats_pending = sweep is not None or repeat.seq < position.seq
        if (
            repeats_pending and repeat.since + subscription.style.repeat_seconds <= position.swept_at
        ):  # The last sweep may have been so late that its changes need no repeat. These fields tell which.
            mark = mark._replace(swept_at=position.swept_at, swept_from=repeat.swept_from)
    if window := round(1000 * subscription.spec.coalesce_seconds):
        # Round down to a multiple of the window, so that readers get equal bookmarks. Whole milliseconds make the
        # rounding idempotent.
        mark = mark._replace(swept_at=round(1000 * position.swept_at) // window * window / 1000 or None)
    return mark


def _position(mark: _Mark | None, source: Source) -> Position:
    if mark is None:
        return _needing_resync(source, "subscription_changed") if source.gap.seq else Position()
    if mark.seq < source.gap.seq:
        return Position(mark.seq)
    if mark.stamp != _history_stamp(source) or max(mark.seq, mark.sweep_head or 0) > source.head:
        return _needing_resync(
            source, "restored" if "restored" in (source.gap.reason, source.gap.held) else "unknown_position"
        )

    sweep = repeat = None
    if mark.sweep_head is not None:
        sweep = Sweep(mark.sweep_head, mark.sweep_fresh_as_of, mark.sweep_after or 0)
    if mark.repeat_seq is not None:
        repeat = Repeat(mark.repeat_seq, mark.repeat_since or 0.0, mark.repeat_resync, mark.swept_from or 0)
    if (sweep and sweep.head < max(mark.seq, sweep.after)) or (repeat and repeat.seq > mark.seq):
        return _needing_resync(source, "unknown_position")
    return Position(mark.seq, sweep, resync=mark.resync, swept_at=mark.swept_at or 0.0, repeat=repeat)
