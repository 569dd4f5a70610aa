"""A cache that a Refetch relay keeps right, verified callbacks, and cache tags."""

from .cache import AsyncCache, Cache
from .callbacks import verify
from .errors import CycleError, NotCoveredError, RefetchError, SubscriptionError, VerificationError
from .messages import (
    BaselineFile,
    BaselineReady,
    Heartbeat,
    Invalidation,
    Message,
    RefetchLink,
    Resource,
    Resync,
    SubscriptionTest,
    UnknownMessage,
)
from .tags import Tag, key_tag, list_tag, resource_tag, source_tag

__all__ = [
    "AsyncCache",
    "BaselineFile",
    "BaselineReady",
    "Cache",
    "CycleError",
    "Heartbeat",
    "Invalidation",
    "Message",
    "NotCoveredError",
    "RefetchError",
    "RefetchLink",
    "Resource",
    "Resync",
    "SubscriptionError",
    "SubscriptionTest",
    "Tag",
    "UnknownMessage",
    "VerificationError",
    "key_tag",
    "list_tag",
    "resource_tag",
    "source_tag",
    "verify",
]
