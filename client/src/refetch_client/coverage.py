"""Which changes a subscription announces."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from .tags import Tag


@dataclass(frozen=True)
class KnownNames:
    """The types and lists of one source."""

    types: frozenset[str] = frozenset()
    lists: frozenset[str] = frozenset()
    complete: bool = False  # whether any other name must be a mistake


@dataclass(frozen=True)
class Coverage:
    """A subscription's filter. None lets everything pass."""

    sources: frozenset[str]
    types: frozenset[str] | None = None
    ids: frozenset[str] | None = None
    keys: frozenset[str] | None = None
    lists: frozenset[tuple[str, str]] | None = None  # each a source and a name
    known: Mapping[str, KnownNames] | None = None  # by source. An older relay does not say

    @classmethod
    def of(cls, subscription: Mapping[str, Any]) -> Self:
        """From the relay's reply about a subscription."""
        types, ids, keys = (
            None if subscription[field] is None else frozenset(subscription[field])
            for field in ("resource_types", "resource_ids", "resource_keys")
        )
        whole = subscription["whole_lists"]
        lists = None if whole is None else frozenset((source, name) for source in whole for name in whole[source])
        if (known := subscription.get("known")) is not None:
            known = {
                source: KnownNames(frozenset(names["types"]), frozenset(names["lists"]), names["complete"])
                for source, names in known.items()
            }
        return cls(frozenset(subscription["follows"]), types, ids, keys, lists, known)

    def including(self, source: str, types: Iterable[str], lists: Iterable[str]) -> Self:
        """With what a message has named. A subscription to all sources gains one when the relay does."""
        coverage = self if source in self.sources else replace(self, sources=self.sources | {source})
        if self.known is None:
            return coverage
        old = self._names(source)
        new = KnownNames(old.types.union(types), old.lists.union(lists), old.complete)
        return coverage if new == old else replace(coverage, known={**self.known, source: new})

    def is_unseen(self, tag: Tag) -> bool:
        """Whether the relay has said which types and lists it knows, and the tag's is not among them."""
        if self.known is None or tag.kind == "source":
            return False
        names = self._names(tag.source)
        return tag.name not in names.lists if tag.kind == "list" else tag.type not in names.types

    def objection(self, tag: Tag) -> str | None:
        """Why a change to what the tag names might go unannounced, if it might."""
        if tag.source not in self.sources:
            return f"it does not follow the source {tag.source!r}. It follows {_some(self.sources)}"
        if tag.kind == "source":
            return None
        if self.is_unseen(tag) and (names := self._names(tag.source)).complete:
            if tag.kind == "list":
                return f"the source {tag.source!r} has no list {tag.name!r}. Its lists are {_some(names.lists)}"
            return f"the source {tag.source!r} has no type {tag.type!r}. Its types are {_some(names.types)}"
        if tag.kind == "list":
            if self.lists is None or (tag.source, tag.name) in self.lists:
                return None
            return f"its filter leaves out resources that may belong in the list {tag.name!r}"
        if self.types is not None and tag.type not in self.types:
            return f"its `resource_types` leave out {tag.type!r}. They are {_some(self.types)}"
        for kind, allowed in ("id", self.ids), ("key", self.keys):
            if allowed is None:
                continue
            if tag.kind != kind:
                return f"it has `resource_{kind}s`, and the {tag.kind} {tag.name!r} does not show whether that passes"
            if tag.name not in allowed:
                return f"its `resource_{kind}s` leave out {tag.name!r}"
        return None

    def _names(self, source: str) -> KnownNames:
        return (self.known or {}).get(source) or KnownNames()


def _some(names: frozenset[str]) -> str:
    return ", ".join(map(repr, sorted(names)[:10])) + (" and more" if len(names) > 10 else "") or "none"
