"""What the status says of hard deletes and silent edits."""

import httpx
import pytest

from tests.ingest.test_relations import edit_silently, relisted
from tests.support.catalog import AUTOMATIC, Catalog, is_listing, names
from tests.support.rig import seconds
from tests.support.shelf import Shelf


async def followed(rig):
    catalog = Catalog(rig)
    catalog.put(*names(20), age=1000, step=1000)
    return await catalog.follow(baseline=AUTOMATIC)


async def missed(rig):
    return (await rig.source())["baseline"]["missed_edits"]


async def test_a_source_without_baselines_has_never_been_checked(lite):
    await Catalog(lite).follow()
    assert (await lite.source())["checked_at"] is None


async def test_a_baseline_is_a_check_and_a_poll_is_not(lite):
    catalog = await followed(lite)
    first = (await lite.source())["checked_at"]
    await catalog.run(10)
    assert (await lite.source())["checked_at"] == first is not None
    began = lite.clock()
    await relisted(catalog)
    assert seconds((await lite.source())["checked_at"]) == pytest.approx(began, abs=0.01)


@pytest.mark.parametrize("latest_only", [False, True])
async def test_a_proven_listing_is_a_check_unless_it_shows_only_the_latest(lite, latest_only):
    shelf = await Shelf(lite, paging="none").put("a", "b").follow(latest_only=latest_only)
    await shelf.poll()
    source = await lite.source()
    assert source["fresh_as_of"] and source["checked_at"] == (None if latest_only else source["fresh_as_of"])


@pytest.mark.slow
async def test_silent_edits_come_with_examples_and_stay_in_the_status_for_a_day(rig):
    catalog = await followed(rig)
    catalog.put("r00001")
    catalog.remove("r00002")
    await relisted(catalog)
    assert await missed(rig) is None, "the feed showed the edit, and could not have shown the delete"
    edit_silently(catalog, "r00003", price=2)
    await relisted(catalog)
    found = await missed(rig)
    assert (found["count"], found["examples"]) == (1, [{"type": "main", "id": "r00003"}])
    assert "(updatedAt || deletedAt) stayed the same" in found["likely_cause"]
    await relisted(catalog)
    assert await missed(rig) == found
    rig.clock.advance(86400)
    assert await missed(rig) is None


async def test_records_that_join_with_an_old_time_are_told_apart(lite):
    catalog = await followed(lite)
    catalog.put("draft", age=50_000)
    assert await relisted(catalog) == ["draft"]
    assert "joined the list with an old time" in (await missed(lite))["likely_cause"]


@pytest.mark.slow
async def test_a_field_that_differs_in_most_records_is_told_apart(lite):
    catalog = await followed(lite)
    catalog.present = lambda record: record | {"rate": 2}
    await relisted(catalog)
    found = await missed(lite)
    assert found["count"] > 10 and len(found["examples"]) == 5 and "`ignore`" in found["likely_cause"]


@pytest.mark.slow
async def test_the_feed_is_not_blamed_for_a_listing_from_a_replica_that_lags(lite):
    catalog = await followed(lite)
    stale = {"data": [record for *_, record in catalog._index], "nextCursor": None}
    catalog.put("r00003")
    assert await catalog.run(5) == ["r00003"]
    catalog.before = lambda request: httpx.Response(200, json=stale) if is_listing(request) else None
    assert await relisted(catalog) == ["r00003"]
    assert await missed(lite) is None


@pytest.mark.slow
async def test_the_feed_is_not_blamed_for_edits_from_before_a_resync(lite):
    catalog = await followed(lite)
    edit_silently(catalog, "r00003", price=2)
    await lite.call("POST", "/v1/sources/main/resync")
    await catalog.run(5)
    assert (await lite.source())["drift"] == 1 and await missed(lite) is None
