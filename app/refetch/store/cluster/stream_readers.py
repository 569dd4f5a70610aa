"""The readers of streams on all replicas. Each replica stores its own with its heartbeat, at no extra write."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import select

from refetch.core.subscription.position import Position
from refetch.core.subscription.stream_readers import StreamReaders
from refetch.store.db.database import Database
from refetch.store.db.tables import replicas


def to_column(by_subscription: Mapping[str, StreamReaders]) -> dict[str, Any]:
    return {
        id: [readers, {name: [at.seq, at.fresh_as_of, at.resync] for name, at in positions.items()}]
        for id, (readers, positions) in by_subscription.items()
    }


async def get_all(database: Database) -> dict[str, StreamReaders]:
    """By subscription, as of each replica's last heartbeat. One with no readers is left out."""
    parts: dict[str, list[StreamReaders]] = {}
    for column in (await database.read(select(replicas.c.audiences))).scalars():
        for id, (readers, stored) in column.items():
            positions = {name: Position(seq, None, time, resync) for name, (seq, time, resync) in stored.items()}
            parts.setdefault(id, []).append(StreamReaders(readers, positions))
    return {id: StreamReaders.of(found) for id, found in parts.items()}
