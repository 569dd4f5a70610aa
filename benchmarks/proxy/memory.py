"""The proxy's memory, as it is sent distinct replies whose bodies total ten times its `max_megabytes`.

The figure is the peak of a new process's resident memory, less what it had when idle. An anonymous caller costs more
than one with a login, since each of its queries counts as another caller. The setting is lower for small replies only
so that the run is short. That is the harder case, as the process's fixed costs are a larger share of it.
"""

import asyncio
import random
import re
from pathlib import Path
from typing import NamedTuple

import aiohttp

from benchmarks.proxy.servers import servers
from benchmarks.proxy.site import CALLER_HEADERS
from benchmarks.sink import check


class Load(NamedTuple):
    megabytes: int  # the setting
    least_kb: int
    most_kb: int  # Sizes are spread evenly on a logarithmic scale.
    at_once: int
    has_login: bool


LOADS = {
    "small": Load(8, 1, 1, 8, has_login=False),
    "middling": Load(32, 30, 30, 16, has_login=True),
    "large": Load(32, 900, 900, 16, has_login=True),
    "mixed": Load(64, 1, 2000, 16, has_login=False),
    "crowded": Load(256, 1, 8000, 200, has_login=True),
    "overcrowded": Load(32, 1, 1000, 200, has_login=True),
}


def _megabytes(pid, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def _sizes(load, total):
    draw = random.Random(1)
    while total > 0:
        yield (size := round(1024 * load.least_kb * (load.most_kb / load.least_kb) ** draw.random()))
        total -= size


async def _fill(proxy, load, total):
    """Returns the bytes of the bodies that the proxy stored."""
    headers = {name: value for name, value in CALLER_HEADERS.items() if load.has_login or name != "Authorization"}
    replies = enumerate(_sizes(load, total))

    async def call():
        stored = 0
        async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as session:
            for number, size in replies:
                async with session.get(f"{proxy.url}/content/filler?bytes={size}&number={number}") as response:
                    check(len(await response.read()) == size, "a reply was cut short")
                    stored += size * ("stored" in response.headers["Cache-Status"])
        return stored

    return sum(await asyncio.gather(*(call() for _ in range(load.at_once))))


async def memory(bench):
    async with servers(megabytes={name: load.megabytes for name, load in LOADS.items()}) as started:
        for name, load in [*LOADS.items()] * len(bench.runs):
            proxy, total = await started.proxy(name), bench.scaled(10 * load.megabytes * 2**20)
            idle = _megabytes(proxy.pid, "VmRSS")
            stored = await _fill(proxy, load, total)
            growth = _megabytes(proxy.pid, "VmHWM") - idle
            check(stored, "nothing was stored")
            bench.record(**{f"proxy_memory_{name}": growth, f"proxy_stored_{name}": 100 * stored / total})
            bench.record(proxy_memory_idle=idle)
