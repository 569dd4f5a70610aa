"""Sources: their state, and telling the relay of changes."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from refetch.api.access import ADMIN, READER, TheRelay
from refetch.api.missed_edits import MissedEditsView, missed_edits_view
from refetch.api.schemas import Accepted, Measure, Page, SourceName, Time
from refetch.config.list import ListConfig
from refetch.config.source import SourceConfig
from refetch.core.fields import Model, ResourceId, ResourceType
from refetch.core.source.changes import Change
from refetch.core.source.state import Source
from refetch.core.status.verdict import Trouble, source_lag, source_trouble
from refetch.relay import Relay
from refetch.store.changes import ingest
from refetch.store.source import baselines, sources
from refetch.store.source.baselines import Baseline

router = APIRouter(prefix="/v1/sources", tags=["Sources"])


class Recovery(BaseModel):
    reason: str = Field(description="`cursor_expired`, or the reason of a `source.resync`.")
    at: Time = Field(description="When it happened.")


class Import(BaseModel):
    phase: str = Field(description="`reading` or `reconciling`.")
    records: int = Field(description="How many records have been read so far.")
    started_at: Time = Field(description="When the import began.")


class WatchedTotal(BaseModel):
    count: int | None = Field(description="How many records the upstream last said that it has.")
    fell_at: Time | None = Field(description="When the count last fell, if no baseline has looked for the cause yet.")
    last_error: str | None = Field(description="Why it can't be read. Hard deletes then wait for the schedule.")


class BaselineState(BaseModel):
    generation: str | None = Field(description="The active snapshot's id. Null until the first has been taken.")
    taken_at: Time | None = Field(description="When the active snapshot was taken.")
    stale: bool = Field(description="History was lost after it, so replaying from it ends in `source.resync`.")
    importing: Import | None = Field(description="The import that is under way, if one is.")
    last_error: str | None = Field(description="Why the last import failed, if it did.")
    total: WatchedTotal | None = Field(description="Null unless the source has `baseline.watch_total`.")
    missed_edits: MissedEditsView | None = Field(
        description="Edits that the feed should have shown, from the last baseline, or else from one in the last day."
    )


class SourceView(BaseModel):
    name: str = Field(description="As the config file has it.")
    kind: str | None = Field(description="Null if the source is not in this replica's config.")
    state: Literal["starting", "ok", "failing"] = Field(
        description="`starting` until its feed has been read to its end, and `failing` while polls fail."
    )
    trouble: Trouble | None = Field(description="Why it keeps the verdict from being `fresh`, if it does.")
    lateness: Measure = Field(
        description="The age of `fresh_as_of`, as a share of `allowed_seconds`. Above 1 it is late. Null if not known."
    )
    allowed_seconds: float = Field(description="How old `fresh_as_of` may get before the source is late.")
    fresh_as_of: Time | None = Field(
        description="All that the feed showed at this time has been read. Null if not known."
    )
    interval_seconds: float = Field(
        description="How old `fresh_as_of` gets in normal running: `poll_seconds`, or more on a busy feed."
    )
    last_error: str | None = Field(description="Why polls fail. Null once one succeeds.")
    last_recovery: Recovery | None = Field(
        description="The last time that the relay had to go on from a new position in the feed, if it ever has."
    )
    events_read: int = Field(description="Feed records and webhooks that were news.")
    requests: int = Field(description="Made to the upstream so far, by polls and baselines.")
    waited_seconds: float = Field(description="How long a rate limit or the budget has held up reading so far.")
    waiting_until: Time | None = Field(description="While polls are held up in that way, when the wait ends.")
    polls_requested: int = Field(description="How many times `poll` has been called.")
    polls_answered: int = Field(description="How many of those calls have been followed by a poll that has ended.")
    ignored_fields: list[str] = Field(description="Found to change on every read, and so taken for no news.")
    notes: list[str] = Field(description="What the upstream has done in the last day that costs requests or resyncs.")
    head: int = Field(description="The last sequence number given to a change or a gap.")
    history_since: Time | None = Field(
        description="A replay from this time or earlier is a `source.resync`. Null if no history is missing."
    )
    checked_at: Time | None = Field(
        description="When the whole collection was last checked for hard deletes and silent edits, which a feed may "
        "not show: by a baseline, or by a `list` source's last proven listing. Null if it never has been."
    )
    drift: int | None = Field(description="Differences in the last baseline that the feed never mentioned.")
    baseline: BaselineState | None = Field(description="Null where baselines are off.")


class Resource(Model):
    type: ResourceType = Field(description="The resource's type, as callbacks name it.")
    id: ResourceId = Field(description="Its id at the upstream.")
    key: ResourceId | None = Field(None, description="A second name for it, such as a SKU.")
    deleted: bool = Field(False, description="Passed on to subscribers as a hint.")


class Invalidations(Model):
    resources: list[Resource] = Field(
        min_length=1, examples=[[{"type": "product", "id": "42"}]], description="The resources to announce."
    )


async def source_views(relay: Relay, found: list[Source]) -> list[SourceView]:
    staging = {baseline.source: baseline for baseline in await baselines.in_states(relay.database, "staging")}
    return [_view(relay, source, staging.get(source.name)) for source in found]


def _view(relay: Relay, source: Source, staging: Baseline | None) -> SourceView:
    config = relay.config.sources.get(source.name)
    baseline = recovery = None
    now = relay.clock()
    if config and config.has_baselines:
        total = WatchedTotal(count=source.total.count, fell_at=source.total.fell_at, last_error=source.total.error)
        baseline = BaselineState(
            generation=source.baseline.generation,
            taken_at=source.baseline.at if source.baseline.generation else None,
            stale=source.baseline.generation is not None and not source.baseline_usable,
            importing=Import(**staging._asdict()) if staging else None,
            last_error=source.baseline.error,
            total=total if config.watches_total else None,
            missed_edits=missed_edits_view(source, config, now),
        )
    if source.reading.recovery_reason is not None and source.reading.recovery_at is not None:
        recovery = Recovery(reason=source.reading.recovery_reason, at=source.reading.recovery_at)
    lag = source_lag(source, now)
    return SourceView(
        name=source.name,
        kind=config.kind if config else None,
        state=source.state,
        trouble=source_trouble(source, now) if source.configured else None,
        lateness=lag.lateness,
        allowed_seconds=lag.allowed,
        fresh_as_of=source.fresh.as_of,
        interval_seconds=source.fresh.interval,
        last_error=source.reading.error,
        last_recovery=recovery,
        events_read=source.reading.events,
        requests=source.reading.requests,
        waited_seconds=round(source.reading.waited_so_far(now), 3),
        waiting_until=source.reading.waiting_until if source.reading.wait_left(now) else None,
        polls_requested=source.reading.poll_requests,
        polls_answered=source.reading.polls_answered,
        ignored_fields=list(source.reading.ignored),
        notes=list(source.reading.notes),
        head=source.head,
        history_since=max((loss.at for loss in (source.gap, source.pruned) if loss.seq), default=None),
        checked_at=_checked_at(source, config),
        drift=source.baseline.drift,
        baseline=baseline,
    )


def _checked_at(source: Source, config: SourceConfig | None) -> float | None:
    if isinstance(config, ListConfig):
        return None if config.latest_only else source.fresh.as_of
    return source.baseline.at if source.baseline.generation else None


@router.get("", dependencies=[READER])
async def list_sources(relay: TheRelay) -> Page[SourceView]:
    configured = [source for source in (await sources.get_all(relay.database)).values() if source.configured]
    return Page(data=await source_views(relay, configured), next_cursor=None)


@router.get("/{name}", dependencies=[READER])
async def get_source(name: SourceName, relay: TheRelay) -> SourceView:
    return (await source_views(relay, [await sources.get(relay.database, name)]))[0]


@router.post("/{name}/poll", status_code=202, dependencies=[ADMIN])
async def poll_source(name: SourceName, relay: TheRelay) -> SourceView:
    """Polls now, on whichever replica holds the source.

    The poll has ended once the source's `polls_answered` reaches this reply's `polls_requested`. `waiting_until` then
    shows that a rate limit held it up, and `last_error` that it failed.
    """
    async with sources.edit(relay.database, name) as (_, source):
        source.reading.poll_requests += 1
    return await get_source(name, relay)


@router.post("/{name}/resync", status_code=202, dependencies=[ADMIN])
async def resync_source(name: SourceName, relay: TheRelay) -> SourceView:
    """Tells every subscriber to drop all that it holds from this source."""
    async with sources.edit(relay.database, name) as (_, source):
        source.raise_gap("manual", relay.clock())
    return await get_source(name, relay)


@router.post("/{name}/invalidations", status_code=202, dependencies=[ADMIN])
async def invalidate_resources(name: SourceName, body: Invalidations, relay: TheRelay) -> Accepted:
    """Announces these resources as if the feed had shown them. They are stored before the reply."""
    changes = [Change(item.type, item.id, item.key, item.deleted) for item in body.resources]
    await ingest.record_manual(relay.database, name, changes, relay.clock())
    return Accepted(accepted=len(changes))
