"""Outgoing connections to subscribers: HTTP, directly or through REFETCH_CALLBACK_PROXY, and plain sockets."""

import copy
import os
import socket
import ssl
from collections.abc import Awaitable, Mapping, Sequence
from functools import lru_cache, partial
from typing import TypeVar

import aiohappyeyeballs
import aiohttp
from aiohttp.abc import AbstractResolver
from multidict import CIMultiDict

from refetch.clock import Clock
from refetch.core.errors import InvalidError
from refetch.core.security.addresses import Network
from refetch.core.security.redaction import url_secrets
from refetch.net.egress.connector import CURRENT, AttemptSockets, Connector, open_socket
from refetch.net.egress.failures import cannot_connect
from refetch.net.egress.policy import AddressPolicy, AddressRefusedError
from refetch.net.egress.session import plain_session
from refetch.net.egress.urls import destination
from refetch.net.slots import Slot, Slots

T = TypeVar("T")

_NEXT_ADDRESS_SECONDS = 0.25  # RFC 8305: if an address has not connected in this time, the next is tried too.


class Egress:
    """Connects to subscribers, but only at addresses that the address policy allows."""

    def __init__(
        self,
        allowed: Sequence[Network],
        proxy: str | None,
        slots: Slots,
        clock: Clock,
        resolver: AbstractResolver | None = None,
    ) -> None:
        # This resolver uses c-ares, because lookups that hang would use up the threads that `getaddrinfo` runs in.
        self._resolver = resolver or aiohttp.AsyncResolver()
        self.policy, self.slots = AddressPolicy(allowed, self._resolver, clock), slots
        self._proxy = destination(proxy) if proxy else None
        self._proxy_login = {"Proxy-Authorization": self._proxy.login} if self._proxy and self._proxy.login else {}
        self.credentials = url_secrets(proxy) if proxy else []  # a proxy's error page may echo them
        # These are loaded at start-up. If OpenSSL can't open its certificate files, as when descriptors have run out,
        # it reports no error and trusts no server.
        https, self.tls = _tls_contexts(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
        self._session = plain_session(
            connector=Connector(slots, self.policy, self.is_proxied, self._resolver, https),
            proxy=self._proxy and self._proxy.url,
            headers={"User-Agent": "Refetch"},
            skip_auto_headers=["Accept-Encoding", "Content-Type"],
        )

    @property
    def is_proxied(self) -> bool:
        return self._proxy is not None

    async def close(self) -> None:
        self.slots.idle.trim(0)
        await self._session.close()
        await self._resolver.close()

    def allowing(self, networks: Sequence[Network]) -> "Egress":
        """A copy that allows other networks, for checking a new config's URLs before it takes effect."""
        other = copy.copy(self)
        other.policy = copy.copy(self.policy)
        other.policy.allowed = networks
        return other

    async def check_url(self, url: str) -> None:
        """Raises InvalidError if the policy refuses the URL's host.

        A name that doesn't resolve yet is accepted, since every connection is checked too.
        """
        try:
            host = destination(url).host
        except ValueError:
            raise InvalidError("url: is not a valid URL.") from None
        refusal = self.policy.refusal_if_proxied if self._proxy else self.policy.refusal_if_direct
        if problem := await refusal(host):
            raise InvalidError(f"url: {problem}.")

    async def check_dial(self, host: str) -> None:
        """As `check_url`, for a host that `dial` will be given."""
        try:
            await self.policy.dialable(host, self.is_proxied)
        except AddressRefusedError as problem:
            raise InvalidError(f"url: {problem.strerror}.") from None

    def in_slot(self, slot: Slot, attempt: Awaitable[T]) -> Awaitable[T]:
        """Runs a delivery attempt in a connection slot. It raises what `Slots.interruptibly` does.

        `dial` and `request` may only be called from inside such an attempt.
        """
        CURRENT.set(AttemptSockets(slot))
        return self.slots.interruptibly(slot, attempt)

    async def dial(self, host: str, port: int) -> socket.socket:
        """Opens a TCP socket, never through the proxy. Raises an OSError whose `strerror` can be shown to users."""
        choices = [
            (socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_STREAM, 0, "", (address, port))
            for address in await self.policy.dialable(host, self.is_proxied)
        ]
        if not choices:
            raise OSError(0, f"the name {host} does not resolve")
        factory = partial(open_socket, self.slots, self.policy)
        try:
            return await aiohappyeyeballs.start_connection(
                choices, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS, socket_factory=factory
            )
        except OSError as problem:
            raise OSError(0, cannot_connect(host, port, problem)) from None

    async def request(self, method: str, url: str, headers: Mapping[str, str], data: bytes) -> aiohttp.ClientResponse:
        """Returns once the answer's headers have come. Of two headers with one name, the later is sent."""
        target = destination(url)
        fields = CIMultiDict({"Authorization": target.login} if target.login else ())
        for name, value in headers.items():
            fields[name] = value
        if self._proxy:
            if problem := await self.policy.refusal_if_proxied(target.host):
                raise AddressRefusedError(problem)
            # For HTTPS the proxy's login goes only in the CONNECT request, or the subscriber would see it.
            if target.url.scheme == "http":
                fields.update(self._proxy_login)
        return await self._session.request(
            method,
            target.url,
            headers=fields,
            data=data or None,
            allow_redirects=False,
            proxy_headers=self._proxy_login,
        )


@lru_cache(maxsize=1)
def _tls_contexts(*_trusted_from: str | None) -> tuple[ssl.SSLContext, ssl.SSLContext]:
    """One for HTTPS, and one for a socket from `dial`. Loading takes long, so relays in one process share them."""
    https = ssl.create_default_context()
    https.set_alpn_protocols(["http/1.1"])
    return https, ssl.create_default_context()
