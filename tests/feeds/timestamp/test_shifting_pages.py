"""Pages that move, hide records or end in a refusal. Sizes follow `page`, so that a test can be run at any scale."""

import itertools

import httpx
import pytest

from refetch.config.file import parse_config
from refetch.core.times import rfc3339
from refetch.feeds.timestamp.position import Position
from refetch.feeds.timestamp.queries import Context
from refetch.feeds.timestamp.scan import Scan
from refetch.feeds.timestamp.timeline import Moment
from tests.support.catalog import AUTOMATIC, Catalog, names, since_of
from tests.support.rig import LISTING, seconds

DECLARED = {"order": "oldest_first"}


def edit_a_read_record_after_each_page(catalog, most):
    edited = set()

    def edit(ids):
        if len(edited) < most and (fresh := [id for id in ids if id not in edited]):
            edited.add(fresh[0])
            catalog.put(fresh[0])

    catalog.after = edit
    return edited


@pytest.mark.parametrize(
    ("paging", "order", "settings"),
    [("link", "oldest", {}), ("url", "oldest", DECLARED), ("cursor", "id", {})],
)
async def test_edits_during_a_catch_up_older_than_the_overlap_hide_no_record(lite, paging, order, settings, page=3):
    catalog = await Catalog(lite, paging, order, latency=0.05).follow(page_size=page, **settings)
    await catalog.skip(2000)
    catalog.put(*(ids := names(8 * page)), age=1000, step=1)
    edit_a_read_record_after_each_page(catalog, 16)
    assert set(await catalog.run(15)) == set(ids)
    assert (await lite.source())["state"] == "ok"


@pytest.mark.parametrize("change", ["edit", "delete"])
async def test_a_listing_whose_pages_shift_deletes_no_live_record(lite, change, page=3):
    catalog = Catalog(lite, "link", latency=0.05)
    catalog.put(*(ids := names(4 * page)), age=1000, step=100)
    await catalog.follow(page_size=page, baseline=AUTOMATIC, overlap_seconds=5)
    first, gone = (await lite.source())["baseline"]["generation"], []
    edited = edit_a_read_record_after_each_page(catalog, 6)
    if change == "delete":
        catalog.after = lambda read: read and len(gone) < 6 and (gone.append(read[0]), catalog.remove(read[0]))
    await lite.call("POST", "/v1/sources/main/baseline", expect=202)
    told = await catalog.run(15)
    assert (await lite.source())["baseline"]["generation"] != first
    await lite.import_baseline(force=True)
    assert set(told + await catalog.run(6)) == edited | set(gone)
    for _ in range(2):
        await lite.import_baseline(force=True)
    assert set(await catalog.run(0)) == {f"-{id}" for id in gone}
    assert len(edited) + len(gone) == 6 < len(ids)


async def test_a_slow_scan_in_id_order_on_a_slow_clock_misses_no_edit_behind_it(lite):
    catalog = Catalog(lite, order="id", skew=-600, dated=False)
    catalog.put("old", age=30)
    await catalog.follow(page_size=2, overlap_seconds=60, poll_seconds=30)
    catalog.put(*names(8), step=0.1)
    later = iter([(), (), ("a",), (), (), (), ("z",)])
    catalog.latency, catalog.after = 20, lambda _: catalog.put(*next(later, ()))
    told = await catalog.run(100)
    catalog.latency = 0
    assert sorted(told + await catalog.run(300)) == ["a", *names(8), "z"]


@pytest.mark.parametrize("order", ["newest", "id"])
async def test_fresh_as_of_never_passes_a_record_that_an_edit_moved_to_a_page_already_read(lite, order):
    catalog = await Catalog(lite, order=order, latency=0.1).follow(page_size=2)
    catalog.put(*(ids := names(6)), step=0.1)
    written, told = rfc3339(lite.clock()), []
    moves = iter([[ids[0], "a"]])
    catalog.after = lambda _: catalog.put(*next(moves, ()))
    for _ in range(20):
        told += await catalog.run(5)
        claims = [call.data["fresh_as_of"] for call in lite.subscriber.calls] + [(await lite.source())["fresh_as_of"]]
        if max(filter(None, claims)) >= written:
            assert set(told) >= set(ids)
            break
    else:
        pytest.fail("fresh_as_of stands still")


