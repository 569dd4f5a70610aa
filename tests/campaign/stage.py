"""A whole deployment on loopback: upstreams, a database, relay processes and subscribers."""

import asyncio
import re
import sqlite3
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from pathlib import Path

import asyncpg
import httpx

from tests.campaign.cast import Casts
from tests.campaign.checker import Checker, seconds
from tests.campaign.feed import Feed
from tests.campaign.relay_clock import RelayClock
from tests.campaign.subscribers import SOURCES, SUBSCRIPTIONS, Subscriber
from tests.campaign.traps import serve
from tests.support.process import RelayProcess, eventually
from tests.support.servers import Postgres

_SILENCE_SECONDS = 75  # longer than the relay's longest backoff
_PATIENCE = 8
# A worker survives these and tries again, so only its log shows them. No injected fault explains one.
_BUG = re.compile(r'"error":"(?:Programming|Integrity|Assertion|Type|Key|Name)Error.*')
_SOURCE = """
[sources.{name}]
kind = "nektir-updates"
url = "{url}"
poll_seconds = {poll_seconds}
baseline.every_seconds = 60
"""


class Stage:
    def __init__(self, folder, seed, one_relay):
        self.folder = folder
        self.checker = Checker(SOURCES, SUBSCRIPTIONS)
        self.feeds = [Feed(name, seed, self.checker) for name in SOURCES]
        self.config = ""  # all but the drawn sources
        self.subscribers = [Subscriber(id, self.checker, seed, one_relay) for id in SUBSCRIPTIONS]
        self.relays = []
        self.clock = RelayClock(folder / "clock", self.checker.clock_history)
        self.casts = Casts(seed, self.checker, self.relays, one_relay)
        self.postgres = self.database_url = self.sqlite_file = None

    @asynccontextmanager
    async def flowing(self, rate):
        """Publishes `rate` events a second while the block runs."""

        async def publish():
            started, rounds = time.monotonic(), 0
            while True:
                await asyncio.sleep(0.02)
                due = int((time.monotonic() - started) * rate / (2 * len(self.feeds)))
                for feed in self.feeds:
                    feed.publish(2 * (due - rounds))
                rounds = due

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(publish()), group.create_task(self.casts.write(group))]
            yield
            for task in tasks:
                task.cancel()

    def write_config(self):
        (self.folder / "refetch.toml").write_text(self.config + self.casts.config())

    async def recast(self, count):
        """Restarts the relay with `count` new upstreams, and without those that have been checked."""
        self.casts.move_on(count)
        await self.casts.thin_out(2 * count)  # or a slow machine would get slower with each round
        await self.casts.unsubscribe()
        self.write_config()
        await asyncio.gather(*(relay.terminate() for relay in self.relays))
        await asyncio.gather(*(relay.start() for relay in self.relays))
        await self.casts.subscribe()

    async def caught_up(self, relay):
        """Waits until `relay` says that every subscriber has been told of all that was published before now."""
        # Until then, a `fresh_as_of` from a clock that was fast could pass for a new one.
        await asyncio.sleep(self.checker.clock_history.highest_past_reading() - time.time())
        now, behind = time.time(), list(SUBSCRIPTIONS)

        async def are_fresh():
            # One at a time, since each reply makes the relay count a backlog.
            with suppress(httpx.TransportError):
                while behind:
                    fresh_as_of = (await relay.api.get(f"/v1/subscriptions/{behind[0]}")).json().get("fresh_as_of")
                    if fresh_as_of is None or seconds(fresh_as_of) <= now:
                        break
                    del behind[0]
            return not behind

        for _ in range(_PATIENCE):  # a busy machine is slow to drain a backlog, but keeps at it
            before = self.checker.counts["resources named"]
            with suppress(TimeoutError):
                await eventually(are_fresh, _SILENCE_SECONDS, every=0.4)
                return
            if self.checker.counts["resources named"] == before:
                break
        self.checker.violation("stalled", f"{behind[0]} has not caught up")

    async def quiet_point(self):
        for relay in self.relays:
            if relay.process.poll() is not None or (await relay.api.get("/healthz")).is_error:
                self.checker.violation("dead_worker", f"see {relay.log.name}")
                return
        await self.caught_up(self.relays[0])
        self.checker.quiet_point(SOURCES)

    async def query(self, statement):
        if self.postgres is None:
            with closing(sqlite3.connect(self.sqlite_file)) as connection:
                return connection.execute(statement).fetchall()
        connection = await asyncpg.connect(self.database_url)
        try:
            return [tuple(row) for row in await connection.fetch(statement)]
        finally:
            await connection.close()


@asynccontextmanager
async def start_services(folder, database, seed, *, cast=0, sabotage=None, poll_seconds=0.25, config=""):
    stage = Stage(folder, seed, one_relay=database == "sqlite")
    async with AsyncExitStack() as stack:
        for feed in stage.feeds:
            url = await stack.enter_async_context(serve(feed.answer))
            config += _SOURCE.format(name=feed.name, url=url, poll_seconds=poll_seconds)
        stage.config, stage.casts.url = config, await stack.enter_async_context(serve(stage.casts.answer))
        stage.casts.hook = await stack.enter_async_context(serve(stage.casts.subscriber.answer))
        stage.casts.move_on(cast)
        stage.write_config()
        hooks = {each.id: await stack.enter_async_context(serve(each.answer)) for each in stage.subscribers}

        if database == "postgres":
            stage.postgres = stack.enter_context(Postgres())
            stage.database_url = stage.postgres.create_database()
        else:
            stage.sqlite_file = folder / "refetch.db"
            stage.database_url = f"sqlite:///{stage.sqlite_file}"
        launcher = [str(Path(__file__).with_name("sabotage.py")), sabotage] if sabotage else ["-m", "refetch"]
        command = [sys.executable, *stage.clock.launcher, *launcher]
        for _ in range(3 if stage.postgres else 1):
            stage.relays.append(RelayProcess(folder, stage.database_url, command=command))
            stack.push_async_exit(stage.relays[-1])
        await asyncio.gather(*(relay.start() for relay in stage.relays))

        # Subscribing after each source has its first position means that no resync is owed at the start.
        await eventually(stage.relays[0].sources_are_ok)
        for subscriber in stage.subscribers:
            fields = {"id": subscriber.id, "secret": subscriber.secret, **SUBSCRIPTIONS[subscriber.id]}
            if fields.get("target") == "pull":
                await stage.relays[0].call("POST", "/v1/subscriptions", fields)
                stack.callback(asyncio.create_task(subscriber.pull(stage.relays)).cancel)
            else:
                fields["max_in_flight"] = subscriber.draw_max_in_flight(subscriber.id, SOURCES)
                await stage.relays[0].call("POST", "/v1/subscriptions", {**fields, "url": hooks[subscriber.id]})
        if cast:
            stack.callback(asyncio.create_task(stage.casts.watch()).cancel)
            stack.callback(asyncio.create_task(stage.casts.keep_time()).cancel)
            stack.callback(stage.casts.close)
            await stage.casts.subscribe()
        yield stage
    for relay in stage.relays:
        if bug := _BUG.search(relay.log.read_text(errors="replace")):
            stage.checker.violation("logged_bug", f"{relay.log.name}: {bug[0][:300]}")
