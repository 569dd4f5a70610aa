"""The drawn upstreams of a campaign. Each cast is busy for one round, and is checked while later ones play."""

import asyncio
import itertools
import json
import time
from contextlib import suppress
from random import Random

import httpx
from aiohttp import web

from tests.campaign.checker import HEADINGS, seconds
from tests.campaign.subscribers import Subscriber
from tests.campaign.traps import GARBAGE, Traps, spoiled
from tests.support.process import eventually
from tests.support.unkind.draw import draw
from tests.support.unkind.lists import UnkindList, draw_list
from tests.support.unkind.upstream import Unkind

_PATIENCE_SECONDS = 1200  # on a crowded machine, a listing of twenty pages has taken five minutes
_MINUTE = 60
_TICK_SECONDS = 0.1
_PAGES_A_SECOND = 0.3
_BURSTS_A_SECOND = 0.07
_BASELINES_A_SECOND = 0.04
_BUSY_SECONDS = 20  # however long a slow machine makes the round
_EXPIRIES_A_SECOND = 0.05


class FastClockError(Exception):
    """A source fails, rightly, until our clock has passed its records. Only the virtual clock waits that out."""


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name} = {_toml(each)}" for name, each in value.items()) + "}"
    return json.dumps(value)


class Drawn(Unkind):
    garbage = [name for name in GARBAGE if name != "no tokens"]
    prefix, draw_from = "drawn", staticmethod(draw)

    def __init__(self, seed, checker):
        super().__init__(f"{self.prefix}-{seed}", self.draw_from(seed, real_time=True), time.time, checker)
        self.traps = Traps()
        self.status = {}  # as the relay last gave it


class DrawnList(Drawn, UnkindList):
    prefix, draw_from = "list", staticmethod(draw_list)


