import re

import pytest
from playwright.async_api import expect
from starlette.responses import Response

from tests.dashboard.site import PHONE, failing_subscription
from tests.support.reader import Reader
from tests.support.rig import API_KEY, LISTING, NEKTIR, NO_BASELINE, READ_KEY

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.slow]

MARKUP = "<script>alert(1)</script><img src=x onerror=alert(2)>"


async def tab_to(page, target):
    for _ in range(30):
        if await target.evaluate("element => element === document.activeElement"):
            return
        await page.keyboard.press("Tab")
    pytest.fail(f"Tab never reaches {target}")


async def test_only_a_right_key_signs_in_and_it_lasts_until_signing_out(site):
    await site.rig.start()
    page, token = site.page, (await site.rig.subscribe("storefront"))["token"]
    await site.visit("/")
    for key, refusal in ("wrong", "not one that this relay knows"), ("clé…", "ASCII"), (token, "subscription"):
        await page.get_by_label("Key", exact=True).fill(key)
        await page.keyboard.press("Enter")
        await expect(page.locator("#refusal")).to_contain_text(refusal)
    assert "storefront" not in await page.content()

    await page.get_by_label("Key", exact=True).fill(API_KEY)
    await page.keyboard.press("Enter")
    await expect(site.verdict).to_contain_text("Caches are fresh")
    await page.reload()
    await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_label("Key", exact=True)).to_be_visible()
    assert "storefront" not in await page.content()
    assert await page.evaluate("sessionStorage.length + localStorage.length") == 0


async def test_a_key_in_the_link_signs_in_and_leaves_the_address_bar(site):
    site.rig.env["REFETCH_API_KEY"] = key = "a+key/with&signs=="
    await site.rig.start(sources={})
    await site.open(key)
    assert site.page.url == f"{site.origin}/"
    await expect(site.verdict).to_have_text("No sources yet")
    await expect(site.page.locator("#sources")).to_contain_text("refetch.toml")
    await expect(site.page.locator("#subscriptions")).to_contain_text("Nothing is subscribed yet")


async def test_the_read_key_sees_attempts_and_is_offered_no_action(site):
    await failing_subscription(await site.rig.start())
    await site.open(READ_KEY)
    await site.press("sub", "sub")
    await expect(site.row("sub")).to_contain_text("the index is read-only")
    await expect(site.page.locator(".row button")).to_have_text(["sub"])


async def test_the_worst_come_first_and_the_rest_can_be_opened(site):
    rig, page = await site.rig.start(), site.page
    for number in range(22):
        await rig.subscribe(f"a{number:02}")
    await rig.act("pause", id="a07")
    await failing_subscription(rig, "z")
    await site.open()
    names = page.locator(".toggle")
    assert (await names.all_inner_texts())[:4] == ["z", "a07", "a00", "a01"]
    await expect(names).to_have_count(20)

    await page.get_by_label("Find a subscription").fill("a21")
    await site.press("a21", "a21")
    await page.get_by_label("Find a subscription").clear()
    await expect(names).to_have_count(21)
    await expect(site.row("a21")).to_contain_text("delivered, 204")
    await page.get_by_role("button", name="Show more").click()
    await expect(names).to_have_count(23)
    await rig.call("DELETE", "/v1/subscriptions/a21")
    await site.refresh()
    await expect(names).to_have_count(22)


async def test_the_summary_leads_to_why_a_subscriber_fails_and_shows_its_recovery(site):
    rig = await site.rig.start()
    subscriber = await failing_subscription(rig)
    await site.open()
    await expect(site.verdict).to_have_text("Some caches may be stale")
    await expect(site.page.locator("#verdict")).to_contain_text("sub is failing.answered 503")
    await site.page.locator("#verdict").get_by_role("button", name="sub").click()
    await expect(site.row("sub").locator("pre")).to_have_text("the index is read-only")

    subscriber.hook = None
    await site.press("sub", "Retry now")
    await expect(site.row("sub")).to_contain_text("A retry was requested")
    await rig.deliver()
    await expect(site.verdict).to_contain_text("Caches are fresh")  # by the page's own timer
    await expect(site.row("sub").locator(".attempt").first).to_contain_text("delivered, 204")


async def test_a_source_shows_its_error_recovery_and_drift_by_the_relays_clock(site):
    rig = site.rig
    rig.nektir.put_product("p1", price=1)
    await rig.start(NEKTIR)
    await rig.import_baseline()
    rig.nektir.put_product("p1", price=2, silent=True)
    await rig.news(600)
    await rig.import_baseline(force=True)
    await rig.news(600)
    await site.open()
    await expect(site.value("main", "Baseline")).to_contain_text("drift: 1 missed")
    await expect(site.row("main")).to_contain_text("Hard deletes and silent edits were last checked 10 min ago.")
    await expect(site.row("main")).to_contain_text("should have shown, 10 min ago, such as product p1. The upstream")

    rig.nektir.fail_next()
    await rig.news(45)
    await site.refresh()
    await expect(site.page.locator("#verdict")).to_contain_text(re.compile("Source main can.t be read.*503"))
    await expect(site.value("main", "Fresh as of")).to_have_text("45 s ago")

    rig.nektir.expire_checkpoints()
    await rig.news(60)
    await site.refresh()
    await expect(site.row("main")).to_contain_text("Last recovery: checkpoint_expired")


