"""Subscriptions' current positions, and how many resources each has yet to acknowledge."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from refetch.core.source.state import Source
from refetch.core.subscription.backlog import Pending
from refetch.core.subscription.parking import SourceSummary, at_heads
from refetch.core.subscription.position import Position
from refetch.core.subscription.stream_readers import StreamReaders
from refetch.relay import Relay
from refetch.store.changes import outbox
from refetch.store.cluster import stream_readers
from refetch.store.subscription.filtered_changes import SelfPacedSubscription, is_self_paced, skip_filtered
from refetch.store.subscription.subscriptions import StoredSubscription


async def with_effective_positions(
    relay: Relay, found: Sequence[StoredSubscription], sources: Mapping[str, Source]
) -> list[tuple[StoredSubscription, int | None]]:
    """Returns each subscription with its effective positions, and its number of readers if it is a stream.

    Stored positions can be out of date. A stream's are those of its readers, and a parked (idle) subscription's are its
    sources' heads. A paused or pulled one is also at the head of each source in which its filter leaves out all that
    has changed.
    """
    streams = {stored.subscription.id for stored in found if stored.subscription.is_stream}
    connected = await stream_readers.get_all(relay.database) if streams else {}
    present = {name: SourceSummary.of(source) for name, source in sources.items()}

    def with_positions(stored: StoredSubscription) -> tuple[StoredSubscription, int | None]:
        progress, positions, readers = stored.progress, stored.progress.positions, None
        if stored.parked:
            positions = at_heads(positions, present)
        elif stored.subscription.id in streams:
            stream = connected.get(stored.subscription.id, StreamReaders())
            positions, readers = stream.effective_positions(progress.mode, positions, sources), stream.readers
        return replace(stored, progress=replace(progress, positions=positions)), readers

    result = list(map(with_positions, found))
    unmoved = {
        one.subscription.id: SelfPacedSubscription(one.subscription.batch_format.filter, one.progress.positions)
        for one, _ in result
        if is_self_paced(one.progress.mode, one.subscription.spec.target)
    }
    skipped = await skip_filtered(relay.database, sources, unmoved)
    for one, _ in result:
        one.progress.positions = skipped.get(one.subscription.id, one.progress.positions)
    return result


async def count_pending(
    relay: Relay, found: Sequence[StoredSubscription], sources: Mapping[str, Source]
) -> dict[str, Pending]:
    """Counts exactly, at a cost that grows with each backlog."""
    counts = {}
    for stored in found:
        total, filter = _resyncs(stored, sources), stored.subscription.batch_format.filter
        for source, position in _behind(stored, sources):
            total += await outbox.count_pending(relay.database, source, position, filter)
        counts[stored.subscription.id] = Pending(total)
    return counts


async def estimate_pending(
    relay: Relay, found: Sequence[StoredSubscription], sources: Mapping[str, Source]
) -> dict[str, Pending]:
    """Counts small backlogs and estimates large ones. Each source is read once for all the subscriptions."""
    positions = defaultdict[str, set[int]](set)
    for stored in found:
        for source, position in _behind(stored, sources):
            positions[source.name].add(position.seq)
    backlogs = {name: await outbox.backlog(relay.database, sources[name], seqs) for name, seqs in positions.items()}

    def estimate(stored: StoredSubscription) -> Pending:
        filter = stored.subscription.batch_format.filter
        parts = [backlogs[source.name].pending(position, filter) for source, position in _behind(stored, sources)]
        total = _resyncs(stored, sources) + sum(part.resources for part in parts)
        return Pending(total, any(part.estimated for part in parts))

    return {stored.subscription.id: estimate(stored) for stored in found}


def _followed(stored: StoredSubscription, sources: Mapping[str, Source]) -> Iterator[tuple[Source, Position]]:
    for name in dict.fromkeys(stored.subscription.spec.sources or sources):
        if name in sources:
            yield sources[name], stored.progress.position(name)


def _resyncs(stored: StoredSubscription, sources: Mapping[str, Source]) -> int:
    return sum(position.resync_reason(source) is not None for source, position in _followed(stored, sources))


def _behind(stored: StoredSubscription, sources: Mapping[str, Source]) -> Iterator[tuple[Source, Position]]:
    for source, position in _followed(stored, sources):
        if position.seq < source.head and not position.resync_reason(source):
            yield source, position
