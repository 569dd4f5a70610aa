"""Reading a reply within limits of size and time."""

import asyncio
import time
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager

import httpx

from refetch.upstream.errors import FeedError

MIB = 1024 * 1024
_PIECE = 32 * 1024


class Limits:
    """The limits of size and time for one reply. Only time spent getting it from the upstream counts."""

    def __init__(self, what: str, seconds: float, size: float, setting: str | None = None) -> None:
        """`setting` is the name of the one that allows more seconds, if there is one."""
        self._what, self._seconds, self._size, self._setting = what, seconds, size, setting
        self._waited, self._read = 0.0, 0

    @asynccontextmanager
    async def waiting(self) -> AsyncIterator[None]:
        started = time.monotonic()
        try:
            if self._waited > self._seconds:
                raise TimeoutError
            async with asyncio.timeout(self._seconds - self._waited):
                yield
        except TimeoutError:
            message = f"{self._what} took longer than the limit of {self._seconds:g} s"
            advice = f". Raise `{self._setting}`, or lower `page_size`" if self._setting else ""
            raise FeedError(message + advice, transient=True) from None
        except httpx.HTTPError as error:
            cause = f"{type(error).__name__}: {error}".rstrip(": ")
            hint = ". For a private CA, set `ca_file`" if "CERTIFICATE_VERIFY_FAILED" in cause else ""
            raise FeedError(f"the connection for {self._what} failed: {cause}{hint}", transient=True) from None
        self._waited += time.monotonic() - started

    def spend(self, size: int) -> None:
        self._read += size
        if self._read > self._size:
            raise FeedError(f"{self._what} is larger than the limit of {self._size // MIB:,.0f} MiB")


async def whole(response: httpx.Response, limits: Limits) -> bytes:
    """Reads and decodes the body, and closes the response. Call it inside `limits.waiting()`."""
    async with aclosing(response):
        return b"".join([piece async for piece in _decoded(response, limits)])


async def pieces(response: httpx.Response, limits: Limits) -> AsyncIterator[bytes]:
    """The decoded body, in small pieces. The time that the caller takes over each doesn't count."""
    decoded = _decoded(response, limits)
    while True:
        async with limits.waiting():
            piece = await anext(decoded, None)
        if piece is None:
            return
        yield piece


async def _decoded(response: httpx.Response, limits: Limits) -> AsyncIterator[bytes]:
    """httpx's own decoder inflates without a bound."""
    encoding = response.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "x-gzip"):
        raise FeedError(f"the reply is encoded as {encoding}, though only gzip was offered")
    inflater = _Inflater() if encoding != "identity" else None
    assert isinstance(response.stream, httpx.AsyncByteStream)
    async for raw in response.stream:
        for start in range(0, len(raw), _PIECE):
            part = raw[start : start + _PIECE]
            for piece in inflater.inflate(part) if inflater else (part,):
                limits.spend(len(piece))
                yield piece
    if inflater and inflater.unfinished:
        raise FeedError("the gzipped reply was cut off", transient=True)


class _Inflater:
    def __init__(self) -> None:
        self._member = zlib.decompressobj(wbits=31)
        self.unfinished = False

    def inflate(self, data: bytes) -> Iterator[bytes]:
        piece = b""
        while data or (len(piece) == _PIECE and self.unfinished):
            if self._member.eof:
                self._member = zlib.decompressobj(wbits=31)
            try:
                piece = self._member.decompress(data, _PIECE)
            except zlib.error as error:
                raise FeedError(f"the reply is not valid gzip: {error}", transient=True) from None
            self.unfinished = not self._member.eof
            data = self._member.unconsumed_tail if self.unfinished else self._member.unused_data
            yield piece
