"""Changes that repeat: to subscribers that keep up, and to one that is down for a while.

20,000 changes fall on 10,000 resources by Zipf's law, in ten bursts 0.5 s apart. The job queues merge the changes to
one resource within each poll, as Refetch does. A re-fetch is one mention of a resource in an accepted callback.

When a subscriber falls behind, Refetch goes on merging changes while a queue goes on growing. The time from the
subscriber's return until it has caught up mostly shows where the return fell in each sender's backoff.
"""

import asyncio
import random
import time
import uuid
from functools import partial
from itertools import accumulate

from benchmarks import senders
from benchmarks.sink import check
from benchmarks.throughput import SUBSCRIBERS

RESOURCES, BURSTS, BURST, BURST_SECONDS, DOWN_SECONDS = 10_000, 10, 2_000, 0.5, 10


def _bursts(bench):
    """The same ids for every sender, drawn by Zipf's law with an exponent of 1."""
    draw = random.Random(1)
    ids = [str(uuid.UUID(int=draw.getrandbits(128), version=4)) for _ in range(RESOURCES)]
    weights = list(accumulate(1 / rank for rank in range(1, RESOURCES + 1)))
    return [draw.choices(ids, cum_weights=weights, k=bench.scaled(BURST)) for _ in range(BURSTS)]


async def _flow(sender, bursts):
    """Publishes them on time, whatever the sender does. Returns each resource's last change."""
    sender.sink.dated, began, last = True, time.monotonic(), {}
    for number, ids in enumerate(bursts):
        await asyncio.sleep(began + number * BURST_SECONDS - time.monotonic())
        last.update(zip(ids, await sender.change(ids, dated=True), strict=True))
    return list(last.values())


async def _caught_up(bench, name, sender, changes):
    """When every subscriber had been told of each last change itself, and not of an earlier one to that resource."""
    await sender.sink.lull()
    ended = await sender.sink.delivered(sender.subscribers, changes)
    await sender.sink.lull()
    bench.record(**{f"{name}_callbacks": sender.sink.callbacks, f"{name}_refetches": sender.sink.mentions})
    return ended


def _senders(bench):
    peers = [
        ("pgqueuer", partial(senders.pgqueuer, in_flight=64, merge="window")),
        ("celery", partial(senders.celery, merge="window")),
    ]
    return ([("relay", senders.relay)] if bench.database else peers) * len(bench.runs)


async def skewed(bench):
    for who, start in _senders(bench):
        name, bursts = f"skewed_{who}", _bursts(bench)
        async with start(bench, SUBSCRIBERS, 100) as sender:
            with sender.recording_cpu(bench, name):
                ended = await _caught_up(bench, name, sender, await _flow(sender, bursts))
            bench.record(**{name: ended - sender.feed.served[0][0]})


async def outage(bench):
    for who, start in _senders(bench):
        name, bursts = f"outage_{who}", _bursts(bench)
        async with start(bench, 1, 100) as sender:
            sender.sink.down, began = True, time.monotonic()
            changes = await _flow(sender, bursts)
            await asyncio.sleep(began + bench.scaled(DOWN_SECONDS) - time.monotonic())
            sender.sink.down, returned = False, time.monotonic()
            check(sender.sink.refused, "nothing was tried while the subscriber was down")
            ended = await _caught_up(bench, name, sender, changes)
            bench.record(**{name: ended - returned, f"{name}_refused": sender.sink.refused})
