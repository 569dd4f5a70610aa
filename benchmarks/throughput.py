"""How much goes through: fan-out by the relay and by its peers, and ingest."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager

from benchmarks.peers.work import SUBSCRIBERS
from benchmarks.sink import Sink, check
from benchmarks.upstream import serve_feeds
from tests.support.process import eventually
from tests.support.servers import free_port

_WARM_UP_EVENTS = 10


async def _rate(feed, sink, publish, events):
    """Invalidations a second, from the first page to the last acknowledgement, once connections are open."""
    for number in _WARM_UP_EVENTS, events:
        sink.clear()
        ended = await sink.delivered(SUBSCRIBERS, await publish(number))
        started, _ = feed.take_served()[0]
    return events * len(SUBSCRIBERS) / (ended - started)


async def _relay_rates(bench, figure, events, max_batch):
    for _ in bench.runs:
        async with bench.rig() as rig:
            await rig.subscribe(len(SUBSCRIBERS), max_batch=max_batch)
            bench.record(**{figure: await _rate(rig.feed, rig.sink, rig.publish, bench.scaled(events))})


async def fanout(bench):
    await _relay_rates(bench, "fanout", 20_000, max_batch=100)


async def unbatched(bench):
    await _relay_rates(bench, "unbatched", 2_000, max_batch=1)


@contextmanager
def _running(command, **environment):
    with subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL, process_group=0) as process:
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)


async def _peer_rate(events, module, *roles, **environment):
    async with serve_feeds(1) as (feed,), Sink() as sink:

        async def publish(number):
            return feed.publish(number)

        with ExitStack() as stack:
            for role in roles:
                command = [sys.executable, "-m", f"benchmarks.peers.{module}", role]
                stack.enter_context(_running(command, FEED_URL=feed.url, SINK_URL=sink.url, **environment))
            await asyncio.sleep(2)  # the warm-up proves only that one of the workers has started
            return await _rate(feed, sink, publish, events)


async def peers(bench):
    check(shutil.which("redis-server"), "Redis is not installed. To get it: apt-get install redis-server")
    for _ in bench.runs:
        port = str(free_port())
        with (
            tempfile.TemporaryDirectory(prefix="refetch-redis-") as folder,
            _running(["redis-server", "--bind", "127.0.0.1", "--port", port, "--dir", folder]),
        ):
            url = f"redis://127.0.0.1:{port}"
            bench.record(celery=await _peer_rate(bench.scaled(200), "celery_jobs", "work", "produce", QUEUE_URL=url))
        url, roles = bench.postgres.create_database(), ["work", "work", "produce"]
        install = [sys.executable, "-m", "benchmarks.peers.pgqueuer_jobs", "install"]
        subprocess.run(install, env=os.environ | {"QUEUE_URL": url}, check=True)
        bench.record(pgqueuer=await _peer_rate(bench.scaled(500), "pgqueuer_jobs", *roles, QUEUE_URL=url))


async def limits(bench):
    for _ in bench.runs:
        for client in "httpx", "aiohttp":
            for name, events, batch in (client, 500, "1"), (f"{client}_batched", 20_000, "100"):
                bench.record(**{name: await _peer_rate(bench.scaled(events), "bare", client, MAX_BATCH=batch)})


async def store(rig, events):
    """Returns the changes, and the seconds from their first page until the relay says that all are stored."""
    total = (await rig.source())["events_read"] + events
    changes = await rig.publish(events)

    async def stored():
        # Asking takes the relay's time, so not before the last page has gone.
        served = rig.feed.served
        return served and served[-1][1][-1] == changes[-1] and (await rig.source())["events_read"] == total

    await eventually(stored, seconds=120, every=0.01)
    seconds = time.monotonic() - rig.feed.served[0][0]
    rig.feed.forget()
    return changes, seconds


async def ingest(bench):
    """Two relays take turns, so that both outboxes grow alike and a busy moment hits both."""
    events = bench.scaled(50_000)
    async with bench.rig() as one, bench.rig() as many:
        rigs = {"ingest": one, "ingest_paused": many}
        await one.subscribe(1, paused=True, max_batch=1000)
        names = await many.subscribe(bench.scaled(1000), paused=True, max_batch=1000)
        for _ in bench.runs:
            for figure, rig in rigs.items():
                changes, seconds = await store(rig, events)
                await rig.relay.call("POST", "/v1/subscriptions/sub0/resume")
                await rig.sink.delivered(["sub0"], changes)
                await rig.relay.call("POST", "/v1/subscriptions/sub0/pause")
                rig.sink.clear()
                bench.record(**{figure: events / seconds})
        listed = (await many.relay.call("GET", "/v1/subscriptions?limit=1000"))["data"]
        owed = {one["pending"] for one in listed if one["id"] in names[1:]}
        check(owed <= {events * len(bench.runs)}, f"paused subscriptions are owed {owed} changes")
