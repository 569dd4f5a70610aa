"""The least that polling costs: each URL of a file in turn, by one aiohttp client that keeps its connection.

`even` spaces the requests evenly. `grouped` sends them in groups, five times a second, as the relay does.
"""

import asyncio
import itertools
import math
import sys
import time
from pathlib import Path

import aiohttp
import uvloop

_TICK_SECONDS = 0.2


async def main(spacing, urls, poll_seconds):
    headers = {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": spacing}
    session, started = aiohttp.ClientSession(headers=headers), time.monotonic()
    for number, url in enumerate(itertools.cycle(urls)):
        due = number * poll_seconds / len(urls)
        if spacing == "grouped":
            due = math.floor(due / _TICK_SECONDS) * _TICK_SECONDS
        if (early := started + due - time.monotonic()) > 0:
            await asyncio.sleep(early)
        async with session.get(url, raise_for_status=True) as response:
            await response.json()


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1], Path(sys.argv[2]).read_text().split(), float(sys.argv[3])))
