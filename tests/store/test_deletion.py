"""Deleting a source that has left the config."""

import asyncio

import httpx
import pytest
from sqlalchemy import func, insert, select

from refetch.api.routes import source_deletion
from refetch.store import deletion
from refetch.store.db import tables
from refetch.store.source import verification_tokens
from refetch.store.source.sources import LeaseLostError
from tests.support.reader import Reader
from tests.support.rig import LISTING, NEKTIR, NO_BASELINE

KEPT = {"kept": LISTING | NO_BASELINE}
BOTH = KEPT | {"doomed": NEKTIR | NO_BASELINE}
SAMPLES = {str: "x", int: 1, float: 1.0, bool: False, bytes: b"x", object: {}}
BY_SOURCE = [table for table in tables.metadata.sorted_tables if "source" in table.c]


async def delete(rig, query="", expect=204, name="doomed"):
    return await rig.call("DELETE", f"/v1/sources/{name}{query}", expect=expect)


async def mentions(rig, name="doomed"):
    """How many rows have the name in any column, by table."""
    counts = {}
    for table in tables.metadata.sorted_tables:
        if count := sum(name in repr(tuple(row)) for row in await rig.database.read(select(table))):
            counts[table.name] = count
    return counts


async def fill(rig, table, source, count):
    """Adds rows of arbitrary values, so that a new table needs no work here."""

    def value(column, number):
        sample = SAMPLES[column.type.python_type]
        if column.name == "source":
            return source
        if isinstance(sample, str):
            return f"{source}-{number}"
        return 1000 + number if column.primary_key else sample

    rows = [{column.name: value(column, n) for column in table.c if not column.nullable} for n in range(count)]
    async with rig.database.write() as connection:
        await connection.execute(insert(table), rows)


async def test_no_table_keeps_a_row_of_the_source_and_other_sources_keep_all_of_theirs(rig, monkeypatch):
    monkeypatch.setattr(deletion, "_BATCHES", dict.fromkeys(deletion._BATCHES, 2))
    rig.publish(1, 2)
    await rig.start(sources=KEPT | {"doomed": NEKTIR})
    await rig.import_baseline("doomed")
    await rig.subscribe("all")
    await rig.subscribe("named", sources=["doomed", "kept"], resource_ids=["7"])
    await rig.news(after=60)
    await verification_tokens.add(rig.database, "doomed", "token", rig.clock())
    assert {"interests", "parked_counts", "progress", "logins", "baselines"} <= (await mentions(rig)).keys()
    await rig.start(sources=KEPT)
    await rig.deliver()
    assert "doomed" in (await rig.api.get("/metrics")).text
    # The filter index has real rows already, which belong to a subscription.
    filled = [table for table in BY_SOURCE if table is not tables.interests]
    for table in filled:
        for source in "doomed", "doomed2":
            await fill(rig, table, source, 5)

    await delete(rig)

    others = {table.name: 5 for table in filled}
    assert await mentions(rig, "doomed2") == others
    assert await mentions(rig) == others | {"sources": 1, "subscriptions": 1}  # the tombstone, and one's settings
    assert (await rig.database.read(select(func.count()).select_from(tables.baseline_chunks))).scalar() == 0
    assert "doomed" not in (await rig.api.get("/metrics")).text
    await rig.call("GET", "/v1/sources/doomed", expect=404)
    await rig.call("POST", "/v1/sources/doomed/resync", expect=404)
    await delete(rig, expect=404)
    await rig.deliver()
    assert list(rig.relay.dispatcher.workers) == ["named"]  # "all" is parked
    assert (await rig.subscription("named"))["sources"] == ["doomed", "kept"]
    await rig.invalidate("7", source="kept")
    assert await rig.news() == ["7", "7"]


