"""The browser is shared, so its tests run on the module's event loop."""

import pytest_asyncio
from playwright.async_api import expect

from tests.dashboard.site import Site, chromium
from tests.support.rig import Rig

expect.set_options(timeout=15_000)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with chromium() as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="module")
async def site(browser, tmp_path):
    async with Rig(f"sqlite:///{tmp_path}/refetch.db") as rig, Site(rig, await browser.new_page()) as site:
        yield site
