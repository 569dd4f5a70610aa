"""A subscription as API replies show it: with its health, and without its credentials."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import BaseModel, Field

from refetch.api.access import Caller
from refetch.api.known_names import KnownNames
from refetch.api.pending import count_pending, estimate_pending, with_effective_positions
from refetch.api.schemas import Measure, Time
from refetch.core.message.messages import whole_lists
from refetch.core.security.redaction import MASK, mask_url, masked_origin
from refetch.core.source.state import Source
from refetch.core.status.verdict import Trouble, is_catching_up, measure, subscription_trouble
from refetch.core.subscription.backlog import EXACT_ROWS, Pending
from refetch.core.subscription.position import freshness
from refetch.core.subscription.progress import State, state_of
from refetch.core.subscription.spec import DeliveryStyle, Purge, RedisKeys, Spec, TargetName
from refetch.relay import Relay
from refetch.store.subscription.subscriptions import StoredSubscription


def _as_in_spec(name: str) -> Any:
    """A reply's field, with the description that it has in a request."""
    return Field(description=Spec.model_fields[name].description)


class SubscriptionRow(BaseModel):
    id: str = Field(description="Its name in URLs.")
    url: str | None = Field(description=f"Parts that may be credentials are shown as `{MASK}`.")
    target: TargetName = _as_in_spec("target")
    description: str = _as_in_spec("description")
    declared: bool = Field(description="Kept in the config file, so REST can't edit it.")
    follows: list[str] = Field(description="The configured sources that it follows.")
    state: State = Field(
        description="`failing` is being retried. `paused` and `disabled` are sent nothing until they are resumed."
    )
    trouble: Trouble | None = Field(description="Why it keeps the verdict from being `fresh`, if it does.")
    catching_up: bool = Field(description="It is working through a backlog that takes several messages.")
    lateness: Measure = Field(
        description="How far it is behind, as a share of `allowed_seconds`. Above 1 it is late. "
        "0 if it is as fresh as its sources, and null if that is not known."
    )
    allowed_seconds: float = Field(description="How far behind it may be, in the source where it is latest.")
    pending: int = Field(description="Resources not yet acknowledged. An owed resync counts as one.")
    pending_estimated: bool = Field(
        description=f"Lists and the status estimate `pending` for one that is over {EXACT_ROWS:,} resources behind "
        "a source, before filtering. Ask for the subscription itself to have it counted."
    )
    fresh_as_of: Time | None = Field(description="It has been told of all that its feeds showed at this time.")
    interval_seconds: float = Field(
        description="How old `fresh_as_of` gets in normal running: its slowest source's, plus `coalesce_seconds`."
    )
    last_error: str | None = Field(description="Why it is failing or disabled.")
    failures: int = Field(description="Failed attempts at the current message.")
    next_attempt_at: Time | None = Field(description="While it is failing, when it is tried again.")
    delivered: int = Field(description="Messages acknowledged so far. A stream's readers acknowledge none.")
    readers: int | None = Field(
        description="A stream's connected readers, on all replicas. `pending`, `fresh_as_of` and `lateness` "
        "then go by what the one furthest behind has been sent. Null for other targets."
    )


class SubscriptionView(SubscriptionRow):
    sources: list[str] | None = _as_in_spec("sources")
    resource_types: list[str] | None = _as_in_spec("resource_types")
    resource_ids: list[str] | None = _as_in_spec("resource_ids")
    resource_keys: list[str] | None = _as_in_spec("resource_keys")
    whole_lists: dict[str, list[str]] | None = Field(
        description="By source, the lists of which the filter hides no change. Null if it hides nothing."
    )
    known: dict[str, KnownNames] | None = Field(
        description="By followed source, the names that its messages can have. Null in lists and in the status."
    )
    max_batch: int = _as_in_spec("max_batch")
    coalesce_seconds: float = _as_in_spec("coalesce_seconds")
    max_per_second: float | None = _as_in_spec("max_per_second")
    max_in_flight: int | None = Field(description="The value in force. Null for `pull` and `stream`.")
    heartbeat_seconds: float | None = _as_in_spec("heartbeat_seconds")
    resync_above: int | None = _as_in_spec("resync_above")
    repeat_after_seconds: float = Field(description="The value in force. 0 means that nothing is repeated.")
    baselines: bool = _as_in_spec("baselines")
    tags: bool = _as_in_spec("tags")
    headers: dict[str, str] = Field(description=f"Every value is shown as `{MASK}`.")
    purge: Purge | None = Field(description="How it purges. Null unless the target is `surrogate-keys`.")
    redis: RedisKeys | None = _as_in_spec("redis")
    created_at: Time = Field(description="When it was registered.")


async def subscription_views(
    relay: Relay,
    caller: Caller,
    found: Sequence[StoredSubscription],
    sources: Mapping[str, Source],
    *,
    exact: bool = False,
) -> list[SubscriptionView]:
    """`sources` must have been read before `found`."""
    current = await with_effective_positions(relay, found, sources)
    pending = await (count_pending if exact else estimate_pending)(relay, [stored for stored, _ in current], sources)
    return [_view(relay, one, caller, sources, pending[one.subscription.id], readers) for one, readers in current]


def url_mask_for(caller: Caller) -> Callable[[str], str]:
    return masked_origin if caller.role == "read key" else mask_url


def _view(
    relay: Relay,
    stored: StoredSubscription,
    caller: Caller,
    sources: Mapping[str, Source],
    pending: Pending,
    readers: int | None,
) -> SubscriptionView:
    subscription, progress, spec = stored.subscription, stored.progress, stored.subscription.spec
    state = state_of(progress.mode, progress.failures)
    url = spec.url and url_mask_for(caller)(spec.url)
    followed = [source for source in sources.values() if source.configured and spec.follows(source.name)]
    coverage = measure(spec.sources, spec.coalesce_seconds, progress.positions, sources, relay.clock())
    shown = {"url": url, "headers": dict.fromkeys(spec.headers, MASK), "purge": subscription.batch_format.purge}
    filter = subscription.batch_format.filter
    return SubscriptionView(
        **dict(spec) | shown | _in_force(subscription.style),
        id=subscription.id,
        declared=subscription.declared,
        created_at=subscription.created_at,
        follows=[source.name for source in followed],
        whole_lists={source.name: whole_lists(source, filter) for source in followed} if any(filter) else None,
        known=None,
        state=state,
        trouble=subscription_trouble(state, coverage),
        catching_up=is_catching_up(state, coverage),
        lateness=coverage.lag.lateness,
        allowed_seconds=coverage.lag.allowed,
        pending=pending.resources,
        pending_estimated=pending.estimated,
        fresh_as_of=None if readers == 0 else freshness(progress.positions, followed),
        interval_seconds=max((source.fresh.interval for source in followed), default=0) + spec.coalesce_seconds,
        last_error=progress.last_error,
        failures=progress.failures,
        next_attempt_at=progress.retry_at if state == "failing" and progress.retry_at else None,
        delivered=progress.delivered,
        readers=readers,
    )


def _in_force(style: DeliveryStyle) -> dict[str, float | None]:
    """The settings whose defaults depend on the target."""
    max_in_flight = style.max_in_flight if style.handover == "sent" else None
    return {"repeat_after_seconds": style.repeat_seconds, "max_in_flight": max_in_flight}
