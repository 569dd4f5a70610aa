"""`Site` fails a test whose page asks for anything outside the relay, or that its security policy had to stop."""

import json

import pytest
from playwright.async_api import expect

from refetch.core.message.signing import secret_bytes, signed_headers
from tests.api.test_reference import operations
from tests.dashboard.site import PHONE
from tests.support.rig import API_KEY, NEKTIR, READ_KEY
from tests.support.subscriber import SECRET

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.slow]


STREAMS = ("read_stream", "read_all_changes")


async def authorize(page, key):
    await page.get_by_role("button", name="Authorize", exact=True).click()
    await page.locator(".modal-ux input").fill(key)
    await page.keyboard.press("Enter")
    await page.get_by_role("button", name="Close", exact=True).click()


async def toggle(page, operation):
    route = page.locator(f".opblock[id$='-{operation}']")
    await route.locator(".opblock-summary-control").click()
    return route


async def execute(page, operation, parameters=()):
    """Sends the example, with these parameters typed over it. Returns the status that the page shows, and the body."""
    route = await toggle(page, operation)
    await route.get_by_role("button", name="Try it out").click()
    for name, value in dict(parameters).items():
        await route.locator(f"[data-param-name='{name}'] input").fill(value)
    await route.get_by_role("button", name="Execute").click()
    response = route.locator(".live-responses-table .response")
    await expect(response, operation).to_be_visible()
    shown = await response.locator(".response-col_status").inner_text(), await response.inner_text()
    await toggle(page, operation)
    return shown


@pytest.mark.timeout(600)  # Swagger UI takes seconds for each route
async def test_every_route_but_the_streams_is_executed_from_its_example(site):
    rig, page = site.rig, site.page
    rig.env["WEBHOOK_SECRET"] = SECRET
    rig.nektir.put_product("42", price=1)
    webhook = {"webhook_secret_env": "WEBHOOK_SECRET", "webhook": {"challenge_param": "challenge"}}
    await rig.start(sources={"old_catalog": NEKTIR})  # for the example that deletes a source
    await rig.start(sources={"catalog": NEKTIR | webhook})
    baseline = await rig.import_baseline("catalog")
    await rig.subscribe("indexer", target="pull", url=None)
    document = await rig.call("GET", "/openapi.json")
    event = document["paths"]["/v1/sources/{name}/webhook"]["post"]["requestBody"]["content"]["application/json"]
    typed = {  # what no example can know
        "download_baseline_file": {"generation": baseline["generation"]},
        "receive_webhook": signed_headers(
            [secret_bytes(SECRET)], "evt_1", rig.clock(), json.dumps(event["example"], indent=2).encode()
        ),
    }
    await site.visit("/docs")
    await authorize(page, API_KEY)
    shown = {}
    for _, _, operation in operations(document):
        if (name := operation["operationId"]) in STREAMS:
            continue
        status, shown[name] = await execute(page, name, typed.get(name, ()))
        assert status.startswith("2") and status in operation["responses"], (name, shown[name])
        if name == "create_subscription":  # so that the test callback stays on this machine
            await rig.call("PATCH", "/v1/subscriptions/storefront", {"url": rig.subscriber.url})
    assert '"max_batch": 500' in shown["change_subscription"]
    assert '"accepted": 1' in shown["invalidate_resources"]
    assert '"accepted": 1' in shown["receive_webhook"]
    assert "abc123" in shown["answer_webhook_challenge"]
    assert '"data": []' in shown["list_verification_tokens"]


async def test_the_first_examples_work_on_any_relay_and_none_waits(site):
    await (await site.rig.start()).subscribe("indexer", target="pull", url=None)
    await site.visit("/docs")
    await authorize(site.page, API_KEY)
    assert (await execute(site.page, "create_subscription"))[0] == "201"
    async with site.page.expect_request("**/next?wait=0"):
        assert (await execute(site.page, "pull_message"))[0] == "204"


async def test_a_stream_route_shows_how_to_read_it_and_offers_no_way_to_open_it(site):
    await site.rig.start()
    await site.visit("/docs")
    for name in STREAMS:
        route = await toggle(site.page, name)
        await expect(route).to_contain_text("Last-Event-ID")
        await expect(route.get_by_role("button", name="Try it out")).to_have_count(0)
        await expect(route).to_contain_text("curl --no-buffer")
        await expect(route).to_contain_text('data: {"type":"source.heartbeat"')


@pytest.mark.parametrize("operation", ["create_subscription", "get_status", "pull_message"])
async def test_on_a_phone_a_schema_expands_and_its_descriptions_have_most_of_the_width(site, operation):
    await site.rig.start()
    await site.page.set_viewport_size(PHONE)
    await site.visit("/docs")
    route = await toggle(site.page, operation)
    for button in "Collapse all", "Expand all":
        await route.get_by_role("button", name=button).first.click()
    descriptions = route.locator(".json-schema-2020-12-keyword--description:visible")
    await expect(descriptions.nth(20)).to_be_visible()
    boxes = await descriptions.evaluate_all("all => all.map(one => one.getBoundingClientRect().toJSON())")
    assert min(box["width"] for box in boxes) >= 0.6 * PHONE["width"]
    assert await route.locator(".opblock-body").evaluate("body => body.scrollWidth - body.clientWidth") == 0
    assert not await site.scrolls_sideways()


async def test_every_route_and_callback_is_shown_from_the_relay_alone_and_fits_a_phone(site):
    document = await (await site.rig.start()).call("GET", "/openapi.json")
    items, page = document["paths"] | document["webhooks"], site.page
    await page.set_viewport_size(PHONE)
    await site.visit("/docs/#/Subscriptions/create_subscription")
    route = page.locator("#operations-Subscriptions-create_subscription")
    await expect(route).to_contain_text("Opened by the API key alone.")
    await expect(route).to_contain_text('curl -X POST "$REFETCH_URL/v1/subscriptions"')
    await expect(route).to_contain_text("Resources in one callback.")
    paths = await page.locator(".opblock-summary-path").evaluate_all("all => all.map(one => one.dataset.path)")
    assert sorted(paths) == sorted(path for path in items for _ in items[path])
    for heading in "Verifying callbacks", "Where callbacks may go":
        await expect(page.get_by_role("heading", name=heading)).to_be_visible()
    await page.locator("[data-path='source.resync']").click()
    await expect(page.get_by_role("row").filter(has_text="retention").first).to_contain_text("so far behind")
    assert not await site.scrolls_sideways()


async def test_a_route_can_be_tried_from_the_page_under_a_prefix(site):
    site.prefix, page = "/tools/relay", site.page
    site.rig.env["REFETCH_URL"] = site.origin + site.prefix
    await site.rig.start()
    await site.visit("/tools/relay/docs#/Sources/list_sources")
    await authorize(page, READ_KEY)
    await page.get_by_role("button", name="Try it out").click()
    await page.get_by_role("button", name="Execute").click()
    await expect(page.locator(".live-responses-table")).to_contain_text('"name": "main"')
