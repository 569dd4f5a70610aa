"""What many quiet sources cost, beside processes that make the same requests and do nothing else.

1,000 sources are polled every 5 s, half by token and half by time, with no baselines. The bare processes make their
requests over one connection.
"""

import asyncio
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from datetime import datetime
from itertools import pairwise

from aiohttp import web

from benchmarks.rig import BY_TIME, BY_TOKEN
from benchmarks.sink import check
from benchmarks.upstream import Feed, random_uuid
from benchmarks.usage import cpu_seconds, server_pids
from tests.support.process import eventually
from tests.support.servers import free_port

POLL_SECONDS = 5
TOLERANCE_SECONDS = 0.5  # how much longer than that may pass between two polls of a source
_POLLS = 4  # of each source, while the CPU is measured


async def quiet(bench):
    """Half are read by token, and half by time. One subscription follows them all."""
    async with _Upstream(bench.scaled(1000)) as upstream, bench.rig(sources=0) as rig:
        await rig.relay.terminate()
        (rig.folder / "refetch.toml").write_text(upstream.config())
        bench.record(sources_first_start=await _start(rig, upstream))
        await eventually(rig.relay.sources_are_ok, seconds=120, every=1)
        names = await rig.subscribe(1)
        first_memory = rig.peak_megabytes()
        await rig.relay.terminate()
        bench.record(sources_start=await _start(rig, upstream))

        with ExitStack() as stack:
            (requests := rig.folder / "requests.txt").write_text("\n".join(upstream.last_urls))
            processes = {"sources_cpu": rig.relay.process.pid}
            for spacing in "even", "grouped":
                command = [sys.executable, "-m", "benchmarks.peers.polling", spacing, requests, str(POLL_SECONDS)]
                process = stack.enter_context(subprocess.Popen(command))
                stack.callback(process.kill)
                processes[f"sources_{spacing}"] = process.pid
            await eventually(upstream.is_in_full_swing)
            postgres = bench.postgres if bench.database == "postgres" else None
            for _ in bench.runs:
                bench.record(**await _measure(upstream, processes, postgres))

        listed = (await rig.relay.call("GET", "/v1/sources"))["data"]
        check(len(listed) == len(upstream.feeds), "some sources are not listed")
        oldest = min(datetime.fromisoformat(source["fresh_as_of"]).timestamp() for source in listed)
        check(time.time() - oldest < 2 * POLL_SECONDS, "some polls were not stored")
        await rig.sink.delivered(names, upstream.publish(), seconds=4 * POLL_SECONDS)
        bench.record(sources_memory=max(first_memory, rig.peak_megabytes()))


async def _start(rig, upstream):
    """The seconds from starting a relay until it has polled every source."""
    started = time.monotonic()
    upstream.forget()
    await rig.start_relay()
    await eventually(upstream.has_heard_every_source, seconds=120)
    return time.monotonic() - started


async def _measure(upstream, processes, postgres):
    """CPU in % of a core, and the worst lateness in ms."""
    if server := await server_pids(postgres):
        processes = processes | {"sources_server": server[0]}
    before, started = {name: cpu_seconds(pid) for name, pid in processes.items()}, time.monotonic()
    heard = upstream.requests.copy()
    await asyncio.sleep(_POLLS * POLL_SECONDS)
    ended = time.monotonic()
    figures = {name: (cpu_seconds(pid) - before[name]) / (ended - started) * 100 for name, pid in processes.items()}

    heard = upstream.requests - heard
    for spacing in "even", "grouped":
        check(abs(heard[spacing] / heard["Refetch"] - 1) < 0.05, f"they did not make as many requests: {heard}")
    gaps = (later - at for times in upstream.polls for at, later in pairwise([*times, ended]) if later > started)
    late = max(gaps) - POLL_SECONDS
    return figures | {"sources_late": late * 1000}


class _Upstream:
    """Notes who asks for which feed, and when."""

    def __init__(self, count):
        self._port = free_port()
        self.feeds = [Feed(f"http://127.0.0.1:{self._port}/{number}") for number in range(count)]
        self.last_urls = [None] * count
        self.forget()

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._answer, access_log=None), shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port, backlog=4096).start()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def config(self):
        return "".join(
            f"[sources.s{number}]\n{(BY_TIME if number % 2 else BY_TOKEN).format(feed.url)}"
            f"poll_seconds = {POLL_SECONDS}\nbaseline.every_seconds = 0\n"
            for number, feed in enumerate(self.feeds)
        )

    def forget(self):
        self.polls, self.requests = [[] for _ in self.feeds], Counter()

    def publish(self):
        """A change in a feed of each kind."""
        changes = self.feeds[0].publish(1)
        for feed in self.feeds[1:2]:
            feed.collection.put(id := random_uuid(), int(time.time() * 1000))
            changes.append(f"product/{id}")
        return changes

    async def has_heard_every_source(self):
        return all(self.polls)

    async def is_in_full_swing(self):
        """A source's second poll shows that its first, which reads and locks its row, is over."""
        return self.requests["even"] and self.requests["grouped"] and all(len(times) > 1 for times in self.polls)

    async def _answer(self, request):
        number, caller = int(request.path.split("/")[1]), request.headers["User-Agent"]
        self.requests[caller] += 1
        if caller == "Refetch":
            self.polls[number].append(time.monotonic())
            self.last_urls[number] = str(request.url)
        feed = self.feeds[number].collection if number % 2 else self.feeds[number]
        return web.Response(body=feed.page(request.query), content_type="application/json")
