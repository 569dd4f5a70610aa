"""A subclass of aiohttp's connection that tracks whether it is idle, and whether a request has been sent in full."""

import asyncio
import selectors

from aiohttp.client_proto import ResponseHandler

from refetch.net.idle import IdleConnections

# aiohttp closes a connection gracefully, which never finishes if the server has stopped reading. So a connection is
# aborted this long after its last request.
_LINGER_SECONDS = 10.0
_SENDING_CHECK_SECONDS = 0.01
Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)  # Neither of these uses up a file descriptor.


class Connection(ResponseHandler):
    def __init__(self, idle: IdleConnections) -> None:
        super().__init__(asyncio.get_running_loop())
        self._idle = idle
        self._until_closed: asyncio.Transport | None = None  # aiohttp forgets its `transport` when it starts to close
        self._is_tls = False
        self.opened_under: object = None  # the allowed networks when it got its first request
        self.released_while_sending = False  # aiohttp was done with it, and part of the request had yet to leave
        self._was_aborted = self._is_idle = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._until_closed, self._is_tls = self.transport, transport.get_extra_info("sslcontext") is not None

    def connection_lost(self, exc: BaseException | None) -> None:
        self._until_closed = None
        self._idle.take(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        """Parses an answer's headers apart from what follows them.

        aiohttp drops a whole chunk that has an error anywhere. So it would lose the status of a 204 that comes with
        a body, or of an answer that is longer than it says. Some frameworks send those.
        """
        if data and self._is_idle and self.is_connected():  # aiohttp calls this with no data to resume its parser
            self.abort()  # No request is open, and aiohttp would queue any number of such answers in memory.
            return
        head, blank_line, rest = data.partition(b"\r\n\r\n")
        if rest:
            super().data_received(head + blank_line)
        super().data_received(rest or data)

    def mark_busy(self) -> None:
        self._is_idle = False
        self._idle.take(self)

    def mark_idle(self) -> None:
        """Runs when aiohttp is done with a request, before it pools or closes the connection."""
        self._is_idle = True
        if self._is_sending():
            self.released_while_sending = True
            self.force_close()  # A graceful close: the rest is still sent, but no other request is queued behind it.
        self._abort_later()

    def abort(self) -> None:
        if self._until_closed is not None:
            self._was_aborted = True
            self._until_closed.abort()

    async def finish_sending(self, seconds: float) -> bool:
        """False if the server has neither taken the rest of the request in time, nor hung up on it."""
        # An idle connection may be aborted at any time. The caller's slot accounts for this one meanwhile.
        self._idle.take(self)
        try:
            async with asyncio.timeout(seconds):
                while self._is_sending():
                    await asyncio.sleep(_SENDING_CHECK_SECONDS)
        except TimeoutError:
            self.abort()
        finally:
            self._abort_later()
        return not self._was_aborted

    def _abort_later(self) -> None:
        if self._until_closed is not None:
            self._idle.keep(self, self, _LINGER_SECONDS)

    def _is_sending(self) -> bool:
        """Whether part of a request still waits in this process. A server may answer before it has read it all."""
        if (transport := self._until_closed) is None:
            return False
        if transport.get_write_buffer_size():
            return True
        socket = transport.get_extra_info("socket") if self._is_tls else None
        if socket is None or socket.fileno() == -1:
            return False
        # A TLS transport's buffer size leaves out bytes that are already encrypted. Those wait only while the socket is
        # not writable, so test for that.
        with Selector() as selector:
            selector.register(socket.fileno(), selectors.EVENT_WRITE)
            return not selector.select(0)
