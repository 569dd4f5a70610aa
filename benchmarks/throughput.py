"""How much goes through the relay, and through its peers."""

from benchmarks import senders

SUBSCRIBERS, BATCHED_EVENTS, UNBATCHED_EVENTS, CELERY_EVENTS = 50, 20_000, 1_000, 200


async def _rate(bench, name, start, events, max_batch):
    """Invalidations a second, from the first page to the last acknowledgement, once connections are open."""
    events = bench.scaled(events)
    for _ in bench.runs:
        async with start(bench, SUBSCRIBERS, max_batch) as sender:
            with sender.recording_cpu(bench, name):
                ended = await sender.sink.delivered(sender.subscribers, await sender.publish(events))
            bench.record(**{name: events * SUBSCRIBERS / (ended - sender.feed.served[0][0])})


async def fanout(bench):
    await _rate(bench, "fanout", senders.relay, BATCHED_EVENTS, 100)


async def unbatched(bench):
    await _rate(bench, "unbatched", senders.relay, UNBATCHED_EVENTS, 1)


async def pgqueuer(bench):
    await _rate(bench, "pgqueuer_batched", senders.pgqueuer, BATCHED_EVENTS, 100)
    await _rate(bench, "pgqueuer", senders.pgqueuer, UNBATCHED_EVENTS, 1)


async def celery(bench):
    await _rate(bench, "celery_batched", senders.celery, BATCHED_EVENTS, 100)
    await _rate(bench, "celery", senders.celery, CELERY_EVENTS, 1)


async def limits(bench):
    await _rate(bench, "aiohttp_batched", senders.bare, BATCHED_EVENTS, 100)
    await _rate(bench, "aiohttp", senders.bare, UNBATCHED_EVENTS, 1)
