import json
from types import SimpleNamespace

import httpx
import pytest
from starlette.responses import Response

from refetch.demo.nektir import Nektir

UPDATES = "/v1/updates/sync"
CHANGES = "/v1/changes/sync"


@pytest.fixture
def clock():
    return SimpleNamespace(now=1_800_000_000.0)


@pytest.fixture
def nektir(clock):
    return Nektir(now=lambda: clock.now)


@pytest.fixture
async def client(nektir):
    async with httpx.AsyncClient(transport=httpx.ASGITransport(nektir.app), base_url="http://nektir") as client:
        yield client


async def read(client, path=UPDATES, **params):
    body = (await client.get(path, params=params)).raise_for_status().json()
    meta = body["meta"]
    return SimpleNamespace(
        records=body["data"], checkpoint=meta["sync"]["checkpoint"], cursor=meta["page"]["next_cursor"]
    )


async def refusal(client, path=UPDATES, **params):
    response = await client.get(path, params=params)
    return response.status_code, response.json()["error"]["code"]


def ids(page):
    return [record["resource"]["id"] for record in page.records]


async def test_a_window_is_frozen_and_only_its_last_page_has_a_checkpoint(nektir, client):
    nektir.publish("product", "before")
    start = await read(client)
    for n in range(30):
        nektir.publish("product", str(n))
    first = await read(client, checkpoint=start.checkpoint)
    nektir.publish("product", "late")
    last = await read(client, cursor=first.cursor, limit=100)

    assert start.records == []
    assert (len(first.records), first.checkpoint, last.cursor) == (25, None, None)
    assert ids(first) + ids(last) == [str(n) for n in range(30)]
    assert ids(await read(client, checkpoint=last.checkpoint)) == ["late"]


async def test_tokens_are_bound_to_their_stream_and_filters(nektir, client):
    products = await read(client, resource_type="product")
    changes = await read(client, CHANGES, types="product_changed,inventory_changed")
    nektir.put_product("p")
    nektir.put_inventory("p", "s", quantity=1)

    assert ids(await read(client, checkpoint=products.checkpoint, resource_type="product")) == ["p"]
    reordered = await read(client, CHANGES, checkpoint=changes.checkpoint, types="inventory_changed,product_changed")
    assert len(reordered.records) == 2
    assert await refusal(client, checkpoint=products.checkpoint) == (400, "CHECKPOINT_INVALID")
    unfiltered = (await read(client)).checkpoint
    assert await refusal(client, CHANGES, checkpoint=unfiltered) == (400, "CHECKPOINT_INVALID")


@pytest.mark.parametrize(
    ("path", "params"),
    [
        (UPDATES, {"resource_id": "p"}),
        (UPDATES, {"limit": 101}),
        (UPDATES, {"cursor": "a", "checkpoint": "b"}),
        (CHANGES, {"sku": "6291"}),
        (CHANGES, {"family": "wine"}),
        ("/v1/products", {"product_ids": ",".join(map(str, range(26)))}),
    ],
)
async def test_a_request_outside_the_protocol_is_refused(client, path, params):
    assert await refusal(client, path, **params) == (400, "INVALID_REQUEST")


async def test_cursors_expire_long_before_checkpoints(nektir, client, clock):
    start = await read(client)
    nektir.publish("store", "a")
    nektir.publish("store", "b")
    first = await read(client, checkpoint=start.checkpoint, limit=1)
    clock.now += nektir.cursor_seconds
    assert await refusal(client, cursor=first.cursor) == (410, "CURSOR_EXPIRED")

    again = await read(client, checkpoint=start.checkpoint, limit=1)
    assert again.records == first.records
    nektir.expire_cursors()
    assert await refusal(client, cursor=again.cursor) == (410, "CURSOR_EXPIRED")
    clock.now += 7 * 86_400
    assert await refusal(client, checkpoint=start.checkpoint) == (410, "CHECKPOINT_EXPIRED")


