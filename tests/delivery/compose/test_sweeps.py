import asyncio

import pytest

from refetch.delivery.compose import batches
from refetch.store.changes import outbox
from tests.support.rig import NEKTIR, NO_BASELINE, seconds
from tests.support.subscriber import SECRET


def names(count, prefix="p"):
    return [f"{prefix}{number}" for number in range(count)]


async def test_a_change_reaches_the_subscriber_signed_and_complete(rig):
    await rig.start()
    await rig.subscribe()
    rig.nektir.put_inventory("a/b c", "s1", quantity=1)
    await rig.news(after=10)

    (call,) = rig.subscriber.take()
    assert call.signed_with(SECRET)
    (resource,) = call.data.pop("resources")
    assert resource.pop("times")["source_updated_at"] is None
    assert resource == {"type": "inventory", "id": "a/b c", "key": "000001", "deleted": False}
    assert call.data["lists"] == ["store", "nearby", "family", "comparison"]
    url = "https://nektir.test/v1/inventory?product_ids=a%2Fb%20c"
    assert call.data["refetch"] == [{"type": "inventory", "ids": ["a/b c"], "url": url}]
    assert seconds(call.data["fresh_as_of"]) == rig.clock()


@pytest.mark.slow
async def test_5000_events_on_50_resources_are_one_callback(rig):
    await rig.start()
    await rig.subscribe()

    async def deliver_between_pages(_):
        await rig.deliver()

    rig.nektir.hook = deliver_between_pages
    rig.publish(*names(50) * 100)
    assert sorted(await rig.news()) == sorted(names(50))
    assert len(rig.subscriber.calls) == 1


@pytest.mark.slow
async def test_a_subscriber_that_was_down_for_20000_events_catches_up_in_20_callbacks(rig):
    await rig.start()
    await rig.subscribe()
    rig.subscriber.status = 503
    for _ in range(20):
        rig.publish(*names(1000))
        await rig.news(after=61)
    rig.subscriber.status = 200

    assert set(await rig.news(after=61)) == set(names(1000))
    assert len(rig.subscriber.calls) <= 20
    assert (await rig.subscription())["pending"] == 0


async def test_resources_republished_faster_than_they_are_taken_are_all_announced(rig, monkeypatch):
    monkeypatch.setattr(batches, "_CHUNK_ROWS", 100)  # or one early read would serve the whole sweep
    await rig.start()
    await rig.subscribe()
    ticks, told_at, claims = [], {}, 0
    for _ in range(8):
        rig.clock.advance(1)
        ticks.append(rig.clock())
        rig.publish(*names(1000))
        await rig.poll()
        await rig.deliver(most=4)
        for call in rig.subscriber.take():
            composed_at = seconds(call.body.split(b'"')[7].decode())
            told_at |= dict.fromkeys(call.ids, composed_at)
            if fresh := seconds(call.data["fresh_as_of"]):
                claims += 1
                assert len(told_at) == 1000
                assert min(told_at.values()) >= max(tick for tick in ticks if tick <= fresh)
    assert claims >= 3


async def test_a_sweep_ends_while_new_resources_keep_arriving(rig):
    await rig.start()
    await rig.subscribe(max_batch=10)
    for round in range(3):
        rig.publish(*names(30, f"r{round}-"))
        await rig.poll()
        await rig.deliver(most=1)
    assert [call.data["fresh_as_of"] is not None for call in rig.subscriber.calls] == [False, False, True]


async def test_a_long_window_is_swept_after_five_seconds_without_claiming_freshness(lite):
    await lite.start()
    await lite.subscribe(max_batch=1000)
    before, counts = lite.clock(), []

    async def slow(_):
        await asyncio.sleep(0.05)  # lets the pages so far be stored
        lite.clock.advance(2.5)
        await lite.deliver()
        counts.append(len(lite.subscriber.calls))

    lite.nektir.hook = slow
    lite.publish(*names(500))
    await lite.news()
    assert counts[1] == 0 < counts[-1]
    assert seconds(lite.subscriber.calls[0].data["fresh_as_of"]) == before


async def test_a_resource_that_changes_in_flight_is_announced_again(rig):
    await rig.start()
    await rig.subscribe()

    async def change_it(*_):
        rig.subscriber.hook = None
        await rig.invalidate("a")

    rig.subscriber.hook = change_it
    rig.publish("a")
    assert await rig.news() + await rig.news() == ["a", "a"]


async def test_coalesce_seconds_spaces_sweeps(lite):
    await lite.start()
    await lite.subscribe(coalesce_seconds=30)
    lite.publish("a")
    assert await lite.news() == ["a"]
    lite.publish("b")
    assert await lite.news(after=10) == []
    lite.publish("b", "c")
    assert await lite.news(after=20) == ["b", "c"]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"resource_types": ["product"]}, ["a", "b", "keyless"]),
        ({"resource_ids": ["a"]}, ["a", "a"]),
        ({"resource_types": ["inventory"], "resource_ids": ["a", "b"]}, ["a"]),
        ({"resource_keys": ["000002"]}, ["b", "keyless"]),
        ({"resource_ids": ["other"]}, []),
    ],
)
async def test_filters_agree_with_the_pending_count(rig, filters, expected):
    await rig.start()
    await rig.subscribe(**filters)
    for type, id, key in ("product", "a", "000001"), ("inventory", "a", "000001"), ("product", "b", "000002"):
        rig.nektir.publish(type, id, key)
    rig.publish("keyless")
    rig.clock.advance(1)
    await rig.poll()
    assert (await rig.subscription())["pending"] == len(expected)
    assert await rig.news() == expected
    assert seconds((await rig.subscription())["fresh_as_of"]) == rig.clock()


