"""The proxy's rate of hits, beside nginx's and that of a bare app on the proxy's own server.

wrk asks for one reply of 2 KB on 32 connections, with a login and three other headers. The bare app returns a copy of
the proxy's hit, headers included. Each server is one process. They take turns of a second, and a ratio is the median of
those of each round, so that a busy moment hits both sides.
"""

import asyncio
import re
import shutil
import statistics
import subprocess

import aiohttp

from benchmarks.proxy.servers import servers
from benchmarks.proxy.site import CALLER_HEADERS, page_path
from benchmarks.sink import check
from benchmarks.usage import exact_cpu_seconds

ROUNDS = 9
_PATH = page_path(0)


async def _turn(server):
    """Requests a second, and the server's microseconds of CPU for each."""
    headers = [f"--header={name}: {value}" for name, value in CALLER_HEADERS.items()]
    command = ["wrk", "--threads=1", "--connections=32", "--duration=1s", *headers, server.url + _PATH]
    before = exact_cpu_seconds(server.pid)
    output = await asyncio.to_thread(subprocess.check_output, command, text=True)
    cpu = exact_cpu_seconds(server.pid) - before
    check("Non-2xx" not in output and "Socket errors" not in output, f"some requests failed: {output}")
    requests, rate = re.search(r"(\d+) requests in.*Requests/sec:\s*([\d.]+)", output, re.DOTALL).groups()
    return float(rate), cpu * 1e6 / int(requests)


async def _read(server):
    """The reply's headers and body. Its `Age` is left out, since that goes up."""
    session = aiohttp.ClientSession(headers=CALLER_HEADERS, raise_for_status=True)
    async with session, session.get(server.url + _PATH) as response:
        return [header for header in response.raw_headers if header[0] != b"age"], await response.read()


async def _rounds(count):
    async with servers() as started:
        proxy, nginx = await started.proxy(), await started.nginx(ttl=3600)
        await asyncio.gather(_read(proxy), _read(nginx))
        bare = await started.bare_app(proxy.url + _PATH)
        check(await _read(bare) == await _read(proxy), "the bare app's reply is not the proxy's")
        rivals, rounds = [("hit", proxy), ("bare", bare), ("nginx", nginx)], []
        for _ in range(count):
            rounds.append({name: await _turn(server) for name, server in rivals})
            rivals.reverse()
        # Each cache fetches once, and the proxy again whenever its trust in the caller ends.
        check(started.site.fetches.total() <= 3, f"{started.site.fetches.total():,} requests were not hits")
        return rounds


async def hits(bench):
    check(shutil.which("wrk"), "wrk is not installed. To get it: apt-get install wrk")
    for _ in bench.runs:
        rounds = await _rounds(bench.scaled(ROUNDS))
        for name in rounds[0]:
            rate, cpu = map(statistics.median, zip(*(one[name] for one in rounds), strict=True))
            bench.record(**{f"proxy_{name}_rate": rate, f"proxy_{name}_cpu": cpu})
        bench.record(
            proxy_rate_share=100 * statistics.median(one["hit"][0] / one["bare"][0] for one in rounds),
            proxy_cpu_share=100 * statistics.median(one["bare"][1] / one["hit"][1] for one in rounds),
        )
