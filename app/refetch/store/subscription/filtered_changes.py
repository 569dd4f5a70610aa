"""Telling a subscription that is behind from one whose filter leaves out all that has changed.

The relay moves a subscription's position over such changes when it composes a message. It composes none for one that is
paused, or for a pull consumer that is not asking. The status would otherwise take their old positions for a backlog.
"""

from collections.abc import Mapping
from typing import NamedTuple

from refetch.core.source.state import Source
from refetch.core.subscription.backlog import Pending
from refetch.core.subscription.parking import SourceSummary, at_heads
from refetch.core.subscription.position import Position
from refetch.core.subscription.progress import Mode
from refetch.core.subscription.spec import Filter, TargetName
from refetch.store.changes import outbox
from refetch.store.db.database import Database

_NOTHING_IN_THE_SAMPLE = Pending(1, estimated=True)


class SelfPacedSubscription(NamedTuple):
    """A subscription whose positions the relay does not move by itself."""

    filter: Filter
    positions: Mapping[str, Position]


def is_self_paced(mode: Mode, target: TargetName) -> bool:
    return mode == "paused" or (mode == "active" and target == "pull")


async def skip_filtered(
    database: Database, sources: Mapping[str, Source], subscriptions: Mapping[str, SelfPacedSubscription]
) -> dict[str, dict[str, Position]]:
    """The positions of the subscriptions that have a filter, by id.

    A position is moved to its source's head if the filter passes nothing above it.
    """
    skipped = {id: dict(one.positions) for id, one in subscriptions.items() if any(one.filter)}
    for name, source in sources.items():
        behind = {
            id: position
            for id, positions in skipped.items()
            if (position := positions.get(name)) and position.seq < source.head and not position.resync_reason(source)
        }
        if not behind:
            continue
        backlog = await outbox.backlog(database, source, {position.seq for position in behind.values()})
        counted: dict[object, Pending] = {}
        for id, position in behind.items():
            filter = subscriptions[id].filter
            if (pending := backlog.pending(position, filter)) == _NOTHING_IN_THE_SAMPLE:
                if (key := (position.seq, position.sweep, filter)) not in counted:
                    counted[key] = Pending(await outbox.count_pending(database, source, position, filter))
                pending = counted[key]
            if not pending.resources:
                skipped[id] |= at_heads({name: position}, {name: SourceSummary.of(source)})
    return skipped