class Casts:
    def __init__(self, seed, checker, relays, one_relay):
        self._checker, self._relays, self._random = checker, relays, Random(f"casts {seed}")
        self._types = itertools.cycle([Drawn, Drawn, DrawnList])
        self._seeds = {Drawn: itertools.count(seed * 1000), DrawnList: itertools.count(seed * 1000)}
        self._checks = {}  # a task for each upstream that has been busy
        self.everyone = {}
        self.busy = []
        self.subscriber = Subscriber("watching", checker, seed, one_relay)  # behind a subscription for each upstream
        self.url = self.hook = None

    @property
    def quiet(self):
        return [upstream for upstream, check in self._checks.items() if not check.done()]

    def move_on(self, count):
        """The relay learns of the newcomers when it is next started."""
        for upstream in self.busy:
            self._checks[upstream] = asyncio.create_task(self._check(upstream))
        self.busy = [each(next(self._seeds[each]), self._checker) for each in itertools.islice(self._types, count)]
        for upstream in self.busy:
            lag, kind = upstream.draw.hidden_lag, upstream.draw.kind
            self._checker.add_source(upstream.source, {self.subscriber.id: {}}, hidden_lag=lag, kind=kind)
            self.everyone[upstream.source] = upstream

    async def thin_out(self, most):
        """Waits until at most so many are being checked. A second pass earns its requests by polls, so ask for some."""
        while len(self.quiet) > most and not self._checker.violations:
            for upstream in self.quiet:
                await self._post(upstream, "poll")
            await asyncio.sleep(2 * _TICK_SECONDS)

    def close(self):
        for check in self._checks.values():
            check.result() if check.done() else check.cancel()

    def config(self):
        lines = []
        for upstream in *self.quiet, *self.busy:
            source = upstream.draw.source(f"{self.url}/{upstream.source}")
            lines += [f"[sources.{upstream.source}]", *(f"{name} = {_toml(value)}" for name, value in source.items())]
        return "\n".join([*lines, ""])

    async def subscribe(self):
        """Once the newcomers have their first position, so that no resync is owed. Heartbeats tell how each stands."""

        async def have_started():
            return all(upstream.status.get("fresh_as_of") for upstream in self.busy)

        await eventually(have_started)
        shared = {"url": self.hook, "secret": self.subscriber.secret, "heartbeat_seconds": 2}
        own = [{"id": each.source, "sources": [each.source], "max_batch": each.draw.asked_size} for each in self.busy]
        for fields in own:
            fields["max_in_flight"] = self.subscriber.draw_max_in_flight(fields["id"], fields["sources"])
        await asyncio.gather(*(self._relays[0].call("POST", "/v1/subscriptions", shared | fields) for fields in own))

    async def unsubscribe(self):
        for upstream in [upstream for upstream, check in self._checks.items() if check.done()]:
            self._checks.pop(upstream).result()
            await self._relays[0].call("DELETE", f"/v1/subscriptions/{upstream.source}")

    async def keep_time(self):
        """A frozen relay asks nothing while a log's history runs out, and may send its resync before it asks again."""
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            for upstream in *self.quiet, *self.busy:
                upstream.obstacles.review()

    async def watch(self):
        while True:
            await asyncio.sleep(0.5)
            with suppress(httpx.TransportError):
                reply = await self._random.choice(self._relays).api.get("/v1/sources", timeout=3)
                for status in reply.json().get("data", ()):
                    if upstream := self.everyone.get(status["name"]):
                        upstream.status = status
                        is_list = upstream.draw.kind == "list"
                        if status["fresh_as_of"] if is_list else (status["baseline"] or {}).get("generation"):
                            upstream.collection.listed()

    async def _check(self, upstream):
        checker, source, draw = self._checker, upstream.source, upstream.draw
        try:
            await self._settle(upstream)
            checker.quiet_point([source])
            if draw.kind == "list":  # its polls prove the deletions, once they span the overlap
                await asyncio.sleep(draw.overlap + draw.lag + 1)
                await self._settle(upstream)
                checker.baseline_point(source)
            listed = draw.baselines and "hard" in draw.deletes and await self._prove_deletions(upstream)
            # How many reads it takes to learn of a volatile field is left to the virtual clock.
            if draw.ignored or not draw.volatile:
                if linger := upstream.obstacles.linger:
                    await asyncio.sleep(linger)
                    await self._settle(upstream)
                checker.silent[source] = listed or not draw.baselines
                await asyncio.sleep(draw.overlap)
                await self._settle(upstream)
            checker.counts["drawn upstreams"] += 1
            checker.counts[f"{HEADINGS[draw.kind]}upstreams"] += 1
        except FastClockError:
            checker.counts["drawn upstreams, fast clock named"] += 1
        except TimeoutError as error:
            checker.violation("stalled", f"{error}: {upstream.status}")

    async def _settle(self, upstream):
        async def is_fresh():
            if upstream.draw.skew > _MINUTE and upstream.draw.excuses(upstream.status["last_error"]):
                raise FastClockError
            return self._checker.claimed[upstream.source] > now

        upstream.note("== settle")
        now = time.time()
        await eventually(is_fresh, _PATIENCE_SECONDS, _TICK_SECONDS)

    async def _prove_deletions(self, upstream):
        """Returns False if a baseline could not be taken."""
        draw = upstream.draw
        for wait in draw.lag, draw.overlap + draw.lag + 1, 0:
            await asyncio.sleep(wait)
            if not await self._baseline(upstream):
                return False
            self._checker.listing_point(upstream.source)
        self._checker.baseline_point(upstream.source)
        return True

    async def _baseline(self, upstream):
        """Returns False if none could be taken."""

        async def is_accepted():
            return await self._post(upstream, "baseline")

        async def has_ended():
            baseline = upstream.status["baseline"]
            return is_taken() or (may_fail and baseline["last_error"] and not baseline["importing"])

        def is_taken():
            return (at := upstream.status["baseline"]["taken_at"]) is not None and seconds(at) > asked - 0.001

        upstream.note("== baseline")
        asked, may_fail = time.time(), upstream.obstacles.prevent_listing()
        for condition in is_accepted, has_ended:
            await eventually(condition, _PATIENCE_SECONDS, 5 * _TICK_SECONDS)
        taken = is_taken()
        await self._settle(upstream)
        return taken

    async def _post(self, upstream, action):
        with suppress(httpx.TransportError):
            return (await self._relays[0].api.post(f"/v1/sources/{upstream.source}/{action}")).is_success
        return False

    async def write(self, group):
        """Keeps the busy cast changing for a round."""
        try:
            for upstream in self.busy:
                upstream.busy = True
            for _ in range(round(_BUSY_SECONDS / _TICK_SECONDS)):
                await asyncio.sleep(_TICK_SECONDS)
                for upstream in self.busy:
                    if self._random.random() < _PAGES_A_SECOND * upstream.draw.page_size * _TICK_SECONDS:
                        upstream.collection.write()
                    if self._random.random() < _BURSTS_A_SECOND * _TICK_SECONDS:
                        upstream.collection.burst()
                    if self._random.random() < _EXPIRIES_A_SECOND * _TICK_SECONDS:
                        upstream.expire_cursors()
                    if self._random.random() < _BASELINES_A_SECOND * _TICK_SECONDS and upstream.draw.baselines:
                        group.create_task(self._post(upstream, "baseline"))
        finally:
            for upstream in self.busy:
                upstream.busy = False

    async def answer(self, request):
        upstream = self.everyone[request.path.lstrip("/")]
        if trap := upstream.traps.spring():
            upstream.note(f"the next reply is spoiled: {trap}")
        if trap == "503":
            return web.Response(status=503)
        status, headers, body = upstream.answer(str(request.url), request.headers.get("If-None-Match"))
        if trap:
            return spoiled(trap, request, status, body)
        return web.Response(status=status, headers={"Date": ""} | headers, body=body)
