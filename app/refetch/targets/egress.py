"""Ways out under the address policy: HTTP, directly or through REFETCH_CALLBACK_PROXY, and plain sockets.

What can't be done raises an OSError whose `strerror` is fit to be shown.
"""

import asyncio
import copy
import os
import socket
import ssl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from http.client import responses
from ipaddress import ip_address

import aiohappyeyeballs
import aiohttp
from aiohttp.abc import AbstractResolver

from refetch.clock import Clock
from refetch.core.addresses import Network
from refetch.core.errors import InvalidError
from refetch.core.redaction import url_secrets
from refetch.loops import cancel
from refetch.targets.connection import Connection, Pool, UnansweredError
from refetch.targets.idle import IdleConnections
from refetch.targets.policy import AddressPolicy, AddressRefusedError
from refetch.targets.response import Response
from refetch.targets.route import Origin, Route, route_to

_NEXT_ADDRESS_SECONDS = 0.25  # RFC 8305: an address that is silent for this long is raced by the next
_LOOKUP_KEPT_SECONDS = 10


class Egress:
    """Speaks HTTP/1.1 itself. A general client costs more for each request than all the rest of a callback."""

    def __init__(
        self, allowed: Sequence[Network], proxy: str | None, clock: Clock, resolver: AbstractResolver | None = None
    ) -> None:
        # c-ares, because names that hang would use up the threads that `getaddrinfo` runs in.
        self._resolver = resolver or aiohttp.AsyncResolver()
        self.policy, self._proxy = AddressPolicy(allowed, self._resolver, clock), route_to(proxy) if proxy else None
        self.credentials = url_secrets(proxy) if proxy else []  # a proxy's error page may echo them
        self.idle, self._pool = IdleConnections(), Pool()
        self._loop = asyncio.get_running_loop()
        self._lookups: dict[str, asyncio.Task[list[str]]] = {}

    async def close(self) -> None:
        self._pool.close()
        await self.idle.close()
        await cancel(*self._lookups.values())
        await self._resolver.close()

    def allowing(self, networks: Sequence[Network]) -> "Egress":
        """For checking URLs against a policy that is not yet in force."""
        other = copy.copy(self)
        other.policy = copy.copy(self.policy)
        other.policy.allowed = networks
        return other

    async def check_url(self, url: str) -> None:
        """For registration. A name that doesn't resolve yet is accepted, and checked whenever it is used."""
        try:
            host = route_to(url).origin.host
        except ValueError:
            raise InvalidError("url: is not a valid URL.") from None
        refusal = self.policy.refusal_if_proxied if self._proxy else self.policy.refusal_if_direct
        if problem := await refusal(host):
            raise InvalidError(f"url: {problem}.")

    async def check_dial(self, host: str) -> None:
        """As `check_url`, for a host that `dial` will be given."""
        try:
            await self.policy.dialable(host, self._proxy is not None)
        except AddressRefusedError as problem:
            raise InvalidError(f"url: {problem.strerror}.") from None

    async def dial(self, host: str, port: int) -> socket.socket:
        """Never through the proxy."""
        addresses = await self.policy.dialable(host, self._proxy is not None)
        return await _connect(host, port, addresses, self.policy.open_socket)

    @cached_property
    def tls(self) -> ssl.SSLContext:
        """For a dialled socket. Kept, since reading the system's certificates blocks."""
        return ssl.create_default_context()

    @cached_property
    def _https(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        context.set_alpn_protocols(["http/1.1"])
        return context

    async def request(
        self, method: str, url: str, headers: Mapping[str, str], data: bytes, seconds: float
    ) -> tuple[Connection, Response]:
        """The answer with its body unread, or TimeoutError. The caller must `release` the connection."""
        route, deadline = route_to(url), self._loop.time() + seconds
        if self._proxy and (problem := await self.policy.refusal_if_proxied(route.origin.host)):
            raise AddressRefusedError(problem)
        request, allowed = route.request(method, headers, data, self._proxy), self.policy.allowed
        if connection := self._pool.take(route.origin, allowed):  # a busy one would otherwise outlive a reload
            try:
                return connection, await connection.ask(request, deadline)
            except UnansweredError:
                if method == "POST":  # the others are safe to repeat, and a server may close an idle one as we send
                    raise
        async with asyncio.timeout_at(deadline):
            connection = await self._open(route, deadline)
        connection.permit = allowed
        return connection, await connection.ask(request, deadline)

    def release(self, url: str, connection: Connection) -> None:
        if connection.finish():
            self._pool.keep(route_to(url).origin, connection)
        else:
            connection.abort()

    async def _open(self, route: Route, deadline: float) -> Connection:
        if self._proxy is None:
            return await self._open_to(route.origin, self.policy.open_socket)
        with _about_the_proxy():
            connection = await self._open_to(self._proxy.origin, None)  # the operator's choice, so at any address
        if not route.origin.tls:
            return connection
        with _about_the_proxy():
            status = (await connection.ask(route.tunnel_request(self._proxy), deadline)).status
            connection.finish()
            if status != 200:
                connection.abort()
                raise OSError(0, f"the proxy answered {status} ({responses.get(status, 'unknown')})")
        await self._secure(connection, route.origin)
        return connection

    async def _open_to(self, origin: Origin, opener: aiohappyeyeballs.SocketFactoryType | None) -> Connection:
        opened = await _connect(origin.host, origin.port, await self._addresses(origin.host), opener)
        _, connection = await self._loop.create_connection(Connection, sock=opened)
        if origin.tls:
            await self._secure(connection, origin)
        return connection

    async def _secure(self, connection: Connection, origin: Origin) -> None:
        try:
            await connection.start_tls(self._https, origin.host.rstrip("."))
        except OSError as problem:
            reason = str(problem) or "the server closed the connection"
            raise OSError(0, f"TLS with {origin.host} failed: {reason}") from None

    async def _addresses(self, host: str) -> list[str]:
        """Subscribers on one host share a lookup."""
        with suppress(ValueError):
            return [str(ip_address(host))]
        if host not in self._lookups:
            self._lookups[host] = asyncio.create_task(self._look_up(host))
        return await asyncio.shield(self._lookups[host])

    async def _look_up(self, host: str) -> list[str]:
        addresses = []
        try:
            with suppress(OSError, UnicodeError):
                addresses = [found["host"] for found in await self._resolver.resolve(host, 0, socket.AF_UNSPEC)]
            return addresses
        finally:
            if addresses:
                self._loop.call_later(_LOOKUP_KEPT_SECONDS, self._lookups.pop, host)
            else:
                del self._lookups[host]


async def _connect(
    host: str, port: int, addresses: Sequence[str], opener: aiohappyeyeballs.SocketFactoryType | None
) -> socket.socket:
    if not addresses:
        raise OSError(0, f"the name {host} does not resolve")
    choices = [
        (socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_STREAM, 0, "", (address, port))
        for address in addresses
    ]
    try:
        return await aiohappyeyeballs.start_connection(
            choices, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS, socket_factory=opener
        )
    except AddressRefusedError:
        raise
    except OSError as problem:
        reason = os.strerror(problem.errno) if problem.errno else problem.strerror or problem
        raise OSError(0, f"can't connect to {host}:{port}: {reason}") from None


@contextmanager
def _about_the_proxy() -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise
    except OSError as problem:
        raise OSError(0, f"REFETCH_CALLBACK_PROXY: {problem.strerror}") from None
