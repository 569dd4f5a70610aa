"""The client against `refetch serve`, which polls a list of customers."""

import time
from ast import PyCF_ALLOW_TOP_LEVEL_AWAIT
from collections import Counter
from datetime import UTC, datetime
from functools import partial
from types import SimpleNamespace

import pytest
from aiohttp import web

from refetch_client import AsyncCache, NotCoveredError, SubscriptionError, resource_tag
from tests.support.docs import ROOT, code_blocks
from tests.support.process import RelayProcess, eventually
from tests.support.subscriber import serving

pytestmark = pytest.mark.slow

CONFIG = """
[sources.customers]
kind = "timestamp"
url = "http://127.0.0.1:{port}/customers"
resource_type = "customer"
poll_seconds = 0.2
baseline.every_seconds = 0

[sources.accounts]
kind = "timestamp"
url = "http://127.0.0.1:{port}/accounts"
resource_type = "account"
baseline.every_seconds = 0

[sources.orders]
kind = "timestamp"
url = "http://127.0.0.1:{port}/orders"
resource_type = "order"
poll_seconds = 0.2
baseline.every_seconds = 0
"""


class Erp:
    def __init__(self):
        self.changed, self.versions, self.loads = {}, Counter(), Counter()

    def change(self, id):
        self.changed[id] = datetime.now(UTC)
        self.versions[id] += 1

    async def customer(self, id):
        self.loads[id] += 1
        return self.versions[id]

    async def feed(self, request):
        since = datetime.fromisoformat(request.query.get("updatedSince", "1970-01-01T00:00:00Z"))
        changed = self.changed if request.path == "/customers" else {}
        rows = [{"id": id, "updatedAt": at.isoformat()} for id, at in changed.items() if at >= since]
        return web.json_response({"data": rows})


@pytest.fixture
def erp():
    return Erp()


@pytest.fixture
async def relay(erp, tmp_path):
    async with serving(erp.feed) as port:
        (tmp_path / "refetch.toml").write_text(CONFIG.format(port=port))
        async with RelayProcess(tmp_path, f"sqlite:///{tmp_path}/refetch.db") as relay:
            await eventually(relay.sources_are_ok)
            body = {"id": "storefront", "target": "stream", "heartbeat_seconds": 0.2, "repeat_after_seconds": 0}
            relay.token = (await relay.call("POST", "/v1/subscriptions", body))["token"]
            yield relay


def holds(condition):
    async def it():
        return condition()

    return eventually(it, 30)


async def test_a_cache_stays_right_through_changes_a_restart_a_resync_and_an_edit(relay, erp):
    ahead = 0
    options = {"max_staleness": 3600, "clock": lambda: time.monotonic() + ahead}
    async with AsyncCache(relay.url, "storefront", relay.token, **options) as cache:

        def get(id, load=None):
            return cache.get("customers", "customer", id, load=load or partial(erp.customer, id))

        async def change(id):
            async def it_shows():
                return await get(id) == erp.versions[id]

            erp.change(id)
            await eventually(it_shows, 30)

        assert [await get("user:42"), await get("quiet")] == [0, 0]
        await change("user:42")

        async def change_during_the_load():
            record = cache._reader().store.invalidations
            erp.change("slow")
            await holds(lambda: resource_tag("customers", "customer", "slow") in record._by_label)
            return 0

        assert [await get("slow", change_during_the_load), await get("slow")] == [0, 1]

        relay.kill()
        await holds(lambda: cache.problem)
        erp.change("user:42")
        assert await get("user:42") == 1
        await relay.start()
        await holds(lambda: not cache._find(("customers", "customer", "user:42")))
        assert await get("user:42") == 2

        # Only the relay's word can keep the entry now.
        ahead = 7200
        await holds(lambda: cache._find(("customers", "customer", "quiet")))
        assert (await get("quiet"), erp.loads["quiet"]) == (0, 1)

        await relay.call("POST", "/v1/sources/customers/resync")
        await holds(lambda: not len(cache._reader().store))

        await get("quiet")
        await relay.call("PATCH", "/v1/subscriptions/storefront", {"resource_ids": ["user:42"]})
        await holds(lambda: cache._reader().store.coverage.ids)
        with pytest.raises(NotCoveredError, match="leave out 'quiet'"):
            await get("quiet")
        await get("user:42")
        await change("user:42")


async def test_the_relays_refusals_are_explained_and_the_readmes_examples_run(relay, erp):
    other = await relay.call("POST", "/v1/subscriptions", {"id": "puller", "target": "pull"})
    for url, id, token, cause in [
        (relay.url, "storefront", "rft_wrong", "does not know the token"),
        (relay.url, "storefront", other["token"], "not that of the subscription"),
        (relay.url, "puller", other["token"], '`target = "pull"`'),
        (f"{relay.url}/v1", "storefront", relay.token, "no stream at"),
    ]:
        with pytest.raises(SubscriptionError, match=cause):
            await AsyncCache(url, id, token).__aenter__()

    first, pages, nested, _ = code_blocks(ROOT / "client/README.md", "python")
    names = {"RELAY_URL": relay.url, "TOKEN": relay.token, "erp": erp, "render_account": erp.versions.__getitem__}
    await eval(compile(first, "README.md", "exec", PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    assert names["customer"] == 0
    exec(pages, names)
    with names["cache"]:
        assert names["account_page"]("42") == 0
        erp.change("42")
        await holds(lambda: names["account_page"]("42") == 1)

        order = {"account": {"id": "3"}, "customer": "9"}
        names["erp"] = SimpleNamespace(order=lambda id: order, customer=erp.versions.__getitem__)
        names["render"] = lambda order, customer: customer
        exec(nested, names)
        assert names["page"] == 0
        erp.change("9")
        await holds(lambda: names["cache"].get("orders", "order", "7", load=partial(names["load_order"], "7")) == 1)

        with pytest.raises(NotCoveredError, match="no type 'customers'\\. Its types are 'customer'"):
            names["cache"].get("customers", "customers", "42", load=pytest.fail)

    await relay.call("POST", "/v1/subscriptions/storefront/pause")
    async with AsyncCache(relay.url, "storefront", relay.token) as cache:
        assert "paused" in cache.problem
