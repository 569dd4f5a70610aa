"""A campaign that checks what readers see: caches are read constantly, from a slow origin, while the faults run."""

import asyncio
import json
import math
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from random import Random
from unittest.mock import patch
from urllib.parse import urlsplit

import httpx

from refetch.core.times import rfc3339
from tests.campaign import caches, campaign, proxy_caches
from tests.campaign.balancer import Balancer
from tests.campaign.checker import seconds
from tests.campaign.faults import Faults
from tests.campaign.node_caches import node_clients
from tests.campaign.origin import Origin
from tests.campaign.subscribers import SOURCES
from tests.campaign.traps import serve
from tests.support.docs import code_block
from tests.support.process import eventually
from tests.support.redis import RedisServer
from tests.support.servers import varnish

# These befall callbacks and drawn upstreams, on which no cache here depends.
_ELSEWHERE = {"subscriber_hang", "subscriber_failure", "overtaken_failure", "lost_answer", "upstream_outage"}
# One round's faults: those that stand between a change and a cache.
DECK = {
    **{kind: count for kind, count in campaign.DECK.items() if kind not in _ELSEWHERE},
    "cut_streams": 3,
    "cut_purges": 2,
    "redis_restart": 2,
    "clock_step": 1,
    "clock_step_in_outage": 1,
}
SLOW = ["freeze_past_lease"]
SABOTAGES = ["no_repeat", "keep_overtaken", "no_inherited_tags", "deaf_proxy"]

REPEAT_SECONDS = 4  # above the origin's slowest load, as the manual asks
MAX_STALENESS = 3
_DELIVERY_SECONDS = 2  # for a repeat that is due to arrive. Nothing expires, so waiting mends no lost one
_PATIENCE_SECONDS = 90  # longer than the relay's longest backoff
_TICK_SECONDS = 0.1
_READS_A_TICK = 10
_NEW_ITEMS = 30
_MOST_READS_IN_FLIGHT = 100


