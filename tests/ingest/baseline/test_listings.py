"""Baselines of timestamp feeds: when they run, what they announce, and how they get through a quota."""

import gzip
import json

import httpx
import pytest

from tests.support.catalog import AUTOMATIC, Catalog, is_listing, names, since_of
from tests.support.rig import seconds

DAY = 86400
DECLARED = {"order": "oldest_first"}


def stocked(rig, count, **habits):
    catalog = Catalog(rig, **habits)
    catalog.put(*names(count), age=1000, step=1000)
    return catalog


async def relisted(catalog, wait=0):
    await catalog.rig.call("POST", "/v1/sources/main/baseline", expect=202)
    return await catalog.run(wait)


async def next_listing(rig):
    """Leaps to the next listing, with no polls between. Returns the time from the last one's start."""
    importer, last = rig.relay.owned_sources.workers["main"].importer, (await rig.source())["baseline"]
    for pause in 300, 1200, 4800, 19200, 76800, DAY:
        for early in 1, 0:
            rig.clock.advance(seconds(last["taken_at"]) + pause + 0.01 - early - rig.clock())
            await importer.run_once()
            if (await rig.source())["baseline"]["generation"] != last["generation"]:
                return f"under {pause}" if early else pause
    return None


@pytest.mark.parametrize(
    ("settings", "pause"),
    [
        ({"page_size": 10}, 300),
        ({"poll_seconds": 40}, 1200),  # the listing takes three requests, and gets one for every ten polls
        ({"poll_seconds": 4000}, DAY),
        ({"baseline": {"keep_rows": True}}, DAY),
    ],
    ids=str,
)
async def test_listings_get_a_tenth_of_the_polls_requests_within_five_minutes_and_a_day(lite, settings, pause):
    await stocked(lite, 7).follow(**{"page_size": 3, "baseline": AUTOMATIC} | DECLARED | settings)
    assert await next_listing(lite) == pause


async def test_listings_back_off_while_most_records_differ(lite):
    catalog = await stocked(lite, 20).follow(baseline=AUTOMATIC)
    pauses = []
    for rate in 1, 2, 2, 2:
        catalog.present = lambda record, rate=rate: record | {"rate": rate}
        pauses.append(await next_listing(lite))
    assert pauses == [300, 1200, 4800, 300]


async def test_a_baseline_announces_only_what_the_feed_did_not(rig, count=30):
    catalog = await stocked(rig, count + 3).follow(baseline=AUTOMATIC)
    *edited, soft, hard, _ = names(count + 3)
    catalog.put(*edited, "new", step=0.001)
    catalog.put(soft, deleted=True)
    assert await catalog.run(5) == [*edited, "new", f"-{soft}"]
    catalog.remove(soft, hard)
    assert await relisted(catalog) == [f"-{hard}"]
    assert (await rig.source())["drift"] == 1
    assert await relisted(catalog) == []


async def test_a_record_that_goes_back_unseen_to_what_the_last_baseline_held_is_announced(lite):
    catalog = await stocked(lite, 3).follow(baseline=AUTOMATIC)
    age = catalog.now() - (lite.clock() - 1003)
    catalog.put("r00002")
    assert await catalog.run(5) == ["r00002"]
    catalog.put("r00002", age=age + 5, revision=3)
    assert await relisted(catalog) == ["r00002"]


@pytest.mark.parametrize("lasting", [False, True])
async def test_a_listing_that_lost_most_records_is_only_believed_when_read_again(lite, lasting):
    catalog = await stocked(lite, 4).follow(baseline=AUTOMATIC, poll_seconds=20)
    catalog.before = lambda request: is_listing(request) and httpx.Response(200, json={"timed_out": True, "data": []})
    assert await relisted(catalog, 20) == []
    if not lasting:
        catalog.before = lambda _: None
    assert sorted(await catalog.run(40)) == [f"-{id}" for id in names(4) if lasting]
    assert (await lite.source())["baseline"]["importing"] is None


async def test_an_upstream_that_refuses_the_epoch_itself_is_listed_from_just_after_it(lite):
    catalog = stocked(lite, 3, before=lambda request: since_of(request) < 1 and httpx.Response(400))
    await catalog.follow(baseline=AUTOMATIC)
    catalog.remove("r00000")
    assert await relisted(catalog) == ["-r00000"]


@pytest.mark.parametrize("tells", ["retry-after", "remaining"])
async def test_a_listing_larger_than_the_quota_finishes_while_polls_go_on(lite, tells, page=3, quota=24):
    catalog = stocked(lite, 2 * quota * (page - 1), quota=quota, quota_tells=tells)
    await lite.start(catalog.source(page_size=page, poll_seconds=20, baseline=AUTOMATIC, **DECLARED))
    await lite.subscribe()
    await catalog.run(60)  # with no headers, only a first 429 shows that there is a quota
    for id in names(7, "new"):
        catalog.put(id)
        assert await catalog.run(20.5) == [id]
    baseline = (await lite.source())["baseline"]
    assert (baseline["generation"] is not None, baseline["last_error"]) == (True, None)
    assert sum(is_listing(request) for _, request in catalog.asked) <= 2  # the search for the newest may make one


