"""Several messages in flight at once."""

import asyncio
from contextlib import asynccontextmanager, suppress
from unittest.mock import AsyncMock

import pytest
from aiohttp import web

from refetch.core.subscription.progress import Attempt
from refetch.delivery.push.sender import Sender
from refetch.net.slots import SLOW_SECONDS
from refetch.store.subscription import subscriptions
from tests.support.process import eventually
from tests.support.rig import NEKTIR, NO_BASELINE


class Held:
    """A subscriber that answers a message only when it is told to. A message goes by the ids that it names."""

    def __init__(self, rig):
        self.open, self.most_open, self.heard, self._rig = {}, 0, [], rig
        rig.subscriber.hook = self._receive

    async def _receive(self, call, _):
        purged = [tag.rpartition(":")[2] for tag in call.headers.get("Surrogate-Key", "").split() if ":id:" in tag]
        name = "".join(purged or call.ids or [call.type])
        while name in self.open:
            name += "'"
        self.heard.append(name)
        self.open[name] = answer = asyncio.get_running_loop().create_future()
        self.most_open = max(self.most_open, len(self.open))
        return await answer

    def answer(self, *names, response=204):
        for name in names:
            self.open.pop(name).set_result(response)

    async def expect(self, *names):
        """Waits until just these are unanswered, and then a moment more, in case others follow."""

        async def are_open():
            return self.open.keys() == set(names)

        with suppress(TimeoutError):
            await eventually(are_open, 5, every=0.003)
        await asyncio.sleep(0.04)
        assert self.open.keys() == set(names)

    async def wake_worker(self):
        await self._rig.relay.source_cache.run_once()
        self._rig.relay.dispatcher.workers["sub"].wake()

    @asynccontextmanager
    async def delivering(self):
        """The block must answer all that can be sent."""
        delivery = asyncio.create_task(self._rig.deliver())
        try:
            yield
            await asyncio.wait_for(delivery, 5)
        finally:
            delivery.cancel()
            self.open.clear()


async def held(rig, ids, **fields):
    await rig.start()
    await rig.subscribe(**{"max_batch": 1, "max_in_flight": 3} | fields)
    await rig.invalidate(*ids)
    return Held(rig)


async def stored(rig):
    return (await subscriptions.get(rig.database, "sub")).progress


@pytest.mark.parametrize(
    ("fields", "shown"),
    [({}, 1), ({"target": "surrogate-keys"}, 8), ({"max_in_flight": 64}, 64), ({"target": "pull"}, None)],
)
async def test_replies_show_the_value_in_force(lite, fields, shown):
    await lite.start()
    assert (await lite.subscribe(**fields))["max_in_flight"] == shown


@pytest.mark.parametrize(("target", "value"), [("pull", 1), ("stream", 2), ("webhook", 0), ("webhook", 65)])
async def test_it_is_refused_where_it_cannot_apply(lite, target, value):
    await lite.start()
    body = {"target": target, "max_in_flight": value} | ({"url": lite.subscriber.url} if target == "webhook" else {})
    assert "max_in_flight" in (await lite.call("POST", "/v1/subscriptions", body, 422))["detail"]


async def test_callbacks_go_one_at_a_time_by_default(lite):
    subscriber = await held(lite, "abc", max_in_flight=None)
    async with subscriber.delivering():
        for name in "abc":
            await subscriber.expect(name)
            subscriber.answer(name)


async def test_any_answer_frees_a_place_but_freshness_and_the_position_wait_for_all(rig):
    subscriber = await held(rig, "abcde")
    async with subscriber.delivering():
        await subscriber.expect("a", "b", "c")
        assert {message.key for message in (await stored(rig)).window} >= {call.key for call in rig.subscriber.calls}
        subscriber.answer("b", "c")
        await subscriber.expect("a", "d")
        subscriber.answer("d")
        await subscriber.expect("a")
        assert (await rig.subscription())["pending"] == 5
        subscriber.answer("a")
        await subscriber.expect("e")
        assert (await rig.subscription())["pending"] == 1
        subscriber.answer("e")
    assert [call.data["fresh_as_of"] is not None for call in rig.subscriber.calls] == [False] * 4 + [True]
    assert len((await rig.call("GET", "/v1/subscriptions/sub/deliveries"))["data"]) == 5


async def test_sending_stays_within_reach_of_the_oldest_unanswered_message(lite):
    subscriber = await held(lite, [f"r{number}" for number in range(40)], max_in_flight=2)
    holding = lite.subscriber.hook

    async def hold_the_first(call, request):
        return await holding(call, request) if call.ids == ["r0"] else 204

    async def has_filled_the_window():
        return len(lite.subscriber.calls) >= 24

    lite.subscriber.hook = hold_the_first
    async with subscriber.delivering():
        await eventually(has_filled_the_window, every=0.01)
        await subscriber.expect("r0")
        assert len(lite.subscriber.calls) == 24
        subscriber.answer("r0")
    assert len(lite.subscriber.calls) == 40