class Readers:
    """A stage, with caches that are read while events flow and are compared with the origin at each quiet point."""

    def __init__(self, stage, seed):
        self._stage, self._random = stage, Random(f"readers {seed}")
        self.origin = Origin(stage.feeds, seed, stage.checker)
        self.caches, self.sent_to = [], []
        self.streams = self.purges = self.redis = None

    def __getattr__(self, name):
        return getattr(self._stage, name)

    @asynccontextmanager
    async def flowing(self, rate):
        self.origin.begin_round()
        async with self._stage.flowing(rate), asyncio.TaskGroup() as group:
            writer = group.create_task(self.origin.write(group))
            yield
            writer.cancel()

    async def keep_reading(self, cache):
        """Starts reads at a steady pace, whether or not earlier ones have ended. Half are of new items."""
        in_flight = set()
        async with asyncio.TaskGroup() as group:
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                for items in self.origin.items[-_NEW_ITEMS:], self.origin.items:
                    room = _MOST_READS_IN_FLIGHT - len(in_flight)
                    for item in self._random.sample(items, min(len(items), room, _READS_A_TICK // 2)):
                        in_flight.add(read := group.create_task(self._read(cache, item)))
                        read.add_done_callback(in_flight.remove)

    async def _read(self, cache, item):
        began = time.monotonic()
        version, loaded_at = await cache.read(item)
        counts, staleness = self.checker.counts, item.staleness(version, began)
        counts[f"{cache.name}: reads"] += 1
        stalest = f"{cache.name}: stalest read, ms"
        counts[stalest] = max(counts[stalest], round(staleness * 1000))
        if began - loaded_at > cache.max_staleness:  # which a TTL cache would have had to load again
            counts[f"{cache.name}: reads vouched for"] += 1
        if staleness > cache.max_staleness:
            when = rfc3339(time.time() - (time.monotonic() - began))  # to find it in the relays' logs
            detail = f"{item.id} of {item.source}, by {staleness:.3f} s at {when}"
            self.checker.violation(f"stale_read, {cache.name}", detail)
        return version, loaded_at

    async def quiet_point(self):
        await self._stage.quiet_point()
        if self.checker.violations.keys() & {"stalled", "dead_worker"}:
            return
        now = time.time()

        async def have_been_told():
            for id in self.sent_to:
                shown = await self.relays[0].call("GET", f"/v1/subscriptions/{id}")
                if shown["state"] != "active" or not shown["fresh_as_of"] or seconds(shown["fresh_as_of"]) < now:
                    return False
            return all(cache.is_connected() for cache in self.caches)

        try:
            await eventually(have_been_told, _PATIENCE_SECONDS, 2 * _TICK_SECONDS)
        except TimeoutError as error:
            self.checker.violation("stalled", error)
            return
        await asyncio.sleep(REPEAT_SECONDS)
        await asyncio.gather(*(self._compare(cache) for cache in self.caches))

    async def _compare(self, cache):
        async def wrong_among(items):
            values = await asyncio.gather(*(self._read(cache, item) for item in items))
            return {item: value for item, value in zip(items, values, strict=True) if value[0] != len(item.replaced)}

        async def are_right():
            nonlocal wrong
            return not (wrong := await wrong_among(list(wrong)))

        wrong = await wrong_among(self.origin.items)
        self.checker.counts[f"{cache.name}: compared at rest"] += len(self.origin.items)
        self.checker.counts[f"{cache.name}: needed a second look"] += len(wrong)
        with suppress(TimeoutError):
            await eventually(are_right, _DELIVERY_SECONDS, _TICK_SECONDS)
        for item, (version, _) in wrong.items():
            detail = f"{item.id} of {item.source} is at version {version}, and not {len(item.replaced)}"
            self.checker.violation(f"wrong_at_rest, {cache.name}", detail)


class ReaderFaults(Faults):
    async def cut_streams(self, random):
        """Often for longer than `max_staleness`. Each client comes back to any replica."""
        async with self._alone_with(self._stage.streams) as balancer:
            return await balancer.cut(random.uniform(0.5, 1.5) * MAX_STALENESS)

    async def clock_step(self, random):
        async with self._alone_with(self._stage.clock):
            return await self._step_and_return(random, random.uniform(1, 2))

    async def clock_step_in_outage(self, random):
        """No feed answers for longer than `max_staleness`, and the clock steps while the clients are cut off.

        They come back to a `fresh_as_of` from before the step, and to no news of the changes since.
        """
        async with self._alone_with(self._stage.clock), self._alone_with(self._stage.streams) as balancer:
            for feed in self._stage.feeds:
                feed.is_answering.clear()
            seen = await asyncio.gather(balancer.cut(0.3), self._step_and_return(random, 1.5 * MAX_STALENESS))
            for feed in self._stage.feeds:
                feed.is_answering.set()
            return all(seen)

    async def _step_and_return(self, random, hold_seconds):
        """Steps back or forward by more than `max_staleness`, and later the other way. Returns whether both showed."""
        clock = self._stage.clock
        clock.step_to(random.choice([-1, 1]) * random.uniform(1.5, 2) * MAX_STALENESS)
        stepped, _ = await asyncio.gather(self._stream_shows_offset(), asyncio.sleep(hold_seconds))
        clock.step_to(0)
        return stepped and await self._stream_shows_offset()

    async def _stream_shows_offset(self):
        """Whether some relay dates a new stream's first event by the clock as it is now set."""
        for relay in self._stage.relays:
            with suppress(httpx.TransportError):
                async with relay.api.stream("GET", "/v1/subscriptions/once/stream", timeout=1) as response:
                    async for line in response.aiter_lines():
                        if line.startswith("data:"):
                            offset = seconds(json.loads(line.removeprefix("data:"))["timestamp"]) - time.time()
                            if abs(offset - self._stage.clock.offset) < 1:
                                return True
                            break
        return False

    async def cut_purges(self, random):
        async with self._alone_with(self._stage.purges) as balancer:
            return await balancer.cut(random.uniform(0.5, 2))

    async def redis_restart(self, random):
        """It comes back with the keys that it had, so whatever it missed is still owed."""
        async with self._alone_with(self._stage.redis) as server:
            client = server.client(retry=None)
            before = client.info()["run_id"]
            await asyncio.to_thread(client.shutdown, save=True)
            await asyncio.to_thread(server.stop)
            await asyncio.sleep(random.uniform(0.5, 2))
            await asyncio.to_thread(server.start)
            return client.info()["run_id"] != before


@asynccontextmanager
async def open_readers(stage, seed, sabotage=None):
    async def subscribe(id, repeat=REPEAT_SECONDS, **fields):
        body = {"id": id, "sources": SOURCES, "repeat_after_seconds": 0 if sabotage == "no_repeat" else repeat}
        return await stage.relays[0].call("POST", "/v1/subscriptions", body | fields)

    async def stream(id, repeat):
        made = await subscribe(id, repeat, target="stream", heartbeat_seconds=0.25)
        return readers.streams.url, id, made["token"]

    readers, random = Readers(stage, seed), Random(f"balancers {seed}")
    origin = readers.origin
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        if sabotage == "keep_overtaken":
            stack.enter_context(patch("refetch_client.invalidations.Invalidations.first_of", lambda *_: math.inf))
        if sabotage == "no_inherited_tags":
            stack.enter_context(patch("refetch_client.entries.Entry.inherit", lambda self, inner: None))
        vcl = code_block("guides/caches.md", "vcl").replace(
            '"3000"', f'"{urlsplit(await enter(serve(origin.answer))).port}"'
        )
        varnish_url = await asyncio.to_thread(stack.enter_context, varnish(vcl))
        readers.redis = stack.enter_context(RedisServer())
        readers.purges = await enter(Balancer([urlsplit(varnish_url).port], random))
        readers.streams = await enter(Balancer([relay.port for relay in stage.relays], random))

        await subscribe("varnish", target="surrogate-keys", url=readers.purges.url)
        await subscribe("redis", target="redis", url=readers.redis.url, redis={"keys": [caches.REDIS_KEY]})
        readers.sent_to = ["varnish", "redis"]
        # The origin doesn't lag, so a client needs no repeat, and one would hide its mistakes.
        once, twice = await stream("once", 0), await stream("twice", REPEAT_SECONDS)
        for cache in (
            caches.async_client("async", origin, *once, max_staleness=MAX_STALENESS),
            caches.threaded_client("threads", origin, *twice, max_staleness=MAX_STALENESS),
            caches.async_client("trusting", origin, *once, max_staleness=86400),  # only the stream keeps it right
            caches.nested_client("nested", origin, *once, max_staleness=MAX_STALENESS, random=Random(f"pages {seed}")),
            caches.late_tagging_client("late tags", origin, *once, max_staleness=MAX_STALENESS),
            caches.cache_aside(origin, readers.redis.url),
            caches.through_varnish(varnish_url),
        ):
            readers.caches.append(await enter(cache))
        readers.caches += await enter(
            node_clients(origin, *once, max_staleness=MAX_STALENESS, random=Random(f"node {seed}"), sabotage=sabotage)
        )
        for name in proxy_caches.ROUTES:
            proxy = proxy_caches.through_proxy(
                name, stage, origin, *once, max_staleness=MAX_STALENESS, sabotage=sabotage
            )
            readers.caches.append(await enter(proxy))
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(readers.keep_reading(cache)) for cache in readers.caches]
            yield readers
            for task in tasks:
                task.cancel()


async def run_readers(stage, seed, events, faults, deck=DECK, slow=SLOW, sabotage=None):
    async with open_readers(stage, seed, sabotage) as readers:
        landed = await campaign.run_campaign(readers, seed, events, faults, deck, slow, injector=ReaderFaults)
    proxy_caches.require_hits(stage.checker)
    return landed
