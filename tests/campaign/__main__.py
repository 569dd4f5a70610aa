"""Runs real relay processes under faults, or under a long steady load, and checks all that they deliver."""

import argparse
import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from tests.campaign import soak
from tests.campaign.campaign import run_campaign
from tests.campaign.sabotage import SABOTAGES
from tests.campaign.stage import open_stage


def _print_counts(title, counts):
    print(f"\n{title}")
    for name, count in sorted(counts.items()):
        print(f"  {name:<28}{count:>12,}")


async def _run(options, folder):
    settings = soak.SETTINGS if options.soak else {}
    async with open_stage(folder, options.database, options.seed, sabotage=options.sabotage, **settings) as stage:
        if options.soak:
            await soak.run_soak(stage, options.soak)
        else:
            landed = await run_campaign(stage, options.seed, options.events, options.faults)
            _print_counts(f"Faults that took effect: {landed.total()}", landed)
    _print_counts("Checked", stage.checker.counts)
    _print_counts(f"Violations: {stage.checker.violations.total()}", stage.checker.violations)
    for example in stage.checker.examples:
        print(f"  {example}")
    return not stage.checker.violations


def main():
    parser = argparse.ArgumentParser(prog="scripts/campaign", description=__doc__)
    parser.add_argument("--database", choices=["sqlite", "postgres"], default="sqlite")
    parser.add_argument("--seed", type=int, default=1, help="fixes the changes and the faults, but not their timing")
    parser.add_argument("--events", type=int, default=50_000, help="publish at least this many")
    parser.add_argument("--faults", type=int, default=50, help="go on until at least this many have taken effect")
    parser.add_argument("--sabotage", choices=SABOTAGES, help="break the relay on purpose: the run must then fail")
    parser.add_argument("--soak", type=float, metavar="MINUTES", help="steady load and no faults; 10 or more")
    options = parser.parse_args()

    sys.stdout.reconfigure(line_buffering=True)
    folder = Path(tempfile.mkdtemp(prefix="refetch-campaign-"))
    print(f"The relay's config and logs are in {folder}, which is kept if the run fails.")
    if not asyncio.run(_run(options, folder)):
        sys.exit("\nFAILED")
    shutil.rmtree(folder)
    print("\nPASSED")


main()
