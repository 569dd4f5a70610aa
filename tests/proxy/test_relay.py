"""The proxy with the real relay, and with one that is down, refuses it or follows too little."""

import asyncio

import pytest

from refetch import main
from refetch.core.errors import SetupError
from refetch.server import http
from tests.proxy.site import HIT, ONE, REPLACED, STORED, until
from tests.support.process import eventually


async def test_the_table_declares_a_stream_whose_changes_and_repeats_drop_entries(lite, site):
    lite.env["PROXY_TOKEN"], site.clock = site.env["PROXY_TOKEN"], lite.clock
    await lite.start(poll=False, **site.document())
    declared = await lite.subscription("front")
    assert (declared["target"], sorted(declared["sources"])) == ("stream", ["erp", "shop"])
    server, listener = http.Server(main.web_app(lite.relay), stop_seconds=0), http.listen(0)
    site.env["REFETCH_URL"] = f"http://127.0.0.1:{listener.getsockname()[1]}"
    relay = asyncio.create_task(server.serve([listener]))

    async def is_dropped():
        lite.clock.advance(0.05)
        await lite.deliver()
        return await site.outcomes(ONE) == [STORED]

    try:
        await site.start()
        assert await site.outcomes(ONE, ONE) == [STORED, HIT]
        await lite.invalidate("7", type="thing", source="erp")
        await eventually(is_dropped, 20)
        assert await site.outcomes(ONE) == [HIT]
        lite.clock.advance(declared["repeat_after_seconds"])
        await eventually(is_dropped, 20)

        site.env["PROXY_TOKEN"] = "another-token-of-enough-length"
        with pytest.raises(SetupError, match=r"does not know the token for 'front'.*`refetch reload`"):
            await site.start()
    finally:
        server.should_exit = True
        await relay


async def test_it_does_not_start_without_its_table_or_its_token(site):
    with pytest.raises(SetupError, match=r'there is no proxy "fron". Did you mean `front`'):
        await site.serve(site.document(), "fron")
    del site.env["PROXY_TOKEN"]
    with pytest.raises(SetupError, match=r"proxies.front.token_env: the variable PROXY_TOKEN is not set"):
        await site.start()


async def test_with_the_relay_down_it_starts_as_a_ttl_cache_and_empties_when_the_relay_is_back(site):
    site.relay.refuse(503)
    await site.start(max_staleness_seconds=10)
    health = await site.get("/_refetch/healthz")
    assert (health.status, health.json["status"], await site.metric("following")) == (200, "degraded", 0)
    await site.get(ONE)
    site.clock.advance(9)
    assert await site.outcomes(ONE) == [HIT]
    site.clock.advance(1)
    assert await site.outcomes(ONE, ONE) == [REPLACED, HIT]
    site.relay.refusal = None
    await until(lambda: not site.proxy.cache.problem)
    assert (await site.outcomes(ONE), await site.metric("following")) == ([STORED], 1)


@pytest.mark.parametrize(
    ("view", "cause"),
    [({"follows": ["shop"]}, "does not follow the source 'erp'"), ({"resource_ids": ["1"]}, "filter")],
)
async def test_nothing_is_stored_while_the_subscription_might_miss_a_change(site, view, cause):
    await site.start()
    await site.get(ONE)
    site.relay.view |= view
    site.relay.hang_up()
    await until(lambda: site.proxy.cache.problem)
    assert [(await site.get(ONE)).json for _ in range(2)] == [2, 3]
    assert cause in (await site.get("/_refetch/healthz")).json["problem"]
