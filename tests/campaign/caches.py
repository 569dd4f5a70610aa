"""The caches that readers use. None expires by itself. Each gives a version, and when the origin read it."""

import asyncio
import json
import math
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple

import aiohttp
import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from refetch_client import AsyncCache, Cache, resource_tag, source_tag
from tests.campaign.origin import TYPE

REDIS_KEY = "shop:{source}:{type}:{id}"


class ReadersCache(NamedTuple):
    name: str
    read: Callable[..., Awaitable]
    max_staleness: float = math.inf  # what it promises of every read
    is_connected: Callable[[], bool] = lambda: True


@asynccontextmanager
async def async_client(name, origin, *subscription, max_staleness):
    def read(item):
        return cache.get(item.source, TYPE, item.id, load=partial(origin.load, item, name))

    async with AsyncCache(*subscription, max_staleness=max_staleness) as cache:
        yield ReadersCache(name, read, max_staleness, lambda: cache.problem is None)


@asynccontextmanager
async def nested_client(name, origin, *subscription, max_staleness, random):
    """Pages that have their item's tag only through a nested `get`. Some items are read first, so that it hits."""

    def get_item(item):
        return cache.get(item.source, TYPE, item.id, load=partial(origin.load, item, name))

    async def read(item):
        if random.random() < 0.3:
            await get_item(item)
        return await cache.get_tagged(item.id, [source_tag(item.source)], load=partial(get_item, item))

    async with AsyncCache(*subscription, max_staleness=max_staleness) as cache:
        yield ReadersCache(name, read, max_staleness, lambda: cache.problem is None)


@asynccontextmanager
async def late_tagging_client(name, origin, *subscription, max_staleness):
    """Values that learn their item's tag only once the origin has answered, which is often after its change."""

    async def load(item):
        value = await origin.load(item, name)
        cache.depends_on(resource_tag(item.source, TYPE, item.id))
        return value

    def read(item):
        return cache.get_tagged(item.id, [source_tag(item.source)], load=partial(load, item))

    async with AsyncCache(*subscription, max_staleness=max_staleness) as cache:
        yield ReadersCache(name, read, max_staleness, lambda: cache.problem is None)


@asynccontextmanager
async def threaded_client(name, origin, *subscription, max_staleness):
    def get(item):
        def load():
            return asyncio.run_coroutine_threadsafe(origin.load(item, name), loop).result()

        return cache.get(item.source, TYPE, item.id, load=load)

    loop, threads = asyncio.get_running_loop(), ThreadPoolExecutor(64)
    cache = Cache(*subscription, max_staleness=max_staleness)
    try:
        await asyncio.to_thread(cache.__enter__)
        yield ReadersCache(name, partial(loop.run_in_executor, threads, get), max_staleness, lambda: not cache.problem)
    finally:
        await asyncio.to_thread(threads.shutdown, cancel_futures=True)
        await asyncio.to_thread(cache.close)


@asynccontextmanager
async def cache_aside(origin, url):
    """Redis, as most services use it: on a miss, load and store, with no lock."""

    async def read(item):
        key = REDIS_KEY.format(source=item.source, type=TYPE, id=item.id)
        with suppress(redis.ConnectionError):
            if held := await client.get(key):
                return json.loads(held)
        value = await origin.load(item, "redis")
        with suppress(redis.ConnectionError):
            await client.set(key, json.dumps(value))
        return value

    # A store that was retried could come later than the repeat allows for.
    async with redis.asyncio.Redis.from_url(url, retry=Retry(NoBackoff(), 0), max_connections=2000) as client:
        yield ReadersCache("redis", read)


@asynccontextmanager
async def through_varnish(url):
    async def read(item):
        async with session.get(url, params={"id": item.id}) as response:
            return await response.json()

    async with aiohttp.ClientSession(raise_for_status=True) as session:
        yield ReadersCache("varnish", read)