async def test_a_restart_sends_again_just_what_was_unanswered_with_the_same_keys(rig):
    subscriber = await held(rig, "abcd")
    delivery = asyncio.create_task(rig.deliver())
    await subscriber.expect("a", "b", "c")
    subscriber.answer("b")

    async def is_saved():
        return (await stored(rig)).delivered == 1

    await eventually(is_saved, every=0.01)
    delivery.cancel()
    await asyncio.wait([delivery])
    keys = {call.ids[0]: call.key for call in rig.subscriber.take()}
    rig.subscriber.hook = None
    await rig.start()
    await rig.deliver()
    again = {call.ids[0]: call.key for call in rig.subscriber.calls}
    assert (sorted(again), again["a"], again["c"]) == (["a", "c", "d"], keys["a"], keys["c"])


async def test_a_windows_failures_count_as_one_and_a_siblings_success_clears_no_retry_after(rig):
    subscriber = await held(rig, "abcdef")
    async with subscriber.delivering():
        await subscriber.expect("a", "b", "c")
        subscriber.answer("c", response=web.Response(status=429, headers={"Retry-After": "30"}))
        subscriber.answer("b", response=500)
        await subscriber.expect("a")
        subscriber.answer("a")
    progress = await stored(rig)
    assert (progress.failures, progress.retry_at >= rig.clock() + 30) == (1, True)
    rig.clock.advance(61)
    async with subscriber.delivering():
        await subscriber.expect("b")
        subscriber.answer("b")
        await subscriber.expect("c", "d", "e")
        subscriber.answer("c", "d", "e")
        await subscriber.expect("f")
        subscriber.answer("f")
    assert (await rig.subscription())["state"] == "active"


@pytest.mark.parametrize("waits", [(5, 50), (50, 5)])
async def test_the_longest_retry_after_applies(lite, waits):
    subscriber = await held(lite, "abc")
    async with subscriber.delivering():
        await subscriber.expect("a", "b")
        for name, seconds in zip("ab", waits, strict=True):
            subscriber.answer(name, response=web.Response(status=429, headers={"Retry-After": str(seconds)}))
    assert (await stored(lite)).retry_at >= lite.clock() + 50


async def test_a_trace_does_not_call_a_change_pending_once_its_accepted_message_is_dropped(lite):
    subscriber = await held(lite, "abcde", max_batch=2)
    async with subscriber.delivering():
        await subscriber.expect("ab", "cd")
        subscriber.answer("cd")
        subscriber.answer("ab", response=413)
        await subscriber.expect("a", "b", "c")
        subscriber.answer("a", "b", "c", response=500)
    [shown] = (await lite.call("GET", "/v1/sources/main/trace?type=product&id=d"))["subscriptions"]
    assert shown["status"] == "unknown"


async def test_after_a_413_that_message_and_all_later_ones_are_composed_again(lite):
    subscriber = await held(lite, "abcdefg", max_batch=2)
    async with subscriber.delivering():
        await subscriber.expect("ab", "cd", "ef")
        subscriber.answer("cd", response=413)
        subscriber.answer("ef")
        await subscriber.expect("ab")
        subscriber.answer("ab")
        await subscriber.expect("c", "d", "e")
        subscriber.answer("c", "d", "e")
        await subscriber.expect("f")
        subscriber.answer("f")
        await subscriber.expect("g")
        subscriber.answer("g")


async def test_a_resync_replaces_every_outstanding_message(lite):
    subscriber = await held(lite, "abcd")
    async with subscriber.delivering():
        await subscriber.expect("a", "b", "c")
        subscriber.answer("a", "b", "c", response=500)
    await lite.call("POST", "/v1/sources/main/resync", expect=202)
    lite.subscriber.hook = None
    assert await lite.news(after=61) == ["manual"]


async def test_a_410_among_them_disables_the_subscription(lite):
    subscriber = await held(lite, "abcd")
    async with subscriber.delivering():
        await subscriber.expect("a", "b", "c")
        subscriber.answer("a", response=500)
        subscriber.answer("b", response=410)
        subscriber.answer("c")
    shown = await lite.subscription()
    assert (shown["state"], "410" in shown["last_error"]) == ("disabled", True)


