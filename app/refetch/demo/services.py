"""The demo's parts: a real relay and proxy, the simulated upstream, two subscribers, two caches and a shop."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx

from refetch import main
from refetch.config.file import parse_config
from refetch.config.settings import settings_from
from refetch.core.message.signing import new_secret
from refetch.demo.prices import PriceCache
from refetch.demo.scenario import Scenario
from refetch.demo.shop import PRODUCTS_PATH, Shop
from refetch.demo.subscriber import Subscriber
from refetch.proxy.serve import serving
from refetch.server import http
from refetch.store.db.sqlite import sqlite_url

TTL_SECONDS = 60


@dataclass
class DemoServices:
    url: str
    key: str
    api: httpx.AsyncClient
    scenario: Scenario
    subscribers: dict[str, Subscriber]
    invalidated_cache: PriceCache  # never expires; the healthy subscriber's callbacks invalidate it
    ttl_cache: PriceCache
    shop: Shop

    @property
    def proxied_requests(self) -> int:
        """How many of the shop's requests got past the proxy, as the upstream counts them."""
        return self.scenario.nektir.requests[PRODUCTS_PATH]

    async def status(self) -> Any:
        return (await self.api.get("/v1/status")).raise_for_status().json()


@asynccontextmanager
async def start_services(
    listener: socket.socket, tell: Callable[[str], object], received: Callable[[str, str, dict[str, Any]], object]
) -> AsyncIterator[DemoServices]:
    """Starts everything, and yields once the feed has been read and both subscribers and the proxy are ready.

    `received` is called for each callback with the subscriber's name, the `webhook-id` and the message.
    """
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory(prefix="refetch-demo-"))

        def accept(name: str, key: str, message: dict[str, Any]) -> None:
            if name == "healthy":
                invalidated_cache.apply(message)
            received(name, key, message)

        subscribers = {name: Subscriber(new_secret(), partial(accept, name), tell) for name in ("healthy", "flaky")}
        hooks = {
            name: await stack.enter_async_context(subscriber.serving(stack.enter_context(http.listen(0))))
            for name, subscriber in subscribers.items()
        }
        scenario = Scenario(subscribers["flaky"], tell)
        invalidated_cache = PriceCache(scenario.prices.__getitem__)
        ttl_cache = PriceCache(scenario.prices.__getitem__, TTL_SECONDS)
        upstream = await stack.enter_async_context(serving_app(scenario.nektir.app))

        url, key = _url(listener), secrets.token_urlsafe(12)
        environment = {
            "REFETCH_API_KEY": key,
            "REFETCH_URL": url,
            "REFETCH_DATABASE_URL": sqlite_url(Path(folder, "refetch.db")),
            "REFETCH_ALLOW_NETWORKS": "127.0.0.0/8",
            "SHOP_PROXY_TOKEN": secrets.token_hex(16),
        }
        source = {"kind": "nektir-updates", "url": upstream, "poll_seconds": 0.5}
        proxy = {"sources": ["catalog"], "token_env": "SHOP_PROXY_TOKEN", "paths": [PRODUCTS_PATH]}
        config = parse_config({"sources": {"catalog": source}, "proxies": {"shop": proxy}})
        settings, proxy_listener = settings_from(environment), stack.enter_context(http.listen(0))
        stop = asyncio.Event()
        relay = asyncio.create_task(main.serve(settings, config, listener, stop))
        stack.push_async_callback(asyncio.gather, relay)
        stack.callback(stop.set)

        api = httpx.AsyncClient(base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=30, trust_env=False)
        shops_api = httpx.AsyncClient(base_url=_url(proxy_listener), timeout=30, trust_env=False)
        shop = Shop(await stack.enter_async_context(shops_api), scenario.prices)
        services = DemoServices(
            url, key, await stack.enter_async_context(api), scenario, subscribers, invalidated_cache, ttl_cache, shop
        )
        # Subscribing any sooner would make the first callback a `source_started` resync.
        while (await services.status())["sources"][0]["state"] == "starting":
            await asyncio.sleep(0.05)
        for name, subscriber in subscribers.items():
            body = {"id": name, "url": hooks[name], "secret": subscriber.secret}
            (await api.post("/v1/subscriptions", json=body)).raise_for_status()
        await stack.enter_async_context(serving("shop", config, settings, proxy_listener))
        yield services


@asynccontextmanager
async def serving_app(app: object) -> AsyncIterator[str]:
    with http.listen(0) as listener:
        server = http.Server(app)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield _url(listener)
        finally:
            server.should_exit = True
            await serving


def _url(listener: socket.socket) -> str:
    return f"http://127.0.0.1:{listener.getsockname()[1]}"
