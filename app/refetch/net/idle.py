"""Open connections that no request is using. They still hold descriptors, so they are closed when those run short."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import Protocol

_EXPIRY_CHECK_SECONDS = 1.0


class Abortable(Protocol):
    def abort(self) -> None:
        """Closes it without waiting for the other side. It may be closed already."""


class IdleConnections:
    def __init__(self) -> None:
        self._idle = OrderedDict[Hashable, tuple[Abortable, float]]()  # oldest first, each with when it expires
        self._timer: asyncio.TimerHandle | None = None

    def __len__(self) -> int:
        return len(self._idle)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._idle

    def keep(self, key: Hashable, connection: Abortable, seconds: float) -> None:
        """Aborts the connection after this long, unless it has been taken. It replaces any other with that key."""
        if earlier := self.take(key):
            earlier.abort()
        self._idle[key] = connection, time.monotonic() + seconds
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_EXPIRY_CHECK_SECONDS, self._abort_expired)

    def take(self, key: Hashable) -> Abortable | None:
        """Removes a connection from the idle set. The caller must `keep` it again or close it."""
        found = self._idle.pop(key, None)
        return found[0] if found else None

    def trim(self, most: int) -> None:
        """Aborts the oldest, until at most this many are left."""
        while len(self._idle) > max(most, 0):
            _, (connection, _) = self._idle.popitem(last=False)
            connection.abort()

    def _abort_expired(self) -> None:
        now = time.monotonic()
        for key in [key for key, (_, expires_at) in self._idle.items() if expires_at <= now]:
            self._idle.pop(key)[0].abort()
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(_EXPIRY_CHECK_SECONDS, self._abort_expired) if self._idle else None
