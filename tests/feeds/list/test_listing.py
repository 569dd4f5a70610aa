import itertools
import json

import httpx
import pytest

from tests.support.catalog import names
from tests.support.rig import seconds
from tests.support.shelf import Shelf

WAYS = [
    *({"paging": paging} for paging in ("cursor", "url", "link", "header", "none")),
    *({"paging": paging, "total": total} for paging in ("page", "offset") for total in (None, "header", "body")),
    {"paging": "page", "past_end": 400},
]


@pytest.mark.parametrize("etags", [False, True])
@pytest.mark.parametrize("way", WAYS, ids=str)
async def test_new_changed_and_gone_records_are_announced(lite, way, etags):
    shelf = await Shelf(lite, etags=etags, **way).put(*"bcdefgh").follow(overlap_seconds=12)
    shelf.put("a", "e")  # "a" shifts every page
    assert await shelf.poll() == ["a", "e"]
    for id in "ijk":  # the last page fills, and another follows it
        shelf.put(id)
        assert await shelf.poll() == [id]
    shelf.remove("b", "j", "k")
    assert sorted(name.lstrip("-") for name in await shelf.poll()) == ["b", "j", "k"]
    assert {name.lstrip("-") for name in await shelf.poll(15) + await shelf.poll()} <= {"b", "j", "k"}
    assert await shelf.poll() == []
    assert (await lite.source())["last_error"] is None


async def test_the_first_listing_names_nothing_and_starts_the_source_once_it_is_proven(rig):
    shelf = Shelf(rig).put(*"abcde")
    await rig.start(shelf.source(), poll=False)
    await rig.subscribe()
    shelf.before = lambda _: len(shelf.asked) == 4 and httpx.Response(503)  # the second listing's first page
    assert await shelf.poll() == []
    assert (await rig.source())["fresh_as_of"] is None
    assert await shelf.poll() == ["source_started"]
    shelf.put("c")
    shelf.remove("d", "e")
    assert await shelf.poll() == ["c", "d", "e"]
    assert await shelf.poll(300) == ["-d", "-e"]


@pytest.mark.parametrize(("count", "polls_behind"), [(3, 0), (4, 1)])
async def test_fresh_as_of_is_the_start_of_the_last_proven_listing(lite, count, polls_behind):
    shelf = await Shelf(lite).put(*names(count)).follow()
    await shelf.poll()
    source = await lite.source()
    assert seconds(source["fresh_as_of"]) == pytest.approx(lite.clock() - 5 * polls_behind, abs=0.01)
    assert source["interval_seconds"] == 5 * (polls_behind + 1)


async def test_a_list_whose_ids_never_hold_still_is_proven_by_four_more_listings(lite):
    shelf = await Shelf(lite).put(*names(5)).follow()
    for id in names(8, "new"):
        shelf.put(id)
        await shelf.poll()
    assert seconds((await lite.source())["fresh_as_of"]) == pytest.approx(lite.clock() - 4 * 5, abs=0.01)


async def test_a_listing_that_a_cache_repeats_proves_nothing(lite):
    shelf = await Shelf(lite).put(*names(5)).follow()
    fresh_as_of, cached_at = (await lite.source())["fresh_as_of"], lite.clock()

    def cached(request):
        response = shelf._page(request)
        response.headers["Age"] = str(int(lite.clock() - cached_at))
        return response

    shelf.before = cached
    for _ in range(6):
        await shelf.poll()
    assert (await lite.source())["fresh_as_of"] == fresh_as_of


async def test_a_new_record_that_slides_back_between_pages_is_found_by_the_recheck(lite):
    shelf = await Shelf(lite).put(*"abcef").follow()
    shelf.put("d", "g")
    shelf.after = lambda ids: ids == list("abc") and shelf.remove("a")
    assert [await shelf.poll(), await shelf.poll()] == [["g", "d"], ["a"]]