@pytest.mark.parametrize(
    ("paging", "says_more", "hidden"),
    [("offset", True, 7), ("offset", False, 3), ("page", False, 3)],
)
async def test_a_page_that_access_rules_empty_is_not_the_end(lite, paging, says_more, hidden):
    catalog = await Catalog(lite, paging, says_more=says_more).follow(page_size=3, poll_seconds=30)
    catalog.put(*(ids := names(12)), step=0.1 * says_more)
    catalog.hidden = set(ids[3 : 3 + hidden])
    assert await catalog.run(90) == ids[:3] + ids[3 + hidden :]
    assert (await lite.source())["state"] == "ok"


async def test_a_change_behind_many_emptied_pages_with_no_word_of_more_is_a_failure_that_names_the_setting(lite):
    catalog = await Catalog(lite, "offset", says_more=False).follow(page_size=3, poll_seconds=30)
    catalog.put(*(ids := names(20)), step=0.1)
    catalog.hidden = set(ids[3:])
    await catalog.run(90)
    catalog.put("behind")
    assert await catalog.run(100) == []
    source = await lite.source()
    assert (source["state"], "`fields.has_more`" in source["last_error"]) == ("failing", True)


@pytest.mark.parametrize("count", [1, 6])
async def test_a_refusal_of_the_page_past_the_last_is_the_end(lite, count):
    catalog = Catalog(lite, "page", says_more=False, refuses_past_end=True)
    catalog.put("old", age=1000)
    await catalog.follow(page_size=3)
    catalog.put(*names(count))
    assert await catalog.run(15) == names(count)
    source = await lite.source()
    assert (source["state"], source["last_recovery"]) == ("ok", None)
    assert catalog.statuses[400]


@pytest.mark.parametrize("paging", ["page", "offset"])
async def test_first_records_that_exactly_fill_a_page_are_no_resync(lite, paging):
    catalog = await Catalog(lite, paging, says_more=False, refuses_past_end=True).follow(page_size=3)
    catalog.put(*names(3))
    assert await catalog.run(15) == names(3)


