"""PgQueuer at its fastest for short jobs: asyncpg, uvloop, large batches, and each long body stored only once.

Each of two workers has an entrypoint, and half of the subscribers. It picks their jobs ahead of time, and limits each
subscriber's messages in flight with a semaphore. PgQueuer's own limits would cost a query for each freed place.
"""

import asyncio
import os
import sys
from functools import lru_cache, partial
from itertools import cycle

import aiohttp
import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, DatabaseRetryEntrypointExecutor, Job, Queries, QueueManager

from benchmarks.peers import work

_BATCH = 500
_ENTRYPOINTS = "deliver0", "deliver1"
# Its own backoff, which doubles from 1 s. It would give up after 5 attempts.
_RETRYING = partial(DatabaseRetryEntrypointExecutor, max_attempts=100)


async def consume(entrypoint, queries):
    manager = QueueManager(queries)
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True)
    limits = {name.encode(): asyncio.Semaphore(work.in_flight()) for name in work.subscribers()}

    @lru_cache(1024)
    def stored(name):
        return asyncio.ensure_future(queries.driver.fetch("SELECT body FROM bodies WHERE name = $1", name))

    @manager.entrypoint(entrypoint, executor_factory=_RETRYING)
    async def deliver(job: Job):
        subscriber, key, body = job.payload.split(b" ", 2)
        if not work.is_body(body):
            body = (await stored(body))[0]["body"]
        async with limits[subscriber]:
            url, headers = work.url(subscriber.decode()), work.headers(key.decode(), body)
            async with session.post(url, data=body, headers=headers) as response:
                await response.read()

    await manager.run(batch_size=_BATCH)


async def produce(queries):
    held, entrypoints = [], dict(zip(work.subscribers(), cycle(_ENTRYPOINTS)))
    for bodies, last in work.pages():
        held += bodies
        if last or len(held) * len(work.subscribers()) >= _BATCH:
            (stored, jobs), held = work.jobs(held), []
            if stored:
                insert = "INSERT INTO bodies SELECT * FROM unnest($1::bytea[], $2::bytea[])"
                await queries.driver.execute(insert, list(stored), list(stored.values()))
            payloads = [f"{subscriber} {key} ".encode() + body for subscriber, key, body in jobs]
            await queries.enqueue([entrypoints[job[0]] for job in jobs], payloads, [0] * len(payloads))


async def install(queries):
    await queries.install()
    await queries.optimize_autovacuum()
    await queries.driver.execute("CREATE TABLE bodies (name bytea PRIMARY KEY, body bytea COMPRESSION lz4)")


async def main(role):
    queries = Queries(AsyncpgDriver(await asyncpg.connect(os.environ["QUEUE_URL"])))
    await {"install": install, "produce": produce}.get(role, partial(consume, role))(queries)


if __name__ == "__main__":
    work.spare_the_collector()
    uvloop.run(main(sys.argv[1]))
