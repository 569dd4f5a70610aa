"""Turning a page's items into records."""

from typing import Any

import orjson

from refetch.config.source import SourceConfig
from refetch.core.changes import MAX_TYPE_BYTES, TOMBSTONE, Change, Record, Version, as_name, digest
from refetch.core.paths import getter
from refetch.core.times import parse_time
from refetch.feeds.errors import FeedError
from refetch.feeds.pages import describe

_MAX_TIMES_BYTES = 1024
_NOT_DELETED = (None, False, "", "false", "0")


class RecordReader:
    def __init__(self, config: SourceConfig) -> None:
        self._config = config
        fields = config.fields
        self._type = getter(fields.type) if fields.type else None
        self._id, self._key, self._deleted = getter(fields.id), getter(fields.key), getter(fields.deleted)
        self._event_id, self._times = getter(fields.event_id), getter(fields.times)
        self._updated_at = getter(fields.updated_at)
        self._also = [(also.type, getter(also.id), getter(also.key)) for also in config.also]

    def event(self, item: Any, checkpoint: str | None = None) -> Record:
        """An item of a token feed. A repeat is known by its event id, or if nameless, by its window and content."""
        changes = self.changes(item, self._times(item))
        identity = as_name(self._event_id(item))
        return Record(identity if identity or changes else f"!{digest([checkpoint, item])}", changes)

    def version(self, item: Any, now: int) -> Record:
        """An item of a timestamp feed, which is the latest copy of a resource."""
        changes = self.changes(item, self._times(item) or {"updated_at": self._updated_at(item)})
        time, content = self.time(item), digest(item)
        mark = TOMBSTONE if changes and changes[0].deleted else ""
        version = Version(time, mark + content, time is not None and time > now)
        if not changes:
            return Record(f"!{content}", changes, version)
        type, id = changes[0][:2]
        return Record(f"{len(type)}:{type}:{id}", changes, version)

    def time(self, item: Any) -> int | None:
        return parse_time(self._updated_at(item), self._config.time_format)

    def changes(self, item: Any, times: Any = None) -> tuple[Change, ...]:
        type = as_name(self._type(item), MAX_TYPE_BYTES) if self._type else self._config.resource_type
        id = as_name(self._id(item))
        if type is None or id is None:
            return ()
        text = _times_text(times)
        changes = [Change(type, id, as_name(self._key(item)), self._deleted(item) not in _NOT_DELETED, text)]
        for other_type, get_id, get_key in self._also:
            if (other_id := as_name(get_id(item))) is not None:
                changes.append(Change(other_type, other_id, as_name(get_key(item)), False, text))
        return tuple(changes)

    def require_names(self, items: list[Any], records: list[Record]) -> bool:
        """For a source that has never yielded an id, where a page without one means a wrong path."""
        if any(record.changes for record in records):
            return True
        if items:
            fields = self._config.fields
            setting, path = ("id", fields.id) if as_name(self._id(items[0])) is None else ("type", fields.type)
            raise FeedError(
                f"`fields.{setting}` ({path}) finds nothing usable in any record. The first {describe(items[0])}"
            )
        return False


def _times_text(times: Any) -> str:
    """Times are a courtesy. Ones that can't be passed on must not hold up the change."""
    try:
        text = orjson.dumps(times) if type(times) is dict else b"{}"
    except orjson.JSONEncodeError:
        return "{}"
    return text.decode() if len(text) <= _MAX_TIMES_BYTES else "{}"