@pytest.mark.parametrize("together", [True, False])
async def test_a_key_is_kept_and_a_changed_key_still_reaches_its_old_followers(rig, together):
    await rig.start()
    await rig.subscribe(resource_keys=["old"], tags=True)
    for key in "old", "new", None:
        rig.nektir.publish("product", "a", key)
        if not together:
            await rig.poll()
    assert await rig.news() == ["a"]
    data = rig.subscriber.calls[0].data
    assert data["resources"][0]["key"] == "new"
    assert data["tags"] == ["main:product:id:a", "main:product:key:new", "main:product:key:old", "main:list:product"]


async def test_sources_take_turns(rig):
    await rig.start(sources={"busy": NEKTIR | NO_BASELINE, "quiet": NEKTIR | NO_BASELINE})
    await rig.subscribe(max_batch=1)
    await rig.invalidate(*names(5), source="busy")
    await rig.invalidate("x", "y", source="quiet")
    await rig.deliver()
    assert [call.data["source"] for call in rig.subscriber.calls][:4] == ["busy", "quiet", "busy", "quiet"]


async def test_a_new_subscription_starts_at_the_present(rig):
    await rig.start()
    rig.publish("before")
    await rig.poll()
    await rig.subscribe()
    rig.publish("after")
    assert await rig.news() == ["after"]


async def test_a_subscription_older_than_its_source_is_told_that_it_started(rig):
    await rig.start(poll=False)
    await rig.subscribe(resource_ids=["filters never hide a resync"])
    assert await rig.news() == ["source_started"]
    await rig.start(sources={"main": NEKTIR | NO_BASELINE, "later": NEKTIR | NO_BASELINE})
    assert await rig.news() == ["source_started"]
    assert rig.subscriber.calls[0].data["source"] == "later"


async def test_subscribers_at_one_position_share_a_query_and_a_body_but_not_a_key(lite, monkeypatch):
    await lite.start()
    for id in names(5):
        await lite.subscribe(id)
    walks, walk = [], outbox.walk
    monkeypatch.setattr(outbox, "walk", lambda *arguments: walks.append(1) or walk(*arguments))
    lite.publish("a", "b")
    await lite.news()
    calls = lite.subscriber.calls
    assert (len(walks), len({call.body for call in calls}), len({call.key for call in calls})) == (1, 1, 5)


async def test_a_large_backlog_is_walked_whole_by_the_primary_key(rig):
    await rig.start()
    await rig.invalidate(*names(3000, "old"))
    await rig.subscribe(max_batch=1000)
    wanted = names(3000, "old")[::2] + names(1500, "new")
    await rig.invalidate(*wanted)
    assert await rig.news() == wanted


async def test_refetch_urls_hold_25_ids_at_most(lite):
    await lite.start()
    await lite.subscribe()
    lite.publish(*names(60))
    lite.publish("x", type="a type the preset doesn't know")
    assert await lite.news() == [*names(60), "x"]
    data = lite.subscriber.calls[0].data
    assert [len(link["ids"]) for link in data["refetch"]] == [25, 25, 10]
    assert data["lists"] == ["product", "a type the preset doesn't know"]


async def test_a_backlog_above_resync_above_is_one_resync(rig):
    await rig.start()
    await rig.subscribe(resync_above=3)
    rig.publish(*names(3) * 5)
    assert await rig.news() == names(3)
    rig.publish(*names(4))
    assert await rig.news() == ["backlog"]


async def test_max_per_second_spaces_attempts(lite):
    await lite.start()
    await lite.subscribe(max_batch=1, max_per_second=2)
    lite.publish("a", "b", "c")
    assert [await lite.news(after) for after in (0, 0.25, 0.25, 0.5)] == [["a"], [], ["b"], ["c"]]


async def test_heartbeats_carry_a_freshness_that_stands_still_while_polling_fails(lite):
    await lite.start()
    await lite.subscribe(heartbeat_seconds=60)
    assert await lite.news(after=59) == []
    assert await lite.news(after=1) == ["source.heartbeat"]
    last_good = lite.clock()
    lite.nektir.fail_next(10)
    assert await lite.news(after=60) == ["source.heartbeat"]
    assert seconds(lite.subscriber.calls[0].data["fresh_as_of"]) == last_good
    assert seconds((await lite.subscription())["fresh_as_of"]) == last_good


async def test_freshness_stops_where_a_subscriber_stopped_and_never_goes_back(rig):
    await rig.start()
    await rig.subscribe()
    await rig.news(after=1000)
    quiet_until, rig.subscriber.status = rig.clock(), 500
    for id in "abc":
        rig.publish(id)
        await rig.news(after=100)
        assert seconds((await rig.subscription())["fresh_as_of"]) == quiet_until
