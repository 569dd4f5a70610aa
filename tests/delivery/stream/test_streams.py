"""One subscription, and any number of readers that hold their own positions."""

import asyncio

import pytest
from sqlalchemy import event

from refetch.store.changes import outbox
from refetch.store.db.backup import back_up
from refetch.store.source import sources
from tests.support.rig import NEKTIR, NO_BASELINE, seconds

TWO_SOURCES = {"main": NEKTIR | NO_BASELINE, "other": NEKTIR | NO_BASELINE}


async def stream(rig, **fields):
    """Long enough after the start that there is nothing to repeat."""
    if not hasattr(rig, "relay"):
        await rig.start()
    rig.clock.advance(61)
    await rig.poll()
    return await rig.call("POST", "/v1/subscriptions", {"id": "sub", "target": "stream", **fields}, 201)


async def lose_history(rig):
    async with sources.edit(rig.database, "main") as (_, source):
        source.raise_gap("manual", rig.clock())


async def test_every_reader_gets_a_change_and_then_its_repeat(rig, connect):
    token = (await stream(rig))["token"]
    readers = [await connect(rig, key=token) for _ in range(3)]
    await rig.invalidate("1", "2")
    assert [await reader.news() for reader in readers] == [["1", "2"]] * 3
    assert await readers[0].is_quiet()
    rig.clock.advance(58)
    assert [await reader.news() for reader in readers] == [["1+", "2+"]] * 3


async def test_an_event_is_a_message_with_tags_and_a_heartbeat_says_how_fresh_it_is(lite, connect):
    await stream(lite, resource_types=["product"])
    reader = await connect(lite, opened=False)
    assert seconds((await reader.next())["data"]["fresh_as_of"]) == lite.clock()
    await lite.invalidate("left out", type="order")
    await lite.invalidate("a\nb")
    await lite.relay.source_cache.run_once()
    assert (await reader.next())["data"]["tags"] == ["main:product:id:a%0Ab", "main:list:product"]
    lite.clock.advance(0.5)
    await lite.poll()
    polled, claims = lite.clock(), []
    await lite.relay.source_cache.run_once()
    for _ in range(3):  # a heartbeat from before the poll may still be on its way
        lite.clock.advance(2)
        await lite.relay.source_cache.run_once()
        claims.append(seconds((await reader.next())["data"]["fresh_as_of"]))
    assert claims[-1] == max(claims) == polled


async def test_a_reader_that_comes_back_gets_what_it_missed_and_no_promise_before_that(rig, connect):
    await stream(rig, max_batch=2)
    last, left_at = await (await connect(rig)).close(), rig.clock()
    rig.clock.advance(5)
    rig.publish("a", "b", "c")
    await rig.poll()
    await rig.start(poll=False)

    reader = await connect(rig, last=last, opened=False)
    assert seconds((await reader.next())["data"]["fresh_as_of"]) == left_at
    assert (await reader.next())["data"]["fresh_as_of"] is None
    reader = await connect(rig, last=await reader.close())  # in the middle of its backlog
    assert await reader.news() == ["c"]
    reader = await connect(rig, last=await reader.close())
    rig.clock.advance(60)
    assert [await reader.news(), await reader.news()] == [["a+", "b+"], ["c+"]]


async def test_a_reader_is_told_what_its_replica_had_not_seen_yet_rather_than_to_resync(lite, connect):
    await stream(lite)
    reader, old = await connect(lite), lite.relay.source_cache.sources
    await lite.invalidate("1")
    await reader.news()
    last = await reader.close()
    lite.relay.source_cache.sources = old
    assert await (await connect(lite, last=last)).is_quiet()


async def test_what_was_announced_late_is_not_repeated(lite, connect):
    await stream(lite)
    last = await (await connect(lite)).close()
    await lite.invalidate("old")
    lite.clock.advance(100)
    await lite.invalidate("new")
    reader = await connect(lite, last=last)
    assert await reader.news() == ["old", "new"]
    lite.clock.advance(60)
    assert await reader.news() == ["new+"]


async def test_a_new_reader_gets_the_repeats_of_recent_changes_and_resyncs(rig, connect):
    await stream(rig)
    await rig.invalidate("old")
    rig.clock.advance(61)
    await rig.invalidate("recent")
    reader = await connect(rig)
    assert await reader.is_quiet()
    rig.clock.advance(58)
    assert await reader.news() == ["recent+"]

    await lose_history(rig)
    reader = await connect(rig)
    assert await reader.is_quiet()
    rig.clock.advance(58)
    assert await reader.news() == ["manual+"]


