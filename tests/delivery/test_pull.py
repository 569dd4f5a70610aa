import asyncio

from refetch.core.times import rfc3339

NEXT = "/v1/subscriptions/sub/next"


async def started(rig, **fields):
    await rig.start()
    await rig.subscribe(target="pull", url=None, **fields)


def ids(pulled):
    return [resource["id"] for resource in pulled["message"]["data"]["resources"]]


async def acknowledge(rig, pulled):
    return (await rig.act("ack", {"id": pulled["id"]}))["acknowledged"]


async def test_a_message_stays_the_same_until_it_is_acknowledged(rig):
    await started(rig)
    await rig.call("GET", NEXT, expect=204)
    await rig.invalidate("a")
    first = await rig.call("GET", NEXT)
    await rig.invalidate("a", "b")
    await rig.news(after=86400)
    await rig.start()
    assert await rig.call("GET", NEXT) == first
    assert [await acknowledge(rig, first), await acknowledge(rig, first)] == [True, False]
    second = await rig.call("GET", NEXT)
    assert (ids(first), ids(second)) == (["a"], ["a", "b"])
    assert not await acknowledge(rig, first)
    assert await acknowledge(rig, second)
    await rig.call("GET", NEXT, expect=204)


async def test_pullers_at_once_get_one_message(rig):
    await started(rig)
    await rig.invalidate("a")
    pulled = await asyncio.gather(*(rig.call("GET", NEXT) for _ in range(8)))
    assert len({message["id"] for message in pulled}) == 1


async def test_a_long_poll_ends_when_a_change_lands_or_the_relay_stops(rig):
    await started(rig)
    rig.relay.start()
    waiting = asyncio.create_task(rig.call("GET", f"{NEXT}?wait=60"))
    await asyncio.wait([waiting], timeout=0.1)
    assert not waiting.done()
    await rig.invalidate("a")
    assert await acknowledge(rig, await waiting)
    waiting = asyncio.create_task(rig.call("GET", f"{NEXT}?wait=60", expect=204))
    await asyncio.wait([waiting], timeout=0.1)
    await rig.relay.stop()
    await waiting


async def test_an_acknowledgement_from_before_a_replay_does_not_count(lite):
    await started(lite)
    lite.clock.advance(1)
    await lite.invalidate("a")
    first = await lite.call("GET", NEXT)
    await lite.act("replay", {"since": rfc3339(lite.clock())})
    assert not await acknowledge(lite, first)
    assert ids(await lite.call("GET", NEXT)) == ["a"]


async def test_a_paused_subscription_hands_over_nothing_and_a_test_is_queued(lite):
    await started(lite)
    await lite.act("pause")
    await lite.call("POST", "/v1/subscriptions/sub/test", expect=202)
    await lite.call("GET", NEXT, expect=204)
    await lite.act("resume")
    assert (await lite.call("GET", NEXT))["message"]["type"] == "subscription.test"


async def test_a_subscription_can_change_between_pull_and_callbacks(lite):
    await started(lite)
    await lite.invalidate("a")
    await lite.call("GET", NEXT)
    await lite.call("PATCH", "/v1/subscriptions/sub", {"target": "webhook", "url": lite.subscriber.url})
    assert await lite.news() == ["a"]
    await lite.call("GET", NEXT, expect=409)
