"""Deleting a source that has left the config."""

from typing import Annotated

import structlog
from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from refetch.api.access import ADMIN, TheRelay
from refetch.api.schemas import SourceName
from refetch.core.errors import ConflictError, NotFoundError
from refetch.core.source.state import Source
from refetch.core.spelling import did_you_mean
from refetch.store import deletion
from refetch.store.changes import outbox
from refetch.store.db.database import Database
from refetch.store.source import sources
from refetch.store.subscription.subscription_health import followers

log = structlog.get_logger()
router = APIRouter(prefix="/v1/sources", tags=["Sources"])

_WAIT_SECONDS = 10.0
_MOST_NAMED = 5


class Deleting(BaseModel):
    name: str = Field(description="The source, which is already gone from every route.")


@router.delete(
    "/{name}",
    status_code=204,
    dependencies=[ADMIN],
    responses={202: {"model": Deleting, "description": "It is deleted, and the relay is still removing its rows."}},
)
async def delete_source(
    name: SourceName,
    relay: TheRelay,
    force: Annotated[bool, Query(description="Delete it even if changes from it are waiting for delivery.")] = False,
) -> Response:
    """Removes all that is stored for a source that is no longer in the config. This can't be undone.

    It is refused with 409 while a running replica's config has the source. Without `force`, it is also refused while
    a subscription has changes from it waiting. Subscriptions keep their settings. If a source of this name is added
    again, they get `source.resync`.
    """
    database = relay.database
    if not await deletion.is_under_way(database, name):
        source = await _find(database, name)
        await deletion.require_unconfigured(database, name)
        if not force:
            await _require_delivered(database, source)
        await deletion.begin(database, name, None if force else source.head)
        log.info("source deleted", source=name)
    await relay.source_cache.run_once()
    if await deletion.carry_on(database, name, _WAIT_SECONDS):
        return Response(status_code=204)
    return JSONResponse(Deleting(name=name).model_dump(), 202)


async def _find(database: Database, name: str) -> Source:
    known = await sources.get_all(database)
    if name not in known:
        removed = ", ".join(source.name for source in known.values() if not source.configured)
        others = f"These have left the config: {removed}." if removed else "Every stored source is in the config."
        raise NotFoundError(f'There is no source "{name}". {did_you_mean(name, list(known)) or others}')
    return known[name]


async def _require_delivered(database: Database, source: Source) -> None:
    waiting = list[str]()
    async for one in followers(database, source):
        if one.position.resync_reason(source) or await outbox.count_pending(database, source, one.position, one.filter):
            if len(waiting) == _MOST_NAMED:
                waiting.append("and more")
                break
            waiting.append(one.id)
    if waiting:
        raise ConflictError(
            f'Changes from "{source.name}" are still waiting for these subscriptions: {", ".join(waiting)}. '
            "Let them be delivered, or discard them with `--force` (`force=true` in the API)."
        )