@pytest.mark.parametrize(("target", "together"), [("webhook", ["a"]), ("surrogate-keys", ["a", "a'"])])
async def test_only_purges_may_name_one_resource_twice_at_once(lite, target, together):
    subscriber = await held(lite, "a", target=target)
    async with subscriber.delivering():
        await subscriber.expect("a")
        await lite.invalidate("a")
        await subscriber.wake_worker()
        await subscriber.expect(*together)
        subscriber.answer(*together)
        if len(together) == 1:
            await subscriber.expect("a")
            subscriber.answer("a")


@pytest.mark.parametrize(
    ("action", "body", "then"),
    [
        ("invalidations", {"resources": [{"type": "product", "id": id} for id in "ab"]}, ["a", "b"]),
        ("resync", None, ["source.resync"]),
    ],
)
async def test_a_callbacks_unanswered_repeat_holds_back_the_next_sweep_or_resync(lite, action, body, then):
    subscriber = await held(lite, "a", repeat_after_seconds=60)
    async with subscriber.delivering():
        await subscriber.expect("a")
        subscriber.answer("a")
    lite.clock.advance(61)
    async with subscriber.delivering():
        await subscriber.expect("a")
        await lite.call("POST", f"/v1/sources/main/{action}", body, expect=202)
        await subscriber.wake_worker()
        for name in "a", *then:
            await subscriber.expect(name)
            subscriber.answer(name)


async def test_purges_hold_nothing_back_and_their_repeats_share_the_window(lite):
    subscriber = await held(lite, "abc", target="surrogate-keys")
    for wait in 0, 60:
        lite.clock.advance(wait)
        async with subscriber.delivering():
            await subscriber.expect("a", "b", "c")
            subscriber.answer("c", "b", "a")
    assert await lite.news(after=600) == []


async def test_one_sources_unanswered_message_does_not_hold_back_anothers(lite):
    await lite.start(sources={"main": NEKTIR | NO_BASELINE, "other": NEKTIR | NO_BASELINE})
    await lite.subscribe(max_in_flight=2)
    await lite.invalidate("a")
    await lite.invalidate("b", source="other")
    subscriber = Held(lite)
    async with subscriber.delivering():
        await subscriber.expect("a", "b")
        subscriber.answer("b", "a")


async def test_the_rate_limit_holds(lite):
    subscriber = await held(lite, "abcd", max_per_second=50)
    async with subscriber.delivering():
        for sent in "a", "ab", "abc", "abc":
            await subscriber.expect(*sent)
            lite.clock.advance(0.021)
        subscriber.answer(*"abc")
        await subscriber.expect("d")
        subscriber.answer("d")


async def test_a_shortage_of_connections_narrows_the_window(lite):
    subscriber = await held(lite, "abcd", target="surrogate-keys")
    slots = lite.relay.pools.callbacks
    others = list(iter(lambda: slots.request_if_free(0), None))
    others.pop().release()
    async with subscriber.delivering():
        for name in "abcd":
            await subscriber.expect(name)
            subscriber.answer(name)
    assert slots.used == len(others)


async def test_a_pause_stops_the_messages_that_were_stored_ahead(lite):
    subscriber = await held(lite, "abcdefgh")
    async with subscriber.delivering():
        await subscriber.expect("a", "b", "c")
        await lite.act("pause")
        await lite.relay.balance()
        subscriber.answer("a", "b", "c")
    assert (subscriber.heard, (await lite.subscription())["pending"]) == (["a", "b", "c"], 5)


@pytest.mark.parametrize("answer", [204, 500])
async def test_a_resync_is_not_composed_again_because_another_sources_message_failed(lite, answer):
    await lite.start(sources={"main": NEKTIR | NO_BASELINE, "other": NEKTIR | NO_BASELINE})
    await lite.subscribe(max_in_flight=2)
    await lite.invalidate("a")
    await lite.call("POST", "/v1/sources/other/resync", expect=202)
    subscriber = Held(lite)
    async with subscriber.delivering():
        await subscriber.expect("a", "source.resync")
        subscriber.answer("source.resync", response=answer)
        subscriber.answer("a", response=500)
    lite.subscriber.hook = None
    lite.clock.advance(61)
    await lite.deliver()
    assert (len({call.key for call in lite.subscriber.calls}), (await lite.subscription())["pending"]) == (2, 0)


async def test_withdrawing_a_later_message_leaves_the_oldest_ones_failure(lite):
    await lite.start(sources={"main": NEKTIR | NO_BASELINE, "other": NEKTIR | NO_BASELINE})
    await lite.subscribe(max_in_flight=2, heartbeat_seconds=10)
    await lite.invalidate("a")
    lite.clock.advance(11)
    subscriber = Held(lite)
    async with subscriber.delivering():
        await subscriber.expect("a", "source.heartbeat")
        subscriber.answer("a", "source.heartbeat", response=500)
    assert (await lite.call("PATCH", "/v1/subscriptions/sub", {"heartbeat_seconds": None}))["state"] == "failing"
    assert [message.body.type for message in (await stored(lite)).window] == ["resources.invalidated"]


