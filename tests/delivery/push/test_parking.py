"""An idle subscription costs nothing, and misses nothing."""

import asyncio
import random

import pytest
from sqlalchemy import select, update

from refetch.core.source.changes import Change
from refetch.core.subscription import parking as rules
from refetch.core.subscription.spec import Filter, Spec
from refetch.core.times import rfc3339
from refetch.store.changes import ingest
from refetch.store.db import tables
from refetch.store.db.tables import interests, progress
from refetch.store.source import sources
from refetch.store.subscription import parking
from tests.support.rig import NEKTIR, NO_BASELINE, seconds
from tests.support.subscriber import SECRET

SOURCE = NEKTIR | NO_BASELINE


async def parked(rig):
    query = select(progress.c.subscription_id).where(progress.c.parked_until.is_not(None))
    return set((await rig.database.read(query)).scalars())


async def rows(rig):
    return (await rig.database.read(select(progress).order_by(progress.c.subscription_id))).all()


async def park_all(rig):
    rig.clock.advance(rules.IDLE_SECONDS)
    await rig.deliver()
    assert not rig.relay.dispatcher.workers
    rig.subscriber.take()


async def test_a_change_wakes_and_writes_only_those_it_concerns(rig):
    await rig.start()
    for id in "abc":
        await rig.subscribe(id, resource_ids=[id])
    await park_all(rig)
    before = await rows(rig)
    rig.publish("b", "nobody's")
    assert await rig.news(after=1) == ["b"]
    assert [was == now for was, now in zip(before, await rows(rig), strict=True)] == [True, False, True]
    assert list(rig.relay.dispatcher.workers) == ["b"]


async def test_it_is_parked_as_soon_as_a_change_passes_it_by(lite):
    await lite.start()
    await lite.subscribe(resource_ids=["a"])
    lite.publish("a")
    assert (await lite.news(after=1), await parked(lite)) == (["a"], set())
    lite.publish("b")
    assert (await lite.news(after=1), await parked(lite)) == ([], {"sub"})


async def test_on_a_busy_feed_it_is_parked_behind_the_head_unless_something_there_concerns_it(rig):
    await rig.start()
    for id in "ab":
        await rig.subscribe(id, resource_ids=[id])
    await rig.deliver()
    dispatcher = rig.relay.dispatcher
    dispatcher.running = True

    async def change(id):
        rig.clock.advance(1)
        await rig.invalidate(id)
        await rig.relay.source_cache.run_once()
        await asyncio.gather(*dispatcher._tasks.values())

    await change("nobody's")
    before = await rows(rig)
    await change("b")
    assert await rows(rig) == before
    await rig.relay.owned_subscriptions.park_candidates()
    await asyncio.gather(*dispatcher._tasks.values())
    assert (await parked(rig), [call.ids for call in rig.subscriber.calls]) == ({"a"}, [["b"]])


@pytest.mark.parametrize("pruned", [False, True])
async def test_it_is_not_parked_behind_rows_that_are_pruned_as_they_are_looked_up(lite, monkeypatch, pruned):
    await lite.start()
    await lite.subscribe(resource_ids=["a"], sources=["main"])
    await lite.deliver()
    stored, look = lite.relay.dispatcher.workers["sub"].stored, parking.filter_index.concerned
    await lite.invalidate("b")

    async def prune_and_look(connection, *place, parked):
        if pruned:
            await connection.execute(update(tables.sources).values(pruned_seq=tables.sources.c.head))
        return await look(connection, *place, parked=parked)

    monkeypatch.setattr(parking.filter_index, "concerned", prune_and_look)
    idle = parking.Idle(stored.subscription, stored.progress)
    assert await parking.park(lite.database, [idle], lite.clock()) == ([] if pruned else ["sub"])


@pytest.mark.slow
async def test_the_index_unparks_just_whom_the_filter_passes(rig):
    await rig.start(sources={"main": SOURCE, "other": SOURCE})
    draw, specs = random.Random(1), {}
    for number in range(24):
        lists = {"sources": ["main", "other"], "resource_types": ["x", "y"]}
        lists[draw.choice(["resource_ids", "resource_keys"])] = [*"1234"]
        specs[f"s{number}"] = {name: draw.sample(values, 1) for name, values in lists.items() if draw.random() < 0.7}
        await rig.subscribe(f"s{number}", **specs[f"s{number}"])
    keys, sizes = {}, set()
    for _ in range(16):
        await park_all(rig)
        source, type, id = draw.choice(["main", "other"]), draw.choice("xy"), draw.choice("12")
        await rig.invalidate(id, type=type, source=source, key=(key := draw.choice([*"123", None])))
        had = keys.setdefault((source, type, id), [])
        had += [key] if key else []
        former = "another" if len(set(had)) > 1 else None
        passes = {
            name
            for name, spec in ((name, Spec(**fields)) for name, fields in specs.items())
            if spec.follows(source) and Filter.of(spec).passes(type, id, had[-1] if had else None, former)
        }
        assert specs.keys() - await parked(rig) == passes
        sizes.add(len(passes))
        await rig.deliver()
    assert len(sizes) > 3


