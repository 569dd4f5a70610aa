"""HTTP/1.1 connections, each with one request at a time, and the pool in which they wait for the next."""

import asyncio
from collections.abc import Hashable
from typing import cast

from refetch.targets.response import Response

IDLE_SECONDS = 4.0  # below the common 5 s, after which a server may close as we send


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self.open = True
        self._loop = asyncio.get_running_loop()
        self._response: Response | None = None  # from `ask` until `finish`
        self._arrival: asyncio.Future[bool] | None = None

    async def ask(self, request: bytes, deadline: float) -> Response:
        """Returns once the headers have come. Or raises TimeoutError, or an OSError that says why they won't."""
        response = self._response = Response()
        if self.open:
            self.transport.write(request)
        else:
            response.feed_end(None)
        while not response.status:
            if response.problem:
                raise OSError(0, response.problem)
            if not await self._more(deadline):
                raise TimeoutError
        return response

    async def read(self, most: int, seconds: float) -> bytes:
        """As much of the body as comes in time."""
        response = self._response
        assert response is not None
        deadline = self._loop.time() + seconds
        while not (response.complete or response.problem or len(response.body) >= most) and await self._more(deadline):
            pass
        return bytes(response.body[:most])

    def finish(self) -> bool:
        """Ends the request. True if the connection is fit for another."""
        response, self._response = self._response, None
        assert response is not None
        response.close()
        # A server may answer before it has read the whole request.
        return response.keep_alive and not self.transport.get_write_buffer_size()

    def abort(self) -> None:
        """Closing in order would wait for a server that has stopped reading."""
        if self.open:
            self.open = False
            self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._response is None or self._response.problem:
            self.abort()  # or these bytes would pass for the next request's answer
        else:
            self._response.feed(data)
            self._wake()

    def eof_received(self) -> None:
        if self.transport.get_write_buffer_size():
            self.abort()
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.open = False
        if self._response is not None:
            self._response.feed_end(exc)
            self._wake()

    async def _more(self, deadline: float) -> bool:
        """False at the deadline. A bare timer costs a fraction of `asyncio.timeout`."""
        if (seconds := deadline - self._loop.time()) <= 0:
            return False
        self._arrival = self._loop.create_future()
        timer = self._loop.call_later(seconds, self._wake, False)
        try:
            return await self._arrival
        finally:
            timer.cancel()

    def _wake(self, in_time: bool = True) -> None:
        if self._arrival is not None and not self._arrival.done():
            self._arrival.set_result(in_time)


class Pool:
    """It has no limit: a subscription has one request in flight, and a shared limit would let slow ones starve it."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._idle: dict[Hashable, dict[Connection, asyncio.TimerHandle]] = {}

    def take(self, origin: Hashable) -> Connection | None:
        """The one that was used last, so that spare ones expire."""
        while origin in self._idle:
            connection = next(reversed(self._idle[origin]))
            self._remove(origin, connection)
            if connection.open:
                return connection
        return None

    def keep(self, origin: Hashable, connection: Connection) -> None:
        expiry = self._loop.call_later(IDLE_SECONDS, self._expire, origin, connection)
        self._idle.setdefault(origin, {})[connection] = expiry

    def close(self) -> None:
        for origin in list(self._idle):
            while connection := self.take(origin):
                connection.abort()

    def _expire(self, origin: Hashable, connection: Connection) -> None:
        self._remove(origin, connection)
        if connection.open:
            connection.transport.close()

    def _remove(self, origin: Hashable, connection: Connection) -> None:
        self._idle[origin].pop(connection).cancel()
        if not self._idle[origin]:
            del self._idle[origin]
