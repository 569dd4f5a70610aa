"""Lists, the status and the metrics count a small backlog, and estimate a large one."""

import math
import random
import statistics

import pytest

from refetch.core.subscription.backlog import EXACT_ROWS, Backlog, BacklogRow, bands
from refetch.core.subscription.position import Position
from refetch.core.subscription.spec import Filter


async def listed(rig):
    page = await rig.call("GET", "/v1/subscriptions")
    return {one["id"]: (one["pending"], one["pending_estimated"]) for one in page["data"]}


async def test_a_small_backlog_is_counted_as_sql_counts_it(rig):
    await rig.start()
    draw = random.Random(1)
    filters = [{}, {"resource_types": ["x"]}, {"resource_ids": [*"1234"]}, {"resource_keys": ["k1"]}]
    for number, filter in enumerate(filters * 2):
        await rig.subscribe(f"s{number}", max_batch=2, **filter)
        for _ in range(6):
            ids = map(str, draw.sample(range(30), 3))
            await rig.invalidate(*ids, type=draw.choice("xy"), key=draw.choice(["k1", "k2", "k2", None]))
        await rig.deliver(most=1)  # which leaves some in mid-sweep
    counts = await listed(rig)
    assert counts == {id: ((await rig.subscription(id))["pending"], False) for id in counts}
    assert len(set(counts.values())) > 4


async def test_few_resources_behind_many_changes_are_still_counted(lite):
    await lite.start()
    await lite.subscribe()
    await lite.invalidate(*(str(number % 50) for number in range(3 * EXACT_ROWS)))
    assert await listed(lite) == {"sub": (50, False)}


async def test_a_large_backlog_is_estimated_and_says_so(rig):
    await rig.start()
    await rig.start(subscriptions={"all": {"target": "pull"}})
    await rig.subscribe("half", resource_types=["x"])
    draw = random.Random(1)
    for round in range(12):
        if round == 5:
            await rig.subscribe("later")
        resources = [{"type": draw.choice("xy"), "id": str(draw.randrange(10_000))} for _ in range(1500)]
        await rig.call("POST", "/v1/sources/main/invalidations", {"resources": resources})
    await rig.subscribe("new")
    await rig.invalidate("one")

    counts = await listed(rig)
    assert counts.pop("new") == (1, False)
    for id, (estimate, says_so) in counts.items():
        exact = await rig.subscription(id)
        assert (says_so, exact["pending_estimated"]) == (True, False)
        assert estimate == pytest.approx(exact["pending"], rel=0.15)
    metrics = (await rig.api.get("/metrics")).text
    assert f'refetch_subscription_pending_resources{{subscription="all"}} {counts["all"][0]}.0' in metrics
    assert 'refetch_subscription_pending_estimated{subscription="all"} 1.0' in metrics


async def test_an_estimate_never_says_that_nothing_is_waiting(lite):
    await lite.start()
    await lite.subscribe(resource_ids=["500"])
    await lite.invalidate(*map(str, range(3 * EXACT_ROWS)))
    assert await listed(lite) == {"sub": (1, True)}


async def test_the_last_exact_count_is_at_the_limit_whoever_is_further_behind(rig):
    await rig.start()
    await rig.subscribe("far")
    await rig.invalidate(*(f"old{number}" for number in range(999)))
    await rig.subscribe("over")
    await rig.invalidate("one more")
    await rig.subscribe("at")
    await rig.invalidate(*map(str, [*range(EXACT_ROWS), *[7] * 5000]))
    assert await listed(rig) == {
        "at": (EXACT_ROWS, False),
        "over": (EXACT_ROWS + 1, True),
        "far": (EXACT_ROWS + 1000, True),
    }


def test_bands_cover_any_backlog_with_a_small_sample():
    newest = range(10**9, 10**9 + 3 * EXACT_ROWS + 1, 3)
    first, *older = bands(7, newest)
    assert first.numbers == [*newest[1:]]
    assert [band.numbers[-1] for band in older] == [10**9, *(band.numbers[0] - 1 for band in older[:-1])]
    assert older[-1].numbers[0] == 8
    assert all(seq in band.numbers for band in (first, *older) for seq in band.sample)
    assert sum(len(band.sample) for band in (first, *older)) < 3000


@pytest.mark.parametrize("size", [EXACT_ROWS + 1, 4000, 30_000, 200_000])
def test_estimates_for_a_filter_that_passes_half_are_off_by_a_twentieth_on_average(size):
    found = list(bands(0, range(size - EXACT_ROWS, size + 1)))
    draw, half, errors = random.Random(1), Filter(frozenset("x"), None, None), []
    for _ in range(100):
        samples = [(band, [BacklogRow(n, n, draw.choice("xy"), "", None, None) for n in band.sample]) for band in found]
        errors.append(abs(Backlog(math.inf, (), samples).pending(Position(), half).resources / (size / 2) - 1))
    assert statistics.mean(errors) < 0.05


def estimate(found, has_row, seq):
    samples = [(band, [BacklogRow(n, n, "x", "", None, None) for n in band.sample if has_row(n)]) for band in found]
    return Backlog(math.inf, (), samples).pending(Position(seq), Filter(None, None, None))


@pytest.mark.parametrize("size", [3000, 10_000, 50_000])
def test_what_lies_below_a_position_does_not_move_its_estimate(size):
    """As after a second import of the same resources, with another subscription paused since before the first."""
    rows = range(size + 1, 2 * size + 1)
    assert estimate(bands(0, rows[-EXACT_ROWS - 1 :]), lambda n: n in rows, size) == (size, True)


def test_a_position_at_the_top_of_a_band_is_not_lent_the_rows_below_it():
    """As when one resource changes all day after an import, and its row leaves every number that it takes."""
    newest = range(10**6, 10**6 + EXACT_ROWS + 1)
    found = list(bands(0, newest))
    for seq in (band.numbers[-2] for band in found[2:]):
        assert estimate(found, lambda n, seq=seq: n <= seq or n > newest[0], seq) == (EXACT_ROWS, True)
