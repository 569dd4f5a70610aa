"""Turning the items of a page into the changes that they announce."""

import json
from collections.abc import Collection, Iterable
from typing import Any

import orjson

from refetch.config.layout import Layout
from refetch.core.paths import getter
from refetch.core.source.changes import MAX_TYPE_BYTES, Change, Record, Related, as_name
from refetch.feeds.record_filter import RecordFilter
from refetch.feeds.volatile import without
from refetch.upstream.errors import FeedError
from refetch.upstream.pages import describe

_MAX_TIMES_BYTES = 1024
NOT_DELETED: tuple[object, ...] = (None, False, "", "false", "0", [])  # some upstreams mark one with an empty table


class RecordReader:
    """Reads the type, id, resource key and deletion flag of an item, at the paths in the source's `fields`."""

    def __init__(self, config: Layout) -> None:
        self._config = config
        fields = config.fields
        self._type = getter(fields.type) if fields.type else None
        self._id, self._key, self._deleted = getter(fields.id), getter(fields.key), getter(fields.deleted)
        self._also = [(also, getter(also.id), getter(also.key)) for also in config.also]
        self._remembers_relations = config.remembers_relations
        self.times, self._only = getter(fields.times), RecordFilter(config.only)

    def wants(self, item: Any) -> bool:
        return not self._config.only or self._only.passes(item, self._deleted(item) not in NOT_DELETED)

    def changes(self, item: Any, times: Any = None, content: int | None = None) -> tuple[Change, ...]:
        type = as_name(self._type(item), MAX_TYPE_BYTES) if self._type else self._config.resource_type
        id = as_name(self._id(item))
        if type is None or id is None:
            return ()
        text = _times_text(times)
        change = Change(type, id, as_name(self._key(item)), self._deleted(item) not in NOT_DELETED, text, content)
        if not self._also:
            return (change,)
        others, related = self._others(item, text)
        return (change._replace(related=related) if self._remembers_relations else change, *others)

    def related(self, item: Any) -> Related:
        """The relations to remember, for an item that has not been read by `changes`."""
        return self._others(item, "{}")[1]

    def _others(self, item: Any, times: str) -> tuple[list[Change], Related]:
        changes, related = [], []
        for also, get_id, get_key in self._also:
            for id, key in _keys_by_id(get_id(item), get_key(item)).items():
                changes.append(Change(also.type, id, key, False, times))
                if also.remember:
                    related.append((also.type, id, key))
        return changes, tuple(related)

    def require_names(self, items: list[Any], records: list[Record]) -> bool:
        """Returns whether any record names a resource, and raises if there are items but none does.

        It is called until a source has yielded its first id, since until then such a page means that a path is wrong.
        """
        if any(record.changes for record in records):
            return True
        if items:
            fields = self._config.fields
            setting, path = ("id", fields.id) if as_name(self._id(items[0])) is None else ("type", fields.type)
            raise FeedError(
                f"`fields.{setting}` ({path}) finds nothing usable in any record. The first {describe(items[0])}"
            )
        return False


def without_prefixes(row: Any, prefixes: tuple[str, ...]) -> Any:
    if not prefixes or type(row) is not dict:
        return row
    return {name: value for name, value in row.items() if not name.startswith(prefixes)}


def compared_part(item: Any, ignored: Collection[str], prefixes: tuple[str, ...]) -> Any:
    """What is left of an item to compare with its last copy, once the ignored paths and prefixes are taken out."""
    return without_prefixes(without(item, ignored) if ignored else item, prefixes)


def ndjson(rows: Iterable[Any]) -> bytes:
    return b"".join(json.dumps(row, separators=(",", ":")).encode() + b"\n" for row in rows)


def _keys_by_id(ids: Any, keys: Any) -> dict[str, str | None]:
    """Pairs what the two paths of an `also` found. Only the size of a reply limits how many ids there are.

    JMESPath leaves nulls out of a list that it builds. So where the lengths differ, no key can be matched to its id.
    """
    if type(ids) is not list:
        return {} if (id := as_name(ids)) is None else {id: as_name(keys)}
    if type(keys) is not list or len(keys) != len(ids):
        keys = [None] * len(ids)
    return {id: as_name(key) for id, key in zip(map(as_name, ids), keys, strict=True) if id is not None}


def _times_text(times: Any) -> str:
    """Encodes a record's optional times. Invalid or oversized ones are dropped, so the change still goes out."""
    try:
        text = orjson.dumps(times) if type(times) is dict else b"{}"
    except orjson.JSONEncodeError:
        return "{}"
    return text.decode() if len(text) <= _MAX_TIMES_BYTES else "{}"
