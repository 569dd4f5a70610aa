"""What the upstream sees when fifty replicas re-fetch one change through the proxy.

Each replica has its own connection and the same login. After an edit, each reads the page every 10 ms until it has the
new version. The upstream takes 100 ms to answer, so most of them miss while one fetch is running. The edits end before
the first one's repeat, which would cost one more request if the page were read again.
"""

import asyncio
from contextlib import AsyncExitStack

import aiohttp

from benchmarks.proxy.servers import servers
from benchmarks.proxy.site import CALLER_HEADERS, page_path

REPLICAS, CHANGES = 50, 5


async def replicas(bench):
    path, costs = page_path(0), []

    async def refetch(session):
        while True:
            async with session.get(proxy.url + path) as response:
                if (await response.json())["version"] == site.versions[path]:
                    return
            await asyncio.sleep(0.01)

    async with servers() as started, AsyncExitStack() as stack:
        site, proxy = started.site, await started.proxy()
        site.delay_seconds = 0.1
        sessions = [
            await stack.enter_async_context(aiohttp.ClientSession(headers=CALLER_HEADERS, raise_for_status=True))
            for _ in range(REPLICAS)
        ]
        await asyncio.gather(*map(refetch, sessions))
        for _ in range(CHANGES):
            site.fetches.clear()
            site.edit(0)
            await started.poll()
            await asyncio.wait_for(asyncio.gather(*map(refetch, sessions)), 10)
            costs.append(site.fetches.total())
    bench.record(proxy_replicas=max(costs))