async def test_a_step_forward_does_not_hide_a_recent_change_from_a_new_reader(rig, connect):
    await stream(rig)
    await rig.invalidate("old")
    rig.clock.advance(61)
    await rig.invalidate("recent")
    rig.clock.step(7200)
    reader = await connect(rig)
    assert await reader.is_quiet()
    rig.clock.advance(60)
    assert await reader.news() == ["recent+"]


@pytest.mark.parametrize("step", [-5, 5])
async def test_nothing_from_after_a_jump_of_the_clock_is_sent_on_a_connection_from_before_it(lite, connect, step):
    await stream(lite)
    reader = await connect(lite)
    lite.clock.step(step)
    await lite.invalidate("a")
    await lite.relay.source_cache.run_once()
    await reader.ended()
    assert len(reader.frames) == 1


@pytest.mark.parametrize("restart", [False, True])
async def test_a_freshness_from_before_a_jump_back_is_not_claimed_when_the_clock_shows_it_again(lite, connect, restart):
    await stream(lite)
    last = await (await connect(lite)).close()
    lite.clock.advance(1)
    lite.publish("a")
    await lite.poll()
    lite.clock.step(-5)
    await (lite.start(poll=False) if restart else lite.relay.source_cache.run_once())
    lite.clock.advance(6)
    reader = await connect(lite, last=last, opened=False)
    heartbeat, change = await reader.next(), await reader.next()
    assert [event["data"]["fresh_as_of"] for event in (heartbeat, change)] == [None, None]
    assert change["data"]["resources"][0]["id"] == "a"

    await lite.poll()
    reader = await connect(lite, opened=False)
    assert seconds((await reader.next())["data"]["fresh_as_of"]) == lite.clock()


@pytest.mark.parametrize("fields", [{}, {"coalesce_seconds": 0.7}])
async def test_readers_that_came_at_different_times_come_to_share_their_bytes_and_write_nothing(
    lite, connect, fields, monkeypatch
):
    await stream(lite, **fields)
    readers = []
    for id in "123":
        readers.append(await connect(lite))
        await lite.invalidate(id)
        assert [await reader.news() for reader in readers] == [[id]] * len(readers)
        lite.clock.advance(1.1)
    await lite.invalidate("4")
    assert [await reader.news() for reader in readers] == [["4"]] * 3
    await lite.invalidate("5")
    commits = []
    event.listen(lite.database._writer.sync_engine, "commit", commits.append)
    monkeypatch.setattr(lite.database, "commit_directly", commits.append)
    assert lite.relay.streams.connected_readers()["sub"].readers == 3
    lite.clock.advance(1.1)
    assert [await reader.news() for reader in readers] == [["5"]] * 3
    assert readers[0].frames[-1] is readers[1].frames[-1] is readers[2].frames[-1]
    assert not commits


async def test_a_reader_that_stops_reading_holds_up_no_other_and_its_backlog_merges(lite, connect):
    await stream(lite)
    slow, quick = await connect(lite), await connect(lite)
    slow.room.clear()
    for id in "first", *"abababab":
        await lite.invalidate(id)
        assert await quick.news() == [id]
    slow.room.set()
    assert [await slow.news(), await slow.news()] == [["first"], ["a", "b"]]
    assert await slow.is_quiet()


async def test_a_reader_that_leaves_does_not_end_the_wait_of_others_and_the_last_leaves_nothing(lite, connect):
    await stream(lite)
    before = asyncio.all_tasks()
    leaving, staying = await connect(lite), await connect(lite)
    await leaving.close()
    await lite.invalidate("1")
    assert await staying.news() == ["1"]
    await staying.close()
    await asyncio.gather(*asyncio.all_tasks() - before, return_exceptions=True)
    assert lite.relay.streams.connected_readers() == {}


async def test_a_backlog_in_one_source_does_not_starve_another(lite, connect):
    await lite.start(sources=TWO_SOURCES)
    await stream(lite, max_batch=1)
    last = await (await connect(lite)).close()
    await lite.invalidate(*"abc")
    await lite.invalidate("z", source="other")
    reader = await connect(lite, last=last)
    assert [await reader.news() for _ in range(4)] == [["a"], ["z"], ["b"], ["c"]]


