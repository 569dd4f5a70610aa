"""The callbacks' schemas, for the OpenAPI document. `core.messages` writes the bodies, and a test compares."""

from datetime import datetime
from typing import Annotated, Any, Literal, get_args

from fastapi import APIRouter, Header
from pydantic import BaseModel, Field

from refetch.api.baselines import BaselineFile
from refetch.core.source import Reason

Tags = Annotated[list[str], Field(default_factory=list, description="Present if the subscription has `tags`.")]
Freshness = Annotated[
    datetime | None,
    Field(description="Once you have handled this, you have been told of all that the feed showed at that time."),
]


class ChangedResource(BaseModel):
    type: str
    id: str
    key: str | None = Field(description="Null until a change supplies one.")
    deleted: bool = Field(description="A hint. The upstream's answer to the re-fetch decides.")
    times: dict[str, Any] = Field(description="The upstream's own, from the latest change.")


class RefetchLink(BaseModel):
    type: str
    ids: list[str]
    url: str


class InvalidationData(BaseModel):
    source: str
    resources: list[ChangedResource]
    lists: list[str] = Field(description="The kinds of cached list or search result to revalidate.")
    refetch: list[RefetchLink]
    fresh_as_of: Freshness
    tags: Tags


class ResyncData(BaseModel):
    source: str
    reason: Reason
    tags: Tags


class HeartbeatData(BaseModel):
    source: str
    fresh_as_of: Freshness


class BaselineData(BaseModel):
    source: str
    generation: str
    files: list[BaselineFile]


class SubscriptionTestData(BaseModel):
    subscription: str


class ResourcesInvalidated(BaseModel):
    """Fetch these resources again."""

    type: Literal["resources.invalidated"]
    timestamp: datetime
    data: InvalidationData


class SourceResync(BaseModel):
    """Treat all that you hold from this source as stale."""

    type: Literal["source.resync"]
    timestamp: datetime
    data: ResyncData


class SourceHeartbeat(BaseModel):
    """Nothing has changed, and the relay is alive."""

    type: Literal["source.heartbeat"]
    timestamp: datetime
    data: HeartbeatData


class BaselineReady(BaseModel):
    """Load this snapshot, then replay from it."""

    type: Literal["baseline.ready"]
    timestamp: datetime
    data: BaselineData


class SubscriptionTest(BaseModel):
    """Answer 2xx."""

    type: Literal["subscription.test"]
    timestamp: datetime
    data: SubscriptionTestData


_Callbacks = ResourcesInvalidated | SourceResync | SourceHeartbeat | BaselineReady | SubscriptionTest
Callback = Annotated[_Callbacks, Field(discriminator="type")]

_ANSWERS: dict[int | str, dict[str, Any]] = {
    410: {"description": "Disables the subscription, and keeps its position."},
    413: {"description": "The batch is split, under new keys."},
    "default": {
        "description": "The same message is sent again: after 1 s, doubling to 60 s, or as `Retry-After` asks."
    },
}


def describe_callbacks(webhooks: APIRouter) -> None:
    for model in get_args(_Callbacks):

        def receive(
            body: BaseModel,
            webhook_id: Annotated[str, Header(description="The same on every retry.")],
            webhook_timestamp: Annotated[int, Header(description="Seconds since the epoch, for this attempt.")],
            webhook_signature: Annotated[str, Header(description="Standard Webhooks `v1` signatures.")],
            idempotency_key: Annotated[str, Header(description="The same value as `webhook-id`.")],
        ) -> None: ...

        receive.__annotations__["body"] = model
        (name,) = get_args(model.model_fields["type"].annotation)
        webhooks.post(
            name,
            operation_id=name.replace(".", "_"),
            summary=model.__doc__,
            tags=["Callbacks"],
            status_code=204,
            response_description="Any 2xx acknowledges the message.",
            responses=_ANSWERS,
        )(receive)
