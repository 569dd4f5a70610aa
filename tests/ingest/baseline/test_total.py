"""`baseline.watch_total`: a hard delete lowers the total, which starts a baseline."""

import httpx
import pytest

from refetch.config.file import parse_config
from refetch.core.errors import SetupError
from refetch.ingest.baseline import deletions
from refetch.ingest.baseline.buckets import pack
from tests.ingest.test_quiet_polls import statements
from tests.support.catalog import Catalog, is_listing, names, since_of
from tests.support.rig import NEKTIR

WATCHED = {"order": "oldest_first", "page_size": 10, "baseline": {"watch_total": True, "every_seconds": 86400}}


def asks_total(request):
    return request.url.params["limit"] == "1" and is_listing(request)


class Counted(Catalog):
    def _page(self, request):
        response = super()._page(request)
        response.headers["X-Total-Count"] = str(len(self._rows))
        return response


def stocked(rig, count=25):
    catalog = Counted(rig)
    catalog.put(*names(count), age=1000, step=1000)
    return catalog


async def total_of(rig):
    return (await rig.source())["baseline"]["total"]


async def test_a_lone_hard_delete_is_announced_within_three_polls(lite):
    catalog = await stocked(lite).follow(**WATCHED)  # the total has just been asked for
    catalog.remove("r00007")
    assert await catalog.run(15) == ["r00007"]
    assert await total_of(lite) == {"count": 24, "fell_at": None, "last_error": None}


@pytest.mark.slow
async def test_the_announcement_does_not_wait_for_a_long_overlap_to_be_read_again(lite):
    catalog = Counted(lite)
    catalog.put(*names(100), age=1, step=0.01)
    await catalog.follow(page_size=10, baseline=WATCHED["baseline"])
    catalog.remove("r00007")
    assert await catalog.run(15) == ["r00007"]


@pytest.mark.slow
async def test_every_third_poll_asks_for_the_total_and_stays_a_group_commit(lite):
    catalog = await stocked(lite).follow(**WATCHED)
    await catalog.run(5)
    catalog.asked.clear()
    generation, sent = (await lite.source())["baseline"]["generation"], statements(lite)
    await catalog.run(45)
    assert sum(asks_total(request) for _, request in catalog.asked) == 3
    writes = [sql for sql in sent if sql.startswith(("UPDATE", "INSERT", "DELETE"))]
    assert len(writes) == 9 and not any("total" in sql for sql in writes)
    assert (await lite.source())["baseline"]["generation"] == generation


@pytest.mark.slow
async def test_a_delete_that_a_create_hides_waits_for_the_schedule(lite):
    catalog = await stocked(lite).follow(**WATCHED | {"baseline": {"watch_total": True, "every_seconds": 60}})
    catalog.remove("r00007")
    catalog.put("new")
    assert await catalog.run(45) == ["new"]
    assert await catalog.run(15) == ["r00007"]


@pytest.mark.slow
async def test_baselines_keep_to_their_budget_and_a_fall_is_kept_until_it_has_room(lite):
    catalog = await stocked(lite, 60).follow(**WATCHED | {"poll_seconds": 30})  # the budget is then 20 requests
    told, removed = [], names(10)
    for id in removed:
        catalog.remove(id)
        told += await catalog.run(90)
    polls, asked = 30, len(catalog.asked)
    assert told[:2] == removed[:2], "the budget starts full"
    assert asked <= (polls + polls / 3) + polls + 20 + 10  # the polls, as many again, the budget and one baseline
    assert removed[-1] not in told and (await total_of(lite))["fell_at"]
    await catalog.skip(1)
    assert await catalog.run(1) == [], "a restart doesn't refill the budget"
    told += await catalog.run(300)
    assert {id.lstrip("-") for id in told} == set(removed)
    assert (await total_of(lite))["fell_at"] is None


@pytest.mark.slow
async def test_a_fall_while_the_relay_is_down_is_found(rig):
    catalog = await stocked(rig).follow(**WATCHED)
    catalog.remove("r00007")
    await catalog.skip(1)
    assert await catalog.run(1) == ["r00007"]


@pytest.mark.slow
async def test_a_fall_during_an_import_starts_another(lite):
    catalog = await stocked(lite).follow(**WATCHED)

    def is_for_a_later_page(request):
        return catalog.now() - 20_000 < since_of(request) < catalog.now() - 3000

    catalog.before = lambda request: httpx.Response(503) if is_for_a_later_page(request) else None
    await lite.call("POST", "/v1/sources/main/baseline", expect=202)
    await catalog.run(1)
    catalog.remove("r00000")  # the import has read it
    assert await catalog.run(16) == []
    baseline = (await lite.source())["baseline"]
    assert baseline["importing"] and baseline["total"]["fell_at"]
    catalog.before = lambda _: None
    assert await catalog.run(40) == ["r00000"]


