"""The commands that talk to a running relay."""

import asyncio
import json
import os
import re
import signal
import time

import pytest
from aiohttp import web

from refetch.main import web_app
from tests.cli.terminal import HOSTILE, HOSTILE_SHOWN
from tests.support.rig import API_KEY, LISTING, NEKTIR, READ_KEY
from tests.support.servers import free_port
from tests.support.subscriber import SECRET

pytestmark = pytest.mark.slow


@pytest.fixture
async def start(lite, serve, terminal):
    """Starts the rig's relay behind a real port, at the real time, and points the terminal at it."""

    async def start(source=None, skew=0):
        lite.clock.now = time.time() + skew
        await lite.start(source)
        terminal.env |= {"REFETCH_URL": await serve(web_app(lite.relay)), "REFETCH_API_KEY": API_KEY}
        return lite

    return start


async def test_a_value_that_looks_like_a_number_is_one_only_where_the_field_is(start, terminal):
    await start()
    typed = "description=1.10", "resource_ids=[12e45, 42]", "max_batch=7", "coalesce_seconds=0.50", "tags=true"
    options = (part for setting in typed for part in ("--set", setting))
    made = (await terminal.run("subscriptions", "create", "--target", "pull", *options, "--json")).json
    assert [made[setting.partition("=")[0]] for setting in typed] == ["1.10", ["12e45", "42"], 7, 0.5, True]


async def test_a_subscription_from_creation_to_deletion(start, terminal):
    rig = await start()

    def run(*arguments):
        return terminal.run("subscriptions", *arguments)

    options = "--id", "shop.eu", "--source", "main", "--header", "X-Team: search", "--set", "max_batch=7"
    secret = re.search(r"whsec_\S+", (await run("create", rig.subscriber.url, *options)).out)[0]
    assert "Delivered: 204" in (await run("test", "shop.eu")).out
    [call] = rig.subscriber.take()
    assert call.signed_with(secret) and call.headers["X-Team"] == "search"

    changed = (await run("--json", "update", "shop.eu", "--type", "product", "--set", "tags=true")).json
    assert (changed["resource_types"], changed["tags"], changed["max_batch"]) == (["product"], True, 7)
    await run("pause", "shop.eu")
    await rig.invalidate("p1")
    assert await rig.news() == []
    assert "1 resource pending" in (await run("resume", "shop.eu")).out
    assert await rig.news() == ["p1"]
    rotated = (await run("rotate-secret", "shop.eu", "--json")).json["secret"]
    await run("replay", "shop.eu", "--since", "1h")
    assert await rig.news() != []
    assert rig.subscriber.calls[0].signed_with(rotated)

    await run("delete", "shop.eu")
    assert (await rig.call("GET", "/v1/subscriptions"))["data"] == []


@pytest.mark.parametrize("skew", [-3600, 3600])
async def test_a_replay_counts_an_age_by_the_relays_clock(start, terminal, skew):
    rig = await start(skew=skew)
    await terminal.run("subscriptions", "create", rig.subscriber.url, "--id", "shop")
    for id in "old", "recent":
        await rig.invalidate(id)
        assert await rig.news() == [id]
        rig.clock.now += 60
    await terminal.run("subscriptions", "replay", "shop", "--since", "90s")
    assert await rig.news() == ["recent"]


async def test_a_failure_is_explained_and_hostile_text_stays_text(start, terminal):
    rig = await start()
    await rig.subscribe(description=HOSTILE)

    async def refuse(*_):
        return web.Response(status=500, text=HOSTILE)

    rig.subscriber.hook = refuse
    await rig.invalidate(HOSTILE, key=HOSTILE)
    await rig.deliver()
    rig.nektir.fail_next()
    await rig.poll()

    status, trace, show, deliveries, test = await asyncio.gather(
        terminal.run("status", REFETCH_API_KEY="", REFETCH_READ_KEY=READ_KEY),
        terminal.run("trace", "main", "product", HOSTILE),
        terminal.run("subscriptions", "show", "sub"),
        terminal.run("subscriptions", "deliveries", "sub"),
        terminal.run("subscriptions", "test", "sub", status=1),
    )
    assert "is degraded" in status.out and "main: the upstream answered 503" in status.out
    assert re.search(r"sub +failing", status.out) and re.search(r"sub +failing +pending", trace.out)
    for result in trace, show, deliveries, test:
        assert HOSTILE_SHOWN in result.out


@pytest.mark.slow
async def test_status_gives_the_verdict_and_check_fails_unless_all_is_well(start, terminal):
    rig = await start()
    await rig.subscribe("puller", target="pull", url=None)
    assert (await terminal.run("status", "--check")).out.startswith("Caches are fresh to within 1 s.")
    rig.publish("a")
    await rig.news(after=660)
    plain, checked = await asyncio.gather(terminal.run("status"), terminal.run("status", "--check", "--json", status=1))
    assert plain.out.startswith("Some caches may be behind.") and "is degraded" in plain.out
    assert "Subscription puller is up to 11 min behind" in plain.out and re.search(r"puller +active, late", plain.out)
    assert checked.json["verdict"]["level"] == "behind"


async def test_lists_are_followed_to_their_end(start, terminal):
    rig = await start()
    ids = [f"s{number:03}" for number in range(101)]
    for id in ids:
        await rig.subscribe(id)
    await rig.invalidate("p1")
    assert re.findall(r"(?m)^s\d+", (await terminal.run("subscriptions")).out) == ids
    trace = (await terminal.run("trace", "main", "product", "p1", "--json")).json
    assert [told["id"] for told in trace["subscriptions"]] == ids