@pytest.mark.parametrize("declared", [True, False])
async def test_more_changes_than_the_result_cap_come_by_name_only_in_a_declared_order(lite, declared, page=4, pages=5):
    catalog = Catalog(lite, cap=page * pages)
    catalog.put("old", age=1000)
    await catalog.follow(page_size=page, poll_seconds=30, **DECLARED if declared else {})
    await catalog.skip(20_000)
    catalog.put(*(ids := names(page * pages + 5 * page // 2)), age=1000, step=1)
    told = await catalog.run(60)
    assert told == ids if declared else told.count("incomplete_read") == 1
    await catalog.run(120)
    catalog.put("later")
    assert await catalog.run(120) == ["later"]
    assert (await lite.source())["state"] == "ok"


async def test_a_change_after_the_resync_for_a_cap_is_told_however_long_the_next_position_takes_to_find(lite):
    catalog = await Catalog(lite, cap=6).follow(page_size=3, overlap_seconds=5)
    await catalog.skip(60)
    catalog.put(*names(10), age=30, step=0.1)
    written = catalog.now() - 30
    catalog.before = lambda request: since_of(request) > written and httpx.Response(503)
    assert "incomplete_read" in await catalog.run(20)
    catalog.put("meanwhile")
    await catalog.skip(60)
    catalog.before = lambda _: None
    assert await catalog.run(10) == ["meanwhile"]


async def test_a_cursor_that_expires_three_times_at_one_page_is_no_cap(lite):
    def expire(request):
        return request.url.params.get("cursor") == "3" and catalog.statuses[400] < 3 and httpx.Response(400)

    catalog = await Catalog(lite, before=expire).follow(page_size=3)
    catalog.put(*(ids := names(8)), step=0.1)
    assert await catalog.run(20) == ids


async def test_an_edit_of_the_record_that_a_cap_is_passed_by_is_no_resync(lite):
    catalog = await Catalog(lite, "page", cap=6, skew=600, dated=False).follow(page_size=3)
    catalog.put(*(ids := names(10)), age=1, step=0.1)
    once = iter([ids[2:3]])
    catalog.after = lambda _: catalog.statuses[400] and catalog.put(*next(once, ()))
    assert set(await catalog.run(20)) == set(ids)


def test_news_that_was_under_way_when_a_pass_ended_cannot_prove_it():
    """It may be past the page that a record moved to. The two only run side by side when the news is throttled."""

    def scan(at, **fields):
        return Scan(since=0, began=Moment(at=at, stated=0), **fields)

    position = Position(phase="following", overlap=scan(100, paged=True), news=scan(101))
    context = Context(parse_config({"sources": {"main": LISTING}}).sources["main"], position.observed)
    assert (position.end_overlap(102, context), position.end_news(103, context)) == (None, None)
    position.news = scan(104)
    assert position.end_news(105, context) == 100


async def test_a_cap_is_passed_by_time_though_every_record_so_far_is_ahead_of_our_clock(lite):
    catalog = await Catalog(lite, "page", cap=6, skew=600, dated=False).follow(page_size=3)
    catalog.put(*(ids := names(10)), step=0.1)
    assert await catalog.run(20) == ids


async def test_a_cap_is_a_resync_where_asking_from_a_future_time_skips_records(lite):
    def hours_ahead(record):
        return record | {"updatedAt": record["updatedAt"].replace("+00:00", "-05:00")}

    catalog = await Catalog(lite, "page", cap=6, present=hours_ahead).follow(page_size=3)
    catalog.put(*names(10), step=0.1)
    assert "incomplete_read" in await catalog.run(20)


async def test_a_refusal_for_the_cap_is_never_learnt_as_the_end_of_the_pages(lite):
    def three_at_most(request):
        request.url = request.url.copy_set_param("limit", 3)

    catalog = Catalog(lite, "offset", cap=6, says_more=False, before=three_at_most)
    await catalog.follow(page_size=6)  # it looks a whole page behind the empty first one, and meets the cap
    catalog.put(*names(8, "tied"))
    assert "incomplete_read" in await catalog.run(20)


async def test_a_tie_larger_than_the_cap_is_a_resync_and_what_follows_is_read(lite):
    catalog = await Catalog(lite, "page", cap=6).follow(page_size=3, poll_seconds=30)
    await catalog.skip(2000)
    catalog.put(*names(9), age=1000)
    assert (await catalog.run(60))[-1] == "incomplete_read"
    catalog.put("later")
    assert await catalog.run(120) == ["later"]


@pytest.mark.parametrize("paging", ["page", "cursor"])
async def test_a_large_tie_under_steady_edits_starves_no_later_record(lite, paging, page=4, pages=12):
    catalog = await Catalog(lite, paging, latency=5 / pages).follow(page_size=page)
    catalog.put(*(ids := names(page * pages)), age=1)
    catalog.put("later")
    catalog.keep_writing(itertools.cycle(ids[::7]), every=2)
    told = await catalog.run(10)
    assert "later" in told
    for id in names(4, "next"):
        catalog.put(id)
        told += (news := await catalog.run(10))
        assert id in news
    assert set(told) == {*ids, "later", *names(4, "next")}


async def test_a_link_header_is_followed_however_it_is_spelt(lite):
    def answer(request):
        if "page" in request.url.params:
            return httpx.Response(200, json={"data": [{"id": "b", "updatedAt": None}]})
        link = '<{}>; title="page=2"; REL="next"'.format(request.url.copy_set_param("page", 2))
        return httpx.Response(200, json={"data": [{"id": "a", "updatedAt": None}]}, headers={"Link": link})

    catalog = await Catalog(lite, "link").follow()
    catalog.before = answer
    assert await catalog.run(5) == ["a", "b"]


@pytest.mark.parametrize(("paging", "status"), [("link", 304), ("page", 204)])
async def test_no_content_is_an_empty_page(lite, paging, status):
    catalog = await Catalog(lite, paging, before=lambda _: httpx.Response(status)).follow()
    assert await catalog.run(5) == []
    source = await lite.source()
    assert source["state"] == "ok"
    assert lite.clock() - seconds(source["fresh_as_of"]) < 5
    catalog.before = lambda _: None
    catalog.put("a")
    assert await catalog.run(5) == ["a"]
