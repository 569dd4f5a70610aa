"""Runs one scenario on one database, in this process."""

import argparse
import asyncio
import gc
import os
import signal
import sys
import time
import traceback
from contextlib import ExitStack
from typing import NamedTuple

import uvloop

from benchmarks.plan import Scenario
from benchmarks.rig import Bench
from benchmarks.slow_syncs import slow_syncs
from tests.support.servers import Postgres


def stop_on_signals():
    """Either signal unwinds the scenario, which stops its servers. A background job starts with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))


def yield_the_cpu():
    """For a process in the pool, which ends it with SIGTERM."""
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())


class Job(NamedTuple):
    scenario: Scenario
    database: str | None
    options: argparse.Namespace

    @property
    def needs_postgres(self):
        return self.database == "postgres" or (self.database is None and self.scenario.has_pgqueuer)

    @property
    def runs(self):
        return self.options.runs or self.scenario.runs

    def run(self):
        """Returns its title, its figures or None if it failed, and the seconds that it took."""
        scenario, database, options = self
        title = scenario.name + f" ({scenario.part})" * bool(scenario.part) + f" on {database}" * bool(database)
        figures, runs, started = {}, 1 if scenario.takes_turns else self.runs, time.monotonic()
        gc.disable()  # a pause in this process would be counted as the relay's
        with ExitStack() as stack:
            syncs = stack.enter_context(slow_syncs()) if scenario.has_slow_syncs else None
            # A cluster each, so that no scenario pays for the last one's vacuum or checkpoint.
            postgres = stack.enter_context(Postgres(syncs and syncs.env)) if self.needs_postgres else None
            work = scenario.work(Bench(options, runs, database, postgres, figures, syncs))
            try:
                uvloop.run(asyncio.wait_for(work, 900 + (600 if options.against else 120) * runs))
            except Exception:
                traceback.print_exc()
                figures = None
        gc.collect()
        return title, figures, time.monotonic() - started
