"""Status queries over all subscriptions. None of them decrypts a secret.

Each is given sources that were read earlier. A subscription that is still parked (idle) has missed none of their
changes, so it counts as up to date.
"""

from collections.abc import AsyncIterator, Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy import func, select, true, union_all

from refetch.core.source.state import Source
from refetch.core.status.trace import Follower
from refetch.core.status.verdict import Coverage, SubscriptionHealth, is_catching_up, measure, subscription_trouble
from refetch.core.subscription.parking import SourceSummary, at_heads
from refetch.core.subscription.position import Position
from refetch.core.subscription.progress import state_of
from refetch.core.subscription.spec import Filter
from refetch.core.subscription.stream_readers import StreamReaders, latest_positions
from refetch.store.cluster import stream_readers
from refetch.store.db.database import Database
from refetch.store.db.tables import parked_counts, progress, subscriptions
from refetch.store.subscription.filtered_changes import SelfPacedSubscription, is_self_paced, skip_filtered
from refetch.store.subscription.parking import ALL_SOURCES, TOTAL
from refetch.store.subscription.progress import read_positions
from refetch.store.subscription.subscription_join import IS_NOT_PARKED, IS_PARKED, JOINED, in_id_order, named_sources
from refetch.telemetry import OTHERS

_EACH = select(
    *subscriptions.c["id", "declared", "sources", "coalesce_seconds", "streamed"],
    *progress.c["positions", "mode", "failures", "delivered", "last_error"],
    IS_PARKED.label("parked"),
).select_from(JOINED)
_ONE_BY_ONE = union_all(_EACH.where(IS_NOT_PARKED), _EACH.where(subscriptions.c.declared, IS_PARKED)).subquery()
_SUMS = (
    select(*(func.sum(parked_counts.c[name]).label(f"parked_{name}") for name in ("members", "delivered")))
    .where(parked_counts.c.scope == TOTAL)
    .subquery()
)
# In one statement, so that a subscription which is parked meanwhile is counted once.
_HEALTHS = select(_SUMS, _ONE_BY_ONE).select_from(_SUMS.outerjoin(_ONE_BY_ONE, true()))
_SCOPES = select(parked_counts.c.scope).where(parked_counts.c.members > 0, parked_counts.c.scope != TOTAL)
_SPECS = select(*subscriptions.c["id", "spec"])
_IDS_IN_A_QUERY = 500
_FOLLOWERS = select(
    *subscriptions.c["id", "created_at", "spec", "streamed"],
    *progress.c["positions", "mode", "failures"],
    IS_PARKED.label("parked"),
).select_from(JOINED)


async def subscription_healths(
    database: Database, sources: Mapping[str, Source], now: float
) -> list[SubscriptionHealth]:
    """One entry for each subscription, except that parked ones which are not declared share the entry `OTHERS`."""

    @cache
    def coverage_of(names: str | None, coalesce_seconds: float, positions: str | None) -> Coverage:
        at = up_to_date if positions is None else read_positions(positions)
        return measure(named_sources(names), coalesce_seconds, at, sources, now)

    up_to_date, rows = latest_positions(sources), (await database.read(_HEALTHS)).all()
    connected, found, backlogged = await stream_readers.get_all(database), dict[str, SubscriptionHealth](), {}
    for row in rows:
        if row.id is None:  # there are only the sums
            continue
        if row.streamed:
            connected_readers = connected.get(row.id, StreamReaders())
            positions, readers = (
                connected_readers.effective_positions(row.mode, read_positions(row.positions), sources),
                connected_readers.readers,
            )
            coverage = measure(named_sources(row.sources), row.coalesce_seconds, positions, sources, now)
        else:
            readers, coverage = (
                None,
                coverage_of(row.sources, row.coalesce_seconds, None if row.parked else row.positions),
            )
        trouble = subscription_trouble(state := state_of(row.mode, row.failures), coverage)
        found[row.id] = SubscriptionHealth(
            row.id, row.declared, state, row.delivered, row.last_error, trouble, coverage, readers
        )
        if coverage.backlog and (trouble in ("paused", "late") or is_catching_up(state, coverage)):
            backlogged[row.id] = row

    # Filters can be long, so they are read only for subscriptions whose backlog would be reported.
    self_paced = {
        id: SelfPacedSubscription(_filter(spec), read_positions(backlogged[id].positions))
        async for id, spec in _specs(database, list(backlogged))
        if is_self_paced(backlogged[id].mode, spec.get("target", "webhook"))
    }
    for id, positions in (await skip_filtered(database, sources, self_paced)).items():
        coverage = measure(
            named_sources(backlogged[id].sources), backlogged[id].coalesce_seconds, positions, sources, now
        )
        found[id] = found[id]._replace(trouble=subscription_trouble(found[id].state, coverage), coverage=coverage)

    if members := int(rows[0].parked_members or 0):
        scopes = (await database.read(_SCOPES)).scalars().all()
        coverage = coverage_of(None if ALL_SOURCES in scopes or not scopes else ",".join(scopes), 0, None)
        delivered = int(rows[0].parked_delivered)
        found[OTHERS] = SubscriptionHealth(OTHERS, False, "active", delivered, None, None, coverage, None, members)
    return list(found.values())


async def _specs(database: Database, ids: Sequence[str]) -> AsyncIterator[Sequence[Any]]:
    for start in range(0, len(ids), _IDS_IN_A_QUERY):
        for row in await database.read(_SPECS.where(subscriptions.c.id.in_(ids[start : start + _IDS_IN_A_QUERY]))):
            yield row


def _filter(spec: Mapping[str, Any]) -> Filter:
    lists = (spec.get(name) for name in ("resource_types", "resource_ids", "resource_keys"))
    return Filter(*(None if values is None else frozenset(values) for values in lists))


async def followers(database: Database, source: Source) -> AsyncIterator[Follower]:
    connected = await stream_readers.get_all(database)
    async for id, created_at, spec, streamed, stored, mode, failures, parked in in_id_order(database, _FOLLOWERS):
        if source.name in spec.get("sources", [source.name]):
            positions, readers = read_positions(stored), None
            if streamed:
                connected_readers = connected.get(id, StreamReaders())
                positions, readers = (
                    connected_readers.effective_positions(mode, positions, {source.name: source}),
                    connected_readers.readers,
                )
            elif parked:
                positions = at_heads(positions, {source.name: SourceSummary.of(source)})
            position = positions.get(source.name) or Position()
            yield Follower(id, state_of(mode, failures), created_at, _filter(spec), position, readers)
