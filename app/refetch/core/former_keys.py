"""The keys that a resource has had. A cache may hold it under any of them, however many changes were merged."""

from dataclasses import dataclass, field

import orjson

from refetch.core.changes import MAX_ID_BYTES

MOST_KEYS = 32


def is_list(text: str) -> bool:
    """One column holds a single key as it is, or a list in JSON, padded to be longer than any key."""
    return len(text) > MAX_ID_BYTES


@dataclass
class KeyHistory:
    keys: dict[str, int] = field(default_factory=dict)  # newest first. Each was given up at or before its sequence
    dropped: int = 0  # a position below this has missed a key for which there was no more room

    @classmethod
    def read(cls, text: str | None, seq: int = 0) -> "KeyHistory":
        """`seq` is that of the row's last change."""
        if text is None:
            return cls()
        return cls(*orjson.loads(text)) if is_list(text) else cls({text: seq})

    def write(self) -> str | None:
        if len(self.keys) < 2 and not self.dropped:
            return next(iter(self.keys), None)
        return orjson.dumps([self.keys, self.dropped]).decode().ljust(MAX_ID_BYTES + 1)

    def change(self, old: str | None, new: str | None, former: str | None, seq: int) -> None:
        """A change from the key `old` to `new`, which may itself name a `former` one."""
        if old is not None and old != new:
            self.keys = {old: seq} | self.keys
        if former is not None:
            self.keys.setdefault(former, seq)
        if new is not None:
            self.keys.pop(new, None)
        while len(self.keys) > MOST_KEYS:
            self.dropped = max(self.dropped, self.keys.pop(min(reversed(self.keys), key=self.keys.__getitem__)))


def after_change(
    text: str | None, at: int, old: str | None, new: str | None, former: str | None, seq: int
) -> str | None:
    """The column after a change, where it held `text` as of the sequence number `at`."""
    if former is None and old == new:
        return text
    keys = KeyHistory.read(text, at)
    keys.change(old, new, former, seq)
    return keys.write()


def seen_from(text: str, position: int) -> str | None:
    """A key that was dropped after a subscriber had been told of it is no loss to that subscriber."""
    keys = KeyHistory.read(text)
    return text if keys.dropped > position else KeyHistory(keys.keys).write()
