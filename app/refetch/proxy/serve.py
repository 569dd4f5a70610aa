"""Builds a proxy from its table in the config, and serves it until it is told to stop."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

import structlog
from starlette.types import Scope

from refetch._client.clock import HOST_CLOCK, Clock
from refetch._client.relay import Relay
from refetch.config.file import Config, check_token
from refetch.config.forward_proxy import proxy_for
from refetch.config.proxy import Proxied
from refetch.config.settings import Settings
from refetch.core.errors import SetupError
from refetch.core.spelling import suggest
from refetch.net.descriptors import ProxyBudget, raise_open_file_limit
from refetch.net.incoming import IncomingConnections, RequestKind
from refetch.proxy import own_routes
from refetch.proxy.app import Proxy
from refetch.proxy.cache import Cache
from refetch.proxy.fetch_limit import FetchLimit
from refetch.proxy.headers import KeyRules
from refetch.proxy.store import ReplyStore
from refetch.proxy.upstream import Buffers, Upstream
from refetch.server.http import Server
from refetch.upstream.tls import tls_context

log = structlog.get_logger()

_IDLE_SECONDS = 100  # longer than HTTP clients keep a connection, so that none is closed as a request is sent on it
_STOP_SECONDS = 8
# Shares of `max_megabytes`. The other half is for what the allocator can't reuse, and for the connections: one that
# is passing on a large reply can hold about a megabyte.
_ENTRIES, _BUFFERS, _LARGEST_BODY = 7 / 16, 1 / 16, 1 / 32
_MEGABYTES_PER_FETCH, _LEAST_FETCHES = 4, 4


class Serving(NamedTuple):
    proxy: Proxy
    ended: asyncio.Task[None]


@asynccontextmanager
async def serving(
    name: str, config: Config, settings: Settings, listener: socket.socket, clock: Clock = HOST_CLOCK
) -> AsyncIterator[Serving]:
    """Serves the proxy on `listener` for as long as the `with` block lasts. Requests in flight then get time to end."""
    if name not in config.proxies:
        hint = suggest(name, list(config.proxies)) if config.proxies else f"Add a [proxies.{name}] table"
        raise SetupError(f'{settings.config_file}: there is no proxy "{name}". {hint}')
    table, budget = config.proxies[name], ProxyBudget.of(raise_open_file_limit())
    proxied, max_bytes = Proxied.of(table, config.sources), table.max_megabytes * 2**20
    token = settings.secret(table.token_env, f"{settings.config_file}: proxies.{name}.token_env", check_token)
    store = ReplyStore(
        clock,
        max_staleness=table.max_staleness_seconds,
        max_age=table.max_age_seconds,
        max_bytes=int(max_bytes * _ENTRIES),
    )
    cache = Cache(_relay(settings.url, name, token), store, table.sources)
    buffers = Buffers(int(max_bytes * _LARGEST_BODY), int(max_bytes * _BUFFERS))
    upstream = Upstream(proxied.origin, _tls(proxied), proxy_for(proxied.origin), table.timeout_seconds, buffers)
    rules = KeyRules.of(table.ignore_headers, () if proxied.takes_login_in_query else proxied.login_headers)
    fetches = FetchLimit(max(int(table.max_megabytes) // _MEGABYTES_PER_FETCH, _LEAST_FETCHES), table.timeout_seconds)
    proxy = Proxy(proxied, rules, cache, upstream, fetches, budget.waiting)
    try:
        await _follow(cache)
        server = proxy_server(proxy, budget.incoming)
        ended = asyncio.create_task(server.serve([listener]))
        host, port = listener.getsockname()[:2]
        paths = [path.text for path in proxied.paths]
        log.info("proxying", host=host, port=port, upstream=proxied.origin, stored_paths=paths, open_files=budget.limit)
        try:
            yield Serving(proxy, ended)
        finally:
            server.should_exit = True
            await ended
    finally:
        await proxy.audit.close()
        await upstream.close()
        await asyncio.to_thread(cache.reader.stop)


def proxy_server(app: object, most_connections: int) -> Server:
    return Server(
        app,
        IncomingConnections(most_connections),
        _request_kind,
        adds_headers=False,  # The upstream's own are passed on.
        idle_seconds=_IDLE_SECONDS,
        stop_seconds=_STOP_SECONDS,
    )


def _request_kind(scope: Scope) -> RequestKind:
    return "probe" if scope["path"].startswith(own_routes.PREFIX) else "ordinary"


def _relay(url: str, name: str, token: str) -> Relay:
    try:
        return Relay(url, name, token, None)
    except ValueError as error:
        raise SetupError(f"REFETCH_URL (in the environment or .env): {error}") from None


def _tls(proxied: Proxied) -> ssl.SSLContext:
    try:
        return tls_context(proxied.ca_file)
    except OSError as error:
        raise SetupError(f"{proxied.ca_file}: can't load PEM certificates from it: {error}") from None


async def _follow(cache: Cache) -> None:
    """Starts reading the stream. A relay that is down is no reason to stop, but one that refuses the token is."""
    reader = cache.reader
    reader.start()
    await asyncio.wait([asyncio.wrap_future(reader.tried)], timeout=reader.patience())
    if reader.refusal:
        raise SetupError(f"{reader.refusal} If this proxy's table is new or has changed, run `refetch reload` first")
    if cache.problem and not reader.problem:  # The reader logs its own.
        log.error("not caching", error=cache.problem)