async def test_a_slide_that_leaves_every_page_as_it_was_is_found_before_fresh_as_of_passes_it(lite):
    shelf = await Shelf(lite).put(*"abcefg").follow()
    shelf.put("d")
    written_at, shelf.after = lite.clock() + 1, lambda ids: ids == list("abc") and shelf.remove("a")
    assert await shelf.poll() == []
    assert seconds((await lite.source())["fresh_as_of"]) < written_at
    assert await shelf.poll() == ["d", "a"]


async def test_a_quiet_listing_takes_one_request_a_page_and_writes_only_the_sources_row(rig, monkeypatch):
    shelf = await Shelf(rig, "url", signs_links=True).put(*names(9)).follow()
    assert (await shelf.tables_written_by_a_poll(monkeypatch), len(shelf.asked)) == ({"sources"}, 3)


async def test_a_listing_goes_on_from_its_page_after_a_restart(rig):
    shelf = await Shelf(rig).put(*names(12)).follow()
    shelf.before = lambda request: request.url.params.get("cursor") == "6" and httpx.Response(503)
    await shelf.poll()
    shelf.before, shelf.asked = lambda _: None, []
    await rig.start()
    assert [request.url.params.get("cursor") for request in shelf.asked] == ["6", "9"]
    assert await shelf.poll() == []


@pytest.mark.parametrize(("settings", "interval"), [({}, 20), ({"max_requests_per_minute": 600}, 5)])
@pytest.mark.slow
async def test_polls_are_spaced_to_the_budget(lite, settings, interval):
    shelf = await Shelf(lite).put(*names(60)).follow(**settings)
    await shelf.run(199)
    source = await lite.source()
    assert len(shelf.asked) == pytest.approx(20 * 200 / interval, abs=20)
    assert (source["interval_seconds"], bool(source["notes"])) == (2 * interval, not settings)


async def test_a_listing_larger_than_the_budget_ends(lite):
    shelf = Shelf(lite).put(*names(60))
    await lite.start(shelf.source(max_requests_per_minute=12))
    await lite.subscribe()
    assert await shelf.run_until_fresh() == ["source_started"]
    shelf.put("r00059")
    assert await shelf.run(250) == ["r00059"]


async def test_one_page_marks_a_settled_record_deleted_at_once_and_a_new_one_after_the_overlap(lite):
    shelf = await Shelf(lite).put("a", "b", key="old").follow(overlap_seconds=20, fields={"key": "key"})
    shelf.put("c")
    await shelf.poll(20)
    shelf.remove("a")
    assert await shelf.poll() == ["-a"]
    assert lite.subscriber.calls[0].data["resources"][0]["key"] == "old"
    shelf.remove("c")
    assert [await shelf.poll(), await shelf.poll(), await shelf.poll(15)] == [["c"], [], ["-c"]]


@pytest.mark.parametrize("stable_cursors", [False, True])
async def test_several_pages_mark_a_record_deleted_after_three_listings(rig, stable_cursors):
    shelf = await Shelf(rig).put(*"abcdefg").follow(overlap_seconds=1, stable_cursors=stable_cursors)
    shelf.remove("g")  # its page goes too
    assert [await shelf.poll() for _ in range(4)] == [["g"], ["g"], ["-g"], []]


@pytest.mark.parametrize("deletes", [True, False])
async def test_a_record_that_a_listing_skipped_and_that_then_goes_is_announced_again(lite, deletes):
    settings = {"baseline": {"deletes": deletes}, "also": [{"type": "parent", "id": "parent"}]}
    shelf = await Shelf(lite).put(*"abcde", parent="P").follow(**settings)
    shelf.order = lambda ids, _: sorted(ids.keys() - {"e"})
    assert await shelf.poll() == ["e", "P"]  # a subscriber fetches it, and finds it
    shelf.remove("e")
    assert [await shelf.poll(), await shelf.poll()] == [["e", "P"], []]


async def test_a_record_that_slides_back_from_a_page_that_is_then_refused_is_not_deleted(lite):
    shelf = await Shelf(lite, "page", past_end=404).put(*"abcd").follow(overlap_seconds=0)
    shelf.after = lambda ids: ids == list("abc") and shelf.remove("a")
    assert [await shelf.poll(), await shelf.poll()] == [[], ["a"]]


