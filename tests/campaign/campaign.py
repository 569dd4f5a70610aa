"""The campaign: rounds of overlapping faults under load, with a quiet point after each."""

import asyncio
import itertools
import math
import time
from collections import Counter
from random import Random

from tests.campaign.faults import Faults

# One round's faults.
DECK = {
    "kill": 2,
    "freeze": 2,
    "postgres_restart": 1,
    "failed_writes": 1,
    "upstream_503": 3,
    "upstream_garbage": 3,
    "upstream_reset": 3,
    "upstream_outage": 4,
    "expired_cursor": 2,
    "repeated_events": 2,
    "subscriber_hang": 2,
    "subscriber_failure": 2,
    "lost_answer": 3,
    "overtaken_failure": 2,
}
# Dealt in every third round. Any more often, and the relay would spend the campaign waiting.
SLOW = ["freeze_past_lease", "subscriber_timeout"]
# Only ever straight after a quiet point, since a resync hides every loss before it.
GAPS = ["expired_checkpoint", "rotated_secret"]
_SECONDS_PER_FAULT = 0.45
_TRIES = 3


def cast_size(upstreams, faults):
    """How many drawn upstreams each round needs. Every card of a round may take effect."""
    return math.ceil(upstreams / math.ceil(faults / (sum(DECK.values()) + len(GAPS) + len(SLOW) / 3)))


async def run_campaign(stage, seed, events, faults, deck=DECK, slow=SLOW, gaps=GAPS, injector=Faults):
    """Goes on until both counts are reached or the checker objects. Returns the faults that took effect, by kind.

    Each round has a new cast, as large as the stage's first.
    """
    random, injector, checker = Random(seed), injector(stage), stage.checker
    cards = [kind for kind in Counter(deck).elements() if stage.postgres or kind != "postgres_restart"]
    rate = min(max(events / max(faults * _SECONDS_PER_FAULT, 1), 20), 5000)
    landed, started = Counter(), time.monotonic()

    async def inject(kind, argument, tries):
        for _ in range(tries):
            if await getattr(injector, kind)(argument):
                landed[kind] += 1
                return

    async def play_round(number):
        hand = random.sample(cards, len(cards))
        if number % 3 == 1:
            hand[4:4] = slow  # early, to end with the round, but not so early as to hold up the resyncs
        async with asyncio.TaskGroup() as group:
            for kind, feed in zip(gaps, random.sample(stage.feeds, len(gaps)), strict=True):
                group.create_task(inject(kind, feed, 1))
            for kind in hand:
                await asyncio.sleep(random.uniform(0, 2 * _SECONDS_PER_FAULT))
                group.create_task(inject(kind, Random(random.random()), _TRIES))

    async with stage.flowing(rate):  # a warm-up, so that the first gaps have something to interrupt
        await asyncio.sleep(1)
    await stage.quiet_point()
    for number in itertools.count(1):
        before = landed.total()
        async with stage.flowing(rate):
            await play_round(number)
            while landed.total() >= faults and checker.counts["events"] < events:
                await asyncio.sleep(0.1)
        if landed.total() == before:
            checker.violation("stalled", "no fault of a whole round took effect")
        await stage.quiet_point()
        print(
            f"{time.monotonic() - started:5.0f} s {checker.counts['events']:>10,} events {landed.total():>5} faults "
            f"{checker.counts['drawn upstreams']:>5} of {len(stage.casts.everyone)} drawn upstreams checked"
        )
        if checker.violations or landed.total() >= faults:
            break
        await stage.recast(len(stage.casts.busy))
    stage.casts.move_on(0)
    await stage.casts.thin_out(0)
    print(f"{time.monotonic() - started:5.0f} s in all")
    return landed
