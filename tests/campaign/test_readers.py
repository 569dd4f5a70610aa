import asyncio

import pytest

from tests.campaign.campaign import GAPS
from tests.campaign.readers import open_readers, run_readers
from tests.campaign.stage import start_services

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

CLIENTS = ["async", "threads", "trusting", "nested", "late tags", "node plain", "node nested", "node late tags"]
PROXIES = ["proxy", "proxy with route"]
AUDIT_REPORTS = {f"audit_report, {cache}" for cache in PROXIES}
FAULTS = ["kill", "freeze", "postgres_restart", "upstream_reset", "cut_streams", "cut_purges", "redis_restart"]
FAULTS += ["clock_step", "clock_step_in_outage"]


async def test_no_fault_leaves_a_cache_wrong_with_three_replicas(tmp_path):
    async with start_services(tmp_path, "postgres", seed=1) as stage:
        landed = await run_readers(stage, seed=1, events=0, faults=1, deck=dict.fromkeys(FAULTS, 1), slow=[])
    assert stage.checker.examples == []
    assert set(landed) == {*FAULTS, *GAPS}
    counts = stage.checker.counts
    for cache in "async", "threads", "node plain", "node nested", "node late tags", *PROXIES:
        assert counts[f"{cache}: reads vouched for"]
    for cache in *CLIENTS, *PROXIES, "redis", "varnish":
        assert counts[f"{cache}: loads overtaken"] and counts[f"{cache}: compared at rest"]
        assert counts[f"{cache}: loads"] < counts[f"{cache}: reads"]


@pytest.mark.parametrize(
    ("sabotage", "expected", "side_effects"),
    [
        ("no_repeat", {"wrong_at_rest, redis", "wrong_at_rest, varnish"}, set()),
        (
            "keep_overtaken",
            {"stale_read, async", "wrong_at_rest, trusting", "stale_read, proxy with route"},
            {"stale_read, threads", "wrong_at_rest, async", "wrong_at_rest, proxy with route"}
            | {"stale_read, proxy", "wrong_at_rest, proxy", *AUDIT_REPORTS}
            | {f"{kind}, {cache}" for kind in ("stale_read", "wrong_at_rest") for cache in ("nested", "late tags")},
        ),
        (
            "no_inherited_tags",
            {f"{kind}, {cache}" for kind in ("stale_read", "wrong_at_rest") for cache in ("nested", "node nested")},
            set(),
        ),
        (
            "deaf_proxy",
            {f"{kind}, {cache}" for kind in ("stale_read", "wrong_at_rest") for cache in PROXIES},
            AUDIT_REPORTS,
        ),
    ],
)
async def test_caches_go_wrong_without_each_safeguard(tmp_path, sabotage, expected, side_effects):
    async with start_services(tmp_path, "sqlite", seed=1) as stage, open_readers(stage, 1, sabotage) as readers:
        for _ in range(5):  # a slow machine may announce too late to overtake a load
            async with readers.flowing(0):
                await asyncio.sleep(3)
            await readers.quiet_point()
            if expected <= set(stage.checker.violations):
                break
    assert set(stage.checker.violations) - side_effects == expected, stage.checker.examples
