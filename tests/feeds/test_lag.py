"""A cache or a replica in front of an upstream shows the past."""

import json
from random import Random
from unittest.mock import AsyncMock

import httpx
import pytest

from refetch.ingest.baseline.importer import Importer
from refetch.store.changes import outbox
from tests.campaign.checker import Checker
from tests.support.catalog import AUTOMATIC, Catalog, is_listing, names
from tests.support.page_cache import PageCache
from tests.support.rig import seconds

DECLARED = {"order": "oldest_first"}


def put_cache_in_front(rig, lifetime, sends_age=True):
    cache, answer = PageCache(rig.clock, lifetime, sends_age), rig.transport.handler

    def ask_upstream(request):
        response = answer(request)
        return response.status_code, dict(response.headers), response.content

    def through_the_cache(request):
        status, headers, body = cache.answer(str(request.url), lambda: ask_upstream(request))
        return httpx.Response(status, headers=headers, content=body)

    rig.transport.handler = through_the_cache


def put_replica_in_front(catalog, lag):
    """It gets half of the requests, and lacks what was made in the last `lag` seconds."""
    random, page = Random(1), catalog._page

    def from_either(request):
        everything = catalog._index
        if random.random() < 0.5:
            catalog._index = [row for row in everything if row[0] <= catalog.now() - lag]
        try:
            return page(request)
        finally:
            catalog._index = everything

    catalog._page = from_either


@pytest.mark.parametrize("settings", [{}, DECLARED | {"page_size": 4}, {"page_size": 4}], ids=str)
@pytest.mark.parametrize("front", ["cache", "hidden cache", "replica"])
@pytest.mark.slow
async def test_a_baseline_each_second_deletes_no_new_record(lite, front, settings):
    catalog = Catalog(lite)
    catalog.put(*names(6, "old"), age=1000, step=1)
    catalog.put("made just before the start")
    if front == "replica":
        put_replica_in_front(catalog, 3)
    else:
        put_cache_in_front(lite, 5, sends_age=front == "cache")
    await lite.start(catalog.source(poll_seconds=1, baseline=AUTOMATIC, **settings))
    await lite.subscribe()
    told, made_at = [], {}
    for id in names(14):
        catalog.put(id)
        made_at[id] = lite.clock()
        await lite.call("POST", "/v1/sources/main/baseline", expect=202)
        told += await catalog.run(1)
        if front == "cache":
            fresh_as_of = seconds((await lite.source())["fresh_as_of"])
            assert {id for id, at in made_at.items() if at < fresh_as_of} <= set(told)
    told += await catalog.run(20)
    assert set(told) - {"made just before the start"} == set(names(14))


async def test_every_request_asks_caches_to_stand_aside(lite):
    catalog = await Catalog(lite).follow()
    await catalog.run(5)
    assert {request.headers["Cache-Control"] for _, request in catalog.asked} == {"no-cache"}


@pytest.mark.parametrize("sends_age", [True, False])
async def test_a_record_that_slid_between_cached_pages_is_still_found(lite, sends_age):
    """A cache answers the recheck with the same bytes, and would answer a second reading so too."""
    catalog = Catalog(lite, "page")
    catalog.put("old", age=1000)
    put_cache_in_front(lite, 20, sends_age)
    await catalog.follow(page_size=4, overlap_seconds=30, poll_seconds=10)
    await catalog.skip(1000)
    catalog.put(*(ids := names(10)), age=500)
    catalog.put(*(later := names(3, "later")), age=400, step=1)
    once = iter([ids[:1]])
    catalog.before = lambda request: request.url.params["page"] == "2" and catalog.remove(*next(once, ()))
    assert set(await catalog.run_until_fresh(after=5)) == {*ids, *later}


async def test_a_second_reading_waits_for_a_cache_that_would_repeat_the_first(lite):
    catalog = Catalog(
        lite, "page", before=lambda request: setattr(request, "url", request.url.copy_set_param("limit", 4))
    )
    catalog.put("old", age=1000)
    put_cache_in_front(lite, 20)
    await catalog.follow(page_size=4, limit_param="", overlap_seconds=30)
    await catalog.skip(1000)
    catalog.put(*(ids := names(10)), age=500)
    catalog.put(*(later := names(3, "later")), age=400, step=1)
    once, add_limit = iter([ids[:1]]), catalog.before
    catalog.before = lambda request: (
        add_limit(request) or (request.url.params["page"] == "2" and catalog.remove(*next(once, ())))
    )
    assert set(await catalog.run_until_fresh(after=5)) == {*ids, *later}


@pytest.mark.parametrize(
    ("settings", "age", "listings"),
    [
        ({}, 1000, [["-a"], [], []]),
        ({}, 10, [["a"], ["-a"], []]),
        (DECLARED | {"page_size": 3}, 1000, [["a"], ["-a"], []]),
        ({"page_size": 3}, 1000, [["a"], [], ["-a"]]),
    ],
    ids=["one page", "changed lately", "by time", "pages that can shift"],
)
async def test_a_record_that_a_listing_lacks_is_announced_at_once_and_marked_with_proof(rig, settings, age, listings):
    catalog = Catalog(rig)
    catalog.put(*names(7), age=2000, step=1)
    catalog.put("a", age=age)
    await catalog.follow(baseline={"every_seconds": 86400}, poll_seconds=200, **settings)
    catalog.remove("a")
    for expected in *listings, []:
        await rig.import_baseline(force=True)
        assert await catalog.run(301) == expected


