"""What a stream's events mean for a store. No I/O, no locks and no clock of its own.

The relay's times are turned into ours with no trust that the two clocks agree, or that an event has just been sent.
A connection's first event was composed after its request left. So pairing that event's time with the request's gives
an offset which can only make the relay's times look older than they are, however long any event sits in a buffer.
"""

from datetime import datetime

from .messages import Heartbeat, Invalidation, Resync, parse
from .store import Store

_SLACK_SECONDS = 0.01  # the relay rounds its times
_SETTLED_SECONDS = 30  # a slow link must not be asked for one new connection after another
_OFFSET_SECONDS = 3600  # clocks drift, so an offset is good for only this long
_MAX_POSITION_BYTES = 60_000  # the relay takes 64 KiB for all of a request's headers


class Stream:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.position: str | None = None  # every event up to here has been applied
        self._requested_at = 0.0
        self._first_sent_at = 0.0  # of this connection's first event, by the relay's clock
        self._offset: float | None = None  # our time less the relay's, at most
        self._fresh_as_of: dict[str, datetime] = {}  # the last that was heard, by source
        self._id: str | None = None
        self._data: list[bytes] = []

    def connecting(self) -> None:
        """Call this just before each request, which must send `position` as `Last-Event-ID`."""
        self._requested_at, self._offset = self._store.clock(), None
        self._id, self._data = None, []
        if self.position and len(self.position) > _MAX_POSITION_BYTES:
            self.position = None

    @property
    def is_live(self) -> bool:
        """Whether this connection has brought an event."""
        return self._offset is not None

    def receive(self, line: bytes) -> bool:
        """Takes one whole line. False asks for a new connection, and so does a ValueError, which says why."""
        field, _, value = line.rstrip(b"\r\n").partition(b":")
        if field == b"id":
            self._id = value.removeprefix(b" ").decode("ascii")
        elif field == b"data":
            self._data.append(value)
        elif self._data and not line.strip():
            data, self._data = b"\n".join(self._data), []
            return self._apply(data)
        return True

    def _apply(self, data: bytes) -> bool:
        try:
            message = parse(data)
        except ValueError:
            self.position = None  # it may have named anything, and would only be sent again
            raise
        store, now, sent_at = self._store, self._store.clock(), message.timestamp.timestamp()
        if self.position is None:
            store.clear()  # changes from before this event will never be announced
        if self._offset is None:
            self._offset, self._first_sent_at = self._requested_at - sent_at - _SLACK_SECONDS, sent_at

        if isinstance(message, Invalidation | Resync):
            store.apply(message)
        self.position = self._id or self.position
        if isinstance(message, Invalidation | Heartbeat):
            self._learn_names(message)

        fresh_as_of = self._believed(message) if isinstance(message, Invalidation | Heartbeat) else None
        delay = now - (sent_at + self._offset)
        if delay < 0:  # it has not been sent yet, so one of the clocks has jumped
            return False
        if isinstance(message, Invalidation | Heartbeat) and fresh_as_of is not None:
            store.vouch(message.source, fresh_as_of + self._offset)
        # A long delay may be the relay's clock set back. A new offset tells.
        lasted = now - self._requested_at
        return lasted < (_SETTLED_SECONDS if delay > store.max_staleness / 4 else _OFFSET_SECONDS)

    def _believed(self, message: Invalidation | Heartbeat) -> float | None:
        """The message's `fresh_as_of`, if it is new and lies between this connection's first event and the message.

        Any other may have been read before the relay's clock was set back, and so be older than the offset makes it
        look. Each is judged only once, or one from the future would count as soon as the clock had passed it.
        """
        if message.fresh_as_of is None or message.fresh_as_of == self._fresh_as_of.get(message.source):
            return None
        self._fresh_as_of[message.source] = message.fresh_as_of
        time = message.fresh_as_of.timestamp()
        return time if self._first_sent_at <= time <= message.timestamp.timestamp() else None

    def _learn_names(self, message: Invalidation | Heartbeat) -> None:
        if coverage := self._store.coverage:
            resources, lists = (message.resources, message.lists) if isinstance(message, Invalidation) else ((), ())
            self._store.coverage = coverage.including(message.source, (one.type for one in resources), lists)