async def test_a_rate_limited_worker_with_no_free_connection_waits_for_an_answer(lite):
    subscriber = await held(lite, "abc", max_per_second=1000)
    slots = lite.relay.pools.callbacks
    list(iter(lambda: slots.request_if_free(0), None)).pop().release()
    async with subscriber.delivering():
        await subscriber.expect("a")
        lite.clock.advance(1)

        async def has_stored_the_next():
            return len((await stored(lite)).window) == 2

        lite.relay.dispatcher.workers["sub"].wake()
        await eventually(has_stored_the_next, every=0.01)
        saves = (await stored(lite)).step
        await subscriber.expect("a")
        assert (await stored(lite)).step == saves
        lite.subscriber.hook = None
        subscriber.answer("a")


async def test_a_quick_sibling_does_not_cost_an_interrupted_message_its_full_time(lite, monkeypatch):
    async def send(_, subscription, key, body, slot):
        is_first = b'"id":"a"' in body.data
        lanes.append(slot.lane)
        await asyncio.sleep(0 if is_first else 0.01)
        return Attempt(key, body.type, 1, lite.clock(), SLOW_SECONDS * is_first, None, "given up" if is_first else None)

    lanes = []
    await held(lite, "abc")
    monkeypatch.setattr(Sender, "send", send)
    for _ in range(2):
        await lite.news(after=61)
    with lite.relay.pools.callbacks.request(SLOW_SECONDS) as slow:
        assert [lane is slow.lane for lane in lanes] == [False, False, True]


async def test_a_failed_commit_loses_no_answer_and_sends_nothing_twice(lite, monkeypatch):
    async def fail(*_):
        raise OSError("the disk is full")

    subscriber = await held(lite, "abcdefgh")
    delivery = asyncio.create_task(lite.deliver())
    await subscriber.expect("a", "b", "c")
    with monkeypatch.context() as patch:
        patch.setattr(lite.database, "commit_directly", fail)
        subscriber.answer("b", "c")
        await subscriber.expect("a", "d", "e")
        subscriber.answer("d", "e")  # With no stored message left to send, the answers are committed.
        with pytest.raises(OSError, match="full"):
            await delivery
    await subscriber.expect("a", "f", "g")
    lite.subscriber.hook = None
    subscriber.answer("a", "f", "g")
    await lite.deliver()
    assert (sorted(lite.subscriber.take_ids()), (await stored(lite)).delivered) == ([*"abcdefgh"], 8)
    assert lite.relay.pools.callbacks.used == 0


async def test_an_edit_sends_the_stored_messages_by_the_new_settings(lite):
    subscriber, moved = await held(lite, "abcdefgh"), await lite.new_subscriber()
    async with subscriber.delivering():
        await subscriber.expect("a", "b", "c")
        await lite.call("PATCH", "/v1/subscriptions/sub", {"url": moved.url, "max_in_flight": 1})
        await lite.relay.balance()
        subscriber.answer("c", "a")
        subscriber.answer("b", response=500)
    assert (subscriber.heard, moved.take_ids()) == (["a", "b", "c"], [*"bdefgh"])


async def test_a_request_that_is_cancelled_is_sent_again(lite):
    subscriber = await held(lite, "ab", target="surrogate-keys")
    async with subscriber.delivering():
        await subscriber.expect("a", "b")
        for request in lite.relay.dispatcher.workers["sub"].requests:
            request.cancel()
        await subscriber.expect("a", "b", "a'", "b'")
        subscriber.answer("a'", "b'")
    assert (await lite.subscription())["pending"] == 0


async def test_a_commit_that_fails_does_not_lose_a_retry_after(lite, monkeypatch):
    subscriber = await held(lite, "ab", target="surrogate-keys")
    delivery = asyncio.create_task(lite.deliver())
    await subscriber.expect("a", "b")
    with monkeypatch.context() as patch:
        patch.setattr(lite.database, "commit_directly", AsyncMock(side_effect=ConnectionError))
        subscriber.answer("a", response=web.Response(status=429, headers={"Retry-After": "30"}))
        subscriber.answer("b", response=500)
        with pytest.raises(ConnectionError):
            await delivery
    lite.subscriber.hook = None
    assert await lite.news(after=29) == []
    assert (await stored(lite)).failures == 1
