import random

import pytest


async def started(rig, **fields):
    await rig.start()
    rig.clock.advance(100)
    await rig.subscribe(**{"tags": True} | fields)


@pytest.mark.parametrize(
    ("fields", "seconds"),
    [
        ({}, 0),
        ({"tags": True}, 60),
        ({"target": "surrogate-keys"}, 60),
        ({"target": "surrogate-keys", "repeat_after_seconds": 0}, 0),
        ({"repeat_after_seconds": 5}, 5),
    ],
)
async def test_caches_get_repeats_by_default_and_replies_show_the_value_in_force(lite, fields, seconds):
    await lite.start()
    assert (await lite.subscribe(**fields))["repeat_after_seconds"] == seconds
    await lite.invalidate("a")
    for wait in 0, 61, 61:
        lite.clock.advance(wait)
        await lite.deliver()
    assert len(lite.subscriber.calls) == 1 + bool(seconds)


async def test_a_resource_is_repeated_once_after_its_last_change_even_across_a_restart(rig):
    await started(rig)
    await rig.invalidate("a", "b")
    assert await rig.news() == ["a", "b"]
    rig.clock.advance(30)
    await rig.invalidate("a")
    assert await rig.news() == ["a"]
    assert [await rig.news(after=wait) for wait in (29, 1)] == [[], ["b"]]
    await rig.start()
    assert [await rig.news(after=wait) for wait in (59, 1, 600)] == [[], ["a"], []]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("told_before_the_step", [False, True])
@pytest.mark.parametrize("news", ["a", "manual"])
async def test_a_step_forward_neither_hastens_nor_drops_a_repeat(lite, news, told_before_the_step, restart):
    await started(lite)
    await (lite.invalidate("a") if news == "a" else lite.call("POST", "/v1/sources/main/resync", expect=202))
    first = await lite.news() if told_before_the_step else []
    lite.clock.step(7200)
    if restart:
        await lite.start()
    assert first + await lite.news() == [news]
    assert [await lite.news(after=wait) for wait in (59, 1, 600)] == [[], [news], []]


async def test_a_step_back_and_its_return_do_not_drop_the_repeat_of_a_change_between_them(lite):
    await started(lite)
    lite.clock.advance(1000)
    lite.clock.step(-500)
    await lite.invalidate("a")
    await lite.relay.source_cache.run_once()
    lite.clock.step(500)
    assert [await lite.news(after=wait) for wait in (0, 59, 1)] == [["a"], [], ["a"]]


async def test_restarts_do_not_put_off_a_long_repeat_for_ever(lite):
    await started(lite, repeat_after_seconds=7200)
    await lite.invalidate("a")
    await lite.news()
    heard = []
    for _ in range(2):
        await lite.start()
        heard.append(await lite.news(after=3600))
    assert heard == [[], ["a"]]


async def test_a_repeat_says_so_and_claims_no_freshness(lite):
    await started(lite)
    await lite.invalidate("a")
    await lite.news()
    (first,) = lite.subscriber.calls
    assert (await lite.subscription())["pending"] == 0
    await lite.news(after=60)
    (second,) = lite.subscriber.calls
    assert ("repeat" in first.data, second.data["repeat"], second.data["fresh_as_of"]) == (False, True, None)
    assert (second.data["tags"], second.key != first.key) == (first.data["tags"], True)


async def test_an_announcement_that_was_itself_late_is_not_repeated_but_an_earlier_one_still_is(lite):
    await started(lite)
    await lite.invalidate("told")
    await lite.news()
    await lite.invalidate("late")
    lite.clock.advance(50)
    await lite.invalidate("recent")
    assert await lite.news(after=20) == ["told", "late", "recent"]
    assert await lite.news(after=60) == ["recent"]


@pytest.mark.parametrize(("delay", "repeated"), [(0, ["manual"]), (60, [])])
async def test_a_resync_is_repeated_too_unless_it_was_late(lite, delay, repeated):
    await started(lite)
    await lite.invalidate("a")
    await lite.call("POST", "/v1/sources/main/resync", expect=202)
    assert await lite.news(after=delay) == ["manual"]
    assert [await lite.news(after=wait) for wait in (59, 1, 600)] == [[], repeated, []]


async def test_a_repeat_that_pruning_overtook_becomes_a_resync(lite):
    await lite.start(retention={"outbox_seconds": 10})
    await lite.subscribe(tags=True)
    await lite.invalidate("a")
    await lite.news()
    lite.clock.advance(20)
    await lite.relay.prune()
    assert await lite.news(after=40) + await lite.news(after=600) == ["retention"]


async def test_a_repeat_that_is_too_large_is_split(lite):
    async def take_two(call, _):
        return 413 if call.data.get("repeat") and len(call.ids) > 2 else 200

    await started(lite)
    lite.subscriber.hook = take_two
    await lite.invalidate(*"abcde")
    await lite.news()
    await lite.news(after=60)
    assert [id for call in lite.subscriber.calls if len(call.ids) <= 2 for id in call.ids] == list("abcde")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
async def test_every_resource_is_named_at_least_a_repeat_after_its_last_change(lite, seed):
    chance, changed, named = random.Random(seed), {}, {}

    async def receive(call, _):
        if chance.random() < 0.15:
            return 503
        named.update(dict.fromkeys(call.ids, lite.clock()))
        return 200

    followed = [f"r{number}" for number in range(0, 40, 2)]
    await started(lite, max_batch=chance.randint(1, 3), resource_ids=followed, coalesce_seconds=chance.choice([0, 20]))
    lite.subscriber.hook = receive
    for _ in range(40):
        ids = [f"r{number}" for number in chance.sample(range(40), chance.randint(1, 6))]
        await lite.invalidate(*ids)
        changed.update(dict.fromkeys(ids, lite.clock()))
        await lite.deliver(most=chance.randint(0, 4))
        lite.clock.advance(chance.choice([0, 1, 10, 45]))
    for _ in range(20):
        lite.clock.advance(61)
        await lite.deliver()
    assert {id for id, at in named.items() if at >= changed[id] + 60} == changed.keys() & followed
