"""Works out whether a subscription has been told of a resource's last change, or that this can't be known."""

from typing import Literal, NamedTuple

from refetch.core.message.messages import Row
from refetch.core.source.state import Source
from refetch.core.subscription.position import Position
from refetch.core.subscription.progress import State
from refetch.core.subscription.spec import Filter

# A trace lists subscriptions in this order, so that those which have not been told come first.
TraceOutcome = Literal["pending", "unknown", "no_readers", "filtered", "subscribed_later", "streamed", "told"]


class Follower(NamedTuple):
    """A subscription that follows a source, with its position in that source."""

    id: str
    state: State
    created_at: float
    filter: Filter
    position: Position
    readers: int | None = None  # None unless it is a stream. A stream's `position` is that of its slowest reader.


def trace_outcome(
    follower: Follower, source: Source, row: Row, seq: int, changed_at: float
) -> tuple[TraceOutcome, bool]:
    """What is known of the change numbered `seq`, and whether a message that covers it is still to come."""
    position, history = follower.position, follower.position.history
    if not follower.filter.passes(row.type, row.id, row.key, row.former_key):
        return "unknown" if (history.start or 0) < seq <= history.refiltered else "filtered", False
    if follower.readers is not None:  # A stream's readers acknowledge nothing, and no record is kept of past ones.
        if seq > position.seq or (follower.readers and position.resync_reason(source)):
            return "pending", True
        return "streamed" if follower.readers else "no_readers", False

    swept = position.sweep is not None and row.first_seq <= position.sweep.after and seq <= position.sweep.head
    passed = not position.resync and (seq <= position.seq or swept)
    due = not passed or position.resync_reason(source) is not None
    if history.start is None and follower.created_at > changed_at:
        return "unknown", due
    if passed:
        return "subscribed_later" if seq <= (history.start or 0) else "told", due
    if history.told_after < seq <= history.told_through:
        return "told", due
    return "unknown" if seq <= max(history.cut_short, history.refiltered) else "pending", due
