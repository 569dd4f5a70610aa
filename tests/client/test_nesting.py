"""How a nested `get` finds its load: through tasks, threads and other caches. The scenarios have the rules."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from itertools import count

import pytest

from refetch_client import AsyncCache, Cache, CycleError, resource_tag
from tests.client.wire import TOKEN, ScriptedRelay

PAGE, ONE, TWO = ("erp", "order", "1"), ("shop", "product", "1"), ("shop", "product", "2")


@pytest.fixture(scope="module")
def arguments():
    with ScriptedRelay() as relay:
        yield relay.url, "sub", TOKEN


@pytest.fixture
def cache(arguments):
    with Cache(*arguments) as cache:
        yield cache


@pytest.fixture
async def async_cache(arguments):
    async with AsyncCache(*arguments) as cache:
        yield cache


async def anything():
    return "value"


@pytest.mark.parametrize("inner", ["miss", "hit", "depends_on"])
@pytest.mark.parametrize("in_thread", [False, True])
def test_tags_pass_up_to_a_load_and_from_a_thread_that_has_its_context(cache, inner, in_thread):
    numbers, read = count(), partial(cache.get, *ONE, load=object)
    if inner == "hit":
        read()
    elif inner == "depends_on":
        read = partial(cache.depends_on, resource_tag(*ONE))

    def render():
        with ThreadPoolExecutor(1) as threads:
            threads.submit(copy_context().run, read).result() if in_thread else read()
        return next(numbers)

    assert [cache.get(*PAGE, load=render) for _ in range(2)] == [0, 0]
    cache.invalidate(resource_tag(*ONE))
    assert cache.get(*PAGE, load=render) == 1


async def test_tags_pass_up_from_tasks(async_cache):
    numbers = count()

    async def render():
        await asyncio.gather(*(async_cache.get(*one, load=anything) for one in (ONE, ONE, TWO)))
        return next(numbers)

    for expected, changed in enumerate([ONE, TWO, ONE]):
        assert [await async_cache.get(*PAGE, load=render) for _ in range(2)] == [expected] * 2
        async_cache.invalidate(resource_tag(*changed))


async def test_a_fallback_for_a_read_that_timed_out_is_not_kept(async_cache):
    async def render():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(async_cache.get(*ONE, load=asyncio.Event().wait), 0.001)
        return "fallback"

    assert await async_cache.get(*PAGE, load=render) == "fallback"
    assert await async_cache.get(*PAGE, load=anything) == "value"


async def test_a_task_that_outlives_its_load_is_outside_it(async_cache):
    async def later():
        with pytest.raises(RuntimeError, match="only inside"):
            async_cache.depends_on(resource_tag(*TWO))
        await async_cache.get(*ONE, load=anything)

    async def render():
        return [asyncio.create_task(later())]

    page = await async_cache.get(*PAGE, load=render)
    await page[0]
    async_cache.invalidate(resource_tag(*ONE))
    assert await async_cache.get(*PAGE, load=anything) is page


async def test_a_task_that_is_collected_while_the_cache_is_locked_blocks_nothing(async_cache):
    async def render():
        await async_cache.get(*ONE, load=asyncio.Event().wait)

    abandoned = async_cache.get(*PAGE, load=render)
    copy_context().run(abandoned.send, None)
    with ThreadPoolExecutor(1) as threads, async_cache._reader().lock:
        threads.submit(abandoned.close).result(timeout=5)
    async with asyncio.timeout(5):
        assert [await async_cache.get(*one, load=anything) for one in (PAGE, ONE)] == ["value"] * 2


async def test_two_loads_that_get_each_other_both_fail(async_cache):
    async def needing(other):
        await asyncio.sleep(0)
        return await async_cache.get(*other, load=anything)

    calls = (async_cache.get(*one, load=partial(needing, other)) for one, other in [(ONE, TWO), (TWO, ONE)])
    errors = await asyncio.gather(*calls, return_exceptions=True)
    assert [type(error) for error in errors] == [CycleError] * 2
    assert f"{ONE} -> {TWO} -> {ONE}" in str(errors[0])


def test_a_value_made_from_another_caches_is_never_staler_than_either_allows(arguments):
    now = [0]
    with (
        Cache(*arguments, max_staleness=60, clock=lambda: now[0]) as outer,
        Cache(*arguments, max_staleness=100, clock=lambda: now[0] + 5000) as inner,
    ):

        def render():
            inner.get(*ONE, load=object)
            return now[0]

        inner.get(*ONE, load=object)
        for now[0], expected in (40, 40), (59, 40), (60, 60), (61, 61):
            outer._reader().store.vouch("erp", now[0])
            assert outer.get(*PAGE, load=render) == expected


def test_a_cycle_through_another_cache_is_named(arguments, cache):
    with Cache(*arguments) as other, pytest.raises(CycleError):
        cache.get(*ONE, load=lambda: other.get(*TWO, load=lambda: cache.get(*ONE, load=object)))
