"""Runs real relay processes under faults, or under a long steady load, and checks all that they deliver."""

import argparse
import asyncio
import logging
import shutil
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

from refetch.telemetry import configure_logging
from tests.campaign import readers, soak
from tests.campaign.campaign import cast_size, run_campaign
from tests.campaign.sabotage import SABOTAGES
from tests.campaign.stage import start_services
from tests.campaign.trial import TRIALS, run_trials


def _print_counts(title, counts):
    print(f"\n{title}")
    for name, count in sorted(counts.items()):
        print(f"  {name:<40}{count:>12,}")


def _seeds(text):
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


async def _run_trials(options, folder):
    configure_logging("CRITICAL")
    if options.sabotage:
        SABOTAGES[options.sabotage](setattr)
    counts, violations = await run_trials(folder, options.trials, len(options.trials) == 1, options.kind)
    _print_counts("Checked", counts)
    _print_counts(f"Violations, once for each upstream: {violations.total()}", violations)
    return not violations


async def _run(options, folder):
    logging.getLogger("refetch_client").setLevel(logging.ERROR)  # it warns of every fault
    campaign = {"cast": cast_size(options.upstreams, options.faults), "poll_seconds": 0.5}
    settings = soak.SETTINGS if options.soak else {} if options.readers else campaign
    of_relay = options.sabotage if options.sabotage in SABOTAGES else None
    async with start_services(folder, options.database, options.seed, sabotage=of_relay, **settings) as stage:
        if options.soak:
            await soak.run_soak(stage, options.soak)
        else:
            run = partial(readers.run_readers, sabotage=options.sabotage) if options.readers else run_campaign
            landed = await run(stage, options.seed, options.events, options.faults)
            if not (options.readers or stage.checker.counts["answers out of order"]):
                stage.checker.violation("no_overlap", "no answer overtook another, so `max_in_flight` went untested")
            _print_counts(f"Faults that took effect: {landed.total()}", landed)
    _print_counts("Checked", stage.checker.counts)
    _print_counts(f"Violations: {stage.checker.violations.total()}", stage.checker.violations)
    for example in stage.checker.examples:
        print(f"  {example}")
    if stage.checker.violations:
        for upstream in stage.casts.everyone.values():
            (folder / f"{upstream.source}.txt").write_text(upstream.dump())
    return not stage.checker.violations


def main():
    parser = argparse.ArgumentParser(prog="scripts/campaign", description=__doc__)
    parser.add_argument("--database", choices=["sqlite", "postgres"], default="sqlite")
    parser.add_argument("--seed", type=int, default=1, help="fixes the changes and the faults, but not their timing")
    parser.add_argument("--events", type=int, default=0, help="publish at least this many")
    parser.add_argument("--faults", type=int, default=50, help="go on until at least this many have taken effect")
    parser.add_argument("--upstreams", type=int, default=20, help="draw at least this many, a third of them lists")
    parser.add_argument("--readers", action="store_true", help="check what clients, proxies, Redis and Varnish serve")
    parser.add_argument(
        "--sabotage", choices=[*SABOTAGES, *readers.SABOTAGES], help="break it on purpose: the run must then fail"
    )
    parser.add_argument("--soak", type=float, metavar="MINUTES", help="steady load and no faults; 10 or more")
    parser.add_argument(
        "--trials",
        type=_seeds,
        metavar="FIRST[-LAST]",
        help="instead, run these seeds' upstreams in this process on a virtual clock. One seed prints all that happens",
    )
    parser.add_argument("--kind", choices=list(TRIALS), default="timestamp", help="of the upstreams of --trials")
    options = parser.parse_args()
    if options.readers and (options.soak or options.trials):
        parser.error("--readers goes with neither --soak nor --trials")
    if options.sabotage in readers.SABOTAGES and not options.readers:
        parser.error(f"--sabotage {options.sabotage} needs --readers")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its relays and its database end with it
    sys.stdout.reconfigure(line_buffering=True)
    folder = Path(tempfile.mkdtemp(prefix="refetch-campaign-"))
    print(f"The logs are in {folder}, which is kept if the run fails.")
    if not asyncio.run((_run_trials if options.trials else _run)(options, folder)):
        sys.exit("\nFAILED")
    shutil.rmtree(folder)
    print("\nPASSED")


main()
