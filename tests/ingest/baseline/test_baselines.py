import asyncio
import json
import random

import httpx
import pytest
from sqlalchemy import select
from starlette.responses import JSONResponse, Response, StreamingResponse

from refetch.feeds.token import export
from refetch.ingest.baseline import staging
from refetch.store.db import tables
from tests.ingest.webhooks.test_webhooks import WEBHOOK_SECRET, post_webhook
from tests.support.rig import LISTING, NEKTIR


async def started(rig, source=NEKTIR, **subscription):
    for id in "abc":
        rig.nektir.put_product(id, name=id)
        rig.nektir.put_inventory(id, "s1", quantity=1)
        rig.nektir.put_inventory(id, "s2", quantity=2)
        rig.listing.put(id)
    rig.nektir.put_store("s1")
    await rig.start(source)
    await rig.subscribe(**subscription)
    return (await rig.import_baseline())["generation"]


async def reconciled(rig):
    """Imports again, and returns the announced resources with their `deleted`."""
    assert (await rig.import_baseline(force=True))["last_error"] is None
    await rig.news()
    return {(r["type"], r["id"]): r["deleted"] for call in rig.subscriber.calls for r in call.data["resources"]}


async def stored_generations(rig):
    columns = tables.baselines.c.generation, tables.baseline_chunks.c.generation
    return {generation for column in columns for generation in (await rig.database.read(select(column))).scalars()}


def rewrite_inventory(nektir, change):
    """`change` turns the file's lines into other bytes, or into a whole response."""

    async def hook(request):
        if request.url.path.endswith("inventory.ndjson"):
            result = change(list(nektir.exports[request.path_params["revision"]].lines("inventory")))
            return result if isinstance(result, Response) else Response(b"".join(result))
        return None

    nektir.hook = hook


async def test_the_first_baseline_announces_nothing_and_is_served_as_it_came(rig, monkeypatch):
    monkeypatch.setattr(staging, "CHUNK_BYTES", 1)
    rig.nektir.gzip_exports = True
    for number in range(2000):
        rig.nektir.put_product(f"p{number}", name="é")
    await started(rig)
    assert await rig.news() == []
    baseline = await rig.call("GET", "/v1/sources/main/baseline")
    assert {file["resource"]: file["record_count"] for file in baseline["files"]} == {
        "products": 2003,
        "stores": 1,
        "inventory": 6,
    }
    for file in baseline["files"]:
        for encoding in "gzip", "identity", "gzip;q=0":
            reply = await rig.api.get(file["url"], headers={"Accept-Encoding": encoding})
            assert reply.content == b"".join(rig.nektir.exports["r1"].lines(file["resource"]))
            assert ("content-encoding" in reply.headers) == (encoding == "gzip")
    assert rig.nektir.requests["/v1/exports/r1/products.ndjson"] == 1


async def test_imports_wait_for_a_checkpoint_and_then_follow_the_schedule(lite):
    await lite.start(NEKTIR, poll=False)
    await lite.import_baseline()
    await lite.call("GET", "/v1/sources/main/baseline", expect=404)
    await lite.poll()
    for after, imports in (0, 1), (86399, 1), (1, 2):
        lite.clock.advance(after)
        await lite.import_baseline()
        assert lite.nektir.requests["/v1/exports"] == imports


async def test_row_order_and_retrieval_times_are_no_difference(rig):
    await started(rig)
    rewrite_inventory(rig.nektir, lambda lines: random.sample(lines, len(lines)))
    assert await reconciled(rig) == {}
    assert (await rig.source())["drift"] == 0


async def test_every_difference_is_announced_and_those_the_feed_never_mentioned_are_drift(rig):
    nektir = rig.nektir
    await started(rig)
    nektir.put_product("a", name="told by the feed")
    assert await rig.news() == ["a"]
    nektir.put_product("a", name="and then changed unseen", silent=True)
    nektir.put_product("not polled yet")
    nektir.put_inventory("a", "s1", quantity=None, silent=True)
    nektir.delete_product("b", silent=True)
    nektir.put_store("s2", silent=True)
    assert await reconciled(rig) == {
        ("product", "a"): False,
        ("product", "not polled yet"): False,
        ("inventory", "a"): False,
        ("product", "b"): True,
        ("inventory", "b"): False,
        ("store", "s2"): False,
    }
    assert (await rig.source())["drift"] == 4
    nektir.put_store("s2", name="silent again", silent=True)
    assert (await reconciled(rig), (await rig.source())["drift"]) == ({("store", "s2"): False}, 1)


