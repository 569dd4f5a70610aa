"""Whether size costs anything: a large outbox, and a long backlog to drain."""

import statistics
import time

from benchmarks.ingest import store
from benchmarks.upstream import random_uuid

_FILL_STEP = 100_000
_PAD_STEP = 15_000  # just under the limit of a request


async def outbox(bench):
    """One outbox grows, and is measured on the way. Each drain has its own paused subscription."""
    async with bench.rig() as rig:
        short = await rig.subscribe(len(bench.runs), "short", paused=True)
        long = await rig.subscribe(len(bench.runs), "long", paused=True)
        changes = []

        async def grow(rows):
            """Returns the rate of its last step."""
            while step := max(0, min(_FILL_STEP, bench.scaled(rows) - len(changes))):
                added, seconds = await store(rig, step)
                changes.extend(added)
                rate = step / seconds
            return rate

        await grow(2_000)
        for _ in bench.runs:
            bench.record(few_in_small=await _announce_ten(bench, rig, changes))
        await grow(100_000)
        for name in short:
            bench.record(drain_short=await _drain(rig, name, changes))
        await grow(1_000_000)
        for name in long:
            bench.record(drain_long=await _drain(rig, name, changes), drain_memory=rig.peak_megabytes())
        await _pad(rig, changes, bench.scaled(1_900_000))
        bench.record(ingest_large=await grow(2_000_000))
        for _ in bench.runs:
            bench.record(few_in_large=await _announce_ten(bench, rig, changes))


async def _pad(rig, changes, rows):
    """Adds rows by the REST API, which is quicker than the feed. No drain reads them."""
    while step := max(0, min(_PAD_STEP, rows - len(changes))):
        resources = [{"type": "product", "id": random_uuid()} for _ in range(step)]
        await rig.relay.call("POST", "/v1/sources/s0/invalidations", {"resources": resources})
        changes.extend(f"product/{resource['id']}" for resource in resources)


async def _announce_ten(bench, rig, changes):
    """The median delay in ms, from the feed's reply to the callback."""
    names, delays = await rig.subscribe(1), []
    for _ in range(bench.scaled(20)):
        rig.sink.clear()
        ten = await rig.publish(10)
        delays.append((await rig.sink.delivered(names, ten) - rig.feed.take_served()[0][0]) * 1000)
        changes.extend(ten)
    await rig.relay.call("DELETE", f"/v1/subscriptions/{names[0]}")
    return statistics.median(delays)


async def _drain(rig, name, changes):
    await rig.restart()
    rig.sink.clear()
    started = time.monotonic()
    await rig.relay.call("POST", f"/v1/subscriptions/{name}/resume")
    ended = await rig.sink.delivered([name], changes, seconds=280)
    await rig.relay.call("DELETE", f"/v1/subscriptions/{name}")
    return ended - started
