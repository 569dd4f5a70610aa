"""Delivery as it is over a real network and on a slower disk, beside PgQueuer.

Each of 50 subscribers answers after 50 ms, and may have 8 messages in flight, so no sender can pass 8,000 messages a
second. The subscribers check that limit. Every sync of SQLite or PostgreSQL takes 2 ms more, and a figure counts only
if such syncs were made during its work. The senders are those of `throughput`.

- A long backlog is 30,000 events in batches of 100, or 600 in batches of 1.
- With uneven delays, one answer in 20 takes 525 ms and the others 25 ms, so the mean is still 50 ms. Every sender meets
  the same delays in the same order. The backlog is 400 events in batches of 1.
- A short sweep is 8 events in batches of 1, timed from the feed's page to the last answer. The figure is the median of
  9. A queue sends all 8 at once. Refetch holds the last, which carries `fresh_as_of`, until the others are accepted.
"""

import random
import statistics

from benchmarks import senders
from benchmarks.sink import check
from benchmarks.throughput import SUBSCRIBERS, rate

IN_FLIGHT, ANSWER_SECONDS = 8, 0.05
BATCHED_EVENTS, UNBATCHED_EVENTS, UNEVEN_EVENTS, SWEEP_EVENTS, _SWEEPS = 30_000, 600, 400, 8, 9
_BACKLOGS = ("_batched", 100, BATCHED_EVENTS), ("", 1, UNBATCHED_EVENTS)
_FEWEST_SYNCS = 50  # more than PostgreSQL makes in the background, at 5 a second, when commits are asynchronous


def _even(_subscriber):
    return ANSWER_SECONDS


def _uneven(subscribers):
    draws = {name: random.Random(name) for name in subscribers}
    return lambda subscriber: 0.525 if draws[subscriber].random() < 0.05 else 0.025


async def _backlog(bench, name, sender, events, delay):
    sender.sink.delay, before = delay, bench.slow_syncs.count()
    await rate(bench, name, sender, events)
    syncs, most = bench.slow_syncs.count() - before, sender.sink.most_in_flight
    check(
        syncs >= bench.scaled(_FEWEST_SYNCS),
        f"the sender's database made only {syncs} slow syncs, so its commits don't wait",
    )
    check(most <= IN_FLIGHT, f"a subscriber had {most} messages in flight")
    bench.record(**{f"{name}_syncs": syncs})


async def _short_sweeps(bench, name, sender):
    sender.sink.delay = _even
    seconds = [await sender.seconds_to_deliver(SWEEP_EVENTS) for _ in range(_SWEEPS)]
    bench.record(**{name: 1000 * statistics.median(seconds)})


async def distant(bench):
    who, start = ("relay", senders.relay) if bench.database else ("pgqueuer", senders.pgqueuer)
    for _ in bench.runs:
        async with start(bench, SUBSCRIBERS, 100, IN_FLIGHT) as sender:
            await _backlog(bench, f"distant_{who}_batched", sender, BATCHED_EVENTS, _even)
        async with start(bench, SUBSCRIBERS, 1, IN_FLIGHT) as sender:
            await _backlog(bench, f"distant_{who}", sender, UNBATCHED_EVENTS, _even)
            await _short_sweeps(bench, f"distant_{who}_sweep", sender)
            await _backlog(bench, f"distant_{who}_uneven", sender, UNEVEN_EVENTS, _uneven(sender.subscribers))


async def two_replicas(bench):
    """Refetch with a process for each of two cores, as PgQueuer has."""
    for suffix, max_batch, events in _BACKLOGS:
        for _ in bench.runs:
            async with senders.relay(bench, SUBSCRIBERS, max_batch, IN_FLIGHT, replicas=2) as sender:
                await _backlog(bench, f"distant_two_replicas{suffix}", sender, events, _even)


async def limits(bench):
    for suffix, max_batch, events in _BACKLOGS:
        for _ in bench.runs:
            async with senders.bare(bench, SUBSCRIBERS, max_batch, IN_FLIGHT) as sender:
                sender.sink.delay = _even
                await rate(bench, f"distant_aiohttp{suffix}", sender, events)
