"""One source: the Nektir simulator, the changes that it publishes, and a front that can spoil its replies."""

import asyncio
import itertools
import random
import time
from collections import Counter

import httpx
from aiohttp import web

from refetch.demo.nektir import Nektir
from tests.campaign.traps import GARBAGE, Traps, spoiled

_BUSY_IDS = 300
# Stores are rare, so that a subscriber can follow them one callback at a time.
_TYPES = ["product"] * 240 + ["inventory"] * 159 + ["store"]


class Feed:
    garbage = list(GARBAGE)

    def __init__(self, name, seed, checker):
        self.name, self._checker = name, checker
        self._random = random.Random(f"{seed} {name}")
        self.nektir = Nektir(seed=self._random.getrandbits(32))
        self.traps = Traps()
        self.is_answering = asyncio.Event()  # While it is clear, requests hang.
        self.is_answering.set()
        self.refusals = Counter()  # by error code
        self.sightings = {}  # how often each of these ids has been served
        self._numbers = itertools.count()
        self._simulator = httpx.ASGITransport(self.nektir.app)

    def publish(self, count):
        """A later change would hide a loss, so every other event is the only one that its resource ever has."""
        for _ in range(count // 2):
            self.publish_once()
            type, id = self._random.choice(_TYPES), f"busy-{self._random.randrange(_BUSY_IDS)}"
            if type == "product":  # these are the baselines' rows
                self.nektir.put_product(id, price=self._random.random())
            else:
                self.nektir.publish(type, id)
            self._checker.published(self.name, type, id, time.time())

    def publish_once(self):
        type, id = self._random.choice(_TYPES), f"once-{self.name}-{next(self._numbers):08d}"
        self.nektir.publish(type, id)
        self._checker.published(self.name, type, id, time.time())
        return id

    async def answer(self, request):
        await self.is_answering.wait()
        trap = None
        if request.path.endswith("/sync"):
            trap = self.traps.spring(but=None if "cursor" in request.query else "expired cursor")
        if trap == "expired cursor":
            self.nektir.expire_cursors()
        elif trap == "503":
            self.nektir.fail_next(1, retry_after=0.5)

        reply = await self._simulator.handle_async_request(httpx.Request("GET", str(request.url)))
        body = await reply.aread()
        if reply.is_error:
            self.refusals[reply.json()["error"]["code"]] += 1
        if trap == "reset" or trap in GARBAGE:
            return spoiled(trap, request, reply.status_code, body)
        for id in self.sightings:
            self.sightings[id] += body.count(id.encode())
        headers = {name: reply.headers[name] for name in ("content-type", "retry-after") if name in reply.headers}
        return web.Response(status=reply.status_code, body=body, headers=headers)
