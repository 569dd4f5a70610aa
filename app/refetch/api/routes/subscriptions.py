"""Routes that register, edit, pause and replay subscriptions."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Self

from fastapi import APIRouter, Query, Response
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from refetch.api.access import ADMIN, OWNER, READER, READER_OR_OWNER, Caller, TheRelay
from refetch.api.known_names import known_names
from refetch.api.schemas import Cursor, Limit, Page, SubscriptionId, Time, cut
from refetch.api.subscription_views import SubscriptionView, subscription_views, url_mask_for
from refetch.core.fields import Model, Name
from refetch.core.message.signing import new_secret, new_token, secret_bytes
from refetch.core.source.state import Reason
from refetch.core.subscription.spec import Spec
from refetch.store.source import sources
from refetch.store.subscription import subscriptions
from refetch.store.subscription.subscriptions import StoredSubscription

router = APIRouter(prefix="/v1/subscriptions", tags=["Subscriptions"])


def _is_secret(secret: str) -> str:
    secret_bytes(secret)
    return secret


Secret = Annotated[str, AfterValidator(_is_secret)]
Search = Annotated[
    str,
    Query(
        max_length=200,
        description="Words in any order and any case. Each must be part of the id, the description, "
        "or the `url` as the caller is shown it.",
    ),
]
Admin = Annotated[Caller, ADMIN]
Owner = Annotated[Caller, OWNER]


class NewSubscription(Spec):
    model_config = ConfigDict(json_schema_extra={"examples": [{"url": "https://shop.example.com/hooks/refetch"}]})

    id: Name | None = Field(None, description="Its name in URLs. Left out, the relay makes one up.")
    secret: Secret | None = Field(
        None, description="Signs callbacks: `whsec_` and 16 to 128 bytes in base64. Left out, the relay makes one."
    )


class SubscriptionChange(Spec):
    """Only the fields that are sent change. Null clears a filter or a limit."""


class Created(SubscriptionView):
    secret: str = Field(description="Verifies callbacks. Shown only here.")
    token: str = Field(description="Opens this subscription's own routes. Shown only here.")


class Rotation(Model):
    secret: Secret | None = Field(
        None, description="The new secret: `whsec_` and 16 to 128 bytes in base64. Left out, the relay makes one."
    )


class Rotated(BaseModel):
    secret: str = Field(description="The new secret. Shown only here.")
    previous_secret_until: Time = Field(description="Callbacks carry both signatures until then.")


class NewToken(BaseModel):
    token: str = Field(description="Shown only here.")


class Replay(Model):
    model_config = ConfigDict(json_schema_extra={"examples": [{"since": "2026-10-02T07:00:00Z"}]})

    since: datetime | None = Field(None, description="Announce again all that the relay read since then.")
    source: Name | None = Field(None, description="With `since`: replay this source alone.")
    baseline: Name | None = Field(None, description="Announce again all that came after this generation.")

    @model_validator(mode="after")
    def _names_one_start(self) -> Self:
        if (self.since is None) == (self.baseline is None):
            raise ValueError("send either `since` or `baseline`")
        return self


class Replaying(SubscriptionView):
    resyncs: dict[str, Reason] = Field(description="The sources for which it gets `source.resync` instead, and why.")
    notice: str = Field(description="What happens next, in words.")


@router.post("", status_code=201)
async def create_subscription(body: NewSubscription, caller: Admin, relay: TheRelay, response: Response) -> Created:
    """It starts at the present, so register first and load your data second."""
    id, secret, token = body.id or f"sub_{secrets.token_hex(8)}", body.secret or new_secret(), new_token()
    await relay.control.create(id, Spec.model_validate(body.model_dump(exclude={"id", "secret"})), secret, token)
    response.headers["Location"] = f"{relay.settings.url}/v1/subscriptions/{id}"
    response.headers["Cache-Control"] = "no-store"
    return Created(**dict(await get_subscription(id, caller, relay)), secret=secret, token=token)


@router.get("")
async def list_subscriptions(
    caller: Annotated[Caller, READER],
    relay: TheRelay,
    q: Search = "",
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[SubscriptionView]:
    known = await sources.get_all(relay.database)
    if words := q.split():
        matches = await subscriptions.search(relay.database, words, url_mask_for(caller), cursor, limit + 1)
        ids, next_cursor = cut(matches, limit, str)
        found = await subscriptions.get_many(relay.database, ids, bodies=False)
        page: Sequence[StoredSubscription] = sorted(found, key=lambda stored: stored.subscription.id)
    else:
        found = await subscriptions.page(relay.database, cursor, limit + 1)
        page, next_cursor = cut(found, limit, lambda stored: stored.subscription.id)
    return Page(data=await subscription_views(relay, caller, page, known), next_cursor=next_cursor)


@router.get("/{id}")
async def get_subscription(
    id: SubscriptionId, caller: Annotated[Caller, READER_OR_OWNER], relay: TheRelay
) -> SubscriptionView:
    known = await sources.get_all(relay.database)
    stored = await subscriptions.get(relay.database, id)
    [view] = await subscription_views(relay, caller, [stored], known, exact=True)
    view.known = await known_names(relay.database, [known[name] for name in view.follows])
    return view


@router.patch("/{id}")
async def change_subscription(
    id: SubscriptionId, body: SubscriptionChange, caller: Admin, relay: TheRelay
) -> SubscriptionView:
    """Widening a filter sends `source.resync`, since the newly covered resources were never announced."""
    await relay.control.change(id, body.model_dump(exclude_unset=True))
    return await get_subscription(id, caller, relay)


@router.delete("/{id}", status_code=204, dependencies=[ADMIN])
async def delete_subscription(id: SubscriptionId, relay: TheRelay) -> None:
    await subscriptions.remove(relay.database, id)


@router.post("/{id}/pause")
async def pause_subscription(id: SubscriptionId, caller: Owner, relay: TheRelay) -> SubscriptionView:
    """Changes wait, merged, until `resume`. Messages that are already on their way still arrive."""
    await relay.control.pause(id, by_token=caller.role == "token")
    return await get_subscription(id, caller, relay)


@router.post("/{id}/resume")
async def resume_subscription(id: SubscriptionId, caller: Owner, relay: TheRelay) -> SubscriptionView:
    """Carries on from where it stopped. A failing one is retried at once. A token undoes only its own pause."""
    await relay.control.resume(id, by_token=caller.role == "token")
    return await get_subscription(id, caller, relay)


@router.post("/{id}/replay", status_code=202)
async def replay_subscription(id: SubscriptionId, body: Replay, caller: Owner, relay: TheRelay) -> Replaying:
    """Announces changes again, under new keys. From before the retained history, it sends `source.resync`.

    A failing subscription stays so until a delivery succeeds, and a paused or disabled one until it is resumed.
    """
    if body.since is not None:
        since = body.since.replace(tzinfo=body.since.tzinfo or UTC).timestamp()
        resyncs = await relay.control.replay_since(id, since, body.source)
    else:
        assert body.baseline is not None
        resyncs = await relay.control.replay_baseline(id, body.baseline)
    view = await get_subscription(id, caller, relay)
    return Replaying(**dict(view), resyncs=resyncs, notice=" ".join(_what_follows(view, resyncs)))


def _what_follows(view: SubscriptionView, resyncs: Mapping[str, Reason]) -> Iterator[str]:
    pending = f"{view.pending:,} {'resource' if view.pending == 1 else 'resources'} pending"
    if view.state in ("paused", "disabled"):
        yield f"Nothing is sent until it is resumed. It is {view.state}, with {pending}."
    elif view.state == "failing":
        yield f"It is failing, with {pending}. The replay is tried now, and goes on once a delivery succeeds."
    elif view.pending:
        yield f"Replaying, with {pending}."
    else:
        yield "Nothing is left to send."
    for source, reason in resyncs.items():
        yield f"For {source} the replay is a resync ({reason}), which drops all that the subscriber holds from it."


@router.post("/{id}/rotate-secret", dependencies=[ADMIN])
async def rotate_secret(
    id: SubscriptionId, relay: TheRelay, response: Response, body: Rotation | None = None
) -> Rotated:
    rotated = await relay.control.rotate_secret(id, (body and body.secret) or new_secret())
    response.headers["Cache-Control"] = "no-store"
    return Rotated(secret=rotated.secret, previous_secret_until=rotated.previous_secret_until)


@router.post("/{id}/rotate-token", dependencies=[ADMIN])
async def rotate_token(id: SubscriptionId, relay: TheRelay, response: Response) -> NewToken:
    """The old token stops working at once."""
    await relay.control.rotate_token(id, token := new_token())
    response.headers["Cache-Control"] = "no-store"
    return NewToken(token=token)