async def test_the_time_that_a_listing_was_held_up_does_not_count_towards_a_deletion(lite):
    shelf = await Shelf(lite).put(*"abcde").follow(overlap_seconds=60)
    shelf.before = lambda request: "cursor" in request.url.params and httpx.Response(503)
    await shelf.poll()
    shelf.before = lambda _: None
    shelf.remove("e")
    assert [await shelf.poll(wait) for wait in (100, 5, 5, 60)] == [["e"], ["e"], [], ["-e"]]


async def test_a_change_that_is_undone_between_two_listings_is_never_seen(lite):
    shelf = await Shelf(lite).put("a").follow()
    shelf.put("b").remove("b")
    assert await shelf.poll() == []


async def test_a_listing_gets_on_under_a_limit_of_one_request_at_a_time(lite):
    shelf = await Shelf(lite).put(*"bcdefgh").follow()
    shelf.before = lambda _: len(shelf.asked) % 2 == 0 and httpx.Response(429, headers={"Retry-After": "1"})
    shelf.put("a", "b")  # the edit calls for reading its page again, and the shift for rechecks
    assert await shelf.run_until_fresh(after=5) == ["a", "b"]


async def test_a_record_that_comes_back_unchanged_is_announced(lite):
    shelf = await Shelf(lite).put(*"abcd").follow()
    record = shelf.records.pop("b")
    assert await shelf.poll() == ["b"]
    shelf.records["b"] = record
    assert [await shelf.poll(), await shelf.poll(400)] == [["b"], []]


async def test_a_list_that_is_empty_for_one_poll_announces_nothing(lite):
    shelf = await Shelf(lite).put(*"abc").follow(overlap_seconds=0)
    records, shelf.records = shelf.records, {}
    assert await shelf.poll() == []
    shelf.records = records
    assert await shelf.poll() == []
    shelf.records = {}
    assert [await shelf.poll() for _ in range(4)] == [[], ["a", "b", "c"], ["-a", "-b", "-c"], []]


async def test_records_that_may_leave_and_still_exist_are_never_marked(lite):
    shelf = await Shelf(lite).put(*"abc").follow(overlap_seconds=0, baseline={"deletes": False})
    shelf.remove("a")
    assert [await shelf.poll(), await shelf.poll()] == [["a"], []]


async def test_a_soft_delete_is_announced_once(lite):
    shelf = await Shelf(lite).put(*"abc").follow()
    shelf.put("a", deleted=True)
    assert await shelf.poll() == ["-a"]
    shelf.remove("a")
    assert await shelf.poll() == []


async def test_a_renamed_key_and_both_parents_are_announced(lite):
    settings = {"fields": {"key": "slug"}, "also": [{"type": "parent", "id": "parent"}]}
    shelf = await Shelf(lite).put("a", "b", slug="old", parent="A").follow(**settings)
    shelf.put("a", slug="new", parent="B")
    assert await shelf.poll() == ["a", "B", "A"]
    assert lite.subscriber.calls[0].data["resources"][0]["former_key"] == "old"
    shelf.remove("a")
    assert await shelf.poll() == ["a", "B"]


async def test_each_id_that_a_list_in_a_record_has_or_had_is_announced(lite):
    shelf = await Shelf(lite).put("a", "b", tags=["x", "y"]).follow(also=[{"type": "tag", "id": "tags"}])
    shelf.put("a", tags=["y", "z"])
    assert await shelf.poll() == ["a", "y", "z", "x"]
    shelf.remove("a")
    assert sorted(await shelf.poll()) == ["a", "y", "z"]


async def test_a_field_that_changes_on_every_read_is_ignored_from_the_start(lite):
    reads = itertools.count()
    shelf = Shelf(lite, present=lambda record: record | {"file": {"url": f"signed-{next(reads)}"}})
    await shelf.put(*"abcd").follow()
    shelf.put("d")
    assert await shelf.poll() == ["d"]
    assert (await lite.source())["ignored_fields"] == ["file.url"]


