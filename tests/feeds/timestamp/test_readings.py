"""Each way of making sure that a query of several pages is whole, with an upstream that loses a record without it."""

from datetime import UTC, datetime, timedelta
from itertools import count
from random import Random

import httpx
import pytest

from tests.support.catalog import Catalog, is_listing, names, since_of
from tests.support.rig import seconds

DECLARED = {"order": "oldest_first"}


async def test_the_news_alone_finds_a_record_that_slid_to_the_page_before(lite):
    catalog = await Catalog(lite).follow(page_size=3)
    catalog.put("first")
    await catalog.run(10)
    catalog.put(*names(60, "costly"), age=100, step=0.1)  # so that the overlap has to wait for its budget
    await catalog.run(5)
    before = (await lite.source())["fresh_as_of"]
    catalog.put(*(ids := names(5)), step=0.1)
    once = iter([ids[:1]])
    catalog.after = lambda _: catalog.remove(*next(once, ()))
    assert sorted(await catalog.run(5)) == ids
    assert (await lite.source())["fresh_as_of"] == before, "the overlap was read too"


def served_by_stable_cursor(catalog):
    """Newest first. A cursor names the last record, so no page shifts, but an edit can move a record behind it."""

    def page(request):
        query = request.url.params
        rows = [row for row in reversed(catalog._index) if row[0] >= since_of(request)]
        rows = [row for row in rows if row[0] < float(query.get("cursor", "inf"))]
        served, rest = rows[: int(query["limit"])], rows[int(query["limit"]) :]
        catalog.after(query)
        body = {"data": [row[2] for row in served], "nextCursor": str(served[-1][0]) if rest else None}
        return httpx.Response(200, json=body)

    catalog._page = page


async def test_a_late_write_that_an_edit_with_an_earlier_date_moves_behind_a_cursor_is_found(lite):
    catalog = Catalog(lite, latency=0.01)
    served_by_stable_cursor(catalog)
    catalog.put(*names(6), age=10, step=1)
    await catalog.follow(page_size=4, stable_cursors=True)
    catalog.put(*names(9, "new"), age=5, step=1)
    await catalog.run(10)
    catalog.put("late", age=100)
    once, written = iter([["late"]]), lite.clock()

    def edit_after_the_first_page_of_the_overlap(query):
        if datetime.fromisoformat(query["updatedSince"]).timestamp() < written - 60:
            catalog.put(*next(once, ()), age=catalog.now() - written + 16.5)

    catalog.after = edit_after_the_first_page_of_the_overlap
    told = await catalog.run_until_fresh()
    assert told == ["late"]


async def test_a_record_that_edits_keep_ahead_of_every_reading_is_found_by_the_news_that_follows(lite):
    catalog = Catalog(lite, latency=0.01)
    served_by_stable_cursor(catalog)
    await catalog.follow(page_size=4, stable_cursors=True)
    catalog.put(*names(9), age=5, step=1)
    await catalog.run(10)
    catalog.put("late", age=100)
    written = lite.clock()

    def edit_after_each_first_page_of_the_overlap(query):
        if "cursor" not in query and datetime.fromisoformat(query["updatedSince"]).timestamp() < written - 60:
            catalog.put("late", age=0.005)
            catalog.put(*names(4, "newer"), step=0.001)

    catalog.after = edit_after_each_first_page_of_the_overlap
    told = await catalog.run_until_fresh()
    assert "late" in told


async def test_a_long_query_whose_ties_are_shuffled_under_steady_edits_is_a_resync(lite):
    """It is too long to be read often, and the edits hide that fewer rows have been seen than were counted."""
    random, catalog = Random(1), Catalog(lite, latency=0.01)
    await catalog.follow(page_size=4)
    for group in range(60):
        catalog.put(*names(6, f"g{group}-"), age=200 - group)
    page = catalog._page

    def shuffled(request):
        ordered = catalog._index
        catalog._index = sorted(ordered, key=lambda row: (row[0], random.random()))
        try:
            return page(request)
        finally:
            catalog._index = ordered

    def edit_a_record_now_and_then(_):
        if len(catalog.asked) % 2 == 0 and len(catalog.asked) < 1000:
            catalog.put(random.choice(catalog._index[:200])[1])

    catalog._page, catalog.before = shuffled, edit_a_record_now_and_then
    told = await catalog.run_until_fresh()
    assert "incomplete_read" in told


def served_by_inclusive_cursor(catalog):
    """Oldest first. A cursor names the last record of a page, and the next page starts with that record."""

    def page(request):
        query = request.url.params
        time, _, name = query.get("cursor", "0").partition("/")
        rows = [row for row in catalog._index if row[0] >= since_of(request) and row[:2] >= (float(time), name)]
        served, rest = rows[: int(query["limit"])], rows[int(query["limit"]) :]
        cursor = f"{served[-1][0]}/{served[-1][1]}" if rest else None
        return httpx.Response(200, json={"data": [row[2] for row in served], "nextCursor": cursor})

    catalog._page = page


