"""What the relay says, in callbacks and on streams. Its times are by its own clock."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from .tags import key_tag, list_tag, resource_tag, source_tag


@dataclass(frozen=True, slots=True)
class Resource:
    type: str
    id: str
    key: str | None
    deleted: bool  # a hint: the upstream's answer decides
    times: Mapping[str, Any]
    former_key: str | None = None
    earlier_keys: tuple[str, ...] = ()  # before that one, newest first
    keys_missing: bool = False  # it has had more keys than the relay can name


@dataclass(frozen=True, slots=True)
class RefetchLink:
    type: str
    ids: tuple[str, ...]
    url: str


@dataclass(frozen=True, slots=True)
class BaselineFile:
    resource: str
    url: str
    record_count: int


@dataclass(frozen=True, slots=True)
class Invalidation:
    """Fetch these resources again."""

    timestamp: datetime
    source: str
    resources: tuple[Resource, ...]
    lists: tuple[str, ...]
    refetch: tuple[RefetchLink, ...]
    fresh_as_of: datetime | None
    tags: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Resync:
    """Treat all that you hold from this source as stale."""

    timestamp: datetime
    source: str
    reason: str
    tags: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Heartbeat:
    """You have been told of every change that the feed showed at `fresh_as_of`."""

    timestamp: datetime
    source: str
    fresh_as_of: datetime | None


@dataclass(frozen=True, slots=True)
class BaselineReady:
    """Load this snapshot, then replay from it."""

    timestamp: datetime
    source: str
    generation: str
    files: tuple[BaselineFile, ...]


@dataclass(frozen=True, slots=True)
class SubscriptionTest:
    timestamp: datetime
    subscription: str


@dataclass(frozen=True, slots=True)
class UnknownMessage:
    """From a relay that is newer than this package. Answer 2xx."""

    timestamp: datetime
    type: str
    data: Mapping[str, Any]


Message = Invalidation | Resync | Heartbeat | BaselineReady | SubscriptionTest | UnknownMessage


def parse(body: bytes) -> Message:
    """Raises ValueError unless this is a message. Fields that a newer relay adds are passed over."""
    try:
        message = json.loads(body)
        return _typed(message["type"], datetime.fromisoformat(message["timestamp"]), message["data"])
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise ValueError(f"not a Refetch message ({type(error).__name__}: {error})") from None


def _typed(type: str, timestamp: datetime, data: Mapping[str, Any]) -> Message:
    match type:
        case "resources.invalidated":
            source, lists = data["source"], tuple(data["lists"])
            resources = tuple(map(_resource, data["resources"]))
            links = tuple(RefetchLink(one["type"], tuple(one["ids"]), one["url"]) for one in data["refetch"])
            tags = tuple(data.get("tags") or dict.fromkeys(_tags(source, resources, lists)))
            return Invalidation(timestamp, source, resources, lists, links, _fresh_as_of(data), tags)
        case "source.resync":
            return Resync(timestamp, data["source"], data["reason"], (source_tag(data["source"]),))
        case "source.heartbeat":
            return Heartbeat(timestamp, data["source"], _fresh_as_of(data))
        case "baseline.ready":
            files = tuple(BaselineFile(one["resource"], one["url"], one["record_count"]) for one in data["files"])
            return BaselineReady(timestamp, data["source"], data["generation"], files)
        case "subscription.test":
            return SubscriptionTest(timestamp, data["subscription"])
    return UnknownMessage(timestamp, type, data)


def _resource(one: Mapping[str, Any]) -> Resource:
    former = one.get("former_key"), tuple(one.get("earlier_keys", ())), one.get("keys_missing", False)
    return Resource(one["type"], one["id"], one["key"], one["deleted"], one["times"], *former)


def _fresh_as_of(data: Mapping[str, Any]) -> datetime | None:
    return None if data["fresh_as_of"] is None else datetime.fromisoformat(data["fresh_as_of"])


def _tags(source: str, resources: tuple[Resource, ...], lists: tuple[str, ...]) -> Iterator[str]:
    for resource in resources:
        yield resource_tag(source, resource.type, resource.id)
        for key in resource.key, resource.former_key, *resource.earlier_keys:
            if key is not None:
                yield key_tag(source, resource.type, key)
        if resource.keys_missing:
            yield source_tag(source)
    for name in lists:
        yield list_tag(source, name)