async def test_a_source_says_that_it_was_never_checked_and_that_it_finds_no_total(site):
    await site.rig.start(LISTING | {"baseline": {"watch_total": True}})
    await site.open()
    await expect(site.row("main")).to_contain_text("Hard deletes and silent edits have never been checked")
    await expect(site.row("main")).to_contain_text("the header X-Total-Count gives no whole number")


async def test_a_baseline_shows_its_progress_and_then_why_it_failed(site):
    async def look_and_fail(request):
        if request.url.path != "/v1/exports":
            return None
        await site.open()
        shown.append(await site.value("main", "Baseline").inner_text())
        return Response(status_code=500)

    shown = []
    await site.rig.start(NEKTIR)
    site.rig.nektir.hook = look_and_fail
    await site.rig.import_baseline()
    await site.refresh()
    assert shown[0].split() == ["reading", "0", "records", "so", "far"]
    await expect(site.row("main")).to_contain_text("Baseline: the upstream answered 500")


async def test_a_source_that_is_polled_seldom_is_not_late_between_polls(site):
    await site.rig.start(NEKTIR | {"poll_seconds": 3600})
    await site.rig.subscribe()
    site.rig.clock.advance(3000)
    await site.open()
    await expect(site.page.locator("#verdict")).to_contain_text("Caches are fresh")


async def test_a_subscriber_that_lags_without_failing_is_not_called_fresh(site):
    rig = await site.rig.start()
    await rig.subscribe(target="pull", url=None)
    rig.publish("p1")
    await rig.news(600)
    await site.open()
    await expect(site.verdict).to_have_text("Some caches may be behind")
    await site.press("sub", "sub")
    await site.press("sub", "Send test")
    await expect(site.row("sub")).to_contain_text("The test is queued")


async def test_each_button_reaches_the_relay(site):
    rig, page = await site.rig.start(), site.page
    await rig.subscribe()
    for id in "old", "new":
        rig.publish(id)
        await rig.news(1000)
    await site.open()
    await site.press("sub", "sub")

    for button, state in ("Pause", "paused"), ("Resume", "active"):
        await site.press("sub", button)
        await expect(site.value("sub", "State")).to_have_text(state)
        assert (await rig.subscription())["state"] == state

    rig.subscriber.status = 401
    await site.press("sub", "Send test")
    await expect(site.row("sub").get_by_role("status")).to_contain_text(re.compile("answered 401.*subscription.test"))
    rig.subscriber.status = 204

    await site.press("sub", "Replay…")
    await page.get_by_label("Period").select_option("The last 5 minutes")
    await page.get_by_role("button", name="Start replay").click()
    await expect(site.value("sub", "Pending")).to_have_text("1")
    assert await rig.news() == ["new"]
    await site.replay("sub", "2027-01-15T08:01")
    await expect(site.outcome("sub")).to_contain_text("2 resources")
    assert await rig.news() == ["old", "new"]


async def test_the_trace_says_who_has_been_told(site):
    rig = await site.rig.start()
    await rig.subscribe("shop")
    await rig.subscribe("stores", resource_types=["store"])
    await failing_subscription(rig, "search")
    await site.open()
    traced = await site.trace("p1")
    await expect(traced.get_by_role("listitem")).to_contain_text(
        ["search has not been told yet, and is failing", "stores leaves it out", "shop has acknowledged it"]
    )
    await expect(await site.trace("p2")).to_contain_text("has not changed within the retained history")


async def test_markup_from_upstreams_and_subscribers_is_shown_as_text(site):
    rig = await site.rig.start()
    await failing_subscription(rig, reply=MARKUP, description=MARKUP)
    await rig.invalidate(id := f"{MARKUP}&a=+#/")
    await site.open()
    await site.press("sub", "sub")
    await expect(site.row("sub").locator("pre")).to_have_text(MARKUP)
    await expect(site.row("sub").locator("small")).to_have_text(MARKUP)
    await expect(await site.trace(id)).to_contain_text(f"{id} in main last changed")
    await expect(site.page.locator("main script, main img")).to_have_count(0)


async def test_the_chart_shows_rates_that_a_deleted_subscription_does_not_make_negative(site):
    rig = await site.rig.start()
    await rig.subscribe(max_batch=10)
    await site.open()
    rates = site.page.locator(".legend strong")
    rig.publish(*range(50))
    await rig.news()
    rig.clock.advance(10)
    await site.refresh()
    await expect(rates).to_have_text(["5/s", "0.5/s"])
    await rig.call("DELETE", "/v1/subscriptions/sub")
    rig.clock.advance(10)
    await site.refresh()
    await expect(rates).to_have_text(["0/s", "0/s"])
    await expect(site.page.locator(".callbacks .rate")).to_have_attribute("d", "M83.33 16.67L100.00 100.00")


