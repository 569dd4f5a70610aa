"""Limits the time and memory that a client's connection may take, which uvicorn doesn't do and routes can't.

A request's head (its URL and headers) has a deadline and a size limit. A response may last, and be silent, for any
length of time. But a client that stops reading it is cut off, and the route then sees a disconnect.

uvicorn has no public hooks for this. So this extends its internal protocol, and pyproject.toml bounds its version.
"""

import asyncio
import socket
import struct
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from refetch.net.incoming import IncomingConnections
from refetch.server.problem import problem

HEAD_SECONDS = 10.0
MAX_HEAD_BYTES = 64 * 1024
UNREAD_SECONDS = 60.0
MAX_PIPELINED = 100
_RESET_ON_CLOSE, _USUAL_CLOSE = struct.pack("ii", 1, 0), struct.pack("ii", 0, 0)


class _Parser(httptools.HttpRequestParser):
    """Declines offers of another protocol, such as the `Upgrade: h2c` that Java's client sends by default.

    httptools stops at the head of such a request, and so would lose its body. The head is parsed again without the
    offer.
    """

    head_to_reparse: bytes | None = None

    def feed_data(self, data: Any) -> None:
        while True:
            try:
                return super().feed_data(data)
            except httptools.HttpParserUpgrade as stop:
                if self.head_to_reparse is None:  # a CONNECT request
                    raise
                data, self.head_to_reparse = self.head_to_reparse + data[stop.args[0] :], None


class BoundedConnection(HttpToolsProtocol):
    parser: _Parser
    _head_timer: asyncio.TimerHandle | None = None  # This runs whenever no request is being answered.
    _unread_timer: asyncio.TimerHandle | None = None  # This runs whenever bytes are waiting to be sent.
    # This counts the bytes received since the parser last reported a head, a piece of a body or the end of a
    # request. The parser may be holding all of them in memory.
    _unparsed = 0

    def __init__(self, incoming: IncomingConnections, idle_seconds: int, **arguments: Any) -> None:
        """A connection with no request may stay open for `idle_seconds`, if that is longer than `HEAD_SECONDS`."""
        super().__init__(**arguments)
        self._incoming, self._idle_seconds = incoming, idle_seconds
        self.parser = _Parser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does for its own parser

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # With a limit of 0, even a few unsent bytes call `pause_writing`, which starts the deadline for reading them.
        transport.set_write_buffer_limits(0)
        self._incoming.opened()
        self._expect_head()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._incoming.closed(self.transport)
        _cancel(self._head_timer)
        _cancel(self._unread_timer)

    def data_received(self, data: bytes) -> None:
        while data and not self.transport.is_closing():
            room = MAX_HEAD_BYTES - self._unparsed
            piece, data = data[:room], data[room:]
            self._unparsed += len(piece)
            super().data_received(piece)
            if self._unparsed == MAX_HEAD_BYTES and not self.transport.is_closing():
                self._refuse_head()

    def on_headers_complete(self) -> None:
        self._unparsed = 0
        if self.parser.should_upgrade() and any(name == b"upgrade" for name, _ in self.headers):
            self.parser.head_to_reparse = self._head_without_upgrade()
            return
        # ASGI's `raw_path` and `query_string` can't give back every request target, and a proxy must.
        self.scope["extensions"] = {"request_target": {"raw": self.url}}
        _cancel(self._head_timer)
        self._incoming.mark_busy(self.transport)
        if len(self.pipeline) >= MAX_PIPELINED:
            self._cut_off()
        else:
            super().on_headers_complete()
            if self.scope["http_version"] == "1.0":
                self._send_without_chunks(self.cycle)

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._unparsed = 0
        if self.parser.head_to_reparse is None:
            super().on_message_complete()

    def on_response_complete(self) -> None:
        if self.cycle.response_complete:  # Otherwise, a pipelined request is waiting to be answered.
            # Free any part of the body that the route didn't read. uvicorn drops the rest as it arrives.
            self.cycle.body.clear()
            self._expect_head()
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._expect_reading()

    def resume_writing(self) -> None:
        super().resume_writing()
        _cancel(self._unread_timer)

    def _head_without_upgrade(self) -> bytes:
        line = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        return b"\r\n".join(
            [line, *(b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"), b"\r\n"]
        )

    def _send_without_chunks(self, cycle: RequestResponseCycle) -> None:
        """uvicorn sends a body of unknown length in chunks, even to HTTP/1.0, which has none.

        There, the body ends when the connection closes. So a close before its end is made a reset.
        """
        send, has_length = cycle.send, True

        async def send_as_it_is(message: Any) -> None:
            nonlocal has_length
            if message["type"] == "http.response.start":
                has_length = any(name.lower() == b"content-length" for name, _ in message.get("headers", ()))
            if not has_length and not self.transport.is_closing():
                # uvicorn is told that each piece is all that remains of a body whose length it knows.
                cycle.chunked_encoding, cycle.expected_content_length = False, len(message.get("body", b""))
                is_last = message["type"] == "http.response.body" and not message.get("more_body")
                self._set_linger(_USUAL_CLOSE if is_last else _RESET_ON_CLOSE)
            await send(message)

        cycle.send = send_as_it_is  # type: ignore[method-assign]

    def _expect_head(self) -> None:
        if not self.transport.is_closing():
            self._incoming.mark_idle(self.transport)
        self._head_timer = self.loop.call_later(max(HEAD_SECONDS, self._idle_seconds), self.transport.close)

    def _expect_reading(self, unread_before: int | None = None) -> None:
        unread = self.transport.get_write_buffer_size()
        if unread == unread_before:
            self._cut_off()
        else:
            self._unread_timer = self.loop.call_later(UNREAD_SECONDS, self._expect_reading, unread)

    def _refuse_head(self) -> None:
        # If another response is being sent, the refusal would corrupt it, so the connection is only closed.
        if self.cycle is None or self.cycle.response_complete:
            refusal = problem(431, "The request's URL and headers are larger than the limit of 64 KiB.")
            headers = b"".join(b"%s: %s\r\n" % header for header in refusal.raw_headers)
            self.transport.write(b"".join([STATUS_LINE[431], headers, b"connection: close\r\n\r\n", refusal.body]))
        self.transport.close()

    def _cut_off(self) -> None:
        """Closes with a TCP reset, which also frees the megabytes that the kernel may have queued for the client."""
        self._set_linger(_RESET_ON_CLOSE)
        self.transport.abort()

    def _set_linger(self, option: bytes) -> None:
        self.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, option)


def _cancel(timer: asyncio.TimerHandle | None) -> None:
    if timer is not None:
        timer.cancel()