async def test_a_filter_narrows_what_is_announced_and_not_what_is_served(lite):
    await started(lite, NEKTIR | {"params": {"resource_type": "product"}})
    lite.nektir.delete_product("a", silent=True)
    assert await reconciled(lite) == {("product", "a"): True}
    assert len((await lite.call("GET", "/v1/sources/main/baseline"))["files"]) == 3


async def test_baseline_ready_comes_on_subscribing_and_after_each_resync_which_never_waits_for_it(rig):
    first = await started(rig, baselines=True)
    assert await rig.news() == ["baseline.ready"]
    assert rig.subscriber.calls[0].data["generation"] == first
    await rig.import_baseline(force=True)
    assert await rig.news() == []
    rig.nektir.expire_checkpoints()
    assert await rig.news() == ["checkpoint_expired"]
    assert (await rig.call("GET", "/v1/sources/main/baseline"))["stale"]
    latest = (await rig.import_baseline())["generation"]
    assert await rig.news() == ["baseline.ready"]
    assert rig.subscriber.calls[0].data["generation"] == latest


async def test_polling_and_callbacks_go_on_during_an_import_whose_progress_shows(lite, monkeypatch):
    monkeypatch.setattr(staging, "CHUNK_BYTES", 1)
    await started(lite)
    seen = []

    async def meanwhile(request):
        if "stores.ndjson" in request.url.path:
            lite.publish("during")
            seen.extend([await lite.news(), (await lite.source())["baseline"]["importing"]])

    lite.nektir.hook = meanwhile
    await lite.import_baseline(force=True)
    assert (seen[0], seen[1]["phase"], seen[1]["records"]) == (["during"], "reading", 3)


async def test_the_previous_generation_is_kept_and_an_older_one_while_it_is_read(rig):
    generations = [await started(rig)]
    for _ in range(3):
        generations.append((await rig.import_baseline(force=True))["generation"])
    url = f"/v1/sources/main/baseline/{generations[1]}/stores"
    assert (await rig.api.get(url)).status_code == 200
    await rig.relay.prune()
    assert await stored_generations(rig) == set(generations[1:])
    rig.clock.advance(601)
    await rig.relay.prune()
    assert await stored_generations(rig) == set(generations[2:])
    assert (await rig.api.get(url)).status_code == 404
    await rig.call("POST", "/v1/subscriptions/sub/replay", {"baseline": generations[0]}, expect=404)


def edited(**fields):
    return lambda lines: [*lines[:-1], json.dumps(json.loads(lines[-1]) | fields).encode() + b"\n"]


def cut(lines):
    async def body():
        yield lines[0]
        raise httpx.ReadError("reset by peer")

    return StreamingResponse(body())


WRONG_FILES = {
    "record count of 5, and the manifest says 6": lambda lines: lines[1:],
    "past the manifest's record count": lambda lines: lines + lines[:1],
    "has revision 'r0'": edited(revision="r0"),
    "has schema version 2": edited(schema_version=2),
    "has resource 'stores'": edited(resource="stores"),
    "has no usable data.product_id": edited(data={}),
    "line 1 of the inventory file is badly framed": lambda lines: [lines[0][:-1], *lines[1:]],
    "ends in the middle of a line": lambda lines: [*lines[:-1], lines[-1][:-9]],
    "ReadError: reset by peer": cut,
    "expired (410)": lambda _: Response(status_code=410),
    "answered 500": lambda _: Response(status_code=500),
    "limit of 8 MiB a record": edited(padding="x" * 8 * 2**20),
}


async def assert_failed_cleanly(rig, generation, cause):
    rig.nektir.put_product("a", name="differs", silent=True)
    baseline = await rig.import_baseline(force=True)
    assert cause in baseline["last_error"]
    assert (baseline["generation"], baseline["importing"]) == (generation, None)
    assert await stored_generations(rig) == {generation}
    assert await rig.news() == []
    assert (await rig.source())["state"] == "ok"


@pytest.mark.parametrize("cause", WRONG_FILES)
@pytest.mark.slow
async def test_a_wrong_file_leaves_the_old_generation_and_no_staging_and_is_tried_again(rig, cause, monkeypatch):
    monkeypatch.setattr(staging, "CHUNK_BYTES", 1)
    generation = await started(rig)
    rewrite_inventory(rig.nektir, WRONG_FILES[cause])
    await assert_failed_cleanly(rig, generation, cause)
    rig.nektir.hook = None
    assert ((await rig.import_baseline())["last_error"] is None) == ("410" in cause)
    rig.clock.advance(5)
    assert (await rig.import_baseline())["last_error"] is None
    assert await rig.news() == ["a"]


