"""A pool of connections to one upstream. It makes sure that a kept connection is still fit for a request."""

import selectors
import socket
import ssl
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import aiohttp
from aiohappyeyeballs import AddrInfoType
from aiohttp.client_proto import ResponseHandler

from refetch.net.egress.connection import Connection, Selector
from refetch.net.slots import Slots
from refetch.upstream.tls import proxy_tls_context


class _Connection(Connection):
    was_used = False

    def connection_lost(self, exc: BaseException | None) -> None:
        """aiohttp would take a reset for the end of a body of no stated length, so half an export would seem whole."""
        if exc is not None:
            self._fail_body(aiohttp.ClientOSError(*exc.args))
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        """After a faulty chunk, aiohttp would leave the body's reader waiting."""
        super().data_received(data)
        if (error := self.exception()) is not None:
            self._fail_body(error)

    def has_unread_input(self) -> bool:
        """Whether the server has hung up or spoken unasked, even if the event loop has yet to notice."""
        assert self.transport is not None
        with Selector() as selector:
            selector.register(self.transport.get_extra_info("socket").fileno(), selectors.EVENT_READ)
            return self.should_close or bool(selector.select(0))

    def _fail_body(self, error: BaseException) -> None:
        if self._payload is not None and not self._payload.is_eof():
            self._payload.set_exception(error)


class Connector(aiohttp.TCPConnector):
    """Its idle connections count against `slots`, which closes the oldest when descriptors run short."""

    def __init__(
        self, tls: ssl.SSLContext, slots: Slots, proxied: bool, keep_alive_seconds: float, *, caches_names: bool = False
    ) -> None:
        """With `keep_alive_seconds` of 0, each connection serves one request.

        `caches_names` keeps the upstream's addresses for 10 s, for a caller that opens many connections at once.
        """

        def open_socket(address: AddrInfoType) -> socket.socket:
            slots.close_excess_idle()
            return socket.socket(*address[:3])

        super().__init__(
            limit=0,  # The caller limits its requests.
            keepalive_timeout=keep_alive_seconds,
            resolver=aiohttp.ThreadedResolver(),  # the system's, which also knows the names of a VPN or of mDNS
            use_dns_cache=caches_names,
            socket_factory=open_socket,
        )
        # aiohttp has no public way to choose the class of its connections.
        self._factory = partial(cast(Callable[..., ResponseHandler], _Connection), slots.idle)
        self._tls, self._proxied, self._keep_alive = tls, proxied, keep_alive_seconds > 0

    async def connect(
        self, req: aiohttp.ClientRequest, traces: list[Any], timeout: aiohttp.ClientTimeout
    ) -> aiohttp.connector.Connection:
        while True:
            acquired = await super().connect(req, traces, timeout)
            connection = acquired.protocol
            assert isinstance(connection, _Connection)
            connection.mark_busy()
            if not (connection.was_used and connection.has_unread_input()):
                break
            connection.abort()
            acquired.close()
        connection.was_used = True
        if not self._keep_alive:
            connection.force_close()
        acquired.add_callback(connection.mark_idle)
        return acquired

    def _get_ssl_context(self, req: aiohttp.ClientRequest) -> ssl.SSLContext | None:
        """A source's `ca_file` is for its upstream, but aiohttp would verify an https:// proxy with it too."""
        if not req.is_ssl():
            return None
        is_to_proxy = self._proxied and req.proxy is None
        return proxy_tls_context() if is_to_proxy else self._tls
