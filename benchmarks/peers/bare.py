"""The limit: an HTTP client and no database, in one process."""

import asyncio

import aiohttp
import uvloop

from benchmarks.peers import work
from refetch.core.message.signing import new_idempotency_key


async def main():
    session, window = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True), []

    async def tell(url, bodies):
        for body in bodies:
            async with session.post(url, data=body, headers=work.headers(new_idempotency_key(), body)) as response:
                await response.read()

    for bodies, last in work.pages():
        window += bodies
        if last:
            unsent = {work.url(name): iter(window) for name in work.subscribers()}
            await asyncio.gather(*(tell(url, unsent[url]) for url in unsent for _ in range(work.in_flight())))
            window.clear()


if __name__ == "__main__":
    work.spare_the_collector()
    uvloop.run(main())