@pytest.mark.parametrize(
    ("top", "file", "cause"),
    [
        ({"schema_version": 2}, {}, "schema version 2"),
        ({"revision": None}, {}, "names no revision"),
        ({"files": None}, {}, "no list at data.files"),
        ({}, {"resource": "other"}, "must list the resource products"),
        ({}, {"record_count": 2_000_001}, "limit of 2,000,000"),
        ({}, {"url": "https://elsewhere.test/products.ndjson"}, "another origin"),
    ],
)
async def test_a_wrong_manifest_is_refused(lite, top, file, cause):
    generation = await started(lite)
    manifest = lite.nektir.exports["r1"].manifest()
    manifest["data"]["files"][0] |= file
    manifest["data"] |= top

    async def hook(request):
        return JSONResponse(manifest) if request.url.path == "/v1/exports" else None

    lite.nektir.hook = hook
    await assert_failed_cleanly(lite, generation, cause)


@pytest.mark.parametrize(("limit", "value", "cause"), [("FILE_BYTES", 100, "larger"), ("FILE_SECONDS", 0.05, "longer")])
async def test_a_file_past_its_size_or_time_limit_is_refused(lite, monkeypatch, limit, value, cause):
    generation = await started(lite)
    monkeypatch.setattr(export, limit, value)

    async def slow(request):
        await asyncio.sleep(0.1 if "ndjson" in request.url.path else 0)

    lite.nektir.hook = slow
    await assert_failed_cleanly(lite, generation, f"{cause} than the limit")


async def test_an_unanswered_baseline_ready_is_replaced_once_its_files_are_gone(rig):
    await started(rig, baselines=True)
    rig.subscriber.status = 503
    await rig.news()
    for _ in range(2):
        latest = (await rig.import_baseline(force=True))["generation"]
    await rig.relay.prune()
    assert await rig.news() == ["baseline.ready"]
    assert rig.subscriber.calls[0].data["generation"] == latest


async def test_a_listing_finds_silent_edits_and_hard_deletes_even_of_a_record_it_never_held(rig):
    await started(rig, LISTING)
    assert (await rig.call("GET", "/v1/sources/main/baseline"))["files"] == []
    rig.listing.put("brief")
    assert await rig.news() == ["brief"]
    rig.clock.advance(300)  # the overlap, within which a lagging copy of the upstream might lack them too
    rig.listing.hard_delete("brief")
    rig.listing.hard_delete("a")
    rig.listing.put("b", name="edited", silent=True)
    assert await reconciled(rig) == {("customer", "brief"): True, ("customer", "a"): True, ("customer", "b"): False}
    assert await reconciled(rig) == {}


async def test_records_of_an_earlier_definition_are_not_announced_as_deleted(lite):
    await started(lite, LISTING)
    lite.listing.put("old")
    await lite.news()
    lite.listing.hard_delete("old")
    await lite.start(LISTING | {"params": {"includeDeleted": True}})
    await lite.import_baseline()
    assert await lite.news() == ["source_changed"]
    assert await reconciled(lite) == {}


async def test_a_record_made_just_after_the_listing_is_not_marked_deleted(lite):
    await started(lite, LISTING)
    lite.listing.hard_delete("a")

    async def create_on_the_next_poll(request):
        if not request.query_params["updatedSince"].startswith("1970"):
            lite.listing.hook = None
            lite.clock.advance(1)
            lite.listing.put("new")
            lite.listing.put("a")

    lite.listing.hook = create_on_the_next_poll
    assert await reconciled(lite) == {("customer", "new"): False, ("customer", "a"): False}


@pytest.mark.parametrize("reply", [Response(status_code=500), JSONResponse({"data": [], "hasMore": True})])
async def test_a_listing_that_is_cut_short_marks_nothing_as_deleted(lite, reply):
    generation = await started(lite, LISTING | {"page_size": 2})

    async def break_the_second_page(request):
        return reply if "cursor" in request.query_params and "1970" in request.url.query else None

    lite.listing.hook = break_the_second_page
    baseline = await lite.import_baseline(force=True)
    assert (baseline["generation"], bool(baseline["last_error"])) == (generation, True)
    assert await lite.news() == []


async def test_a_resource_that_only_a_webhook_named_is_not_marked_deleted_by_a_listing(lite):
    lite.env["HOOK"] = WEBHOOK_SECRET
    await started(lite, LISTING | {"webhook_secret_env": "HOOK"})
    await post_webhook(lite, {"type": "customer.updated", "data": {"id": "filtered out"}})
    await lite.news()
    assert await reconciled(lite) == {("customer", "filtered out"): False}
    assert await reconciled(lite) == {}


async def test_a_record_that_leaves_a_listing_without_deletes_is_only_invalidated(lite):
    await started(lite, LISTING | {"baseline": {"deletes": False}})
    lite.listing.hard_delete("a")
    assert await reconciled(lite) == {("customer", "a"): False}
    assert await reconciled(lite) == {}
