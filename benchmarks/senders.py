"""The relay and its peers behind one face. Each has a feed to read and subscribers to tell."""

import math
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass

import asyncpg

from benchmarks.sink import Sink
from benchmarks.upstream import Feed, random_uuid, serve_feeds
from benchmarks.usage import cpu_seconds, server_pids, settle
from tests.support.process import RelayProcess, eventually
from tests.support.redis import RedisServer

_WARM_UP_EVENTS = 10


@dataclass
class Sender:
    feed: Feed
    sink: Sink
    subscribers: list[str]
    pids: list[int]
    server: list[int]  # PostgreSQL's or Redis's
    relay: RelayProcess | None = None

    async def change(self, ids, *, dated=False):
        changes = self.feed.change(ids, dated=dated)
        if self.relay:  # a peer polls ten times a second
            await self.relay.call("POST", "/v1/sources/s0/poll")
        return changes

    async def publish(self, number):
        return await self.change([random_uuid() for _ in range(number)])

    async def seconds_to_deliver(self, events):
        """From the first page of these new events to the last answer."""
        ended = await self.sink.delivered(self.subscribers, await self.publish(events))
        self.sink.clear()
        return ended - self.feed.take_served()[0][0]

    async def warm_up(self):
        await self.seconds_to_deliver(_WARM_UP_EVENTS)

    @contextmanager
    def recording_cpu(self, bench, name):
        own, server = cpu_seconds(*self.pids), cpu_seconds(*self.server)
        yield
        own, server = cpu_seconds(*self.pids) - own, cpu_seconds(*self.server) - server
        bench.record(**{f"{name}_cpu": own + server}, **({f"{name}_server": server} if self.server else {}))


@asynccontextmanager
async def relay(bench, subscribers, max_batch, in_flight=None, replicas=1, code=None):
    async with bench.rig(env=bench.slow_syncs and bench.slow_syncs.env, code=code) as rig:
        relays = [rig.relay, *[await rig.start_relay() for _ in range(replicas - 1)]]
        fields = {"max_in_flight": in_flight} if in_flight else {}
        names = await rig.subscribe(subscribers, max_batch=max_batch, **fields)
        if replicas > 1:
            await _until_shared(rig.database_url, math.ceil(subscribers / replicas))
        pids, server = [one.process.pid for one in relays], await server_pids(bench.postgres)
        sender = Sender(rig.feed, rig.sink, names, pids, server, rig.relay)
        await sender.warm_up()
        yield sender


async def _until_shared(url, most):
    """Waits until every subscription has an owner, and no replica has more than `most`."""
    connection = await asyncpg.connect(url)

    async def is_shared():
        shares = await connection.fetch("SELECT owner, count(*) FROM progress GROUP BY owner")
        return all(owner and count <= most for owner, count in shares)

    try:
        await eventually(is_shared, every=0.25)
    finally:
        await connection.close()


def _command(module, role):
    return [sys.executable, "-m", f"benchmarks.peers.{module}", role]


@asynccontextmanager
async def _peer(module, roles, subscribers, max_batch, server=(), **environment):
    async with serve_feeds(1) as (feed,), Sink() as sink:
        names, pids = [f"sub{index}" for index in range(subscribers)], []
        environment |= {"FEED_URL": feed.url, "SINK_URL": sink.url}
        environment |= {"SUBSCRIBERS": " ".join(names), "MAX_BATCH": str(max_batch)}
        with ExitStack() as stack:
            for role in roles:
                options = {"env": os.environ | environment, "stdout": subprocess.DEVNULL, "process_group": 0}
                pids.append(stack.enter_context(subprocess.Popen(_command(module, role), **options)).pid)
                stack.callback(os.killpg, pids[-1], signal.SIGKILL)
            sender = Sender(feed, sink, names, pids, list(server))
            await sender.warm_up()  # which proves only that one of the workers has started
            await settle(*pids, seconds=0.3)
            yield sender


def bare(_, subscribers, max_batch, in_flight):
    return _peer("bare", ["all"], subscribers, max_batch, MERGE="page", IN_FLIGHT=str(in_flight))


@asynccontextmanager
async def pgqueuer(bench, subscribers, max_batch, in_flight, merge="page"):
    url = bench.postgres.create_database()
    # Jobs stay durable. Only its log and its statistics are unlogged.
    environment = {"MERGE": merge, "QUEUE_URL": url, "PGQUEUER_DURABILITY": "balanced", "IN_FLIGHT": str(in_flight)}
    subprocess.run(_command("pgqueuer_jobs", "install"), env=os.environ | environment, check=True)
    server = await server_pids(bench.postgres)
    roles = "deliver0", "deliver1", "produce"  # a worker for each of two cores
    async with _peer("pgqueuer_jobs", roles, subscribers, max_batch, server, **environment) as sender:
        yield sender


@asynccontextmanager
async def celery(_, subscribers, max_batch, merge="page"):
    # Synced before each answer, as a commit is. The log is never rewritten, which spares Celery that cost.
    with RedisServer("--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-percentage", 0) as redis:
        server = [redis.client().info()["process_id"]]
        # Its broker is this private Redis, so unpickling as root is safe.
        environment = {"MERGE": merge, "QUEUE_URL": redis.url, "C_FORCE_ROOT": "1", "PYTHONWARNINGS": "ignore"}
        roles = "work", "work", "produce"
        async with _peer("celery_jobs", roles, subscribers, max_batch, server, **environment) as sender:
            yield sender
