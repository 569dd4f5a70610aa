"""What a subscriber asked for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Literal, NamedTuple
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from refetch.core.errors import ConflictError
from refetch.core.fields import HeaderName, HeaderValue, Model, Name, ResourceId, ResourceType
from refetch.core.message.key_templates import KeyTemplate, check_template
from refetch.core.message.signing import ROTATION_SECONDS, secret_bytes
from refetch.core.security.redaction import MASK, url_secrets

TargetName = Literal["webhook", "pull", "stream", "surrogate-keys", "redis"]
# The relay sends each message, or the subscriber asks for each, or the subscriber keeps a stream open.
Handover = Literal["sent", "pulled", "streamed"]

MAX_FILTER = 10_000
MAX_URL = 4096
_REPEAT_SECONDS = 60.0
_PURGES_IN_FLIGHT = 8
_YEAR = 365 * 86400
_RESERVED_HEADERS = frozenset(
    {"host", "connection", "expect", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
    | {"content-encoding", "content-length", "content-type", "idempotency-key"}
    | {"webhook-id", "webhook-signature", "webhook-timestamp"}
)


def _not_reserved(name: str) -> str:
    if name.lower() in _RESERVED_HEADERS:
        raise ValueError("the relay sets this header itself; choose another name")
    return name


def _not_masked(value: str) -> str:
    """API replies mask credentials. A client that sends a reply back as an edit must not overwrite the real ones."""
    if MASK in value:
        raise ValueError(f"holds {MASK}, as replies show it; send the real value, or leave the field out")
    return value


def _can_mean_not_held(status: int) -> int:
    if status in (401, 403, 407, 408, 413, 429):
        raise ValueError(f"{status} means that the purge was refused, so counting it as done would leave old copies")
    return status


CustomHeader = Annotated[HeaderName, AfterValidator(_not_reserved)]


class Purge(Model):
    """How a `surrogate-keys` target is asked to purge."""

    method: Literal["PURGE", "BAN", "POST", "PUT", "DELETE"] = Field(
        "PURGE", description="The HTTP method of a purge request."
    )
    header: CustomHeader = Field("Surrogate-Key", description="The header that carries the keys.")
    separator: Literal[" ", ","] = Field(" ", description="What stands between the keys in the header.")
    json_field: Name | None = Field(None, description="Send the keys as this field of a JSON body instead.")
    max_keys: int = Field(100, ge=1, le=10_000, description="Keys in one request.")
    max_bytes: int = Field(8000, ge=4096, le=1_000_000, description="Bytes of keys in one request.")
    not_held: tuple[Annotated[int, Field(ge=400, le=499), AfterValidator(_can_mean_not_held)], ...] = Field(
        (),
        max_length=16,
        description="Statuses with which the cache says that it held none of the keys. They count as a purge.",
        examples=[[404, 412]],
    )

    def fits(self, keys: int, length: int) -> bool:
        """Whether one purge request can hold this many surrogate keys, whose total length is `length`."""
        return keys <= self.max_keys and length + 3 * keys <= self.max_bytes  # with room for quotes and commas


class RedisKeys(Model):
    """What a `redis` target unlinks."""

    keys: list[Annotated[str, AfterValidator(check_template)]] = Field(
        min_length=1,
        max_length=32,
        description="Templates that start with fixed text, and may hold `{source}`, `{type}`, `{id}` and `{key}`. "
        "They take no wildcard. Write `{*}` for a `*` that is part of the key.",
        examples=[["shop:{type}:{id}"]],
    )


class Spec(Model):
    """The settings of a subscription."""

    url: Annotated[str, Field(max_length=MAX_URL), AfterValidator(_not_masked)] | None = Field(
        None, description="Where callbacks go. Not used by `pull` or `stream`."
    )
    target: TargetName = Field(
        "webhook",
        description="How messages are handed over: a signed POST (`webhook`), on request (`pull`), as server-sent "
        "events (`stream`), as purges of an HTTP cache (`surrogate-keys`), or by unlinking keys "
        "(`redis`).",
    )
    sources: list[Name] | None = Field(
        None, min_length=1, max_length=1000, description="The sources to follow. Null means all."
    )
    resource_types: list[ResourceType] | None = Field(
        None, min_length=1, max_length=1000, description="Only resources of these types. Null means all."
    )
    resource_ids: list[ResourceId] | None = Field(
        None, min_length=1, max_length=MAX_FILTER, description="Only resources with these ids. Null means all."
    )
    resource_keys: list[ResourceId] | None = Field(
        None,
        min_length=1,
        max_length=MAX_FILTER,
        description="Only resources with these keys, and those whose key is unknown. Null means all.",
    )
    max_batch: int = Field(100, ge=1, le=1000, description="Resources in one callback.")
    coalesce_seconds: float = Field(
        0,
        ge=0,
        le=86400,
        description="Start sending a source's changes at most this often, so that more of them merge.",
    )
    max_per_second: float | None = Field(
        None, ge=0.001, le=100_000, description="The most callbacks in a second. Null means no limit."
    )
    max_in_flight: int | None = Field(
        None,
        ge=1,
        le=64,
        description="Messages that may be unanswered at once. Null means 8 for `surrogate-keys`, and otherwise 1. "
        "Not for `pull` or `stream`.",
    )
    heartbeat_seconds: float | None = Field(
        None, ge=0.1, le=_YEAR, description="Send `source.heartbeat` after this long with nothing to say."
    )
    resync_above: int | None = Field(
        None, ge=1, le=10**9, description="A larger backlog is sent as one `source.resync`."
    )
    repeat_after_seconds: float | None = Field(
        None,
        ge=0,
        le=86400,
        description="Announce a resource again this long after its last change. 0 turns that off. "
        "Null means 60 where a cache is purged, and otherwise 0.",
    )
    baselines: bool = Field(False, description="Also send `baseline.ready`.")
    tags: bool = Field(False, description="Add `data.tags` to invalidations and resyncs.")
    headers: dict[CustomHeader, Annotated[HeaderValue, AfterValidator(_not_masked)]] = Field(
        {}, max_length=32, description="Sent with each callback. Values are never shown again."
    )
    purge: Purge = Field(Purge(), description="The form of the requests to a `surrogate-keys` target.")
    redis: RedisKeys | None = Field(None, description="What a `redis` target unlinks.")
    description: str = Field(
        "",
        max_length=1000,
        pattern=r"^[^\x00]*$",
        description="A note for people. The dashboard shows it, and a search finds it.",
    )

    def follows(self, source: str) -> bool:
        return self.sources is None or source in self.sources

    def refuse_wildcards(self, fields: Collection[str]) -> None:
        """Raises ValueError if one of these fields has a `*` that looks like a wildcard, and would match nothing.

        This is no validator, because a stored subscription that has one must still load.
        """
        for name in "resource_types", "resource_ids", "resource_keys":
            if name in fields and "*" in (getattr(self, name) or ()):
                raise ValueError(f'{name}: "*" is no wildcard, and would match nothing. For all, leave the field out')
        if "redis" in fields and self.redis and any(KeyTemplate(text).has_bare_star for text in self.redis.keys):
            raise ValueError(
                "redis.keys: * is no wildcard, since a change unlinks keys by their whole names. "
                "Give each key a template, with {id} or {key} where it varies. "
                "For a * that is part of the key, write {*}"
            )


class Filter(NamedTuple):
    """The resource types, ids and resource keys that a subscription wants. None means all."""

    types: frozenset[str] | None
    ids: frozenset[str] | None
    keys: frozenset[str] | None

    @classmethod
    def of(cls, spec: Spec) -> "Filter":
        def as_set(values: Sequence[str] | None) -> frozenset[str] | None:
            return None if values is None else frozenset(values)

        return cls(as_set(spec.resource_types), as_set(spec.resource_ids), as_set(spec.resource_keys))

    def passes(self, type: str, id: str, key: str | None, former_key: str | None) -> bool:
        """A resource whose key is unknown or has changed passes every key filter, since any key may be affected."""
        return (
            (self.types is None or type in self.types)
            and (self.ids is None or id in self.ids)
            and (self.keys is None or key is None or former_key is not None or key in self.keys)
        )

    def is_wider_than(self, old: "Filter") -> bool:
        return any(
            before is not None and (after is None or not after <= before)
            for after, before in zip(self, old, strict=True)
        )


class BatchFormat(NamedTuple):
    """The settings that decide a batch's bytes. Subscriptions with equal formats can share one body."""

    filter: Filter
    max_batch: int
    tags: bool
    purge: Purge | None
    types: bool  # a resync lists the source's resource types


