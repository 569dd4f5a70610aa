"""Subscribers that hand every message to the checker, and misbehave when a trap tells them to."""

import asyncio
import base64
import itertools
import json
import time
from contextlib import suppress
from random import Random

import httpx
from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

from tests.campaign.overlaps import Overlaps
from tests.campaign.traps import Traps, reset

SOURCES = ["north", "east", "south", "west"]
# So few that their subscriber is parked between most of them.
_RARE_IDS = [f"once-{source}-{number:08d}" for source in SOURCES for number in range(0, 15_000, 25)]
_SHAPES = {
    "plain": {"max_batch": 100},
    "bulk": {"max_batch": 1000, "coalesce_seconds": 0.5, "baselines": True},
    "single": {"max_batch": 1, "resource_types": ["store"]},
    "narrow": {"max_batch": 40, "sources": ["north"]},
    "beating": {"max_batch": 250, "resource_types": ["inventory"], "heartbeat_seconds": 0.5},
    "picky": {"max_batch": 100, "resource_ids": _RARE_IDS},
    "wide": {"max_batch": 8, "sources": ["north", "south"], "heartbeat_seconds": 1},
    "pulling": {"max_batch": 500, "target": "pull"},
}
SUBSCRIPTIONS = {id: {"sources": SOURCES} | spec for id, spec in _SHAPES.items()}
# What `max_in_flight` is drawn from. The first is left at the default, and "wide" always has callbacks to overlap.
_IN_FLIGHT = {"plain": [None], "wide": [3, 4, 8, 16]}
_ANY_IN_FLIGHT = [1, 2, 3, 8, 64]
_HANG_SECONDS = {"hang": 2, "hang past the timeout": 16}
_WORK_SECONDS = [0, 0, 0.002, 0.01, 0.04]  # Uneven, so that answers come out of order.
_OVERTAKING_SECONDS = 0.5


class Subscriber:
    def __init__(self, id, checker, seed, one_relay):
        self.id, self._checker, self._one_relay = id, checker, one_relay
        self.secret = "whsec_" + base64.b64encode(id.encode().ljust(32, b".")).decode()
        self.traps = Traps()
        self.overtaking_traps = Traps()  # These spring only on a callback that a later one's answer has overtaken.
        self._seed, self._random = seed, Random(f"answers {seed} {id}")
        self._overlaps = {}  # of the subscription that follows each source

    def draw_max_in_flight(self, subscription, sources):
        """Draws the setting for one of this subscriber's subscriptions, and from then on holds the relay to it."""
        drawn = Random(f"in flight {self._seed} {subscription}").choice(_IN_FLIGHT.get(subscription, _ANY_IN_FLIGHT))
        self._overlaps |= dict.fromkeys(sources, Overlaps(subscription, drawn or 1, self._checker, self._one_relay))
        self._checker.counts[f"subscriptions with {'one' if drawn in (None, 1) else 'several'} in flight"] += 1
        return drawn

    async def answer(self, request):
        try:
            body = await request.read()
            Webhook(self.secret).verify(body, dict(request.headers))
        except ConnectionError:  # the sender was killed in mid-request
            return reset(request)
        except WebhookVerificationError as error:
            self._checker.violation("bad_signature", f"{self.id}: {error}")
            return web.Response(status=401)
        at, overlaps = time.time(), self._overlaps[json.loads(body)["data"]["source"]]
        with overlaps.answering(request, body) as callback:
            # The checker hears of a message only after this, so it sees a `fresh_as_of` that did not wait its turn.
            trap = await self._work(callback) if overlaps.max_in_flight > 1 else None
            trap = await self._take(request.headers["webhook-id"], body, at, trap)
        if trap in (None, "fail"):
            return web.Response(status=500 if trap else 204)
        return reset(request)

    async def pull(self, relays):
        """Asks each replica in turn, as a load balancer would, and moves on from one that is down or frozen."""
        path = f"/v1/subscriptions/{self.id}"
        for relay in itertools.cycle(relays):
            with suppress(httpx.TransportError):
                while (reply := await relay.api.get(f"{path}/next?wait=0.5", timeout=3)).status_code == 200:
                    key, message = reply.json()["id"], reply.json()["message"]
                    if await self._take(key, json.dumps(message).encode(), time.time()) is not None:
                        break
                    await relay.api.post(f"{path}/ack", json={"id": key}, timeout=3)
            await asyncio.sleep(0.05)

    async def _work(self, callback):
        """Takes a while over a callback. Returns the trap that it has met, if any."""
        if self.overtaking_traps.are_set and self._random.random() < 0.3:
            await callback.until_overtaken(_OVERTAKING_SECONDS)
        else:
            await asyncio.sleep(self._random.choice(_WORK_SECONDS))
        return self.overtaking_traps.spring() if callback.overtaken.is_set() else None

    async def _take(self, key, body, at, trap=None):
        trap = trap or self.traps.spring()
        try:
            self._checker.received(self.id, key, body, at, handled=trap in (None, "lose the answer"))
        except (KeyError, TypeError, ValueError) as error:
            self._checker.violation("bad_message", f"{self.id}: {error!r} in {body[:200]}")
        await asyncio.sleep(_HANG_SECONDS.get(trap, 0))
        return trap
