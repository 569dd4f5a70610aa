"""Bookmarks: a stream reader's positions in all its sources, encoded as the `id` of a server-sent event.

Readers with equal bookmarks share queries and messages, so a bookmark holds nothing that is particular to a reader.
Clients send bookmarks back, so every field is validated: a number past the source's head would corrupt a batch that
other readers share.

A bookmark's text names the subscription, and then has one mark for each source. With many sources, the event id is that
text compressed, so that it still fits in a request's header. Either form can be read, whatever the number of sources.
"""

import base64
import hashlib
import zlib
from collections.abc import Mapping
from typing import Annotated, NamedTuple

from pydantic import Field, TypeAdapter

from refetch.core.source.state import Reason, Source
from refetch.core.subscription.position import Position, Repeat, Sweep
from refetch.core.subscription.spec import Subscription

FEW_SOURCES = 20  # With up to this many, every announcement has an id, and it is not compressed.
_COMPRESSED = "z."  # This starts a compressed id. A bookmark's text starts with hexadecimal digits.
_MAX_TEXT_BYTES = 2**20  # No real id that fits in a header expands to this.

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


_MARK = TypeAdapter(_Mark)


def write(subscription: Subscription, positions: Mapping[str, Position], sources: Mapping[str, Source]) -> str:
    return join(subscription, write_marks(subscription, positions, sources))


def write_marks(
    subscription: Subscription, positions: Mapping[str, Position], sources: Mapping[str, Source]
) -> dict[str, str]:
    return {name: write_mark(subscription, position, sources[name]) for name, position in positions.items()}


def write_mark(subscription: Subscription, position: Position, source: Source) -> str:
    return ",".join("" if field is None else str(field) for field in _mark(subscription, position, source)).rstrip(",")


def join(subscription: Subscription, marks: Mapping[str, str]) -> str:
    """The bookmark that has these marks, which are given by source."""
    stamp = _stamp(subscription.id, subscription.created_at)
    return ";".join([stamp, str(subscription.widenings), *(marks[name] for name in sorted(marks))])


def event_id(text: str) -> str:
    """A bookmark as it is sent to readers."""
    if text.count(";") - 1 <= FEW_SOURCES:
        return text
    return _COMPRESSED + base64.urlsafe_b64encode(zlib.compress(text.encode())).decode()


def read(subscription: Subscription, text: str, sources: Mapping[str, Source]) -> dict[str, Position]:
    """A position in each followed source, from a bookmark or an event id.

    Where there is no usable one, the position calls for a resync. The mark of a source that is gone is ignored.
    """
    sources = followed(subscription, sources)
    try:
        stamp, widenings, *parts = _decompressed(text).split(";")
        # A short id can expand to very many copies of one mark, so each is parsed only once.
        marks = {mark.source: mark for mark in map(_parse_mark, dict.fromkeys(parts))}
    except (ValueError, zlib.error):
        stamp = None
    if stamp != _stamp(subscription.id, subscription.created_at):
        return {name: _needing_resync(source, "unknown_position") for name, source in sources.items()}
    if widenings != str(subscription.widenings):
        return {name: _needing_resync(source, "subscription_changed") for name, source in sources.items()}
    return {name: _position(marks.get(name), source) for name, source in sources.items()}


def read_mark(text: str | None, source: Source) -> Position:
    """The position for a mark that `write_mark` returned, or for a source that has none yet."""
    return _position(None if text is None else _parse_mark(text), source)


def followed(subscription: Subscription, sources: Mapping[str, Source]) -> Mapping[str, Source]:
    """The sources in which a reader of this stream has a position."""
    if subscription.spec.sources is None:
        return sources
    names = set(subscription.spec.sources)
    return {name: source for name, source in sources.items() if name in names}


def _decompressed(text: str) -> str:
    if not text.startswith(_COMPRESSED):
        return text
    decompressor = zlib.decompressobj()
    data = decompressor.decompress(base64.urlsafe_b64decode(text.removeprefix(_COMPRESSED)), _MAX_TEXT_BYTES)
    if not decompressor.eof:
        raise ValueError("the id is cut short, or too long")
    return data.decode()


def _parse_mark(text: str) -> _Mark:
    return _MARK.validate_python([field or None for field in text.split(",")])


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
