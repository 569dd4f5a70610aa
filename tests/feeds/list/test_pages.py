import httpx
import pytest

from refetch.config.file import parse_config
from refetch.core.errors import SetupError
from refetch.feeds.list import walk
from tests.support.catalog import names
from tests.support.shelf import URL, Shelf


async def error_of(shelf, polls=1, **settings):
    await shelf.rig.start(shelf.source(**settings))
    for _ in range(polls - 1):
        await shelf.poll()
    source = await shelf.rig.source()
    assert source["fresh_as_of"] is None
    return source["last_error"]


async def test_each_page_is_asked_for_with_its_own_etag_and_no_date(lite):
    shelf = await Shelf(lite, etags=True).put(*names(9)).follow()
    assert (await shelf.poll(), shelf.statuses) == ([], {304: 3})
    assert len({request.headers["if-none-match"] for request in shelf.asked}) == 3
    assert not any("if-modified-since" in request.headers for request in shelf.asked)
    shelf.put("r00004")  # a 304 for the first page says nothing of the second
    assert await shelf.poll() == ["r00004"]


@pytest.mark.parametrize("way", [{"paging": "link"}, {"paging": "header"}, {"paging": "page", "total": "header"}])
async def test_a_last_page_is_asked_for_in_full_where_headers_say_whether_more_follow(lite, way):
    shelf = await Shelf(lite, etags=True, **way).put(*names(6)).follow()
    assert (await shelf.poll(), shelf.statuses) == ([], {304: 1, 200: 1})
    shelf.put("z")  # no stored page's body changes
    assert await shelf.poll() == ["z"]


async def test_a_short_page_that_only_a_total_header_shows_to_be_the_last_is_asked_for_in_full(lite):
    shelf = await Shelf(lite, "page", "header", etags=True).put(*names(5)).follow()
    assert (await shelf.poll(), shelf.statuses) == ([], {304: 1, 200: 1})


async def test_links_that_are_new_each_time_keep_their_etags_and_are_not_stored(lite, monkeypatch):
    shelf = await Shelf(lite, "link", etags=True, signs_links=True).put(*names(9)).follow()
    assert (await shelf.tables_written_by_a_poll(monkeypatch), shelf.statuses) == ({"sources"}, {304: 2, 200: 1})


async def test_an_etag_of_the_whole_collection_is_not_sent_for_a_page_that_begins_elsewhere(lite):
    def by_keyset(request):
        after = request.url.params.get("cursor", "")
        ids, etag = sorted(id for id in shelf.records if id > after), f'"{len(shelf.records)}"'
        shelf.after(ids)
        if request.headers.get("if-none-match") == etag:
            return httpx.Response(304)
        body = {"data": [shelf.records[id] for id in ids[:3]], "nextCursor": ids[2] if ids[3:] else None}
        return httpx.Response(200, json=body, headers={"ETag": etag})

    shelf = Shelf(lite, before=by_keyset).put(*"bcde")
    await shelf.follow(stable_cursors=True)
    shelf.after = lambda _: len(shelf.asked) == 1 and shelf.put("a")  # which moves "d" to the second page
    assert [await shelf.poll() for _ in range(3)] == [[], ["a"], []]


async def test_a_new_login_asks_for_pages_in_full(lite):
    lite.env["TOKEN"] = "the-first-token"
    shelf = await Shelf(lite, etags=True, version=lambda _: 1).put("a").follow(bearer_token_env="TOKEN")
    lite.env["TOKEN"] = "the-second-token"
    await lite.start(poll=False)
    assert await shelf.put("b").poll() == ["b"]


async def test_the_next_link_of_a_304_is_preferred_to_the_stored_one(lite):
    shelf = await Shelf(lite, "link", etags=True).put(*names(5)).follow()
    newer = httpx.Response(304, headers={"Link": f'<{URL}?limit=3&offset=3&token=new>; rel="next"'})
    shelf.before = lambda request: "offset" not in request.url.params and newer
    await shelf.poll()
    assert shelf.asked[-1].url.params["token"] == "new"


async def test_a_stored_link_that_is_refused_makes_the_listing_start_again_in_full(lite):
    shelf = await Shelf(lite, "link", etags=True).put(*names(5)).follow()
    shelf.put("r00004")
    shelf.before = lambda _: len(shelf.asked) == 2 and httpx.Response(410)
    assert await shelf.poll() == ["r00004"]
    assert "if-none-match" not in shelf.asked[2].headers
    assert (await lite.source())["last_error"] is None


async def test_a_page_is_asked_for_in_full_once_the_settings_that_read_it_change(lite):
    shelf = await Shelf(lite, etags=True).put("a", slug="x").follow()
    await lite.start(shelf.source(fields={"key": "slug"}), poll=False)
    assert await shelf.poll() == ["a"]


async def test_a_304_that_was_not_asked_for_is_no_empty_list(lite):
    shelf = await Shelf(lite).put("a").follow()
    shelf.before = lambda _: httpx.Response(304)
    assert [await shelf.poll(), await shelf.poll()] == [[], []]
    assert "304" in (await lite.source())["last_error"]


@pytest.mark.parametrize("paging", ["cursor", "page", "offset"])
async def test_a_cap_on_the_results_fails_the_source(lite, paging):
    assert "caps its results" in await error_of(Shelf(lite, paging, cap=6).put(*names(9)))


async def test_a_404_is_no_end_where_the_total_says_that_more_follow(lite):
    shelf = Shelf(lite, "page", "header").put(*names(9))
    shelf.before = lambda request: request.url.params["page"] == "3" and httpx.Response(404)
    assert "caps its results" in await error_of(shelf)


