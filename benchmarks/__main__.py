"""Measures real relays over loopback. A scenario whose checks fail reports nothing, and the exit status is 1."""

import argparse
import asyncio
import gc
import resource
import shlex
import signal
import sys
import time
import traceback
from contextlib import nullcontext
from pathlib import Path

import uvloop

from benchmarks import baseline, latency, replicas, report, size, throughput
from benchmarks.rig import Bench
from tests.support.servers import Postgres, find_postgres

BOTH = ["sqlite", "postgres"]
SCENARIOS = {
    "peers": (throughput.peers, [None]),
    "limits": (throughput.limits, [None]),
    "fanout": (throughput.fanout, BOTH),
    "unbatched": (throughput.unbatched, BOTH),
    "ingest": (throughput.ingest, BOTH),
    "latency": (latency.latency, BOTH),
    "hanging": (latency.hanging, BOTH),
    "outbox": (size.outbox, BOTH),
    "idle": (size.idle, BOTH),
    "replicas": (replicas.replicas, ["postgres"]),
    "baseline": (baseline.baseline, BOTH),
}


def parse_options():
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    names = ", ".join(SCENARIOS)
    parser.add_argument("--only", metavar="NAME,...", default=",".join(SCENARIOS), help=f"of {names}")
    parser.add_argument("--database", choices=BOTH, help="default: both")
    parser.add_argument("--runs", metavar="N", type=int, default=3, help="default: 3")
    parser.add_argument("--scale", metavar="F", type=float, default=1.0, help="multiplies sizes and durations")
    parser.add_argument("--profile", metavar="FILE", type=Path, help="py-spy output for each relay: .svg, or stacks")
    options = parser.parse_args()
    if unknown := set(options.only.split(",")) - SCENARIOS.keys():
        parser.error(f"no scenario is called {min(unknown)!r}. Choose from {names}")
    if options.runs < 1 or not 0.01 <= options.scale <= 1:
        parser.error("--runs must be 1 or more, and --scale from 0.01 to 1")
    plan = [
        (name, database)
        for name, (_, databases) in SCENARIOS.items()
        for database in databases
        if name in options.only.split(",") and (database is None or options.database in (None, database))
    ]
    if not plan:
        parser.error("replicas need PostgreSQL")
    if any(map(_needs_postgres, plan)) and not find_postgres():
        parser.error("PostgreSQL is not installed. To get it: apt-get install postgresql")
    return options, plan


def _needs_postgres(step):
    name, database = step
    return database == "postgres" or name == "peers"


def main():
    options, plan = parse_options()
    # Either signal unwinds the scenario, which stops its servers. A background job starts with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gc.disable()  # a pause in this process would be counted as the relay's
    figures, failed, began = {}, [], time.monotonic()
    for name, database in plan:
        title, measured, started = f"{name} on {database}" if database else name, {}, time.monotonic()
        print(f"{title}:", flush=True)
        # A cluster each, so that no scenario pays for the last one's vacuum or checkpoint.
        with Postgres() if _needs_postgres((name, database)) else nullcontext() as postgres:
            scenario = SCENARIOS[name][0](Bench(options, database, postgres, measured))
            try:
                uvloop.run(asyncio.wait_for(scenario, 600 + 120 * options.runs))
            except Exception:
                traceback.print_exc()
                failed.append(title)
            else:
                figures |= measured
                print(*(f"  {row}" for row in report.rows(figures, measured)), sep="\n")
        print(f"  took {time.monotonic() - started:.0f} s", flush=True)
        gc.collect()

    print(f"\n{report.table(figures)}\n\n{report.machine()}")
    command, minutes = shlex.join(["scripts/benchmark", *sys.argv[1:]]), (time.monotonic() - began) / 60
    print(f"Command: `{command}`, which took {minutes:.0f} min. Runs: {options.runs}, unless a row says one.")
    if options.scale != 1:
        print(f"Sizes were {options.scale:g} of what the rows say, so the results are not those of the targets.")
    if failed:
        sys.exit(f"No figures, since they failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
