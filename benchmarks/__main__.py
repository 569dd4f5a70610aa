"""Measures real relays over loopback. A scenario whose checks fail reports nothing, and the exit status is 1."""

import argparse
import multiprocessing
import resource
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks import report
from benchmarks.plan import BOTH, SCENARIOS, TURNS
from benchmarks.runner import Job, stop_on_signals, yield_the_cpu
from tests.support.servers import find_postgres


def parse_options():
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("--only", metavar="NAME,...", help=f"of {_names(SCENARIOS)}")
    parser.add_argument("--against", metavar="COMMIT", help=f"run {_names(TURNS)} in turns with that commit")
    parser.add_argument("--database", choices=BOTH, help="default: both")
    parser.add_argument("--runs", metavar="N", type=int, help="default: 3 for rates, and 1 for the rest")
    parser.add_argument("--scale", metavar="F", type=float, default=1.0, help="multiplies sizes and durations")
    parser.add_argument("--profile", metavar="FILE", type=Path, help="py-spy output for each relay: .svg, or stacks")
    options = parser.parse_args()
    scenarios = TURNS if options.against else SCENARIOS
    known = {scenario.name for scenario in scenarios}
    chosen = set(options.only.split(",")) if options.only else known
    if unknown := chosen - known:
        parser.error(f"no scenario is called {min(unknown)!r}. Choose from {_names(scenarios)}")
    if options.against and subprocess.run(["git", "cat-file", "-e", f"{options.against}:app"], check=False).returncode:
        parser.error(f"--against: {options.against!r} is not a commit of this project")
    if (options.runs is not None and options.runs < 1) or not 0.01 <= options.scale <= 1:
        parser.error("--runs must be 1 or more, and --scale from 0.01 to 1")
    jobs = [
        Job(scenario, database, options)
        for scenario in {scenario.work: scenario for scenario in scenarios if scenario.name in chosen}.values()
        for database in scenario.databases
        if database is None or options.database in (None, database)
    ]
    if not jobs:
        parser.error("replicas need PostgreSQL")
    if any(job.needs_postgres for job in jobs) and not find_postgres():
        parser.error("PostgreSQL is not installed. To get it: apt-get install postgresql")
    return options, jobs


def _names(scenarios):
    return ", ".join(dict.fromkeys(scenario.name for scenario in scenarios))


def _outcomes(jobs):
    timed, patient, virtual = (
        [job for job in jobs if job.scenario.pace == pace] for pace in ("timed", "patient", "virtual")
    )
    rivals = [job for job in timed if job.scenario.takes_turns]
    for turn in range(max((job.runs for job in rivals), default=0)):
        yield from (job.run() for job in rivals if turn < job.runs)
    yield from (job.run() for job in timed if not job.scenario.takes_turns)
    with ExitStack() as stack:
        background = []
        if virtual:
            pool = stack.enter_context(multiprocessing.get_context("spawn").Pool(initializer=yield_the_cpu))
            background = pool.imap(Job.run, virtual)
        yield from map(Job.run, patient)
        yield from background


def main():
    options, jobs = parse_options()
    stop_on_signals()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    rows = report.compared_rows if options.against else report.rows
    figures, failed, began = {}, [], time.monotonic()
    with closing(_outcomes(jobs)) as outcomes:
        for title, measured, seconds in outcomes:
            print(f"{title} {'failed after' if measured is None else 'took'} {seconds:.0f} s")
            if measured is None:
                failed.append(title)
            else:
                figures |= {key: figures.get(key, []) + values for key, values in measured.items()}
                print(*(f"  {row}" for row in rows(figures, measured)), sep="\n")
            sys.stdout.flush()

    table = report.comparison(figures, options.against) if options.against else report.table(figures)
    print(f"\n{table}\n\n{report.machine()}")
    command, minutes = shlex.join(["scripts/benchmark", *sys.argv[1:]]), (time.monotonic() - began) / 60
    print(f"Command: `{command}`, which took {minutes:.0f} min. Runs: {options.runs or 3}, unless a row says one.")
    if options.scale != 1:
        print(f"Sizes were {options.scale:g} of what the rows say, so the results are not those of the targets.")
    if failed:
        sys.exit(f"These runs failed, and are left out of the figures: {'; '.join(failed)}.")


if __name__ == "__main__":
    main()