async def test_a_cap_is_named_though_the_budget_cuts_each_poll_short(lite):
    shelf = Shelf(lite, cap=6).put(*names(9))
    await lite.start(shelf.source(max_requests_per_minute=4))
    await lite.subscribe()
    await shelf.run(300)
    assert "caps its results" in (await lite.source())["last_error"]


async def test_empty_pages_with_ever_new_cursors_fail_the_source(lite, monkeypatch):
    monkeypatch.setattr(walk, "_MOST_EMPTY_PAGES", 5)
    shelf = Shelf(lite, before=lambda _: httpx.Response(200, json={"data": [], "nextCursor": f"c{len(shelf.asked)}"}))
    assert "keeps giving the same page" in await error_of(shelf)


async def test_a_page_parameter_that_is_ignored_is_named(lite):
    assert "`page_param`" in await error_of(Shelf(lite, "page").put(*names(9)), page_param="p")


@pytest.mark.parametrize("way", [{"paging": "link"}, {"paging": "page", "total": "header"}, {"paging": "page"}])
async def test_pages_that_the_settings_miss_are_named(lite, way):
    shelf = Shelf(lite, **way).put(*names(9))
    assert "finds no next page" in await error_of(shelf, paging="cursor")


async def test_one_page_that_says_there_are_more_is_named(lite):
    shelf = Shelf(lite, "link").put(*names(1001))
    assert "more than one page" in await error_of(shelf, paging="none")


async def test_a_list_that_outgrows_its_one_page_fails(lite):
    shelf = await Shelf(lite, "none").put("a", "b").follow(limit_param="limit")
    await shelf.put("c", "d").poll()
    assert "one page is full" in (await lite.source())["last_error"]


async def test_an_order_that_hides_records_fails_the_source(lite):
    def by_depth(ids, start):
        return list("abcdef" if start == 0 else "decfab")

    assert "sort by id" in await error_of(Shelf(lite, "offset", order=by_depth).put(*"abcdef"), polls=4)


async def test_pages_that_a_cache_has_kept_from_different_times_are_no_disorder(lite):
    shelf, cached_at = await Shelf(lite, "offset", "body").put(*"abcdef").follow(), lite.clock()

    def cached(request):
        response = shelf._page(request)
        response.headers["Age"] = str(int(lite.clock() - cached_at))
        return response

    shelf.before, shelf.order = cached, lambda _, start: list("abcdef" if start == 0 else "bcdefa")
    assert [await shelf.poll() for _ in range(4)] == [[]] * 4
    assert (await lite.source())["last_error"] is None


async def test_a_list_past_the_limit_is_refused(lite):
    assert "`baseline.max_records`" in await error_of(Shelf(lite).put(*names(9)), baseline={"max_records": 5})


@pytest.mark.parametrize("depth", [600, 100_000])
async def test_json_that_is_too_deep_is_refused_and_the_position_is_kept(lite, depth):
    shelf = await Shelf(lite).put("a").follow(ignore=["*.x"])
    nested = '{"id": "a", "x": ' + "[" * depth + "]" * depth + "}"
    shelf.before = lambda _: httpx.Response(200, text=f'{{"data": [{nested}]}}')
    assert await shelf.poll() == []
    assert "nested deeper" in (await lite.source())["last_error"]
    shelf.before = lambda _: None
    assert await shelf.poll() == []


@pytest.mark.parametrize(("wrap", "id"), [(dict, "main"), (lambda one: {"data": one | {"id": 7}}, "7")])
async def test_one_object_is_one_resource(lite, wrap, id):
    document, shelf = {"title": "Home", "menu": [{"label": "About"}]}, Shelf(lite)
    shelf.before = lambda _: httpx.Response(200, json=wrap(document)) if document else httpx.Response(404)
    await shelf.follow()
    for title in "abcde":
        document["title"] = title
        assert await shelf.poll() == [id]
    document.clear()
    assert [await shelf.poll(), await shelf.poll(), await shelf.poll(300)] == [[], [id], [f"-{id}"]]


async def test_a_document_may_be_an_empty_list_for_a_while(lite):
    replies, shelf = [{"title": "Home"}], Shelf(lite)
    shelf.before = lambda _: httpx.Response(200, json=replies[-1])
    await shelf.follow()
    replies.append([])
    await shelf.poll()
    replies.append({"title": "Back"})
    assert await shelf.poll() == ["main"]


async def test_a_page_of_records_is_not_taken_for_a_document(lite):
    shelf = Shelf(lite, before=lambda _: httpx.Response(200, json={"results": [{"id": 1}]}))
    assert "list of records at `results`" in await error_of(shelf)


async def test_an_object_in_place_of_the_list_is_a_failure(lite):
    shelf = await Shelf(lite).put("a").follow()
    shelf.before = lambda _: httpx.Response(200, json={"message": "down for maintenance"})
    assert [await shelf.poll(), await shelf.poll()] == [[], []]
    assert "where it has found a list" in (await lite.source())["last_error"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kind": "timestamp", "paging": "none"}, "only works with a `list`"),
        ({"start": "beginning"}, "remove `start`"),
        ({"latest_only": True}, 'needs `paging = "none"`'),
        ({"baseline": {"every_seconds": 60}}, "already lists everything"),
        ({"params": {"since": "{time}"}}, "{time} has no value"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, cause):
    with pytest.raises(SetupError, match=cause):
        parse_config({"sources": {"main": {"kind": "list", "url": URL} | settings}})