@pytest.mark.slow
async def test_a_listing_that_a_cache_made_before_the_fall_does_not_settle_it(lite):
    catalog = await stocked(lite, 5).follow(**WATCHED)
    cached, made_at = {"data": [record for *_, record in catalog._index], "nextCursor": None}, catalog.now()

    def from_cache(request):
        age = int(catalog.now() - made_at)
        is_cached = is_listing(request) and not asks_total(request) and age < 30
        return httpx.Response(200, json=cached, headers={"Age": str(age)}) if is_cached else None

    catalog.before = from_cache
    catalog.remove("r00002")
    assert await catalog.run(25) == []
    assert await catalog.run(120) == ["-r00002"]


@pytest.mark.slow
async def test_while_most_records_differ_a_fall_waits_as_a_scheduled_baseline_would(lite):
    catalog = await stocked(lite).follow(**WATCHED)
    catalog.present = lambda record: record | {"rate": 2}
    catalog.remove("r00001")
    assert len(await catalog.run(15)) >= 25
    catalog.remove("r00002")
    assert "r00002" not in await catalog.run(30)
    assert (await total_of(lite))["fell_at"]


@pytest.mark.parametrize(
    ("settings", "named"), [({"total_header": "X-Count"}, "X-Count"), ({"fields": {"total": "meta.n"}}, "meta.n")]
)
async def test_a_total_that_cannot_be_found_is_in_the_status_and_polls_go_on(lite, settings, named):
    catalog = await stocked(lite).follow(**WATCHED | settings)
    catalog.put("new")
    assert await catalog.run(5) == ["new"]
    assert named in (await total_of(lite))["last_error"]
    assert (await lite.source())["state"] == "ok"


@pytest.mark.slow
async def test_a_failed_request_for_the_total_keeps_the_last_count(lite):
    catalog = await stocked(lite).follow(**WATCHED)
    catalog.before = lambda request: httpx.Response(500) if asks_total(request) else None
    catalog.remove("r00007")
    assert await catalog.run(15) == []
    assert "500" in (await total_of(lite))["last_error"]
    catalog.before = lambda _: None
    assert await catalog.run(15) == ["r00007"]
    assert (await total_of(lite))["last_error"] is None


async def test_with_baselines_off_the_total_is_not_asked_for(lite):
    catalog = await stocked(lite).follow(baseline={"watch_total": True, "every_seconds": 0})
    await catalog.run(15)
    assert not any(asks_total(request) for _, request in catalog.asked)


def test_a_token_feed_refuses_the_setting():
    with pytest.raises(SetupError, match="watch_total"):
        parse_config({"sources": {"main": NEKTIR | {"baseline": {"watch_total": True}}}})


@pytest.mark.slow
async def test_under_a_tight_limit_the_total_leaves_baselines_their_share(lite):
    catalog = await stocked(lite, 55).follow(**WATCHED | {"max_requests_per_minute": 12})
    await catalog.run(300)
    assert (await lite.source())["baseline"]["generation"]
    catalog.remove("r00007")
    assert await catalog.run(300) == ["r00007"]
    assert catalog.busiest_minute() <= 12


@pytest.mark.slow
async def test_a_total_that_stays_unreadable_is_asked_for_less_and_less_often(lite):
    catalog = await stocked(lite).follow(**WATCHED | {"total_header": "X-Count"})
    await catalog.run(240)
    assert sum(asks_total(request) for _, request in catalog.asked) == 4  # after 3, 9, 21 and 45 polls


@pytest.mark.slow
async def test_a_record_is_not_marked_deleted_until_the_feed_has_passed_the_listing_that_first_lacked_it(lite):
    catalog = await stocked(lite).follow(
        stable_cursors=True, overlap_seconds=20, page_size=10, baseline=WATCHED["baseline"]
    )
    catalog.remove("r00007")

    def fail_polls(request):
        return None if is_listing(request) else httpx.Response(503)

    def stall_the_feed_once_a_listing_begins(request):
        if is_listing(request) and not asks_total(request):
            catalog.before = fail_polls

    async def relisted_after(seconds):
        await catalog.run(seconds)
        await lite.call("POST", "/v1/sources/main/baseline", expect=202)
        return await catalog.run(5)

    catalog.before, catalog.latency = stall_the_feed_once_a_listing_begins, 0.01
    assert await catalog.run(20) == ["r00007"]
    assert await relisted_after(25) == []
    catalog.before = lambda _: None
    assert await relisted_after(65) == ["-r00007"]


@pytest.mark.slow
async def test_an_absence_that_was_stored_without_the_end_of_its_listing_is_still_proven(lite, monkeypatch):
    catalog = await stocked(lite).follow(**WATCHED | {"overlap_seconds": 20})
    with monkeypatch.context() as patch:
        patch.setattr(deletions, "pack", lambda absences: pack({name: one[:3] for name, one in absences.items()}))
        catalog.remove("r00007")
        assert await catalog.run(40) == ["r00007"]
    await lite.call("POST", "/v1/sources/main/baseline", expect=202)
    assert await catalog.run(5) == ["-r00007"]
