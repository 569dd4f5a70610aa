"""The checkout and another commit take turns at the same work, so that a busy moment hits both.

The commit is unpacked into a temporary folder, and runs on the checkout's dependencies. Each turn has a new process and
a new database, and is checked by what a subscriber then receives. Pages hold 100 records, and the timestamp feed has
`paging = "page"`. The import is of 2 million rows, twice, with the second reconciled against the first. The relay's CPU
time leaves out PostgreSQL's own.
"""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks import senders
from benchmarks.baseline import import_both, make_exports
from benchmarks.ingest import store
from benchmarks.sink import check
from benchmarks.throughput import BATCHED_EVENTS, SUBSCRIBERS, UNBATCHED_EVENTS
from benchmarks.upstream import random_uuid
from benchmarks.usage import exact_cpu_seconds
from tests.support.process import eventually

_ROOT = Path(__file__).parent.parent
_EVENTS = 100_000


def _importable(tree):
    """The folder for PYTHONPATH, compiled beforehand so that neither side pays for that in memory."""
    app = tree / "app"
    subprocess.run([sys.executable, "-m", "compileall", "-q", app], check=True)
    command = [sys.executable, "-c", "import refetch; print(refetch.__file__)"]
    found = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(app)}, text=True)
    check(Path(found.strip()).is_relative_to(app), f"the relay would run from {found.strip()}, and not from {app}")
    return app


@contextmanager
def _turns(bench):
    """Each run's two sides, as the figures' prefix and the code. They go first alternately."""
    with tempfile.TemporaryDirectory(prefix="refetch-against-") as folder:
        archive = subprocess.check_output(["git", "archive", bench.against], cwd=_ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder)
        sides = [("theirs", _importable(Path(folder))), ("ours", _importable(_ROOT))]
        yield [side for run in bench.runs for side in (reversed(sides) if run % 2 else sides)]


async def _store_records(rig, number):
    """Like `store`, for a timestamp feed. The records are a millisecond apart, and the last is dated now."""
    total, collection = (await rig.source())["events_read"] + number, rig.feed.collection
    ids, now = [random_uuid() for _ in range(number)], int(time.time() * 1000)
    for index, id in enumerate(ids):
        collection.put(id, now - number + index)
    started = time.monotonic()
    await rig.relay.call("POST", "/v1/sources/s0/poll")

    async def stored():
        return collection.newest_served and (await rig.source())["events_read"] == total

    await eventually(stored, seconds=120, every=0.01)
    return [f"product/{id}" for id in ids], time.monotonic() - started


async def ingest(bench):
    events = bench.scaled(_EVENTS)
    with _turns(bench) as turns:
        for feed, fill in ("token", store), ("timestamp", _store_records):
            for side, code in turns:
                async with bench.rig(poll_seconds=3600, by_time=feed == "timestamp", code=code) as rig:
                    names = await rig.subscribe(1, paused=True, max_batch=1000)
                    before = rig.cpu_seconds()
                    changes, seconds = await fill(rig, events)
                    figures = {"seconds": seconds, "cpu": rig.cpu_seconds() - before, "memory": rig.peak_megabytes()}
                    await rig.relay.call("POST", "/v1/subscriptions/sub0/resume")
                    await rig.sink.delivered(names, changes)
                bench.record(**{f"{side}_{feed}_{name}": value for name, value in figures.items()})


async def serial(bench):
    with _turns(bench) as turns:
        for work, max_batch, events in ("batched", 100, BATCHED_EVENTS), ("unbatched", 1, UNBATCHED_EVENTS):
            for side, code in turns:
                async with senders.relay(bench, SUBSCRIBERS, max_batch, code=code) as sender:
                    before = exact_cpu_seconds(*sender.pids)
                    seconds = await sender.seconds_to_deliver(bench.scaled(events))
                    cpu = exact_cpu_seconds(*sender.pids) - before
                bench.record(**{f"{side}_{work}_seconds": seconds, f"{side}_{work}_cpu": cpu})


async def baseline(bench):
    with _turns(bench) as turns, tempfile.TemporaryDirectory(prefix="refetch-exports-") as folder:
        *exports, differences = make_exports(Path(folder), bench.scaled(2_000_000))
        for side, code in turns:
            # Nothing else goes on: polls and callbacks would charge a turn for how long the machine made it last.
            async with bench.rig(poll_seconds=3600, baselines=True, code=code) as rig:
                names, seconds, before = await rig.subscribe(1), [], rig.cpu_seconds()
                await import_both(rig, *exports, seconds, every=0.5)
                figures = {"seconds": sum(seconds), "cpu": rig.cpu_seconds() - before, "memory": rig.peak_megabytes()}
                await rig.sink.delivered(names, differences)
                check(rig.sink.arrivals["sub0"].keys() == differences, "resources were announced without a change")
            bench.record(**{f"{side}_import_{name}": value for name, value in figures.items()})
