"""The soak: steady load with short retention, to see whether anything keeps growing."""

import asyncio
import time
from pathlib import Path
from statistics import fmean

RATE = 500
SETTINGS = {
    "poll_seconds": 1,
    "config": "[retention]\noutbox_seconds = 120\nattempts_seconds = 60\nattempts_per_subscription = 200\n",
}
# Pruning and vacuuming make every figure a sawtooth, which one sample a minute could meet at any height.
_SAMPLES_PER_MINUTE = 13
_ALLOWED_GROWTH = 0.10


def _resident_megabytes(relay):
    lines = Path(f"/proc/{relay.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmRSS:")) * 1024 / 1e6


async def _sample(stage):
    sample = {f"rss_mb_{number}": _resident_megabytes(relay) for number, relay in enumerate(stage.relays, 1)}
    if stage.postgres:
        [(size,)] = await stage.query("SELECT pg_database_size(current_database())")
        tables = await stage.query("SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1")
    else:
        size = sum(file.stat().st_size for file in stage.sqlite_file.parent.glob(f"{stage.sqlite_file.name}*"))
        tables = await stage.query("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY 1")
    [counts] = await stage.query("SELECT " + ", ".join(f'(SELECT count(*) FROM "{name}")' for (name,) in tables))
    return sample | {"database_mb": size / 1e6} | {name: rows for (name,), rows in zip(tables, counts, strict=True)}


def compare_thirds(values):
    """The means of the middle and the last third, and whether they count as level. The first third is warm-up."""
    third = len(values) // 3
    middle, last = fmean(values[-2 * third : -third]), fmean(values[-third:])
    return middle, last, last <= max(middle * (1 + _ALLOWED_GROWTH), middle + 1)


async def run_soak(stage, minutes):
    samples, started = [], time.monotonic()
    async with stage.flowing(RATE):
        for number in range(1, max(round(minutes * _SAMPLES_PER_MINUTE), 3) + 1):
            await asyncio.sleep(started + number * 60 / _SAMPLES_PER_MINUTE - time.monotonic())
            samples.append(await _sample(stage))
            if number % _SAMPLES_PER_MINUTE == 0:
                figures = " ".join(f"{name}={value:.0f}" for name, value in samples[-1].items())
                print(f"minute {number // _SAMPLES_PER_MINUTE}: {figures}")
    await stage.quiet_point()

    print(f"\n{'Mean of':<20}{'middle third':>14}{'last third':>14}")
    for name in samples[0]:
        middle, last, level = compare_thirds([sample[name] for sample in samples])
        print(f"{name:<20}{middle:>14,.1f}{last:>14,.1f}  {'level' if level else 'GROWING'}")
        if not level:
            stage.checker.violation("growing", f"{name} went from {middle:,.1f} to {last:,.1f}")
