"""A stream's connected readers, in a few numbers. Nothing is known of a reader that is not connected."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from refetch.core.source.state import Source
from refetch.core.subscription.position import Position
from refetch.core.subscription.progress import Mode


class StreamReaders(NamedTuple):
    """How many readers a stream has, and how far the slowest has come."""

    readers: int = 0
    positions: Mapping[str, Position] = {}  # In each source, the position that every reader has reached.

    @classmethod
    def of(cls, parts: Iterable["StreamReaders"]) -> "StreamReaders":
        readers, by_source = 0, dict[str, list[Position]]()
        for part in parts:
            readers += part.readers
            for name, position in part.positions.items():
                by_source.setdefault(name, []).append(position)
        return cls(readers, {name: _slowest(positions) for name, positions in by_source.items()})

    def effective_positions(
        self, mode: Mode, stored: dict[str, Position], sources: Mapping[str, Source]
    ) -> dict[str, Position]:
        """The positions by which the status judges a stream. The stored ones only say where it was last stopped."""
        return {**latest_positions(sources), **self.positions} if mode == "active" else stored


def latest_positions(sources: Mapping[str, Source]) -> dict[str, Position]:
    return {name: Position(source.head, fresh_as_of=source.fresh.as_of) for name, source in sources.items()}


def _slowest(positions: list[Position]) -> Position:
    return Position(
        seq=min(position.seq for position in positions),
        fresh_as_of=min(position.fresh_as_of or 0 for position in positions) or None,
        resync=next((position.resync for position in positions if position.resync), None),
    )