async def test_a_refresh_that_reorders_rows_keeps_focus_selection_and_panels(site):
    rig, page = await site.rig.start(), site.page
    await rig.subscribe("a")
    await rig.subscribe("b", description="select me")
    await site.open()
    await site.press("b", "b")
    await page.mouse.move(0, 0)  # rows keep their places under the pointer
    await site.row("b").get_by_text("select me").select_text()
    await (test := site.row("b").get_by_role("button", name="Send test")).focus()
    for action, order in ("pause", ["b", "a"]), ("resume", ["a", "b"]):
        await rig.act(action, id="b")
        await site.refresh()
        await expect(page.locator(".toggle")).to_have_text(order)
        await expect(test).to_be_focused()
        assert await page.evaluate("getSelection().toString()") == "select me"


async def test_an_outage_marks_the_data_as_old_until_the_relay_is_back(site):
    await (await site.rig.start()).subscribe()
    await site.open()
    site.down = True
    await site.refresh()
    await expect(site.page.locator("#outage")).to_contain_text("is old: it is from 2027-01-15 08:00:00 UTC")
    await expect(site.verdict).to_have_text("Freshness is unknown")
    await expect(site.row("sub")).to_be_visible()
    site.down = False
    await expect(site.verdict).to_contain_text("Caches are fresh")
    await expect(site.page.locator("#outage")).to_be_empty()


async def test_the_keyboard_alone_is_enough(site):
    await failing_subscription(await site.rig.start())
    page, keyboard = site.page, site.page.keyboard
    await site.visit("/")
    await expect(page.get_by_label("Key", exact=True)).to_be_focused()
    await keyboard.type(f"{API_KEY}\n")
    for name in "sub", "Pause", "Replay…":
        await tab_to(page, button := site.row("sub").get_by_role("button", name=name, exact=True))
        await keyboard.press("Enter")
        if name == "Pause":
            await expect(site.row("sub").get_by_role("button", name="Resume")).to_be_focused()
    await expect(page.get_by_label("Period")).to_be_focused()
    await keyboard.press("Escape")
    await expect(button).to_be_focused()
    await tab_to(page, page.get_by_label("Type"))
    await keyboard.type("product")
    await keyboard.press("Tab")
    await keyboard.type("p1\n")
    await expect(page.locator("#traced")).to_contain_text("has not been told yet, and is paused")


async def test_long_text_causes_no_sideways_scroll_on_a_phone_in_the_dark(site):
    long = "w" * 64
    rig = await site.rig.start(sources={long: NEKTIR | NO_BASELINE})
    await failing_subscription(rig, "x" * 64, reply=long * 10, description=long * 10)
    await site.page.set_viewport_size(PHONE)
    await site.page.emulate_media(color_scheme="dark")
    await site.open()
    await site.press("x" * 64, "x" * 64)
    await expect(site.page.locator("pre")).to_be_visible()
    await expect(await site.trace(long * 10)).to_contain_text("has not changed")
    assert not await site.scrolls_sideways()
    await expect(site.page.locator("body")).to_have_css("background-color", "rgb(15, 19, 26)")


@pytest.mark.parametrize("strips", [False, True], ids=["kept", "stripped"])
async def test_both_pages_work_under_a_prefix_with_or_without_its_slash(site, strips):
    site.prefix, site.strips_prefix = "/tools/relay", strips
    site.rig.env["REFETCH_URL"] = site.origin + site.prefix
    await site.rig.start()
    await site.visit(f"/tools/relay#key={API_KEY}")
    await expect(site.row("main")).to_be_visible()
    link = await site.page.get_by_role("link", name="API reference").evaluate("link => link.href")
    await site.visit("/tools/relay/docs/")
    assert site.page.url == link == f"{site.origin}/tools/relay/docs"
    await expect(site.page.locator("[data-path='/v1/status']")).to_be_visible()
    await site.page.get_by_role("link", name="Dashboard").click()
    await expect(site.row("main")).to_be_visible()
    assert site.page.url == f"{site.origin}/tools/relay/"


async def test_a_stream_shows_its_readers_and_offers_only_what_it_can_do(site):
    rig = await site.rig.start()
    await rig.subscribe(target="stream", url=None)
    readers = [Reader(rig), Reader(rig)]
    for reader in readers:
        await reader.next()
    await rig.relay.heartbeat()
    await site.open()
    await expect(site.value("sub", "Delivered")).to_have_text("2 readers")
    await site.press("sub", "sub")
    await expect(site.row("sub").locator(".actions button")).to_have_text(["Pause"])
    for reader in readers:
        await reader.close()
    await rig.relay.heartbeat()
    await site.refresh()
    await expect(site.verdict).to_have_text("No stream has a reader")
