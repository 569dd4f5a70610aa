"""HTTP/1.1 connections, each with one request at a time, and the pool in which they wait for the next."""

import asyncio
import math
import ssl
from bisect import bisect_right
from collections.abc import Hashable
from operator import itemgetter
from typing import cast

from refetch.targets.response import Response

IDLE_SECONDS = 4.0  # below the common 5 s, after which a server may close as we send
_EXPIRY_CHECK_SECONDS = 0.5
_FLUSH_CHECK_SECONDS = 0.01  # under TLS, nothing tells us when the socket's buffer is empty


class UnansweredError(OSError):
    """The connection ended before any of an answer came."""


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self.open = True
        self.permit: object = None  # whatever its address was checked against
        self._layers: list[asyncio.Transport] = []  # TLS counts none of what waits in the transport below it
        self._loop = asyncio.get_running_loop()
        self._response: Response | None = None  # from `ask` until `finish`
        self._arrival: asyncio.Future[bool] | None = None
        self._deadline = math.inf  # of the wait for `_arrival`
        # One timer serves many requests, and is only replaced when it goes off or is set for too late.
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf

    async def start_tls(self, context: ssl.SSLContext, name: str) -> None:
        """Closes the connection if it fails."""
        try:
            secured = self.open and await self._loop.start_tls(self.transport, self, context, server_hostname=name)
            if not secured:
                raise ConnectionResetError
        except BaseException:
            self.abort()
            raise
        self.connection_made(secured)

    async def ask(self, request: bytes, deadline: float) -> Response:
        """Returns once the headers have come. Or closes, and raises TimeoutError or an OSError that says why."""
        response = self._response = Response()
        try:
            if self.open:
                self.transport.write(request)
            else:
                response.feed_end(None)
            while not response.status:
                if response.problem:
                    raise (OSError if response.begun else UnansweredError)(0, response.problem)
                if not await self._more(deadline):
                    raise TimeoutError
        except BaseException:
            self.finish()
            self.abort()
            raise
        return response

    async def read(self, most: int, seconds: float) -> bytes:
        """As much of the body as comes in time."""
        response = self._response
        assert response is not None
        deadline = self._loop.time() + seconds
        while not (response.complete or response.problem or len(response.body) >= most) and await self._more(deadline):
            pass
        return bytes(response.body[:most])

    def is_sending(self) -> bool:
        """A server may answer before it has read the whole request."""
        if self.open:
            for layer in self._layers:
                if layer.get_write_buffer_size():
                    return True
        return False

    async def flush(self, seconds: float) -> bool:
        """False if the server has neither taken the rest of the request in time, nor hung up on it."""
        deadline = self._loop.time() + seconds
        while self.is_sending():
            if self._loop.time() >= deadline:
                return False
            await asyncio.sleep(_FLUSH_CHECK_SECONDS)
        return True

    def finish(self) -> bool:
        """Ends the request. True if the connection is fit for another."""
        response, self._response = self._response, None
        assert response is not None
        response.close()
        return response.keep_alive and not self.is_sending()

    def abort(self) -> None:
        """Closing in order would wait for a server that has stopped reading."""
        if self.open:
            self.open = False
            self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._layers.append(self.transport)

    def data_received(self, data: bytes) -> None:
        if self._response is None:
            self.abort()  # or these bytes would pass for the next request's answer
        elif not self._response.problem:
            self._response.feed(data)
            self._wake()

    def eof_received(self) -> None:
        if self.is_sending():
            self.abort()
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.open = False
        self._stop_timer()
        if self._response is not None:
            self._response.feed_end(exc)
            self._wake()

    def _more(self, deadline: float) -> asyncio.Future[bool]:
        """False at the deadline."""
        self._arrival, self._deadline = self._loop.create_future(), deadline
        if deadline < self._timer_at or deadline <= self._loop.time():
            self._keep_deadline()
        return self._arrival

    def _keep_deadline(self) -> None:
        self._stop_timer()
        if (seconds := self._deadline - self._loop.time()) > 0:
            self._timer, self._timer_at = self._loop.call_later(seconds, self._keep_deadline), self._deadline
        else:
            self._wake(False)

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer, self._timer_at = None, math.inf

    def _wake(self, in_time: bool = True) -> None:
        if self._arrival is not None and not self._arrival.done():
            self._arrival.set_result(in_time)


class Pool:
    """It has no limit: a subscription has one request in flight, and a shared limit would let slow ones starve it."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._idle: dict[Hashable, list[tuple[Connection, float]]] = {}  # each with the time at which it expires
        self._timer: asyncio.TimerHandle | None = None

    def take(self, origin: Hashable, permit: object) -> Connection | None:
        """The one that was used last, so that spare ones expire. Any with another permit is closed."""
        idle = self._idle.get(origin)
        while idle:
            connection, expires_at = idle.pop()
            if connection.open and connection.permit is permit and self._loop.time() < expires_at:
                return connection
            connection.abort()
        return None

    def keep(self, origin: Hashable, connection: Connection) -> None:
        self._idle.setdefault(origin, []).append((connection, self._loop.time() + IDLE_SECONDS))
        if self._timer is None:
            self._timer = self._loop.call_later(_EXPIRY_CHECK_SECONDS, self._close_expired)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        for idle in self._idle.values():
            for connection, _ in idle:
                connection.abort()
        self._idle, self._timer = {}, None

    def _close_expired(self) -> None:
        now = self._loop.time()
        for idle in self._idle.values():
            expired = bisect_right(idle, now, key=itemgetter(1))
            for connection, _ in idle[:expired]:
                if connection.open:
                    connection.transport.close()
            del idle[:expired]
        self._idle = {origin: idle for origin, idle in self._idle.items() if idle}
        self._timer = self._loop.call_later(_EXPIRY_CHECK_SECONDS, self._close_expired) if self._idle else None
