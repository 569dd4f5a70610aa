"""The Python client's store, with the proxy's labels and a limit in bytes."""

import sys
from collections.abc import Hashable, Iterable

from refetch._client.clock import Clock
from refetch._client.entries import Entry
from refetch._client.messages import Invalidation, Resync
from refetch._client.store import Store
from refetch._client.tags import Tag
from refetch.proxy import dependencies
from refetch.proxy.reply import Reply

# What Python needs for an entry, for each of its labels and for each of its headers, beside their text.
_ENTRY_BYTES, _LABEL_BYTES, _HEADER_BYTES = 1400, 450, 160


class ReplyStore(Store):
    def __init__(self, clock: Clock, *, max_staleness: float, max_age: float, max_bytes: int) -> None:
        super().__init__(clock, max_staleness=max_staleness, max_age=max_age, max_entries=sys.maxsize)
        self.max_bytes, self.used_bytes = max_bytes, 0

    def peek(self, key: Hashable) -> Entry | None:
        """The entry that no announcement has dropped, even if it is too old to serve."""
        return self._kept.get(key)

    def keep(self, entry: Entry) -> None:
        super().keep(entry)
        self.used_bytes += _size(entry)
        while self.used_bytes > self.max_bytes:
            self.discard(next(iter(self._kept)))

    def discard(self, key: Hashable) -> None:
        if entry := self.peek(key):
            self.used_bytes -= _size(entry)
            super().discard(key)

    def clear(self) -> None:
        super().clear()
        self.used_bytes = 0

    def apply(self, message: Invalidation | Resync) -> None:
        super().apply(message)
        if isinstance(message, Invalidation):
            self.invalidate(dependencies.announced(message.source, (one.id for one in message.resources)))

    def objection(self, tags: Iterable[Tag]) -> str | None:
        if self.coverage and (self.coverage.types, self.coverage.ids, self.coverage.keys) != (None, None, None):
            return "it has a filter, and a proxy must hear of every change"
        return super().objection(tags)


def _size(entry: Entry) -> int:
    size = _ENTRY_BYTES + _LABEL_BYTES * len(entry.labels)
    if isinstance(reply := entry.value, Reply):
        assert isinstance(entry.key, tuple)
        target, *request_headers = entry.key
        size += len(target) + len(reply.body)
        size += sum(_HEADER_BYTES + len(name) + len(value) for name, value in [*request_headers, *reply.headers])
    return size
