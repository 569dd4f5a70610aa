import asyncio

import pytest
from sqlalchemy import delete, select, update

from refetch.config.file import parse_config
from refetch.store.cluster import leases
from refetch.store.db import tables
from refetch.store.source.sources import LeaseLostError
from tests.support.process import eventually
from tests.support.rig import NEKTIR, NO_BASELINE

SOURCES = dict.fromkeys(("main", "b", "c"), NEKTIR | NO_BASELINE)


@pytest.fixture
async def replicas(postgres_url, rigs):
    """Starts another replica with each call."""
    started = []

    async def start(**document):
        started.append(await rigs(postgres_url, like=started[0] if started else None))
        return await started[-1].start(**document, poll=len(started) == 1)

    return start


async def balance(*rigs):
    for _ in range(3):
        for rig in rigs:
            await rig.relay.heartbeat()
            await rig.relay.balance()
    return sorted((len(rig.relay.owned_sources.workers), len(rig.relay.dispatcher.workers)) for rig in rigs)


async def test_work_is_shared_evenly_as_replicas_come_and_go(replicas):
    first = await replicas(sources=SOURCES)
    for number in range(10):
        await first.subscribe(f"s{number}")
    second, third = await replicas(sources=SOURCES), await replicas(sources=SOURCES)
    assert await balance(first, second, third) == [(1, 3), (1, 3), (1, 4)]
    await first.stop()
    assert await balance(second, third) == [(1, 5), (2, 5)]


async def fences(rig):
    return dict((await rig.database.read(select(*tables.sources.c["name", "fence"]))).all())


async def moved_since(rig, before):
    after = await fences(rig)
    return sum(after[name] != fence for name, fence in before.items())


async def test_only_the_leases_that_must_move_do(replicas):
    six = dict.fromkeys("bcdefg", NEKTIR | NO_BASELINE)
    pair = [await replicas(sources=six), await replicas(sources=six)]
    await balance(*pair)
    before = await fences(pair[0])
    for sources in {"a": NEKTIR | NO_BASELINE} | six, six:
        for rig in pair:  # one at a time, as in a rolling deploy
            rig.relay.read_files = lambda rig=rig, sources=sources: (
                rig.relay.settings,
                parse_config({"sources": sources}),
            )
            await rig.relay.reload()
            assert sum(count for count, _ in await balance(*pair)) in (6, 7)
    assert await moved_since(pair[0], before) == 0
    third = await replicas(sources=six)
    assert await balance(*pair, third) == [(2, 0)] * 3
    assert await moved_since(third, before) == 2


async def test_moves_that_were_worked_out_before_another_replica_acted_are_not_made(replicas, monkeypatch):
    first, second = await replicas(sources=SOURCES), await replicas(sources=SOURCES)
    async with first.database.write() as connection:
        await connection.execute(update(tables.sources).values(owner=first.database.replica, fence=1))
    before, move = await fences(first), leases._move

    async def move_late(database, moves, *read):
        monkeypatch.setattr(leases, "_move", move)
        await second.relay.balance()
        others = [name for name, fence in (await fences(first)).items() if fence == 1]
        return await move(database, [(others[0], second.database.replica)], *read)

    monkeypatch.setattr(leases, "_move", move_late)
    await first.relay.balance()
    assert await balance(first, second) == [(1, 0), (2, 0)]
    assert await moved_since(first, before) == 1


async def test_a_replica_that_stalled_past_its_lease_has_its_writes_refused(replicas):
    stalled = await replicas()
    await stalled.subscribe()
    await stalled.deliver()
    new, worker = await replicas(), stalled.relay.dispatcher.workers["sub"]

    async def lose_the_lease(_):
        stalled.nektir.hook = None
        async with new.database.write() as connection:  # as if expired, but with its connections intact
            await connection.execute(delete(tables.replicas).where(tables.replicas.c.id == stalled.database.replica))
        await balance(new)

    stalled.publish("a")
    stalled.nektir.hook = lose_the_lease
    with pytest.raises(LeaseLostError):
        await stalled.poll()
    assert (await new.source())["events_read"] == 0

    await new.poll()
    await stalled.relay.source_cache.run_once()
    await worker.run_once()
    assert stalled.subscriber.calls == []
    await new.deliver()
    assert stalled.subscriber.take_ids() == ["a"]


async def test_a_replica_frozen_inside_a_transaction_does_not_block_the_takeover(replicas):
    frozen, holding = await replicas(), asyncio.Event()
    new = await replicas()

    async def hold_the_row():
        async with frozen.database.write() as connection:
            await connection.execute(select(tables.sources).with_for_update())
            holding.set()
            await asyncio.sleep(60)

    task = asyncio.create_task(hold_the_row())
    await holding.wait()
    async with new.database.write() as connection:
        silent = tables.replicas.c.id == frozen.database.replica
        await connection.execute(update(tables.replicas).where(silent).values(seen_at=0))

    async def holds_it():
        return await balance(new) == [(1, 0)]

    await eventually(holds_it)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


async def test_a_rolling_change_of_config_is_one_resync(replicas):
    old = await replicas()
    await old.subscribe()
    new = await replicas(source=NEKTIR | NO_BASELINE | {"params": {"resource_type": "store"}})
    for _ in range(3):
        await balance(old, new)
        for replica in old, new:
            replica.clock.advance(100)
            await replica.poll()
            await replica.deliver()
    assert (list(old.relay.owned_sources.workers), list(new.relay.owned_sources.workers)) == ([], ["main"])
    assert old.subscriber.take_reasons() == ["source_changed"]


async def test_an_abandoned_change_of_config_leaves_no_source_silently_unpolled(replicas):
    old = await replicas(sources=SOURCES)
    new = await replicas(sources={"main": NEKTIR | NO_BASELINE | {"params": {"resource_type": "store"}}})
    await balance(old, new)
    await new.stop()
    await balance(old)
    listed = (await old.call("GET", "/v1/sources"))["data"]
    assert {source["name"]: source["state"] for source in listed} == {"b": "ok", "c": "ok", "main": "failing"}
    assert list(old.relay.owned_sources.workers) == ["b", "c"]


async def test_a_change_through_any_replica_takes_effect_on_the_holder(replicas):
    first, second = await replicas(), await replicas()
    for id in "xy":
        await first.subscribe(id)
    await balance(first, second)
    first.relay.start(), second.relay.start()

    def have_all(*ids):
        async def check():
            return sorted(id for call in first.subscriber.calls for id in call.ids) == sorted(ids)

        return eventually(check)

    for id in "xy":
        await second.act("pause", id=id)
    await second.invalidate("a")
    for id in "xy":
        await first.act("resume", id=id)
    await have_all("a", "a")
