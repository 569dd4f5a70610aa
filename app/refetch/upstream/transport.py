"""An httpx transport that sends with aiohttp, which takes far less CPU time than httpx's own.

It sends each request once, as it was built, and gives back the reply as it came. Redirects, cookies, decoding and time
limits are left to the caller.
"""

import os
import ssl
from collections.abc import AsyncIterator
from functools import lru_cache
from http.client import responses

import aiohttp
import httpx
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict
from yarl import URL

from refetch.net.egress.failures import cannot_connect
from refetch.net.egress.session import plain_session
from refetch.net.egress.urls import destination
from refetch.net.slots import Slots
from refetch.upstream.connector import Connector

_KEEP_ALIVE_SECONDS = 8.0  # longer than the usual time between polls
_FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError)


class Transport(httpx.AsyncBaseTransport):
    def __init__(self, tls: ssl.SSLContext, proxy: str | None, slots: Slots, keep_alive: bool) -> None:
        self._tls, self._slots, self._keep_alive_seconds = tls, slots, _KEEP_ALIVE_SECONDS if keep_alive else 0
        self._proxy = destination(proxy) if proxy else None
        self._proxy_login = {"Proxy-Authorization": self._proxy.login} if self._proxy and self._proxy.login else {}
        self._session: aiohttp.ClientSession | None = None  # opened by the first request, since it needs an event loop
        self._convert_again = lru_cache(1)(self._convert)  # a quiet feed sends the same request on every poll

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if self._session is None:
            self._session = self._open()
        url, headers, unwanted = self._convert_again(request)
        response = await self._session.request(
            request.method,
            url,
            headers=headers,
            skip_auto_headers=unwanted or None,
            data=request.content or None,
            allow_redirects=False,
            proxy_headers=self._proxy_login,
        )
        return httpx.Response(response.status, headers=response.raw_headers, stream=_Body(response))

    async def aclose(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            await session.close()

    def _open(self) -> aiohttp.ClientSession:
        return plain_session(
            connector=Connector(self._tls, self._slots, self._proxy is not None, self._keep_alive_seconds),
            proxy=self._proxy and self._proxy.url,
            middlewares=[_send_once],
        )

    def _convert(self, request: httpx.Request) -> tuple[URL, CIMultiDict[str], list[str]]:
        """Returns the URL, the headers, and the names of those that aiohttp would add to them."""
        url, encoding = request.url, request.headers.encoding
        # For HTTPS the proxy's login goes only in the CONNECT request, or the upstream would see it.
        headers = CIMultiDict(self._proxy_login if url.scheme == "http" else ())
        headers.update([(name.decode(), value.decode(encoding)) for name, value in request.headers.raw])
        # The whole target is given as an encoded path. Parsing it could change it, and break a signed query string.
        target = URL.build(scheme=url.scheme, authority=url.netloc.decode(), path=url.raw_path.decode(), encoded=True)
        added = ["Accept", "Accept-Encoding", "User-Agent", *(["Content-Type"] if request.method != "GET" else [])]
        return target, headers, [name for name in added if name not in headers]


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        content = self._response.content
        try:
            while piece := await content.readany():
                yield piece
        except _FAILURES as error:
            # A stream's last events may have come just before it broke. No public method reads them after that.
            if rest := content._read_nowait(-1):
                yield rest
            raise _as_httpx_error(error) from None

    async def aclose(self) -> None:
        self._response.close()  # If the whole body has come, the connection is back in the pool already.


async def _send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """If aiohttp saw its own error, it would send a GET again, and the source's budget would not count that."""
    try:
        return await send(request)
    except _FAILURES as error:
        raise _as_httpx_error(error) from None


def _as_httpx_error(error: Exception) -> httpx.TransportError:
    """aiohttp's own messages can hold the URL or part of the reply, and so a secret. None is passed on."""
    match error:
        case aiohttp.ClientHttpProxyError():
            return httpx.ProxyError(f"the proxy answered {error.status} ({responses.get(error.status, 'unknown')})")
        case aiohttp.ClientConnectorDNSError():
            return httpx.ConnectError(f"the name {error.host} does not resolve")
        case aiohttp.ClientSSLError():
            return httpx.ConnectError(f"TLS with {error.host} failed: {error.__cause__}")
        case aiohttp.ClientConnectorError():
            return httpx.ConnectError(cannot_connect(error.host, error.port, error.os_error))
        case aiohttp.InvalidURL():
            return httpx.ConnectError("the host is neither a name nor an IP address in its usual form")
        case aiohttp.ClientResponseError() | HttpProcessingError():
            return httpx.RemoteProtocolError(
                "the reply is not valid HTTP, or states its length twice, or its headers are too large"
            )
        case aiohttp.ClientPayloadError():
            return httpx.RemoteProtocolError("the reply's body was cut off, or is not valid HTTP")
        case OSError(errno=int(number)):
            return httpx.ReadError(f"TLS failed: {error}" if "[SSL" in str(error) else os.strerror(number))
        case aiohttp.ServerDisconnectedError() | ConnectionError():
            return httpx.RemoteProtocolError("the server closed the connection without a reply")
    return httpx.NetworkError(f"the connection could not be set up or used ({type(error).__name__})")