async def test_trace_takes_a_key_and_names_the_types_when_it_finds_nothing(start, terminal):
    rig = await start()
    await rig.invalidate("42", key="SKU-42")
    await rig.invalidate("1", "2", type="offer", key="SKU-42")
    by_key, shared, mistyped = await asyncio.gather(
        *(terminal.run("trace", "main", type, "SKU-42") for type in ("product", "offer", "products"))
    )
    assert by_key.out.startswith("product 42 (key SKU-42) changed")
    assert "Trace one by its id: 1, 2." in shared.out
    assert "The types in main: offer, product." in mistyped.out


async def test_status_shows_a_running_import(start, terminal):
    rig = await start(NEKTIR)
    reached, finish = asyncio.Event(), asyncio.Event()

    async def hold(request):
        if request.url.path.endswith(".ndjson"):
            reached.set()
            await finish.wait()

    rig.nektir.hook = hold
    importing = asyncio.create_task(rig.import_baseline())
    await reached.wait()
    assert "a baseline import began" in (await terminal.run("status")).out
    finish.set()
    await importing


@pytest.mark.slow
async def test_status_says_when_deletes_were_checked_and_what_the_feed_missed(start, terminal):
    rig = await start(LISTING | {"baseline": {"watch_total": True}}, skew=-600)

    async def status():
        return " ".join((await terminal.run("status")).out.split())

    said = await status()
    assert "hard deletes and silent edits have never been checked" in said and "X-Total-Count" in said
    rig.listing.put("recent")
    await rig.news(5)
    await rig.news(5)  # a feed that was empty is read from the beginning until its filter has been checked
    await rig.import_baseline()
    rig.listing.put(HOSTILE, rig.clock() - 5000)
    await rig.import_baseline(force=True)
    said = await status()
    assert "hard deletes and silent edits were last checked 10 min ago" in said
    assert f"such as customer {HOSTILE_SHOWN}. They joined the list with an old time" in said


async def test_each_mistake_names_its_fix(start, terminal):
    await start()
    mistakes = {
        "REFETCH_API_KEY is not set": terminal.refusal("status", REFETCH_API_KEY=""),
        "does not know the key in REFETCH_API_KEY": terminal.refusal("status", REFETCH_API_KEY="x" * 20),
        "set REFETCH_URL": terminal.refusal("status", REFETCH_URL=f"http://127.0.0.1:{free_port()}"),
        "Check REFETCH_URL": terminal.refusal("status", REFETCH_URL=terminal.env["REFETCH_URL"] + "/typo"),
        "may not do this": terminal.refusal("subscriptions", "pause", "a", REFETCH_API_KEY=READ_KEY),
        "Did you mean `max_batch`?": terminal.refusal("subscriptions", "update", "a", "--set", "max_bach=1"),
    }
    for fix, message in zip(mistakes, await asyncio.gather(*mistakes.values()), strict=True):
        assert fix in message


async def test_listen_shows_changes_and_leaves_nothing_behind_when_killed(start, terminal):
    rig = await start()
    async with terminal.start("listen", "--source", "main") as listener:
        await listener.until("Listening to", "stderr")
        await rig.invalidate(HOSTILE)
        await rig.relay.source_cache.run_once()
        assert "1 resource  streamed" in await listener.until(f"product {HOSTILE_SHOWN}")
        await listener.interrupt(signal.SIGKILL)
    assert (await rig.call("GET", "/v1/subscriptions"))["data"] == []
    assert "Did you mean `main`?" in await terminal.refusal("listen", "--source", "mian")


async def test_listen_ends_quietly_when_its_reader_goes(start, terminal):
    rig = await start()
    reading, writing = os.pipe()
    os.close(reading)
    async with terminal.start("listen", stdout=writing) as listener:
        os.close(writing)
        await listener.until("Listening to", "stderr")
        await rig.invalidate("1")
        await rig.relay.source_cache.run_once()
        assert "Traceback" not in (await listener.end()).err


async def test_listen_misses_nothing_while_it_connects_again(start, terminal):
    rig, ids = await start(), ["first", "second\u2028line"]
    async with terminal.start("listen", "--json") as listener:
        await listener.until("Listening to", "stderr")
        for id in ids:
            await rig.invalidate(id)
            await rig.relay.source_cache.run_once()
            await listener.until(id[:5])
            rig.relay.streams.close()
            rig.relay.streams._closing = False
        result = await listener.interrupt(signal.SIGHUP)
    received = [json.loads(line) for line in result.out.split("\n") if line]
    assert [one["message"]["data"]["resources"][0]["id"] for one in received] == ids
    assert not any(one["verified"] for one in received)
    assert result.status == 0


async def test_listen_with_a_secret_accepts_only_that_secret(start, terminal):
    rig, port = await start(), free_port()
    await rig.subscribe("right", url=f"http://127.0.0.1:{port}/any/path")
    await rig.subscribe("wrong", url=f"http://127.0.0.1:{port}/any/path", secret=None)
    async with terminal.start("listen", "--secret", SECRET, "--port", port, REFETCH_API_KEY="") as listener:
        await listener.until("Listening at", "stderr")
        assert [(await rig.act("test", id=id))["status"] for id in ("wrong", "right")] == [401, 204]
        await listener.until("subscription.test")
        result = await listener.interrupt()
    assert result.out.count("subscription.test") == result.err.count("Refused a request") == 1


@pytest.mark.slow
async def test_deleting_a_source(lite, serve, terminal):
    await lite.start()
    await lite.subscribe()
    await lite.invalidate("1")
    await lite.start(sources={})
    terminal.env |= {"REFETCH_URL": await serve(web_app(lite.relay)), "REFETCH_API_KEY": API_KEY}
    assert "--force" in await terminal.refusal("sources", "delete", "main")
    deleted = await terminal.run("sources", "delete", "main", "--force", "--json")
    assert deleted.json == {"name": "main", "deleted": True, "finished": True}
