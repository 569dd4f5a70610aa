"""One of three replicas fails under load. The sink checks that nothing is lost and that no key has two bodies."""

import asyncio
import signal
import time

import asyncpg

from tests.support.process import eventually

_OWNERS = "SELECT least((SELECT count(DISTINCT owner) FROM sources), (SELECT count(DISTINCT owner) FROM progress))"


async def replicas(bench):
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
