"""The slow origin that caches load from. It knows when each version was replaced, and so how stale a read was."""

import asyncio
import itertools
import time
from dataclasses import dataclass, field
from random import Random
from urllib.parse import quote

from aiohttp import web

from tests.campaign.feed import Feed

TYPE = "product"
_LOAD_SECONDS = (0.2, 0.8)
_LINGER_SECONDS = 2  # after a change, so that even a busy relay announces it first
_ITEMS_A_SECOND = 10
_CHANGING_SECONDS = 2


@dataclass(eq=False)
class Item:
    feed: Feed
    id: str
    replaced: list = field(default_factory=list)  # when each version was, so its length is the present version

    @property
    def source(self):
        return self.feed.name

    def staleness(self, version, at):
        return max(0.0, at - self.replaced[version]) if version < len(self.replaced) else 0.0


class Origin:
    def __init__(self, feeds, seed, checker):
        self._feeds, self._random, self._checker = feeds, Random(f"origin {seed}"), checker
        self._numbers = itertools.count()
        self.by_id = {}
        self.items = []  # this round's and some of the last one's, oldest first

    def begin_round(self):
        """Changes items that every cache holds. A gap that follows at once leaves only its resync to tell of them."""
        self.items = self.items[-4 * _ITEMS_A_SECOND :]
        for item in self.items[::2]:
            self._change(item)

    async def write(self, group):
        """A later change would hide a wrong entry, so an item changes once or twice while it is new, and then never."""
        while True:
            item = Item(self._random.choice(self._feeds), f"item:{next(self._numbers)} é")
            self.items.append(self.by_id.setdefault(item.id, item))
            for _ in range(self._random.randint(1, 2)):
                group.create_task(self._change_after(self._random.uniform(0, _CHANGING_SECONDS), item))
            await asyncio.sleep(1 / _ITEMS_A_SECOND)

    async def _change_after(self, seconds, item):
        await asyncio.sleep(seconds)
        self._change(item)

    def _change(self, item):
        item.feed.nektir.publish(TYPE, item.id)
        item.replaced.append(time.monotonic())
        self._checker.published(item.source, TYPE, item.id, time.time())
        self._checker.counts["origin: changes"] += 1

    async def load(self, item, cache):
        """The version, and when it was read. It reads first and answers late, so a change can overtake it."""
        version, at = len(item.replaced), time.monotonic()
        await asyncio.sleep(self._random.uniform(*_LOAD_SECONDS))
        if version < len(item.replaced) and self._random.random() < 0.5:
            await asyncio.sleep(item.replaced[version] + _LINGER_SECONDS - time.monotonic())
        self._checker.counts[f"{cache}: loads"] += 1
        self._checker.counts[f"{cache}: loads overtaken"] += version < len(item.replaced)
        return version, at

    async def answer(self, request):
        """As Varnish's back end."""
        item = self.by_id[request.query["id"]]
        tags = f"{item.source} {item.source}:{TYPE}:id:{quote(item.id, safe='')}"
        headers = {"xkey": tags, "Cache-Control": "max-age=86400"}
        return web.json_response(await self.load(item, "varnish"), headers=headers)