async def test_trimming_refuses_only_a_reader_that_was_behind(nektir, client):
    behind = await read(client)
    nektir.publish("store", "a")
    current = await read(client)
    nektir.publish("store", "b")
    nektir.trim(keep=1)

    assert await refusal(client, checkpoint=behind.checkpoint) == (410, "CHECKPOINT_EXPIRED")
    assert ids(await read(client, checkpoint=current.checkpoint)) == ["b"]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (Nektir.expire_checkpoints, (410, "CHECKPOINT_EXPIRED")),
        (Nektir.rotate_secret, (400, "CHECKPOINT_INVALID")),
    ],
)
async def test_a_reset_refuses_old_checkpoints_and_honours_new_ones(nektir, client, fault, expected):
    old = await read(client)
    fault(nektir)
    new = await read(client)
    nektir.publish("store", "a")

    assert await refusal(client, checkpoint=old.checkpoint) == expected
    assert ids(await read(client, checkpoint=new.checkpoint)) == ["a"]


async def test_the_change_stream_misses_what_the_update_stream_shows(nektir, client):
    updates, changes = await read(client), await read(client, CHANGES)
    nektir.put_product("p", "006291", silent=True)
    nektir.put_store("s")
    nektir.put_inventory("p", "s", quantity=0)
    nektir.put_inventory("p", "s", quantity=0)
    nektir.repeat()

    assert ids(await read(client, checkpoint=updates.checkpoint)) == ["s", "p", "p", "p"]
    change, repeated = (await read(client, CHANGES, checkpoint=changes.checkpoint)).records
    assert change == repeated
    assert (change["product"], change["store"]) == ({"id": "p", "sku": "006291"}, {"id": "s"})


@pytest.mark.parametrize("gzip", [False, True])
async def test_an_export_is_pinned_to_its_revision(nektir, client, gzip):
    nektir.gzip_exports = gzip
    nektir.put_product("p", name="old")
    first = (await client.get("/v1/exports")).json()["data"]["files"]
    nektir.put_product("p", name="new")
    second = (await client.get("/v1/exports")).json()["data"]["files"]
    replies = [await client.get(files[0]["url"]) for files in (first, second)]
    old, new = (json.loads(reply.content)["data"] for reply in replies)

    assert {file["resource"]: file["record_count"] for file in first} == {
        "products": 1,
        "stores": 0,
        "inventory": 0,
    }
    assert ("content-encoding" in replies[0].headers) == gzip
    assert (old["name"], new["name"]) == ("old", "new")
    assert old["retrieved_at"] != new["retrieved_at"]
    nektir.expire_exports()
    assert await refusal(client, first[0]["url"]) == (410, "EXPORT_EXPIRED")


async def test_a_refetch_shows_the_present_state(nektir, client):
    nektir.put_store("s")
    for id in ("kept", "gone"):
        nektir.put_product(id)
        nektir.put_inventory(id, "s", quantity=3)
    nektir.delete_product("gone")

    for type, path in [("product", "/v1/products"), ("inventory", "/v1/inventory")]:
        (view,) = (await client.get(path, params={"product_ids": "kept,gone"})).json()["data"]
        del view["times"]
        assert nektir.state()[type] == {"kept": view}


async def test_the_token_outages_and_the_hook_come_before_the_stream(nektir, client):
    nektir.token = "secret"
    assert await refusal(client) == (401, "UNAUTHORIZED")

    client.headers["Authorization"] = "Bearer secret"
    nektir.fail_next(1, retry_after=7)
    outage = await client.get(UPDATES)
    assert (outage.status_code, outage.headers["retry-after"]) == (503, "7")
    assert (await client.get(UPDATES)).status_code == 200

    async def login_page(request):
        return Response("<html>")

    nektir.hook = login_page
    assert (await client.get(UPDATES)).text == "<html>"
