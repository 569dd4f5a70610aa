"""Requests to the one origin that a proxy talks to. No redirect is followed, and no cookie is kept."""

import asyncio
import re
import ssl
import sys
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from refetch.net.egress.connector import KEEP_ALIVE_SECONDS
from refetch.net.egress.failures import cannot_connect
from refetch.net.egress.session import plain_session
from refetch.net.slots import Slots
from refetch.proxy.errors import ProxyError
from refetch.proxy.headers import Header, end_to_end
from refetch.upstream.connector import Connector

CONNECT_SECONDS = 10.0
BUFFER_SECONDS = 5.0  # A body that takes longer may never end, so its caller gets it as it comes.
_SET_FOR_UPSTREAM = (b"host", b"expect")
# aiohttp reads headers that HTTP forbids, and that uvicorn would refuse to send.
_BAD_NAME, _BAD_VALUE = re.compile(rb"[^\w!#$%&'*+.^`|~-]"), re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


@dataclass
class Buffers:
    """Limits the memory of the bodies that are being read in order to be stored."""

    largest_body: int
    free_bytes: int


class Response:
    """An upstream's response, of which the head has come."""

    def __init__(self, response: aiohttp.ClientResponse, buffers: Buffers, timeout: float) -> None:
        self.status = response.status
        self.headers: list[Header] = end_to_end([(name.lower(), value) for name, value in response.raw_headers])
        self._response, self._buffers, self._timeout = response, buffers, timeout
        self._buffered = list[bytes]()
        self._reserved_bytes = 0

    async def read_whole(self) -> bytes | None:
        """The body, or None if it is too large or too slow. `pieces` then gives all of it."""
        response = self._response
        # A body of known length takes its room at once. Else several might each fill part, and none have enough.
        if response.content_type == "text/event-stream" or not self._reserve(response.content_length or 0):
            return None
        size = 0
        with suppress(TimeoutError):
            async with asyncio.timeout(BUFFER_SECONDS):
                while piece := await self._read():
                    self._buffered.append(piece)
                    if not self._reserve(size := size + len(piece)):
                        return None
                self._buffered = [body := b"".join(self._buffered)]
                return body
        return None

    async def pieces(self) -> AsyncIterator[bytes]:
        while self._buffered:
            yield self._buffered.pop(0)
        self.free_buffer()
        while piece := await self._read():
            yield piece

    def free_buffer(self) -> None:
        self._buffers.free_bytes += self._reserved_bytes
        self._reserved_bytes = 0

    def _reserve(self, size: int) -> bool:
        """Takes room for a body of this size, if there is any."""
        more = max(0, size - self._reserved_bytes)
        if size > self._buffers.largest_body or more > self._buffers.free_bytes:
            return False
        self._buffers.free_bytes -= more
        self._reserved_bytes += more
        return True

    async def _read(self) -> bytes:
        with _as_proxy_error(self._timeout):
            async with asyncio.timeout(self._timeout):
                return await self._response.content.readany()


class Upstream:
    def __init__(
        self, origin: str, tls: ssl.SSLContext, forward_proxy: str | None, timeout: float, buffers: Buffers
    ) -> None:
        self._origin, self._timeout, self._buffers = URL(origin), timeout, buffers
        # A path that starts with two slashes would be read as a host, so it needs its origin.
        self._own_location = re.compile(re.escape(origin.encode()) + rb"(?=/(?![/\\\s]))", re.IGNORECASE)
        self._session = plain_session(
            # The proxy limits its requests, and each takes one connection at a time.
            connector=Connector(
                tls, Slots(sys.maxsize), forward_proxy is not None, KEEP_ALIVE_SECONDS, caches_names=True
            ),
            proxy=forward_proxy,
            skip_auto_headers=["Accept", "Accept-Encoding", "Content-Type", "User-Agent"],
            connect_seconds=min(CONNECT_SECONDS, timeout),
        )

    async def close(self) -> None:
        await self._session.close()

    @asynccontextmanager
    async def request(
        self, method: str, target: str, headers: Iterable[Header], body: AsyncIterator[bytes] | None = None
    ) -> AsyncIterator[Response]:
        """Raises ProxyError if the upstream is down, or is silent for too long."""
        # The whole target is given as an encoded path. Joining or parsing it could change it, or even the host.
        url = URL.build(scheme=self._origin.scheme, authority=self._origin.raw_authority, path=target, encoded=True)
        fields = CIMultiDict((name.decode(), text.decode()) for name, text in headers if name not in _SET_FOR_UPSTREAM)
        with _as_proxy_error(self._timeout):
            async with asyncio.timeout(self._timeout) as deadline:
                data = body and self._extending(deadline, body)
                answer = await self._session.request(method, url, headers=fields, data=data, allow_redirects=False)
        async with answer:
            if not 200 <= answer.status < 600:
                raise ProxyError(
                    502, "http_protocol_error", f"The upstream answered {answer.status}, which is not HTTP."
                )
            if any(_BAD_NAME.search(name) or _BAD_VALUE.search(value) for name, value in answer.raw_headers):
                raise ProxyError(502, "http_protocol_error", "The upstream sent a header that is not valid HTTP.")
            response = Response(answer, self._buffers, self._timeout)
            if 300 <= response.status < 400:
                response.headers = [self._back_to_proxy(header) for header in response.headers]
            try:
                yield response
            finally:
                response.free_buffer()

    def _back_to_proxy(self, header: Header) -> Header:
        """Takes the upstream's origin off a `Location`. Clients drop their login on a redirect to another origin."""
        name, value = header
        if name == b"location" and (origin := self._own_location.match(value)):
            return name, value[origin.end() :]
        return header

    async def _extending(self, deadline: asyncio.Timeout, body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Starts the wait for the response again with each piece of the request's body, so an upload may be long."""
        async for piece in body:
            with suppress(RuntimeError):  # The response may have begun already.
                deadline.reschedule(asyncio.get_running_loop().time() + self._timeout)
            yield piece


@contextmanager
def _as_proxy_error(timeout: float) -> Iterator[None]:
    """aiohttp's own messages can hold the request's target, so none is passed on."""
    try:
        yield
    except aiohttp.ConnectionTimeoutError:
        raise ProxyError(504, "connection_timeout", "The upstream did not accept a connection in time.") from None
    except TimeoutError:
        raise ProxyError(504, "http_response_timeout", f"The upstream was silent for {timeout:g} s.") from None
    except aiohttp.ClientConnectorDNSError as error:
        raise ProxyError(502, "dns_error", f"The name {error.host} does not resolve.") from None
    except aiohttp.ClientSSLError as error:
        raise ProxyError(502, "tls_protocol_error", f"TLS with {error.host} failed: {error.__cause__}.") from None
    except aiohttp.ClientConnectorError as error:
        cause = cannot_connect(error.host, error.port, error.os_error)
        raise ProxyError(502, "destination_unavailable", f"The proxy {cause}.") from None
    except aiohttp.ClientHttpProxyError as error:
        raise ProxyError(502, "destination_unavailable", f"The HTTPS_PROXY answered {error.status}.") from None
    except (aiohttp.ClientResponseError, aiohttp.http.HttpProcessingError):
        raise ProxyError(502, "http_protocol_error", "The upstream's answer is not valid HTTP.") from None
    except aiohttp.ClientError:
        raise ProxyError(502, "connection_terminated", "The upstream closed the connection early.") from None
