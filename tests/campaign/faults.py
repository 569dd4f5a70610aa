"""The faults. Each undoes itself, and returns whether it was seen to take effect."""

import asyncio
import math
import os
import resource
import signal
import subprocess
import time
from collections import defaultdict
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import asyncpg
import httpx

from tests.campaign.subscribers import SUBSCRIPTIONS
from tests.campaign.traps import WAIT_SECONDS
from tests.support.process import eventually

_LEASE_SECONDS = 8


async def _happens(condition, seconds=WAIT_SECONDS):
    async def holds():
        return condition()

    with suppress(TimeoutError):
        return await eventually(holds, seconds)
    return False


async def restart(relay):
    """As a supervisor would: a relay that starts while its database is down exits, and is started again."""
    for _ in range(20):
        with suppress(AssertionError):
            return await relay.start()
    return await relay.start()


class Faults:
    """Each takes a `random.Random` of its own, so that overlaps leave its choices alone. A gap takes its feed."""

    def __init__(self, stage):
        self._stage = stage
        self._turns = defaultdict(asyncio.Lock)

    @asynccontextmanager
    async def _alone_with(self, target):
        async with self._turns[target]:
            yield target
            await asyncio.sleep(0.5)  # so that the next fault finds it at work

    async def kill(self, random):
        async with self._alone_with(random.choice(self._stage.relays)) as relay:
            if (status := relay.process.poll()) is not None:
                self._stage.checker.violation("dead_worker", f"exit status {status}, see {relay.log.name}")
            relay.kill()
            await restart(relay)
            return status is None

    async def freeze(self, random, at_least=0.3):
        async with self._alone_with(random.choice(self._stage.relays)) as relay:
            relay.process.send_signal(signal.SIGSTOP)
            await asyncio.sleep(at_least + random.random())
            stopped = "T (stopped)" in Path(f"/proc/{relay.process.pid}/status").read_text()
            relay.process.send_signal(signal.SIGCONT)
            return stopped

    async def freeze_past_lease(self, random):
        return await self.freeze(random, at_least=_LEASE_SECONDS + 2)

    async def postgres_restart(self, random):
        started = "SELECT pg_postmaster_start_time()"
        async with self._alone_with(self._stage.postgres) as postgres:
            before = await self._stage.query(started)
            await asyncio.to_thread(postgres.restart)
            return await self._stage.query(started) != before

    async def failed_writes(self, random):
        """A file size limit of 0 fails every write to every file, logs included, as a full disk does."""
        if self._stage.postgres:
            return await self._fail_postgres_writes()
        async with self._alone_with(self._stage.relays[0]) as relay:
            usual = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.prlimit(relay.process.pid, resource.RLIMIT_FSIZE, (0, usual[1]))
            try:
                await asyncio.sleep(0.5 + random.random())
                probe = {"resources": [{"type": "product", "id": "probe"}]}
                return (await relay.api.post("/v1/sources/north/invalidations", json=probe)).is_server_error
            except httpx.TransportError:
                return False
            finally:
                resource.prlimit(relay.process.pid, resource.RLIMIT_FSIZE, usual)

    async def _fail_postgres_writes(self):
        """PostgreSQL answers a failed write to its log by ending every session. Its new processes have no limit."""
        async with self._alone_with(self._stage.postgres) as postgres:
            witness = await asyncpg.connect(postgres.url)
            for (pid,) in await witness.fetch("SELECT pid FROM pg_stat_activity"):
                with suppress(FileNotFoundError):  # it has ended since
                    command = ["prlimit", f"--pid={pid}", "--fsize=0", "--core=0"]
                    subprocess.run(command, user=os.stat(f"/proc/{pid}").st_uid, stderr=subprocess.DEVNULL)
            failed = await _happens(witness.is_closed, seconds=10)
            witness.terminate()
            if not failed:
                await asyncio.to_thread(postgres.restart)

            async def has_recovered():
                with suppress(OSError, asyncpg.PostgresError):
                    return await self._stage.query("SELECT 1")

            await eventually(has_recovered, seconds=120, every=0.2)
            return failed

    async def upstream_503(self, random):
        return await self._any_upstream(random).traps.set("503")

    async def upstream_garbage(self, random):
        upstream = self._any_upstream(random)
        return await upstream.traps.set(random.choice(upstream.garbage))

    async def upstream_reset(self, random):
        return await self._any_upstream(random).traps.set("reset")

    def _any_upstream(self, random):
        return random.choice([*self._stage.feeds, *self._stage.casts.busy, *self._stage.casts.quiet])

    async def upstream_outage(self, random):
        """For longer than its overlap, while its records go on changing."""
        async with self._alone_with(random.choice(self._stage.casts.busy)) as upstream:
            before, upstream.down_until = upstream.answered["down"], math.inf
            outlasted = asyncio.sleep(upstream.draw.overlap + 0.5 + random.random())
            seen, _ = await asyncio.gather(_happens(lambda: upstream.answered["down"] > before), outlasted)
            upstream.down_until = 0
            return seen

    async def expired_cursor(self, random):
        feed = random.choice(self._stage.feeds)
        before = feed.refusals["CURSOR_EXPIRED"]
        feed.publish(250)  # more than a page, so that there is a cursor
        sprung = await feed.traps.set("expired cursor")
        return sprung and await _happens(lambda: feed.refusals["CURSOR_EXPIRED"] > before, seconds=2)

    async def repeated_events(self, random):
        feed = random.choice(self._stage.feeds)
        feed.sightings[id := feed.publish_once()] = 0
        feed.nektir.repeat(random.randint(1, 300))
        served_twice = await _happens(lambda: feed.sightings[id] > 1)
        del feed.sightings[id]
        return served_twice

    def _any_subscriber(self, random):
        return random.choice([*self._stage.subscribers, self._stage.casts.subscriber])

    async def subscriber_hang(self, random):
        return await self._any_subscriber(random).traps.set("hang")

    async def subscriber_timeout(self, random):
        called = [subscriber for subscriber in self._stage.subscribers if subscriber.id != "pulling"]
        return await random.choice(called).traps.set("hang past the timeout")

    async def subscriber_failure(self, random):
        return await self._any_subscriber(random).traps.set("fail")

    async def lost_answer(self, random):
        return await self._any_subscriber(random).traps.set("lose the answer")

    async def overtaken_failure(self, random):
        """One callback fails after a later one of its subscription has been accepted."""
        wide = next(subscriber for subscriber in self._stage.subscribers if subscriber.id == "wide")
        followed = [feed for feed in self._stage.feeds if feed.name in SUBSCRIPTIONS["wide"]["sources"]]
        random.choice(followed).publish(100)  # a sweep of several batches
        return await wide.overtaking_traps.set("fail")

    async def expired_checkpoint(self, feed):
        return await self._gap(feed, feed.nektir.expire_checkpoints, "checkpoint_expired")

    async def rotated_secret(self, feed):
        return await self._gap(feed, feed.nektir.rotate_secret, "checkpoint_invalid")

    async def _gap(self, feed, cause, reason):
        before = feed.refusals[reason.upper()]
        feed.publish(20)  # which the relay can never read
        self._stage.checker.gap(feed.name, reason, time.time())
        cause()
        return await _happens(lambda: feed.refusals[reason.upper()] > before, seconds=120)
