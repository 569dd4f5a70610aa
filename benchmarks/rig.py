"""What a scenario works with: relays on a new database, with their feeds and subscribers."""

import asyncio
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count
from pathlib import Path

from benchmarks.sink import SECRET, Sink
from benchmarks.upstream import random_uuid, serve_feeds
from benchmarks.usage import exact_cpu_seconds
from tests.support.process import RelayProcess, eventually

_TROUBLE = re.compile(r'"level":"(warning|error|critical)"|^Traceback')
_NO_KEY = "secrets are stored in the clear"  # every relay here says so, which would hide the first real warning
_profiles = count(1)
BY_TOKEN = 'kind = "nektir-updates"\nurl = "{}"\n'
BY_TIME = 'kind = "timestamp"\nurl = "{}/products"\nresource_type = "product"\npaging = "page"\n'


class Bench:
    """One scenario's options and its way to report. `database` is None for work that has no relay in it."""

    def __init__(self, options, runs, database, postgres, figures, slow_syncs=None):
        self.database, self.postgres, self.slow_syncs = database, postgres, slow_syncs
        self.runs, self.scale, self.profile = range(runs), options.scale, options.profile
        self.against, self._figures = options.against, figures

    def scaled(self, size):
        return max(1, round(size * self.scale))

    def record(self, **figures):
        for name, value in figures.items():
            self._figures.setdefault((name, self.database), []).append(value)

    def compare(self, name, base, value):
        self.record(**{f"{name}_base": base, name: value, f"{name}_ratio": value / base})

    @asynccontextmanager
    async def rig(self, *, sources=1, poll_seconds=5, baselines=False, by_time=False, code=None, env=None, more=""):
        """`code` is a folder that the relay is imported from, in place of the installed one. `more` is TOML."""
        async with AsyncExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="refetch-benchmark-")))
            feeds = await stack.enter_async_context(serve_feeds(sources))
            (folder / "refetch.toml").write_text(
                "".join(
                    f"[sources.s{number}]\n{(BY_TIME if by_time else BY_TOKEN).format(feed.url)}"
                    f"poll_seconds = {poll_seconds}\nbaseline.every_seconds = {86400 * baselines}\n"
                    for number, feed in enumerate(feeds)
                )
                + more
            )
            url = self.postgres.create_database() if self.database == "postgres" else f"sqlite:///{folder}/refetch.db"
            rig = Rig(folder, url, feeds, await stack.enter_async_context(Sink()), stack, self.profile, code, env)
            await rig.start_relay()
            # Listing many sources takes CPU that their first polls need.
            await eventually(rig.relay.sources_are_ok, seconds=60 + sources / 5, every=0.05 + sources / 500)
            yield rig


class Rig:
    def __init__(self, folder, database_url, feeds, sink, stack, profile, code, env):
        self.folder, self.database_url, self.feeds, self.sink = folder, database_url, feeds, sink
        self.feed = feeds[0] if feeds else None
        self._stack, self._profile = stack, profile
        self._env = (env or {}) | ({"PYTHONPATH": str(code)} if code else {})

    async def start_relay(self):
        """Starts one more process, which is `relay` from then on."""
        process = RelayProcess(self.folder, self.database_url, env=self._env)
        relay = self.relay = await self._stack.enter_async_context(process)
        self._stack.callback(_show_trouble, relay.log)
        if self._profile:
            file = self._profile.with_stem(f"{self._profile.stem}-{next(_profiles)}")
            options = [
                "--nonblocking",
                "--rate",
                "500",
                "--format",
                "flamegraph" if file.suffix == ".svg" else "raw",
                "--output",
                file,
            ]
            command = [Path(sys.executable).with_name("py-spy"), "record", "--pid", str(relay.process.pid), *options]
            spy = self._stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
            self._stack.callback(spy.send_signal, signal.SIGINT)
        return relay

    async def restart(self):
        """A new process, so that its peak memory is that of the work to come."""
        await self.relay.terminate()
        await self.start_relay()

    async def subscribe(self, number, prefix="sub", *, paused=False, **fields):
        names = [f"{prefix}{index}" for index in range(number)]

        async def create(share):
            for name in share:
                body = {"id": name, "url": f"{self.sink.url}/{name}", "secret": SECRET, **fields}
                await self.relay.call("POST", "/v1/subscriptions", body)
                if paused:
                    await self.relay.call("POST", f"/v1/subscriptions/{name}/pause")

        await asyncio.gather(*(create(names[start::4]) for start in range(4)))
        return names

    async def source(self):
        return await self.relay.call("GET", "/v1/sources/s0")

    async def publish(self, number):
        return await self.change([random_uuid() for _ in range(number)])

    async def change(self, ids):
        """Publishes events, and asks for a poll."""
        changes = self.feed.change(ids)
        await self.relay.call("POST", "/v1/sources/s0/poll")
        return changes

    def cpu_seconds(self):
        return exact_cpu_seconds(self.relay.process.pid)

    def peak_megabytes(self):
        status = Path(f"/proc/{self.relay.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


async def answer_milliseconds(rigs, path, rounds=11):
    """Each relay's median time to answer a GET. They take turns, so that a busy moment hits all of them."""
    times = [[] for _ in rigs]
    for _ in range(rounds):
        for rig, taken in zip(rigs, times, strict=True):
            started = time.monotonic()
            (await rig.relay.api.get(path)).raise_for_status()
            taken.append((time.monotonic() - started) * 1000)
    return [statistics.median(taken) for taken in times]


def _show_trouble(log):
    lines = [line for line in log.read_text().splitlines() if _TROUBLE.search(line) and _NO_KEY not in line]
    if lines:
        print(f"  a relay logged {len(lines):,} warnings or errors, first: {lines[0][:300]}", flush=True)