async def test_a_refusal_says_what_to_do_and_deletes_nothing(lite):
    await lite.start(sources=BOTH)
    await lite.subscribe("slow")
    await lite.subscribe("filtered", resource_ids=["other"])
    for id in "slow", "filtered":
        await lite.act("pause", id=id)
    await lite.invalidate("1", source="doomed")
    assert "Remove it from the config file" in (await delete(lite, "?force=true", 409))["detail"]
    await lite.start(sources=KEPT)
    assert "Did you mean `doomed`?" in (await delete(lite, name="domed", expect=404))["detail"]
    assert "left the config: doomed." in (await delete(lite, name="zzz", expect=404))["detail"]
    assert "these subscriptions: slow. " in (await delete(lite, expect=409))["detail"]
    await lite.act("resume", id="slow")
    assert await lite.news() == ["1"]
    await delete(lite)


async def test_a_change_that_comes_in_just_before_a_deletion_stops_it(lite, monkeypatch):
    await lite.start(sources=BOTH)
    await lite.subscribe()
    await lite.start(sources=KEPT)
    begin = deletion.begin

    async def begin_after_a_change(*arguments):
        await lite.invalidate("late", source="doomed")
        await begin(*arguments)

    monkeypatch.setattr(deletion, "begin", begin_after_a_change)
    assert "has just come in" in (await delete(lite, expect=409))["detail"]
    assert await lite.news() == ["late"]


@pytest.mark.slow
async def test_force_discards_its_stored_messages_and_no_change_of_another_source(rig):
    await rig.start(sources=BOTH)
    await rig.subscribe(max_in_flight=4)
    rig.subscriber.status = 500
    await rig.invalidate("lost", source="doomed")
    await rig.invalidate("wanted", source="kept")
    await rig.deliver()
    await rig.start(sources=KEPT)
    await delete(rig, "?force=true")
    assert await mentions(rig) == {"sources": 1}
    rig.subscriber.status = 204
    assert await rig.news() == ["wanted"]
    assert (await rig.subscription())["state"] == "active"


@pytest.mark.parametrize("changes", [1, 9])
async def test_all_who_knew_the_old_source_get_a_resync_from_a_new_one_of_that_name(lite, changes):
    await lite.start(sources=BOTH)
    await lite.subscribe("pushed")
    await lite.subscribe("stale", sources=["doomed"])
    await lite.subscribe("sub", target="stream", url=None, secret=None, repeat_after_seconds=0)
    reader = Reader(lite)
    await reader.next()
    await lite.invalidate(*"abcde", source="doomed")
    await reader.news()
    last = await reader.close()
    await lite.news(after=60)
    old = (await lite.database.read(select(tables.progress).filter_by(subscription_id="stale"))).one()
    await lite.start(sources=KEPT)
    await delete(lite)
    async with lite.database.write() as connection:  # as a worker might that has not heard of the deletion
        stale = tables.progress.update().filter_by(subscription_id="stale")
        await connection.execute(stale.values(positions=old.positions))
    await lite.act("pause", id="stale")
    await lite.act("resume", id="stale")
    await lite.deliver()

    await lite.start(sources=BOTH)
    new = [f"new{number}" for number in range(changes)]
    await lite.invalidate(*new, source="doomed")
    assert await lite.news() == ["source_started", *new] * 2
    reader = Reader(lite, last=last)
    assert await reader.news() in (["source_started"], ["unknown_position"])
    await reader.close()


@pytest.mark.slow
async def test_a_deletion_that_was_cut_short_is_finished_before_the_name_is_used_again(rig, monkeypatch):
    monkeypatch.setattr(source_deletion, "_WAIT_SECONDS", 0)
    monkeypatch.setitem(deletion._BATCHES, tables.outbox, 2)
    await rig.start(sources=BOTH)
    await rig.subscribe()
    await rig.invalidate(*"abcdefg", source="doomed")
    await rig.start(sources=KEPT)
    for left in 5, 3:
        assert await delete(rig, "?force=true", 202) == {"name": "doomed"}
        assert (await mentions(rig))["outbox"] == left

    await rig.start(sources=BOTH)
    await rig.call("GET", "/v1/sources/doomed", expect=404)
    rig.clock.advance(40 * 86400)  # so that the pruner meets the rows that are left
    await rig.relay.prune()
    await rig.relay.finish_deletions()
    assert "outbox" not in await mentions(rig)
    await rig.relay.balance()
    assert await rig.news() == ["source_started"]


