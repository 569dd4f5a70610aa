import pytest
from playwright.async_api import expect

from tests.dashboard.site import PHONE

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_every_route_and_callback_is_shown_and_fits_a_phone(site):
    document = await (await site.rig.start()).call("GET", "/openapi.json")
    items = document["paths"] | document["webhooks"]
    await site.page.set_viewport_size(PHONE)
    await site.visit("/docs")
    paths = site.page.locator(".operation > summary > code")
    await paths.first.wait_for()
    assert sorted(await paths.all_inner_texts()) == sorted(path for path in items for _ in items[path])
    await site.page.locator("details").evaluate_all("all => all.forEach(one => one.open = true)")
    assert not await site.scrolls_sideways()
    text = await site.page.locator("main").inner_text()
    assert "undefined" not in text
    assert "[object" not in text


async def test_a_link_opens_a_route_with_its_fields_defaults_and_limits(site):
    await site.rig.start()
    await site.visit("/docs#create_subscription")
    route = site.page.locator("#create_subscription")
    await expect(route.locator("pre")).to_be_in_viewport()
    await expect(route.locator("pre")).to_contain_text(f"curl -X POST '{site.origin}/v1/subscriptions'")
    field = route.get_by_role("listitem").filter(has_text="max_batch").first
    await expect(field).to_contain_text("integerResources in one callback.default 100 · 1 to 1,000")
    await expect(route.locator(".response").first).to_contain_text("Verifies callbacks")

    await site.page.get_by_text("source.resync", exact=True).and_(site.page.locator("summary > code")).click()
    callback = site.page.locator("[id='source.resync']")
    for text in "webhook-signature", '"checkpoint_expired"', "Disables the subscription":
        await expect(callback.get_by_text(text)).to_be_visible()