@pytest.mark.parametrize(("settings", "step"), [({"stable_cursors": True}, 0), (DECLARED, 0.1)])
async def test_an_inclusive_cursor_causes_no_resync_if_it_is_stable_or_the_order_is_declared(lite, settings, step):
    catalog = Catalog(lite, latency=0.01)
    served_by_inclusive_cursor(catalog)
    await catalog.follow(page_size=10, **settings)
    catalog.put(*(ids := names(25)), step=step)
    assert await catalog.run_until_fresh(after=5) == ids
    assert (await lite.source())["notes"] == []


async def test_a_filter_that_is_hours_too_loose_is_paged_through_once(lite):
    def hours_earlier(request):
        since = datetime.fromtimestamp(since_of(request), UTC) - timedelta(hours=5)
        request.url = request.url.copy_set_param("updatedSince", since.isoformat())

    catalog = await Catalog(lite).follow(page_size=10, **DECLARED)
    await catalog.skip(7000)
    catalog.put(*(ids := names(200)), step=30)
    catalog.before = hours_earlier
    assert await catalog.run(5) == ids
    assert len(catalog.asked) < 10 * 200 / 10


async def test_an_edit_on_a_page_that_the_news_has_passed_is_announced_by_the_next_poll(lite):
    catalog = await Catalog(lite, order="id", latency=0.01).follow(page_size=3)
    catalog.put("first")
    await catalog.run(10)
    catalog.put(*names(150, "costly"), age=100, step=0.1)  # so that the overlap has to wait for its budget
    await catalog.run(5)
    before = (await lite.source())["fresh_as_of"]
    catalog.put(*names(11), step=0.1)
    edits = iter([(), (), ("a",), ("z",)])  # after the first page has had its recheck
    catalog.after = lambda _: catalog.put(*next(edits, ()))
    told = await catalog.run(10)
    assert ("a" in told, "z" in told, (await lite.source())["fresh_as_of"]) == (True, True, before)


async def test_a_listing_ends_though_each_of_its_readings_is_interrupted(lite):
    catalog, requests = Catalog(lite), count(1)
    catalog.put(*names(120), age=5000, step=1)
    catalog.before = lambda request: httpx.Response(503) if is_listing(request) and not next(requests) % 12 else None
    await lite.start(catalog.source(page_size=10, baseline={"every_seconds": 100000}))
    await catalog.run(300)
    baseline = (await lite.source())["baseline"]
    assert (baseline["importing"], baseline["last_error"]) == (None, None)
    assert next(requests) > 36, "three readings were not interrupted"


async def test_a_scan_ends_though_its_check_for_a_cap_keeps_failing(lite):
    catalog = Catalog(lite)
    page = catalog._page
    catalog._page = lambda request: httpx.Response(
        200, json={key: value for key, value in page(request).json().items() if value is not None}
    )
    catalog.put("old", age=5000)
    await catalog.follow(page_size=3)
    await catalog.run(30)
    catalog.remove("old")
    catalog.before = lambda request: httpx.Response(500) if is_listing(request) else None
    catalog.put(*names(3), step=1)
    await catalog.run(1500)
    assert lite.clock() - seconds((await lite.source())["fresh_as_of"]) < 300


async def test_the_refusal_that_means_the_end_is_still_known_after_a_quiet_day(lite):
    catalog = Catalog(lite, paging="page", says_more=False, refuses_past_end=True)
    page = catalog._page
    catalog._page = lambda request: page(httpx.Request("GET", request.url.copy_set_param("limit", 3)))
    catalog.put("old", age=5000)
    await catalog.follow(page_size=3, limit_param="", poll_seconds=30)
    for prefix in "rs":
        await catalog.run(100)
        catalog.put(*(ids := names(6, prefix)))
        assert sorted(await catalog.run(900)) == ids
        await catalog.skip(86400)


async def test_restarts_do_not_use_up_the_readings_that_a_shuffled_tie_needs(lite):
    catalog, random, requests = await Catalog(lite).follow(page_size=3, **DECLARED), Random(1), count()
    page = catalog._page

    def shuffled(request):
        catalog._index.sort(key=lambda row: (row[0], random.random()))
        return page(request)

    catalog._page = shuffled
    catalog.put(*(ids := names(14)))
    # A reply that can't be parsed ends a scan's run, and loses its count, as a restart does.
    catalog.before = lambda _: httpx.Response(200, json={}) if (n := next(requests)) < 400 and n % 25 == 24 else None
    assert set(await catalog.run_until_fresh(after=5)) == set(ids)