@pytest.mark.slow
async def test_a_slow_replica_removes_no_row_of_the_new_source(rig, monkeypatch):
    monkeypatch.setitem(deletion._BATCHES, tables.outbox, 1)
    await rig.start(sources=BOTH)
    await rig.invalidate("a", "b", source="doomed")
    await rig.start(sources=KEPT)
    await deletion.begin(rig.database, "doomed")
    fence = await deletion._fence_of_deletion(rig.database, "doomed")
    await delete(rig)
    await rig.start(sources=BOTH)
    await rig.invalidate("c", source="doomed")

    async def as_read_before(*_):
        return fence

    monkeypatch.setattr(deletion, "_fence_of_deletion", as_read_before)
    assert await deletion.carry_on(rig.database, "doomed", 60)
    assert (await mentions(rig))["outbox"] == 1


async def test_a_replica_whose_config_has_it_blocks_the_deletion_or_else_adds_it_again(postgres_url, rigs):
    old = await (await rigs(postgres_url)).start(sources=BOTH)
    await old.subscribe()
    new = await (await rigs(postgres_url, like=old)).start(sources=KEPT, poll=False)
    assert "1 of 2 replicas" in (await delete(new, expect=409))["detail"]
    poller = old.relay.owned_sources.workers["doomed"].poller
    async with new.database.write() as connection:  # as if it were frozen, or had yet to write its first heartbeat
        await connection.execute(tables.replicas.delete().filter_by(id=old.database.replica))
    await delete(new)

    old.publish(1)
    with pytest.raises(LeaseLostError):
        await poller.run_once()
    await old.relay.heartbeat()
    await old.relay.source_cache.run_once()
    assert list(old.relay.source_cache.sources) == ["kept"]
    await old.relay.finish_deletions()
    await old.relay.balance()
    await old.poll()
    await asyncio.gather(old.deliver(), new.deliver())
    assert old.subscriber.take_reasons() == ["source_started"]


async def test_a_refresh_token_is_removed_with_the_last_source_that_uses_it(lite):
    oauth = {"token_url": "https://login.test/token", "client_id_env": "ID", "refresh_token_env": "REFRESH"}
    source = {"kind": "token", "url": "https://feed.test/events", "oauth": oauth}
    lite.env |= {"ID": "client-id", "REFRESH": "refresh-0"}
    lite.mock.post(oauth["token_url"]).return_value = httpx.Response(200, json={"access_token": "access"})
    lite.mock.get(source["url"]).return_value = httpx.Response(200, json={"data": [], "checkpoint": "c"})
    await lite.start(sources={"one": source, "two": source})
    await lite.start(sources=KEPT)
    for name, left in ("one", 1), ("two", 0):
        await delete(lite, name=name)
        assert len((await lite.database.read(select(tables.logins))).all()) == left


async def test_a_backlog_leaves_out_the_changes_of_a_deleted_source_of_the_same_name(lite):
    await lite.start(sources=BOTH)
    await lite.subscribe()
    await lite.invalidate(*"abcdefg", source="doomed")
    await lite.news(after=60)
    await lite.act("pause")
    await lite.start(sources=KEPT)
    await delete(lite)
    await lite.start(sources=BOTH)
    await lite.invalidate("new", source="doomed")
    metrics = (await lite.api.get("/metrics")).text
    assert 'refetch_subscription_backlog_changes{subscription="_others"} 2.0' in metrics  # a resync and a change