async def test_a_reader_waits_out_a_failing_query(lite, connect, monkeypatch):
    await stream(lite)
    reader, walk = await connect(lite), outbox.walk

    async def fail_once(*_):
        monkeypatch.setattr(outbox, "walk", walk)
        raise OSError("the database is down")

    monkeypatch.setattr(outbox, "walk", fail_once)
    await lite.invalidate("1")
    assert await reader.news() == ["1"]


async def first_reason(connect, rig, last):
    message = await (await connect(rig, last=last, opened=False)).next()
    return message["data"].get("reason")


async def test_a_damaged_position_gets_a_resync(lite, connect):
    await stream(lite)
    last = await (await connect(lite)).close()
    assert await first_reason(connect, lite, last) is None
    start, seq = last.rsplit(",", 2)[:2]
    endings = ["x", "-1", "9" * 5000, "99", f"{seq},99", f"{seq},0,nan", f"{seq},0,1e300", f"{seq},0,1,why"]
    endings += [f"{seq},,,,,,,99", f"{seq},,,,,,,{seq},99", f"{seq}{',1' * 20}"]
    for text in "7", "é;;", ";" * 60_000, last[1:], *(f"{start},{ending}" for ending in endings):
        assert await first_reason(connect, lite, text) == "unknown_position", text[:80]


async def test_a_position_from_a_subscription_that_was_made_again_gets_a_resync(lite, connect):
    await stream(lite)
    last = await (await connect(lite)).close()
    await lite.call("DELETE", "/v1/subscriptions/sub")
    await stream(lite)
    assert await first_reason(connect, lite, last) == "unknown_position"


async def test_a_position_from_another_database_gets_a_resync_though_its_numbers_fit(lite, connect, tmp_path):
    await lite.start()
    last = await (await connect(lite, path="/v1/stream")).close()
    lite.env["REFETCH_DATABASE_URL"] = f"sqlite:///{tmp_path}/other.db"
    lite.clock.advance(1)
    await lite.start()
    assert await (await connect(lite, path="/v1/stream", last=last, opened=False)).news() == ["unknown_position"]


async def test_a_pruned_position_and_one_from_before_a_gap_get_a_resync(rig, connect):
    await stream(rig)
    last = await (await connect(rig)).close()
    await rig.invalidate("1")
    rig.clock.advance(rig.relay.config.retention.outbox_seconds + 1)
    await rig.relay.prune()
    reader = await connect(rig, last=last, opened=False)
    assert (await reader.next())["data"]["reason"] == "retention"
    last = reader.last
    await lose_history(rig)
    assert await reader.news() == ["manual"]
    assert await first_reason(connect, rig, last) == "manual"


@pytest.mark.parametrize("polled", [False, True])
async def test_after_a_restore_a_position_gets_a_resync_though_its_number_is_used_again(
    lite, connect, tmp_path, polled
):
    await stream(lite)
    await back_up(lite.env["REFETCH_DATABASE_URL"], tmp_path / "copy.db")
    reader = await connect(lite)
    await lite.invalidate("lost", "too")
    await reader.news()
    last = await reader.close()
    lite.env["REFETCH_DATABASE_URL"] = f"sqlite:///{tmp_path}/copy.db"
    await lite.start(poll=polled)
    await lite.invalidate("a", "b", "c")
    assert await first_reason(connect, lite, last) == "restored"


async def test_only_a_wider_filter_costs_a_resync_and_a_reader_cut_off_between_two_is_owed_the_second(lite, connect):
    await lite.start(sources=TWO_SOURCES)
    await stream(lite, resource_types=["product", "order"])
    last = await (await connect(lite)).close()
    await lite.call("PATCH", "/v1/subscriptions/sub", {"resource_types": ["product"]})
    assert await first_reason(connect, lite, last) is None
    await lite.call("PATCH", "/v1/subscriptions/sub", {"resource_types": None})
    reader = await connect(lite, last=last, opened=False)
    assert (await reader.next())["data"] == {"source": "main", "reason": "subscription_changed", "tags": ["main"]}
    reader = await connect(lite, last=await reader.close(), opened=False)
    told = [await reader.next(), await reader.next()]
    assert [(one["type"], one["data"]["source"]) for one in told] == [
        ("source.heartbeat", "main"),
        ("source.resync", "other"),
    ]


