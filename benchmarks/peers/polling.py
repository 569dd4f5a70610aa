"""The least that polling costs: each URL of a file in turn, evenly spaced, by one client that keeps its connections."""

import asyncio
import itertools
import sys
import time
from pathlib import Path

import aiohttp
import httpx
import uvloop


async def main(library, urls, poll_seconds):
    headers = {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": library}
    client = httpx.AsyncClient(headers=headers, timeout=None, trust_env=False)
    session = aiohttp.ClientSession(headers=headers)

    async def poll(url):
        if library == "httpx":
            (await client.get(url)).raise_for_status().json()
        else:
            async with session.get(url, raise_for_status=True) as response:
                await response.json()

    started = time.monotonic()
    for number, url in enumerate(itertools.cycle(urls)):  # one at a time, since httpx's pool slows as it grows
        if (early := started + number * poll_seconds / len(urls) - time.monotonic()) > 0:
            await asyncio.sleep(early)
        await poll(url)


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1], Path(sys.argv[2]).read_text().split(), float(sys.argv[3])))