async def interrupted(rig, **settings):
    """A relay that has read part of a listing, and has been told to wait."""
    catalog = await stocked(rig, 20).follow(page_size=4, baseline={"keep_rows": True}, **settings)
    catalog.remove("r00001")
    catalog.before = lambda _: len(catalog.asked) == 5 and httpx.Response(429, headers={"Retry-After": "10"})
    assert await relisted(catalog) == []
    assert 0 < (await rig.source())["baseline"]["importing"]["records"] < 19
    catalog.asked.clear()
    catalog.before = lambda _: None
    return catalog


async def assert_resumed(rig, catalog):
    first = next(request for _, request in catalog.asked if since_of(request) < catalog.now() - 2000)
    assert not is_listing(first) or "cursor" in first.url.params
    (file,) = (await rig.call("GET", "/v1/sources/main/baseline"))["files"]
    async with rig.api.stream("GET", file["url"], headers={"Accept-Encoding": "gzip"}) as reply:
        lines = gzip.decompress(b"".join([part async for part in reply.aiter_raw()])).splitlines()
    assert len(lines) == file["record_count"]
    assert {json.loads(line)["id"] for line in lines} == set(names(20)) - {"r00001"}


@pytest.mark.parametrize("settings", [DECLARED, {}], ids=["oldest first", "no order"])
async def test_a_listing_goes_on_after_a_restart_and_its_rows_are_one_gzip_file(lite, settings):
    catalog = await interrupted(lite, **settings)
    await catalog.skip(11)
    assert await catalog.run(10) == ["r00001"]
    await assert_resumed(lite, catalog)


async def test_a_listing_that_began_before_a_request_is_followed_by_another(lite):
    catalog = await interrupted(lite, **DECLARED)
    await catalog.skip(11)
    asked_at = lite.clock()
    await lite.call("POST", "/v1/sources/main/baseline", expect=202)
    await catalog.run(10)
    assert seconds((await lite.source())["baseline"]["taken_at"]) >= asked_at - 0.001


async def test_a_listing_goes_on_after_a_takeover(postgres_url, rigs):
    first, second = await rigs(postgres_url), await rigs(postgres_url)
    catalog = await interrupted(first, **DECLARED)
    second.clock, second.transport = first.clock, first.transport
    await second.start(poll=False, **first.document)
    await first.stop()
    first.clock.advance(11)
    await second.relay.balance()
    await second.import_baseline()
    await second.deliver()
    assert first.subscriber.take_ids() == ["r00001"]
    await assert_resumed(second, catalog)


async def test_a_collection_over_the_limit_is_not_tried_again_until_asked_or_the_limit_changes(lite):
    catalog = await stocked(lite, 10).follow(page_size=4, poll_seconds=DAY, baseline={"max_records": 5})
    assert "`baseline.max_records`" in (await lite.source())["baseline"]["last_error"]
    await catalog.skip(3 * DAY)
    await catalog.run(120)
    assert not any(is_listing(request) for _, request in catalog.asked)
    await relisted(catalog, 120)
    assert sum(is_listing(request) for _, request in catalog.asked) == 2
    await lite.start(catalog.source(page_size=4, baseline={"max_records": 10}))
    baseline = await lite.import_baseline()
    assert (baseline["generation"] is not None, baseline["last_error"]) == (True, None)


@pytest.mark.parametrize(
    ("change", "tags"),
    [({"sku": "new"}, ["new", "old"]), ({"deleted": True}, ["old"])],
    ids=["new key", "bare tombstone"],
)
async def test_a_first_change_reaches_those_who_know_a_record_by_the_baselines_key(lite, change, tags):
    catalog = Catalog(lite)
    catalog.put("a", age=1000, sku="old")
    catalog.put("b", age=1000, sku="other")
    settings = {"resource_type": "product", "fields": {"key": "sku"}, "baseline": AUTOMATIC}
    await catalog.follow({"resource_keys": ["old"], "tags": True}, **settings)
    catalog.put("a", **change)
    catalog.put("b", sku="other")
    await catalog.run(5)
    (call,) = lite.subscriber.calls
    assert call.ids == ["a"]
    assert [tag for tag in call.data["tags"] if ":key:" in tag] == [f"main:product:key:{key}" for key in tags]


@pytest.mark.parametrize(("setting", "baselines"), [("headers", True), ("bearer_token_env", False)])
async def test_another_login_is_a_baseline_at_once_or_else_a_resync(lite, setting, baselines):
    def as_tenant(name):
        lite.env["TOKEN"] = f"token-of-{name}"
        login = {"headers": {"X-Tenant": name}} if setting == "headers" else {setting: "TOKEN"}
        return login | {"baseline": {"every_seconds": DAY * baselines}}

    catalog = await stocked(lite, 3).follow(**as_tenant("first"))
    await lite.start(catalog.source(**as_tenant("first")))
    catalog.remove("r00000")
    catalog.put("theirs", age=DAY)
    assert await catalog.run(0) == []
    await lite.start(catalog.source(**as_tenant("second")))
    assert sorted(await catalog.run(0)) == (["-r00000", "theirs"] if baselines else ["source_changed"])
