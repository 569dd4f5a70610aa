"""Every preset and recipe at once, in one real relay that is killed while it reads them."""

import asyncio
from collections import defaultdict
from contextlib import AsyncExitStack, suppress

import pytest
import tomlkit

from refetch.config.file import parse_config
from tests.support.process import RelayProcess, eventually
from tests.support.subscriber import SECRET, Subscriber
from tests.support.vendor import mocks, serve

PAGE = 4
NUMBERS = range(2, 3 * PAGE + 3)
QUICK = {"poll_seconds": 5, "max_requests_per_minute": 10_000, "page_size": PAGE}


def table_of(vendor):
    table = vendor.table | QUICK
    config = parse_config({"sources": {"main": table}}).sources["main"]
    assert config.url.startswith(vendor.origin)
    assert config.oauth is None or config.oauth.token_url.startswith(vendor.origin)
    # A baseline would make up for what the feed had missed.
    return table | ({"baseline": {"every_seconds": 0}} if config.has_baselines else {})


def hang_on_the_second_page(vendor):
    """Returns an event that is set once the relay is waiting for that page."""
    hanging = asyncio.Event()

    async def hang(_):
        hanging.set()
        await asyncio.Future()

    async def write(_):
        vendor.hook = hang
        for n in NUMBERS:
            vendor.write(n)

    vendor.hook = write
    return hanging


@pytest.mark.slow
async def test_no_change_is_lost_to_a_kill(tmp_path):
    async with AsyncExitStack() as stack:
        vendors = {name: await serve(stack, mock) for name, mock in mocks().items()}
        for vendor in vendors.values():
            vendor.cap = PAGE
        tables = {name: table_of(vendor) for name, vendor in vendors.items()}
        (tmp_path / "refetch.toml").write_text(tomlkit.dumps({"sources": tables}))
        env = {name: value for vendor in vendors.values() for name, value in vendor.env.items()}
        subscriber = await stack.enter_async_context(Subscriber())
        relay = await stack.enter_async_context(RelayProcess(tmp_path, f"sqlite:///{tmp_path}/refetch.db", env=env))
        await eventually(relay.sources_are_ok, every=0.25)
        await relay.call("POST", "/v1/subscriptions", {"id": "all", "url": subscriber.url, "secret": SECRET})

        hanging = [hang_on_the_second_page(vendor) for vendor in vendors.values()]
        async with asyncio.timeout(60):
            await asyncio.gather(*(event.wait() for event in hanging))
        relay.kill()

        expected = {}
        for name, vendor in vendors.items():
            vendor.hook = None
            expected[name] = {vendor.id(n): False for n in NUMBERS}
            if vendor.deletes == "feed":
                vendor.write(1, deleted=True)
                expected[name][vendor.id(1)] = True
        await relay.start()

        def missing():
            heard = defaultdict(dict)
            for call in subscriber.calls:
                assert call.type == "resources.invalidated", call.data
                heard[call.data["source"]] |= {one["id"]: one.get("deleted", False) for one in call.data["resources"]}
            return {name: lacks for name in vendors if (lacks := expected[name].items() - heard[name].items())}

        async def nothing_is_missing():
            return not missing()

        with suppress(TimeoutError):
            await eventually(nothing_is_missing, every=0.25)
        assert missing() == {}
        assert [fault for vendor in vendors.values() for fault in vendor.faults] == []
