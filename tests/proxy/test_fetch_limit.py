import asyncio

import pytest

from refetch.proxy import fetch_limit
from refetch.proxy.errors import ProxyError
from refetch.proxy.fetch_limit import FetchLimit


async def most_at_once(limit, fetches):
    running, most = set(), 0

    async def fetch(number):
        nonlocal most
        async with limit.turn():
            running.add(number)
            most = max(most, len(running))
            await asyncio.sleep(0)
            running.remove(number)

    await asyncio.gather(*map(fetch, range(fetches)))
    return most


async def test_fetches_take_turns():
    assert await most_at_once(FetchLimit(2, 5), 10) == 2


async def test_a_long_fetch_stops_counting_and_frees_its_place_only_once(monkeypatch):
    limit = FetchLimit(1, 5)
    with monkeypatch.context() as patch:
        patch.setattr(fetch_limit, "COUNTED_SECONDS", 0.01)
        async with limit.turn(), limit.turn():
            pass
    assert await most_at_once(limit, 5) == 1


async def test_a_wait_that_is_too_long_is_a_504():
    limit = FetchLimit(1, 0.01)
    async with limit.turn():
        with pytest.raises(ProxyError) as raised:
            async with limit.turn():
                pass
    assert raised.value.status == 504
