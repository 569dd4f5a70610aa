"""How much goes through the relay, and through its peers.

Each sender reads the same feed, and posts the same signed bodies to 50 subscribers. An invalidation is one resource
told to one subscriber. The work is 20,000 events in batches of 100, and 600 in batches of 1, where Celery gets only
200. A rate runs from the first feed page to the last answer, after a warm-up. CPU time includes the database's. Refetch
and PgQueuer take turns, so that a slow minute on the machine falls on both.

Refetch is one process. It stores each resource once, and each message before it is sent. It also stores the feed's
position, drops duplicate events, checks addresses and logs each attempt. The queues do none of those four things. They
store a job for each batch and subscriber, and each long body once. Each sender has as many messages in flight as served
it best, except in `serial`, where Refetch has its default of one for each subscriber.

PgQueuer has a producer and two uvloop workers, with aiohttp, dequeues of 500 and grouped enqueues. It is durable,
except for its log and statistics. Celery has a producer and two solo workers, with `http.client`, hiredis, pickle, a
prefetch of 128 and late acknowledgement. It is durable too: Redis syncs each enqueue, one at a time.
"""

from benchmarks import senders

SUBSCRIBERS, BATCHED_EVENTS, UNBATCHED_EVENTS, CELERY_EVENTS = 50, 20_000, 600, 200
# The relay was tried with 2, 4, 8, 16 and 32, and the peers with 1, 2, 4 and 8. The best two of each were within 6%.
_RELAY_IN_FLIGHT, _PGQUEUER_IN_FLIGHT, _BARE_IN_FLIGHT = 16, 2, 2


async def rate(bench, name, sender, events):
    """Records invalidations a second, and the CPU time that they took."""
    events = bench.scaled(events)
    with sender.recording_cpu(bench, name):
        bench.record(**{name: events * SUBSCRIBERS / await sender.seconds_to_deliver(events)})


async def _rates(bench, name, start, events, *settings):
    for _ in bench.runs:
        async with start(bench, SUBSCRIBERS, *settings) as sender:
            await rate(bench, name, sender, events)


async def fanout(bench):
    if bench.database:
        await _rates(bench, "fanout", senders.relay, BATCHED_EVENTS, 100, _RELAY_IN_FLIGHT)
    else:
        await _rates(bench, "pgqueuer_batched", senders.pgqueuer, BATCHED_EVENTS, 100, _PGQUEUER_IN_FLIGHT)


async def unbatched(bench):
    if bench.database:
        await _rates(bench, "unbatched", senders.relay, UNBATCHED_EVENTS, 1, _RELAY_IN_FLIGHT)
    else:
        await _rates(bench, "pgqueuer", senders.pgqueuer, UNBATCHED_EVENTS, 1, _PGQUEUER_IN_FLIGHT)


async def two_replicas(bench):
    """Refetch with a process for each of two cores, as PgQueuer has."""
    await _rates(bench, "two_replicas_batched", senders.relay, BATCHED_EVENTS, 100, _RELAY_IN_FLIGHT, 2)
    await _rates(bench, "two_replicas", senders.relay, UNBATCHED_EVENTS, 1, _RELAY_IN_FLIGHT, 2)


async def serial(bench):
    await _rates(bench, "serial_batched", senders.relay, BATCHED_EVENTS, 100)
    await _rates(bench, "serial", senders.relay, UNBATCHED_EVENTS, 1)


async def celery(bench):
    await _rates(bench, "celery_batched", senders.celery, BATCHED_EVENTS, 100)
    await _rates(bench, "celery", senders.celery, CELERY_EVENTS, 1)


async def limits(bench):
    await _rates(bench, "aiohttp_batched", senders.bare, BATCHED_EVENTS, 100, _BARE_IN_FLIGHT)
    await _rates(bench, "aiohttp", senders.bare, UNBATCHED_EVENTS, 1, _BARE_IN_FLIGHT)