async def test_a_field_that_changes_in_every_record_between_polls_is_still_news(lite):
    shelf = await Shelf(lite).put("a", "b").follow()
    for _ in range(8):
        shelf.put("a", "b")
        assert await shelf.poll() == ["a", "b"]


async def test_two_replicas_that_take_turns_get_no_field_ignored(lite):
    shelf = await Shelf(lite).put("a").follow()
    await lite.start(poll=False)  # which forgets the fields that have held still
    shelf.present = lambda record: record | {"revision": -(len(shelf.asked) % 2)}
    await shelf.poll()
    assert (await lite.source())["ignored_fields"] == []


async def test_a_field_that_has_held_still_is_not_ignored_for_a_run_of_edits(lite):
    shelf = await Shelf(lite).put("a").follow()
    await shelf.poll()
    shelf.put("a").after = lambda _: shelf.put("a")
    assert await shelf.poll() == ["a"]
    assert (await lite.source())["ignored_fields"] == []


async def test_an_ignored_field_that_holds_still_behind_304s_counts_again(lite):
    shelf = Shelf(lite, etags=True, after=lambda _: len(shelf.asked) < 5 and shelf.put("a"))
    await lite.start(shelf.put("a").source())
    assert (await lite.source())["ignored_fields"] == ["revision"]
    await lite.news(5)
    assert (await lite.source())["ignored_fields"] == []


@pytest.mark.parametrize("key", ["\0", "\ud800"])
async def test_a_changing_field_whose_name_cannot_be_stored_stops_nothing(rig, key):
    shelf = Shelf(rig)
    shelf.before = lambda _: httpx.Response(200, text=json.dumps([{"id": "a", key: len(shelf.asked)}]))
    await rig.start(shelf.source())
    assert (await rig.source())["state"] == "ok"


async def test_a_later_page_may_hold_only_a_record_with_no_id(lite):
    shelf = Shelf(lite, present=lambda record: record | ({"id": None} if record["id"] == "d" else {}))
    await shelf.put(*"abcd").follow()
    assert await shelf.put("a").poll() == ["a"]


async def test_a_change_to_a_record_with_no_id_is_a_gap(lite):
    shelf = Shelf(lite, present=lambda record: record | ({"id": None} if record["id"] == "b" else {}))
    await shelf.put(*"abc").follow()
    shelf.put("b")
    assert [await shelf.poll(), await shelf.poll()] == [["unreadable_record"], []]


async def test_each_row_of_one_resource_on_a_page_counts(lite):
    shelf = await Shelf(lite, present=lambda record: record | {"id": record["id"][0]}).put("a1", "a2").follow()
    for id in "a1", "a2":
        shelf.put(id)
        assert await shelf.poll() == ["a"]


async def test_a_changed_url_starts_the_source_anew(rig):
    shelf = await Shelf(rig).put(*"abcd").follow()
    shelf.records = {}
    await rig.start(shelf.put("z").source(params={"state": "all"}), poll=False)
    assert [await shelf.poll(), await shelf.poll(400)] == [["source_changed"], []]


async def test_a_new_login_announces_only_what_differs(lite):
    lite.env["TOKEN"] = "the-first-token"
    shelf = await Shelf(lite).put("a").follow(bearer_token_env="TOKEN")
    lite.env["TOKEN"] = "the-second-token"
    await lite.start(poll=False)
    shelf.put("b")
    assert await shelf.poll() == ["b"]


async def test_subscribers_can_download_a_lists_records(lite):
    await Shelf(lite).put(*"abcd").follow(baseline={"keep_rows": True})
    await lite.import_baseline()
    (file,) = (await lite.call("GET", "/v1/sources/main/baseline"))["files"]
    assert [json.loads(line)["id"] for line in (await lite.api.get(file["url"])).text.splitlines()] == list("abcd")
