"""Whether size costs anything: a large outbox, a long backlog, and many subscriptions."""

import asyncio
import statistics
import time

import psutil

from benchmarks.latency import warm_up
from benchmarks.sink import check
from benchmarks.throughput import store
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


async def idle(bench):
    async with bench.rig() as rig:
        names = await rig.subscribe(bench.scaled(10_000))
        await warm_up(rig, names)  # so that each has a position and a history, as in use
        figures = []
        for _ in bench.runs:
            await rig.restart()
            process = psutil.Process(rig.relay.process.pid)
            await _settle(process)
            process.cpu_percent()
            await asyncio.sleep(bench.scaled(10))
            cpu, delays = process.cpu_percent(), []
            for _ in range(5):
                started = time.monotonic()
                status = await rig.relay.call("GET", "/v1/status")
                delays.append((time.monotonic() - started) * 1000)
                check(status["subscriptions"]["active"] == len(names), "some subscriptions are not active")
            figures.append({"idle_cpu": cpu, "idle_memory": rig.peak_megabytes(), "status": statistics.median(delays)})
        # Idle, and not dead.
        rig.feed.take_served()
        ended = await rig.sink.delivered(names, await rig.publish(1))
        bench.record(wake=ended - rig.feed.served[0][0], wake_memory=rig.peak_megabytes())
        for run in figures:
            bench.record(**run)


async def _settle(process):
    """Lets a new process load its subscriptions. One that never calms down is measured as it is."""
    for _ in range(15):
        process.cpu_percent()
        await asyncio.sleep(1)
        if process.cpu_percent() < 20:
            return
