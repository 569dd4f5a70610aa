"""When a subscription with nothing to do may be parked, and which changes must unpark it.

A parked subscription has no owning replica and no worker, and its row is not written. Any change that concerns it
unparks it. So while it is parked it counts as up to date with its sources, whatever its stored positions say.
"""

import math
from collections.abc import Mapping
from itertools import product
from typing import Literal, NamedTuple

from refetch.core.source.state import Source
from refetch.core.subscription.position import Position, Repeat
from refetch.core.subscription.progress import Progress, for_heartbeats
from refetch.core.subscription.spec import MAX_FILTER, Spec, Subscription

IDLE_SECONDS = 30.0
_SHORTEST_SECONDS = 5.0  # Parking for a shorter time costs more than it saves.
# Parking checks each change above the position against the filter index, and ingest waits meanwhile. This limits how
# many.
_MOST_BEHIND = 20_000
ANY = ""  # The wildcard in the filter index. No real source, type, id or resource key is empty.


class SourceSummary(NamedTuple):
    """As much of a source as parking needs."""

    head: int
    fresh_as_of: float | None
    configured: bool
    gap_seq: int
    pruned_seq: int

    @classmethod
    def of(cls, source: Source) -> "SourceSummary":
        return cls(source.head, source.fresh.as_of, source.configured, source.gap.seq, source.pruned.seq)


class FilterEntry(NamedTuple):
    """An entry in the filter index. `unsure_key` matches resources whose key is unknown or has changed."""

    field: Literal["id", "key", "unsure_key", "any"]
    value: str
    source: str
    type: str


def filter_entries(spec: Spec) -> set[FilterEntry]:
    """The filter index entries for a subscription, which match every change that its filter passes.

    They may match more. The subscription is then unparked, finds nothing to send, and is parked again.
    """
    terms: list[tuple[Literal["id", "key", "unsure_key", "any"], str]] = [("any", ANY)]
    if spec.resource_ids is not None:
        terms = [("id", id) for id in spec.resource_ids]
    elif spec.resource_keys is not None:
        terms = [("unsure_key", ANY), *(("key", key) for key in spec.resource_keys)]
    sources, types = spec.sources or [ANY], spec.resource_types or [ANY]
    if len(terms) * len(sources) * len(types) > 2 * MAX_FILTER:
        types = [ANY]
    if len(terms) * len(sources) > 2 * MAX_FILTER:
        sources = [ANY]
    return {FilterEntry(*term, source, type) for term, source, type in product(terms, sources, types)}


def is_idle(subscription: Subscription, progress: Progress, now: float) -> bool:
    """Whether a push subscription has nothing in hand, and found no changes last time or has sent none for a while."""
    if subscription.style.handover != "sent" or progress.mode != "active":
        return False
    if progress.window or progress.failures or progress.test_due:
        return False
    spoke_at = progress.spoke_at
    return progress.swept_at > spoke_at or abs(now - (spoke_at or subscription.created_at)) >= IDLE_SECONDS


def parked_until(
    subscription: Subscription, progress: Progress, sources: Mapping[str, SourceSummary], now: float
) -> float | None:
    """When an idle subscription's next heartbeat or repeat is due, or None if it can't be parked.

    Its positions may be a little behind, as they always are on a busy feed. The caller must then check that its filter
    passes none of the changes above them.
    """
    spec, subscription, until = subscription.spec, for_heartbeats(subscription, progress, now), math.inf
    followed = {name: sources.get(name) for name in spec.sources or sources}
    is_configured = [source is not None and source.configured for source in followed.values()]
    # It stays unparked, so that the status reports its missing source.
    if not (all(is_configured) if spec.sources else any(is_configured)):
        return None
    for name, source in followed.items():
        position = progress.position(name)
        assert source is not None
        least = max(source.head - _MOST_BEHIND, source.gap_seq, source.pruned_seq)
        if position.seq < least or position.sweep or position.resync:
            return None
        if spec.baselines and position.baseline_due:
            return None
        until = min(until, position.repeat_due_at(subscription.style.repeat_seconds))
        if source.configured:
            until = min(until, position.heartbeat_due_at(subscription))
    return until if until > now + _SHORTEST_SECONDS else None


def behind(
    subscription: Subscription, progress: Progress, sources: Mapping[str, SourceSummary]
) -> list[tuple[str, int]]:
    """The sources whose heads it has not reached, each with its position there."""
    seqs = ((name, progress.position(name).seq) for name in subscription.spec.sources or sources)
    return [(name, seq) for name, seq in seqs if seq < sources[name].head]


def at_heads(positions: Mapping[str, Position], sources: Mapping[str, SourceSummary]) -> dict[str, Position]:
    """Moves a parked subscription's positions to its sources' heads.

    `sources` must be from a time at which the subscription was still parked.
    """
    return {name: _at(position, sources[name]) if name in sources else position for name, position in positions.items()}


def _at(position: Position, source: SourceSummary) -> Position:
    seq, repeat = max(position.seq, source.head), position.repeat
    if repeat is not None and not position.owes_repeat:
        repeat = Repeat(seq)
    return position._replace(seq=seq, fresh_as_of=source.fresh_as_of, repeat=repeat)