class DeliveryStyle(NamedTuple):
    """How a subscription's messages are built and handed over, as its target derives that from its settings."""

    handover: Handover
    batch_format: BatchFormat
    repeat_seconds: float
    max_in_flight: int
    # The subscriber reads the messages, and may fetch what they name. So two that are unanswered must not name one
    # resource, and one with `fresh_as_of` must come last. A cache that is only purged needs neither rule.
    is_ordered: bool

    @classmethod
    def of(
        cls, spec: Spec, handover: Handover, *, purges: bool, tags: bool = False, purge: Purge | None = None
    ) -> "DeliveryStyle":
        """`purges` turns repeats on by default, since a cache can store an old copy just after it is purged.

        `tags` adds tags to messages whatever the spec says. `purge` is the form of a `surrogate-keys` request.
        """
        default = _REPEAT_SECONDS if purges else 0.0
        repeat_seconds = default if spec.repeat_after_seconds is None else spec.repeat_after_seconds
        batch_format = BatchFormat(Filter.of(spec), spec.max_batch, spec.tags or tags, purge, spec.redis is not None)
        max_in_flight = spec.max_in_flight or (_PURGES_IN_FLIGHT if purge else 1)
        return cls(handover, batch_format, repeat_seconds, max_in_flight, purge is None and spec.redis is None)