@pytest.mark.parametrize(
    ("method", "action", "body", "then"),
    [
        ("PATCH", "", {"max_batch": 5}, 200),
        ("PATCH", "", {"target": "pull"}, 409),
        ("POST", "/pause", None, 409),
        ("POST", "/rotate-token", None, 401),
        ("DELETE", "", None, 401),
    ],
)
async def test_an_edit_ends_the_connection(lite, connect, method, action, body, then):
    token = (await stream(lite))["token"]
    reader = await connect(lite, key=token)
    await lite.call(method, f"/v1/subscriptions/sub{action}", body)
    await lite.relay.streams.run_once()
    await reader.ended()
    again = await connect(lite, key=token, opened=then == 200)
    await again.close()
    assert again.status == then


async def test_a_takeover_does_not_end_the_connection_and_stopping_does(lite, connect):
    await stream(lite)
    reader = await connect(lite)
    await lite.relay.balance()
    await lite.relay.streams.run_once()
    assert await reader.is_quiet()
    await lite.relay.stop()
    await reader.ended()
    assert (await lite.api.get("/v1/subscriptions/sub/stream")).status_code == 503


async def test_what_makes_no_sense_for_a_stream_is_refused_with_the_reason(lite):
    await stream(lite)
    for method, path, body, status, why in (
        ("POST", "/test", None, 409, "Connect to test it"),
        ("POST", "/replay", {"since": "2026-01-01T00:00:00Z"}, 409, "Last-Event-ID"),
        ("GET", "/next", None, 409, "is not pulled"),
        ("POST", "/ack", {"id": "x"}, 409, "is not pulled"),
        ("PATCH", "", {"baselines": True}, 422, "`baselines`"),
        ("PATCH", "", {"url": lite.subscriber.url}, 422, "`url`"),
    ):
        assert why in (await lite.call(method, f"/v1/subscriptions/sub{path}", body, status))["detail"]


async def health(rig):
    await rig.relay.heartbeat()
    status = await rig.call("GET", "/v1/status")
    trace = await rig.call("GET", "/v1/sources/main/trace?type=product&id=1")
    (row,), told = status["subscriptions"]["worst"], [one["status"] for one in trace["subscriptions"]]
    assert status["subscriptions"]["readers"] == row["readers"]
    return status["verdict"]["level"], row["readers"], row["pending"], *told


async def test_a_stream_is_judged_by_the_connected_reader_that_is_furthest_behind(rig, connect):
    await stream(rig, repeat_after_seconds=0)
    assert await health(rig) == ("idle", 0, 0)
    assert (await rig.subscription())["fresh_as_of"] is None
    slow, quick = await connect(rig), await connect(rig)
    slow.room.clear()
    for id in "123":
        rig.publish(id)
        rig.clock.advance(1)
        await rig.poll()
        await quick.news()
    assert await health(rig) == ("fresh", 2, 3, "pending")
    rig.clock.advance(60)
    await rig.poll()
    assert await health(rig) == ("behind", 2, 3, "pending")
    (reason,) = (await rig.call("GET", "/v1/status"))["verdict"]["reasons"]
    assert reason["text"].startswith("has a reader that is up to 63 s behind")

    await slow.close()
    assert await health(rig) == ("fresh", 1, 0, "streamed")
    await quick.close()
    assert await health(rig) == ("idle", 0, 0, "no_readers")


async def test_a_paused_stream_is_behind_once_changes_wait_and_its_readers_lose_nothing(lite, connect):
    await stream(lite)
    await lite.invalidate("before")
    last = await (await connect(lite)).close()
    await lite.act("pause")
    assert await health(lite) == ("idle", 0, 0)
    await lite.invalidate("1")
    await lite.act("pause")
    assert await health(lite) == ("behind", 0, 1, "pending")
    await lite.act("resume")
    assert await (await connect(lite, last=last)).news() == ["1"]


async def test_replicas_on_postgres_add_up_their_readers_and_take_each_others(postgres_url, rigs, connect):
    one = await rigs(postgres_url)
    await stream(one)
    other = await (await rigs(postgres_url, like=one)).start(poll=False)
    readers = [await connect(rig) for rig in (one, one, other)]
    await other.relay.heartbeat()
    assert await health(one) == ("fresh", 3, 0)
    assert 'refetch_stream_readers{subscription="_others"} 3.0' in (await other.api.get("/metrics")).text
    last = await readers[0].close()
    await one.invalidate("1")
    assert await (await connect(other, last=last)).news() == ["1"]
    await other.relay.stop()
    assert (await health(one))[1] == 1
