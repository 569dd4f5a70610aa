"""PgQueuer, set as its tuning guide advises for short jobs: asyncpg, uvloop, large batches, and durable tables."""

import os
import sys

import aiohttp
import asyncpg
import orjson
import uvloop
from pgqueuer import AsyncpgDriver, Job, PgQueuer, Queries

from benchmarks.peers import work


async def consume(driver):
    queuer, session = PgQueuer(driver), aiohttp.ClientSession(raise_for_status=True)

    @queuer.entrypoint("deliver")
    async def deliver(job: Job):
        subscriber, key, text = orjson.loads(job.payload)
        data = text.encode()
        async with session.post(work.url(subscriber), data=data, headers=work.headers(key, data)) as response:
            await response.read()

    await queuer.run(batch_size=100)


async def main(role):
    driver = AsyncpgDriver(await asyncpg.connect(os.environ["QUEUE_URL"]))
    queries = Queries(driver)
    if role == "install":
        await queries.install()
        await queries.optimize_autovacuum()
    elif role == "work":
        await consume(driver)
    else:
        for events, _ in work.pages():
            payloads = [orjson.dumps(job) for job in work.jobs(events)]
            await queries.enqueue(["deliver"] * len(payloads), payloads, [0] * len(payloads))


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))
