"""A value, and what it depends on."""

from collections.abc import Hashable, Iterable
from typing import Any

from .tags import Tag, source_tag


def keys_of(source: str, type: str) -> Hashable:
    """The label of every entry that depends on a key of this type."""
    return source, type


class Entry:
    """It gains dependencies while its load runs, and does not change afterwards."""

    __slots__ = "began", "expires", "key", "labels", "read_at", "tags", "value"

    def __init__(self, key: Hashable, began: float, expires: float) -> None:
        self.key = key
        self.began = began  # when its load did, as the upstream may have been read then
        self.expires = expires  # it is not served from then on, however fresh its sources are
        self.value: Any = None
        self.tags: set[Tag] = set()
        self.labels: set[Hashable] = set()  # invalidating any of these drops it
        self.read_at: dict[str, float] = {}  # by source: the earliest that any part of the value may have been read

    def add_tags(self, tags: Iterable[Tag]) -> None:
        for tag in tags:
            self.tags.add(tag)
            self.labels.add(tag)
            if tag.kind == "key":
                self.labels.add(keys_of(tag.source, tag.type))
            if tag.source not in self.read_at:
                self.read_at[tag.source] = self.began
                self.labels.add(source_tag(tag.source))

    def inherit(self, inner: "Entry") -> None:
        """Makes it depend on all that `inner` does, and be no fresher and no longer lived."""
        self.tags |= inner.tags
        self.labels |= inner.labels
        for source, time in inner.read_at.items():
            self.read_at[source] = min(time, self.read_at.get(source, self.began))
        self.expire_by(inner.expires)

    def expire_by(self, time: float) -> None:
        self.expires = min(self.expires, time)
