"""When did this resource last change, and who has been told?"""

from typing import Annotated, Any, Literal

import orjson
from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from refetch.api.access import READER, TheRelay
from refetch.api.schemas import Cursor, Limit, PathName, Time, cut
from refetch.core.fields import ResourceId, ResourceType
from refetch.core.progress import State, state_of
from refetch.core.source import Source
from refetch.store import outbox, sources, subscriptions
from refetch.store.outbox import Entry
from refetch.store.subscriptions import Stored

router = APIRouter(prefix="/v1/sources", tags=["Sources"])

Verdict = Literal["told", "pending", "filtered", "subscribed_later"]


class LastChange(BaseModel):
    at: Time = Field(description="When the relay stored it.")
    key: str | None
    deleted: bool
    times: dict[str, Any]


class Told(BaseModel):
    id: str
    state: State
    status: Verdict = Field(description="`told` means acknowledged, by name or through a `source.resync`.")


class Trace(BaseModel):
    source: str
    type: str
    id: str
    last_change: LastChange | None = Field(description="Null if it has not changed within the retained history.")
    subscriptions: list[Told] = Field(description="Those that follow the source.")
    next_cursor: str | None


@router.get("/{name}/trace", dependencies=[READER])
async def trace_resource(
    name: PathName,
    type: Annotated[ResourceType, Query()],
    id: Annotated[ResourceId, Query()],
    relay: TheRelay,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Trace:
    source = await sources.get(relay.database, name)
    entry = (await outbox.find(relay.database, name, [(type, id)])).get((type, id))
    if entry is None:
        return Trace(source=name, type=type, id=id, last_change=None, subscriptions=[], next_cursor=None)
    found = await subscriptions.page(relay.database, cursor, limit + 1)
    page, next_cursor = cut(found, limit, lambda stored: stored.subscription.id)
    told = [
        Told(
            id=stored.subscription.id,
            state=state_of(stored.progress.mode, stored.progress.failures),
            status=_verdict(stored, source, entry),
        )
        for stored in page
        if stored.subscription.spec.follows(name)
    ]
    row = entry.row
    change = LastChange(at=entry.changed_at, key=row.key, deleted=row.deleted, times=orjson.loads(row.times))
    return Trace(source=name, type=type, id=id, last_change=change, subscriptions=told, next_cursor=next_cursor)


def _verdict(stored: Stored, source: Source, entry: Entry) -> Verdict:
    row, position = entry.row, stored.progress.position(source.name)
    if not stored.subscription.shape.filter.passes(row.type, row.id, row.key, row.former_key):
        return "filtered"
    swept = position.sweep is not None and row.first_seq <= position.sweep.after and entry.seq <= position.sweep.head
    if position.resync or not (entry.seq <= position.seq or swept):
        return "pending"
    return "subscribed_later" if stored.subscription.created_at > entry.changed_at else "told"