async def test_a_record_that_came_after_the_last_baseline_is_marked_though_an_import_is_interrupted(rig, monkeypatch):
    catalog = Catalog(rig)
    catalog.put(*names(8), age=2000, step=1)
    await catalog.follow(baseline={"every_seconds": 86400}, poll_seconds=200, page_size=3)
    catalog.put("a")
    assert await catalog.run(301) == ["a"]
    catalog.remove("a")
    with monkeypatch.context() as patch:
        patch.setattr(Importer, "_activate", AsyncMock(side_effect=ConnectionError))
        assert (await rig.import_baseline(force=True))["last_error"]
    told = await catalog.run(301)
    for _ in range(3):
        await rig.import_baseline(force=True)
        told += await catalog.run(301)
    assert (told[0], len(told)) == ("a", 2)
    assert (await outbox.scan(rig.database, "main", 0, 100))[-1].row.deleted


async def test_three_listings_within_the_overlap_or_with_a_sighting_between_prove_nothing(lite):
    catalog = Catalog(lite)
    catalog.put(*names(8), age=2000, step=1)
    await catalog.follow(baseline={"every_seconds": 86400}, poll_seconds=200, page_size=3)
    told = []
    for is_hidden, wait in (True, 0), (True, 0), (True, 301), (False, 301), (True, 301), (True, 301):
        catalog.hidden = {"r00003"} if is_hidden else set()
        await lite.import_baseline(force=True)
        told += await catalog.run(wait)
    assert told == ["r00003"] * 3


class EventLog:
    """A token feed whose checkpoint counts its events. A replica gives its own count, which may be an earlier one."""

    def __init__(self, clock, random, replica_lag):
        self.events, self._clock, self._random, self._replica_lag = [], clock, random, replica_lag

    def answer(self, request):
        shown_until = self._clock() - self._random.choice([0, self._replica_lag])
        ids = [id for at, id in self.events if at <= shown_until]
        start = int(request.url.params.get("cursor") or request.url.params.get("checkpoint", len(ids)))
        body = {"data": [{"id": id} for id in ids[start : start + 3]]}
        body |= (
            {"next_cursor": str(start + 3)}
            if start + 3 < len(ids)
            else {"next_cursor": None, "checkpoint": str(len(ids))}
        )
        return httpx.Response(200, content=json.dumps(body))


@pytest.mark.parametrize("seed", range(9))
async def test_a_token_feed_with_a_drawn_lag_loses_nothing_and_claims_no_more_than_it_can_know(lite, seed):
    random, checker = Random(seed), Checker()
    front, lag = ["cache", "hidden cache", "replica"][seed % 3], random.choice([2, 5, 20])
    log = EventLog(lite.clock, random, lag if front == "replica" else 0)
    lite.transport = httpx.MockTransport(log.answer)
    if front != "replica":
        put_cache_in_front(lite, lag, sends_age=front == "cache")
    checker.add_source("main", {"sub": {}}, hidden_lag=0 if front == "cache" else lag)
    await lite.start({"kind": "token", "url": "https://feed.test/events", "resource_type": "resource"})
    await lite.subscribe(heartbeat_seconds=1)
    for step in range(40):
        for _ in range(random.choice([0, 0, 1, 7]) if step < 25 else 0):
            log.events.append((lite.clock(), id := f"r{len(log.events)}"))
            checker.published("main", "resource", id, lite.clock())
        await lite.news(after=random.uniform(0.5, 4))
        for call in lite.subscriber.calls:
            checker.received("sub", call.key, call.body, lite.clock())
        lite.clock.advance(0.01)
    checker.quiet_point()
    assert checker.examples == []
    assert checker.counts["drawn: covered by name"] == len(log.events) > 0
    assert checker.claimed["main"] > log.events[0][0]


async def test_a_record_that_an_edit_hides_between_the_primary_and_a_replica_is_not_marked(lite):
    catalog = Catalog(lite)
    catalog.put(*(ids := names(9)), age=5000, step=10)
    await catalog.follow(page_size=4, baseline={"every_seconds": 1000}, **DECLARED)
    await catalog.run(900)
    page, replica = catalog._page, {}

    def primary_once_and_then_the_replica(request):
        if is_listing(request) and not replica:
            replica.update(index=list(catalog._index), until=catalog.now() + 3)
            catalog.put(ids[1])
        elif replica and catalog.now() < replica["until"]:
            present, catalog._index = catalog._index, replica["index"]
            response, catalog._index = page(request), present
            return response
        return page(request)

    catalog._page = primary_once_and_then_the_replica
    assert set(await catalog.run(200)) == {ids[1]}