def test_long_filters_are_not_multiplied():
    spec = Spec(sources=[*"abc"], resource_types=[*"xyz"], resource_ids=[*map(str, range(10_000))])
    assert rules.filter_entries(spec) == {("id", id, rules.ANY, rules.ANY) for id in spec.resource_ids}


async def test_it_is_shown_as_fresh_as_its_source(rig):
    await rig.start()
    rig.env["SECRET"] = SECRET
    declared = {"url": rig.subscriber.url, "resource_ids": ["a"], "secret_env": "SECRET"}
    await rig.start(subscriptions={"declared": declared})
    await rig.subscribe(resource_ids=["a"])
    await rig.subscribe("two", resource_ids=["a"], sources=["main"])
    rig.publish("a")
    await rig.news(after=1)
    await park_all(rig)
    for id in "bcd":
        rig.publish(id)
        await rig.news(after=100)
    fresh = (await rig.source())["fresh_as_of"]
    status = await rig.call("GET", "/v1/status?worst=2")
    summary = status["subscriptions"]
    assert status["verdict"]["level"] == "fresh"
    assert (summary["total"], summary["active"], summary["delivered"]) == (3, 3, 3)
    assert [one["id"] for one in summary["worst"]] == ["declared", "sub"]
    listed = (await rig.call("GET", "/v1/subscriptions"))["data"]
    for one in await rig.subscription(), *summary["worst"], *listed:
        assert (one["fresh_as_of"], one["pending"], one["lateness"]) == (fresh, 0, 0)
    metrics = (await rig.api.get("/metrics")).text
    assert 'refetch_subscriptions{state="active",subscription="_others"} 2.0' in metrics
    assert 'refetch_subscription_backlog_changes{subscription="declared"} 0.0' in metrics
    assert (await rig.call("GET", "/v1/sources/main/trace?type=product&id=a"))["counts"]["told"] == 3

    await rig.call("DELETE", "/v1/subscriptions/two")
    await rig.act("pause")
    summary = (await rig.call("GET", "/v1/status"))["subscriptions"]
    assert (summary["total"], summary["active"], summary["delivered"]) == (2, 1, 2)
    assert set((await rig.database.read(select(interests.c.subscription_id))).scalars()) == {"declared"}


async def test_freshness_stops_at_a_change_that_concerns_it(rig):
    await rig.start()
    await rig.subscribe(resource_ids=["a"])
    await park_all(rig)
    rig.publish("b")
    await rig.news(after=10)
    before = (await rig.source())["fresh_as_of"]
    for id in "ac":
        rig.clock.advance(10)
        rig.publish(id)
        await rig.poll()
    shown = await rig.subscription()
    assert (shown["fresh_as_of"], shown["pending"]) == (before, 1)


async def test_pruning_what_passed_it_by_causes_no_resync(rig):
    await rig.start(retention={"outbox_seconds": 100})
    await rig.subscribe(resource_ids=["a"], tags=True)
    await park_all(rig)
    await rig.invalidate("b")
    rig.clock.advance(200)
    await rig.relay.prune()
    assert (await sources.get(rig.database, "main")).pruned.seq
    rig.publish("a")
    assert [await rig.news(after=wait) for wait in (1, 61, 61)] == [["a"], ["a"], []]


async def test_a_gap_unparks_its_followers_though_changes_follow_it_in_one_commit(rig):
    await rig.start(sources={"main": SOURCE, "ma_n": SOURCE})
    await rig.subscribe(resource_ids=["a"], sources=["main"])
    await rig.subscribe("apart", sources=["ma_n"])
    await park_all(rig)
    async with sources.edit(rig.database, "main") as (connection, source):
        source.raise_gap("manual", rig.clock())
        await ingest.append(rig.database, connection, source, [Change("product", "a")], 0, from_upstream=True)
    assert await parked(rig) == {"apart"}
    assert await rig.news() == ["manual"]


async def test_a_new_source_unparks_those_that_follow_all(rig):
    await rig.start()
    await rig.subscribe(resource_ids=["a"])
    await park_all(rig)
    await rig.start(sources={"main": SOURCE, "new": SOURCE})
    assert await rig.news() == ["source_started"]


async def test_a_source_that_leaves_the_config_strands_its_parked_followers(rig):
    await rig.start(sources={"main": SOURCE, "old": SOURCE})
    await rig.subscribe(sources=["old"])
    await park_all(rig)
    await rig.start(sources={"main": SOURCE})
    await rig.news(after=60)
    reasons = (await rig.call("GET", "/v1/status"))["verdict"]["reasons"]
    assert [(one["name"], one["trouble"]) for one in reasons] == [("sub", "no_source")]


