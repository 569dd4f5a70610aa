"""The limit: an HTTP client and no database. As in the relay, each subscriber has one callback in flight."""

import asyncio
import os
import sys

import aiohttp
import httpx
import uvloop
from httpx_aiohttp import AiohttpTransport

from benchmarks.peers import work
from refetch.core.signing import new_key


async def main(client_name, max_batch):
    session = aiohttp.ClientSession()
    client = httpx.AsyncClient(transport=AiohttpTransport(client=session), trust_env=False)

    async def tell(url, bodies):
        for body in bodies:
            headers = work.headers(new_key(), body)
            if client_name == "httpx":
                (await client.post(url, content=body, headers=headers)).raise_for_status()
            else:
                async with session.post(url, data=body, headers=headers, raise_for_status=True) as response:
                    await response.read()

    bodies = []
    for events, last in work.pages():
        bodies += [work.body(events[start : start + max_batch]) for start in range(0, len(events), max_batch)]
        if last:
            await asyncio.gather(*(tell(work.url(name), bodies) for name in work.SUBSCRIBERS))
            bodies = []


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1], int(os.environ["MAX_BATCH"])))
