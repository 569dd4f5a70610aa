"""One source's connections and cookies. Sources share neither, so one can't block another or use its login."""

import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache

import httpx

from refetch.config.forward_proxy import proxy_for
from refetch.config.numbers import as_json
from refetch.config.source import SourceConfig
from refetch.core.security.redaction import url_secrets
from refetch.net.slots import SLOW_SECONDS, UNTRIED_SECONDS, Slots
from refetch.upstream.auth.credentials import Credentials
from refetch.upstream.request import Request
from refetch.upstream.transport import Transport

_HEADERS = httpx.Headers(
    {
        "Accept": "application/json",
        "Accept-Encoding": "gzip",
        "Cache-Control": "no-cache",
        "Connection": "keep-alive",
        "User-Agent": "Refetch",
    }
)


class Session:
    """Sends requests straight to a transport.

    httpx's client costs more CPU time, and adds nothing that polls need.
    """

    def __init__(
        self,
        config: SourceConfig,
        credentials: Credentials,
        tls: ssl.SSLContext,
        transport: httpx.AsyncBaseTransport | None,
        slots: Slots,
    ) -> None:
        def transport_to(url: str, keep_alive: bool) -> httpx.AsyncBaseTransport:
            if transport is not None:
                return transport
            credentials.hide(*url_secrets((proxy := proxy_for(url)) or ""))
            return Transport(tls, proxy, slots, keep_alive)

        self._credentials, self._cookies = credentials, httpx.Cookies()
        self._transport = transport_to(config.endpoint, keep_alive=True)
        self._slots, self._expected_seconds = slots, UNTRIED_SECONDS
        self._login_client: httpx.AsyncClient | None = None
        if config.oauth is not None:
            to_login = transport_to(config.oauth.token_url, keep_alive=False)
            self._login_client = httpx.AsyncClient(transport=to_login, cookies=self._cookies.jar, timeout=None)
        self._build_again = lru_cache(1)(_build)  # a quiet feed sends the same request on every poll

    @asynccontextmanager
    async def slot(self, stays_open: bool) -> AsyncIterator[None]:
        """Waits until this source may use one of the connections that all sources share. Requests go inside it.

        `stays_open` is for a long poll, a stream or a download, which is slow even when the upstream is healthy.
        """
        with self._slots.request(SLOW_SECONDS if stays_open else self._expected_seconds) as slot:
            await slot.wait()
            started = time.monotonic()
            try:
                yield
            finally:
                if not stays_open:
                    self._expected_seconds = time.monotonic() - started

    async def send(self, request: Request) -> httpx.Response:
        """Sends the request with the source's credentials. The caller reads the body, and closes the response."""
        credentials = self._credentials
        url, headers = credentials.in_url(request.url), (*credentials.headers.items(), *request.headers.items())
        if request.body is None and not self._cookies:
            built = self._build_again(request.method, url, headers)
        else:
            body = None if request.body is None else credentials.in_body(request.body)
            built = _build(request.method, url, headers, body, self._cookies)
        response = await self._transport.handle_async_request(built)
        response.request = built
        if "set-cookie" in response.headers:
            self._cookies.extract_cookies(response)
        return response

    async def send_for_login(self, request: httpx.Request) -> httpx.Response:
        assert self._login_client is not None
        request.headers["User-Agent"] = _HEADERS["User-Agent"]  # firewalls refuse a request with none
        return await self._login_client.send(request, stream=True)

    async def close(self) -> None:
        await self._transport.aclose()
        if self._login_client is not None:
            await self._login_client.aclose()


def _build(
    method: str,
    url: str,
    headers: tuple[tuple[str, str], ...],
    body: object = None,
    cookies: httpx.Cookies | None = None,
) -> httpx.Request:
    merged = _HEADERS.copy()
    if body is not None:
        merged["Content-Type"] = "application/json"
    merged.update(headers)
    return httpx.Request(method, url, headers=merged, content=None if body is None else as_json(body), cookies=cookies)