async def test_an_edit_or_a_replay_starts_from_the_present(rig):
    await rig.start()
    await rig.subscribe(resource_ids=["a", "b"])
    await park_all(rig)
    await rig.call("PATCH", "/v1/subscriptions/sub", {"resource_ids": ["c"]})
    assert await rig.news() == ["subscription_changed"]
    await park_all(rig)
    since = rfc3339(rig.clock())
    rig.publish("a", "c")
    assert await rig.news(after=1) == ["c"]
    await park_all(rig)
    await rig.act("replay", {"since": since})
    assert await rig.news() == ["c"]


@pytest.mark.parametrize("step", [0, -86400])
async def test_heartbeats_go_on_after_a_restart(rig, step):
    await rig.start()
    await rig.subscribe(resource_ids=["a"], heartbeat_seconds=100)
    await park_all(rig)
    rig.publish("b")
    rig.clock.step(step)
    await rig.start(poll=False)
    assert await rig.news(after=71) == ["source.heartbeat"]
    assert seconds(rig.subscriber.calls[0].data["fresh_as_of"]) == pytest.approx(rig.clock(), abs=0.01)


async def test_it_waits_for_its_repeat_parked_and_a_busy_feed_does_not_keep_it_awake(rig):
    await rig.start()
    await rig.subscribe(resource_ids=["a"], repeat_after_seconds=60, max_batch=1)
    rig.publish("a")
    assert await rig.news(after=1) == ["a"]
    heard, awake = [], 0
    for round in range(14):
        rig.clock.advance(10)
        await rig.invalidate(*(f"{round}-{number}" for number in range(30)))
        awake += not await parked(rig)
        heard += [(round, id) for id in await rig.news()]
    assert heard == [(5, "a")]
    assert awake == 2  # once after each of its two callbacks


async def test_its_rate_limit_outlasts_the_idle_time(lite):
    await lite.start()
    await lite.subscribe(max_per_second=0.01)
    lite.publish("a")
    assert [await lite.news(after=wait) for wait in (1, 50)] == [["a"], []]
    lite.publish("b")
    assert [await lite.news(after=wait) for wait in (1, 50)] == [[], ["b"]]


async def test_a_change_that_its_worker_has_not_seen_keeps_it_from_being_parked(rig):
    await rig.start()
    await rig.subscribe()
    await rig.deliver()
    rig.clock.advance(rules.IDLE_SECONDS)
    await rig.invalidate("a")
    await rig.relay.owned_subscriptions.park()
    assert (await parked(rig), await rig.news()) == (set(), ["a"])


async def test_parking_waits_for_a_change_that_has_looked_and_not_committed(rigs, postgres_url, monkeypatch):
    rig = await (await rigs(postgres_url)).start()
    await rig.subscribe()
    await rig.deliver()
    rig.clock.advance(rules.IDLE_SECONDS)
    look, attempts = parking.unpark_concerned, []

    async def look_and_linger(*arguments):
        found = await look(*arguments)
        attempts.append(asyncio.create_task(rig.relay.owned_subscriptions.park()))
        await asyncio.wait(attempts, timeout=0.3)
        return found

    monkeypatch.setattr(parking, "unpark_concerned", look_and_linger)
    await rig.invalidate("a")
    await attempts[0]
    assert (await parked(rig), await rig.news()) == (set(), ["a"])


async def test_a_wide_change_is_shared_out_and_no_callback_in_flight_is_moved(rigs, postgres_url, monkeypatch):
    monkeypatch.setattr(parking, "BATCH", 3)
    first = await (await rigs(postgres_url)).start()
    for id in "abcd":
        await first.subscribe(id)
    await park_all(first)
    second = await (await rigs(postgres_url, like=first)).start()
    await first.invalidate("x")
    await first.relay.owned_subscriptions.adopt()
    await first.relay.source_cache.run_once()
    for worker in first.relay.dispatcher.workers.values():
        await worker._prepare()  # which commits its message

    async def shares():
        for rig in first, second:
            await rig.relay.owned_subscriptions.balance()
        return [len(rig.relay.dispatcher.workers) for rig in (first, second)]

    assert await shares() == [3, 1]
    first.clock.advance(21)
    assert await shares() == [2, 2]


async def test_the_replica_that_stores_the_change_delivers_it_without_a_look_at_the_leases(rigs, postgres_url):
    first = await (await rigs(postgres_url)).start()
    await first.subscribe()
    await park_all(first)
    second = await (await rigs(postgres_url, like=first)).start()
    await second.invalidate("a")
    assert second.relay.owned_subscriptions.unparked.is_set()
    await second.relay.owned_subscriptions.adopt()
    await second.relay.source_cache.run_once()
    await second.relay.dispatcher.workers["sub"].run_once()
    assert [call.ids for call in first.subscriber.calls] == [["a"]]