@dataclass(frozen=True)
class Subscription:
    id: str
    spec: Spec
    style: DeliveryStyle
    secret: str
    created_at: float
    declared: bool = False  # kept in the config file, so REST may not edit it
    previous_secret: str | None = None
    previous_secret_until: float = 0.0
    paused_itself: bool = False  # It was last paused with its own subscription token, so that token may also resume it.
    widenings: int = 0  # How often its filter has been widened. A stream reader from before a widening needs a resync.

    @property
    def batch_format(self) -> BatchFormat:
        return self.style.batch_format

    @property
    def is_stream(self) -> bool:
        """A stream's readers share its token and keep their own positions, so nothing is queued or acknowledged."""
        return self.style.handover == "streamed"

    @cached_property
    def _keys(self) -> list[bytes]:
        return [secret_bytes(secret) for secret in (self.secret, self.previous_secret) if secret]

    def signing_keys(self, now: float) -> list[bytes]:
        return self._keys if now < self.previous_secret_until else self._keys[:1]

    def rotated(self, secret: str, now: float) -> "Subscription":
        """Signs with both secrets for a day, so that the subscriber can change over when it likes."""
        if secret == self.secret:
            return self
        until = now + ROTATION_SECONDS
        return replace(self, secret=secret, previous_secret=self.secret, previous_secret_until=until)

    def require_editable(self) -> None:
        if self.declared:
            raise ConflictError(
                f'"{self.id}" is declared in the config file. Change it there, and run `refetch reload`.'
            )

    @cached_property
    def credentials(self) -> list[str]:
        """Everything that a subscriber's reply might echo and that must not be kept."""
        secrets = [secret for secret in (self.secret, self.previous_secret) if secret]
        url = self.spec.url or ""
        # The whole path is included, since a short secret in it can't be recognised.
        return [*secrets, *self.spec.headers.values(), *url_secrets(url), urlsplit(url).path]
