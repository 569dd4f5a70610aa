"""Replicas and sources come and go: how soon work resumes, and how many leases move."""

import asyncio
import signal
import sqlite3
import time
from collections import Counter
from contextlib import closing

import asyncpg

from benchmarks.rig import BY_TOKEN
from tests.support.process import eventually

_OWNERS = "SELECT least((SELECT count(DISTINCT owner) FROM sources), (SELECT count(DISTINCT owner) FROM progress))"
_LEASES = "SELECT name, owner, fence FROM sources WHERE owner IS NOT NULL"
_SOURCES = 60


async def replicas(bench):
    """One of three fails under load. The sink checks that nothing is lost and that no key has two bodies."""
    for _ in bench.runs:
        bench.record(killed=await _takeover(bench, signal.SIGKILL))
        bench.record(frozen=await _takeover(bench, signal.SIGSTOP))


async def _takeover(bench, fault):
    """Seconds from the fault until every subscriber has a later change from every source."""
    async with bench.rig(sources=3, poll_seconds=0.1) as rig:
        victim = rig.relay.process
        await asyncio.gather(rig.start_relay(), rig.start_relay())
        names = await rig.subscribe(30)

        async def each_replica_has_work():
            connection = await asyncpg.connect(rig.database_url)
            try:
                return await connection.fetchval(_OWNERS) == 3
            finally:
                await connection.close()

        await eventually(each_replica_has_work, every=0.25)
        for feed in rig.feeds:
            feed.trickle = 10
        await asyncio.sleep(2)
        victim.send_signal(fault)
        failed_at = time.monotonic()
        await asyncio.sleep(0.1)
        resumed_at = await rig.sink.delivered(names, [feed.publish(1)[0] for feed in rig.feeds], seconds=60)
        if fault == signal.SIGSTOP:
            victim.send_signal(signal.SIGCONT)
            await eventually(each_replica_has_work, every=0.25)
        await asyncio.sleep(1)
        for feed in rig.feeds:
            feed.trickle = 0
        await rig.sink.delivered(names, [one for feed in rig.feeds for _, page in feed.served for one in page])
        return resumed_at - failed_at


async def leases(bench):
    """Counts the leases whose fence changes, so one that moves and comes back counts too.

    PostgreSQL has three replicas, which reload one after another, as in a rolling deploy. SQLite has one.
    """
    async with bench.rig(sources=_SOURCES) as rig:
        relays, file = [rig.relay], rig.folder / "refetch.toml"
        if bench.database == "postgres":
            relays += await asyncio.gather(rig.start_relay(), rig.start_relay())
        config, fences = file.read_text(), await _settled_fences(rig, _SOURCES, len(relays))

        async def count_moves(sources, replicas):
            nonlocal fences
            before, fences = fences, await _settled_fences(rig, sources, replicas)
            return sum(fences[name] != before[name] for name in fences.keys() & before.keys())

        async def deploy(text):
            file.write_text(text)
            for relay in relays:
                await relay.call("POST", "/v1/reload")

        # Its name sorts first, which would shift every source if they were dealt out in order.
        await deploy(f"{config}[sources.added]\n{BY_TOKEN.format(rig.feed.url)}baseline.every_seconds = 0\n")
        bench.record(moved_by_source=await count_moves(_SOURCES + 1, len(relays)))
        await deploy(config)
        bench.record(moved_by_removal=await count_moves(_SOURCES, len(relays)))
        if bench.database == "postgres":
            fourth = await rig.start_relay()
            bench.record(moved_by_replica=await count_moves(_SOURCES, 4))
            await fourth.terminate()
            bench.record(moved_by_leaving=await count_moves(_SOURCES, 3))


async def _settled_fences(rig, sources, replicas):
    """Each source's fence, once the leases are shared evenly and two rounds of balancing have changed none."""

    async def settled():
        before = await _read_leases(rig.database_url)
        loads = Counter(owner for owner, _ in before.values()).values()
        if (len(before), len(loads)) != (sources, replicas) or max(loads) - min(loads) > 1:
            return False
        await asyncio.sleep(2)
        return before == await _read_leases(rig.database_url)

    await eventually(settled, every=0.25)
    return {name: fence for name, (_, fence) in (await _read_leases(rig.database_url)).items()}


async def _read_leases(url):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            rows = connection.execute(_LEASES).fetchall()
    else:
        connection = await asyncpg.connect(url)
        try:
            rows = await connection.fetch(_LEASES)
        finally:
            await connection.close()
    return {name: (owner, fence) for name, owner, fence in rows}
