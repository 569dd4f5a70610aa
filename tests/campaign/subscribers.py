"""Subscribers that hand every message to the checker, and misbehave when a trap tells them to."""

import asyncio
import base64
import itertools
import json
import time
from contextlib import suppress

import httpx
from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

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
    "pulling": {"max_batch": 500, "target": "pull"},
}
SUBSCRIPTIONS = {id: {"sources": SOURCES} | spec for id, spec in _SHAPES.items()}
_HANG_SECONDS = {"hang": 2, "hang past the timeout": 16}


class Subscriber:
    def __init__(self, id, checker):
        self.id, self._checker = id, checker
        self.secret = "whsec_" + base64.b64encode(id.encode().ljust(32, b".")).decode()
        self.traps = Traps()

    async def answer(self, request):
        try:
            body = await request.read()
            Webhook(self.secret).verify(body, dict(request.headers))
        except ConnectionError:  # the sender was killed in mid-request
            return reset(request)
        except WebhookVerificationError as error:
            self._checker.violation("bad_signature", f"{self.id}: {error}")
            return web.Response(status=401)
        trap = await self._take(request.headers["webhook-id"], body)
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
                    if await self._take(key, json.dumps(message).encode()) is not None:
                        break
                    await relay.api.post(f"{path}/ack", json={"id": key}, timeout=3)
            await asyncio.sleep(0.05)

    async def _take(self, key, body):
        trap = self.traps.spring()
        try:
            self._checker.received(self.id, key, body, time.time(), handled=trap in (None, "lose the answer"))
        except (KeyError, TypeError, ValueError) as error:
            self._checker.violation("bad_message", f"{self.id}: {error!r} in {body[:200]}")
        await asyncio.sleep(_HANG_SECONDS.get(trap, 0))
        return trap
