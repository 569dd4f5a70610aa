"""Many sources that find nothing: what they share, and what they must not."""

import asyncio

import httpx
import pytest
from sqlalchemy import event, select, update

from refetch.core.source.changes import Change
from refetch.core.source.state import Step
from refetch.ingest import source_workers
from refetch.store.changes import ingest
from refetch.store.db import tables
from refetch.store.db.database import UNAVAILABLE
from refetch.store.source import sources
from refetch.store.source.sources import LeaseLostError
from tests.store.db.test_failures import fail_once
from tests.support.rig import LISTING, NEKTIR, NO_BASELINE, seconds

EMPTY = {"data": [], "meta": {"sync": {"checkpoint": "1"}, "page": {"next_cursor": None}}}


def many(count):
    return {f"s{number}": (LISTING if number % 2 else NEKTIR) | NO_BASELINE for number in range(count)}


def statements(rig):
    sent = []
    for engine in rig.database._reader, rig.database._writer:
        event.listen(engine.sync_engine, "before_cursor_execute", lambda _c, _k, sql, *_: sent.append(sql))
    return sent


async def poll_when_due(rig):
    """As a running relay does: with no "poll now", and after a look by the watch."""
    await rig.relay.source_cache.run_once()
    rig.clock.advance(60)
    await asyncio.gather(*(workers.poller.run_once() for workers in rig.relay.owned_sources.workers.values()))


async def test_quiet_polls_read_nothing_and_are_committed_together(rig):
    rig.listing.put("shown on every poll of the overlap")
    await rig.start(sources=many(20))
    await poll_when_due(rig)
    rig.relay.owned_sources._polls.set_gathering(0.3)
    sent = statements(rig)
    await poll_when_due(rig)
    assert sum(sql.startswith("UPDATE") for sql in sent) <= 2
    assert len(sent) < 10
    stored = await sources.get_all(rig.database)
    assert {source.fresh.as_of for source in stored.values()} == {rig.clock()}
    assert stored == {name: workers.poller._source for name, workers in rig.relay.owned_sources.workers.items()}


@pytest.mark.parametrize(("for_each_source", "poll_seconds", "wait"), [(0.01, 60, 0.02), (1, 60, 0.5), (1, 0.1, 0.01)])
async def test_the_wait_for_a_shared_commit_grows_with_the_sources_but_holds_up_none(
    lite, monkeypatch, for_each_source, poll_seconds, wait
):
    monkeypatch.setattr(source_workers, "_GATHERING_SECONDS", for_each_source)
    intervals = {"s0": 60, "s1": poll_seconds}
    await lite.start(sources={name: one | {"poll_seconds": intervals[name]} for name, one in many(2).items()})
    owned = lite.relay.owned_sources
    owned.running = True
    await lite.relay.balance_sources()
    assert owned._polls._poll_ends.gathering_seconds == pytest.approx(wait)


async def test_a_quiet_page_does_not_wait_with_the_ends_of_polls_while_a_change_follows_it(lite, monkeypatch):
    await lite.start(NEKTIR | NO_BASELINE)
    await lite.subscribe()
    poller = lite.relay.owned_sources.workers["main"].poller
    changes = poller._feed.changes

    async def after_a_quiet_page(state):
        yield Step(state, awaits_commit=True)
        async for step in changes(state):
            yield step

    monkeypatch.setattr(poller._feed, "changes", after_a_quiet_page)
    lite.relay.owned_sources._polls._poll_ends.gathering_seconds = 3600
    lite.publish("a")
    assert await asyncio.wait_for(lite.news(), 10) == ["a"]


async def test_polls_that_begin_within_one_tick_fall_due_together_and_keep_their_pace(lite):
    await lite.start(sources=many(2))
    pollers, due = [workers.poller for workers in lite.relay.owned_sources.workers.values()], []
    lite.clock.advance(60 - lite.clock.steady() % 1)
    for _ in range(2):
        tick = lite.clock.steady()
        for poller in pollers:
            poller.tick_seconds = 0.125
            lite.clock.advance(0.03125)
            due.append(await poller.run_once() + lite.clock.steady() - tick)
        lite.clock.advance(tick + 5 - lite.clock.steady())
    assert due == pytest.approx([5] * 4)


async def test_an_interval_that_the_budget_has_stretched_is_not_cut_short(lite):
    await lite.start(NEKTIR | NO_BASELINE | {"poll_seconds": 1, "max_requests_per_minute": 35})
    poller = lite.relay.owned_sources.workers["main"].poller
    delays = []
    for poller.tick_seconds in 0.0, 0.125:
        lite.clock.advance(10.03125)
        delays.append(await poller.run_once())
    assert delays[0] == pytest.approx(delays[1]) and delays[0] > 1


async def test_the_first_polls_after_a_restart_are_quiet_too(rig):
    rig.listing.put("shown on every poll of the overlap")
    await rig.start(sources=many(2))
    await rig.start(poll=False)
    sent = statements(rig)
    await poll_when_due(rig)
    assert {"given" in sql for sql in sent if sql.startswith("UPDATE")} == {True}


async def test_a_record_that_was_shown_before_is_news_once_it_differs(lite):
    lite.listing.put("a")
    await lite.start(LISTING | NO_BASELINE)
    await lite.subscribe()
    assert await lite.news(after=5) == []
    lite.listing.put("a")
    assert await lite.news(after=5) == ["a"]
    assert await lite.news(after=5) == []


async def test_a_quiet_poll_undoes_nothing_that_was_written_meanwhile(rig):
    async def meddle(_):
        rig.nektir.hook = None
        await rig.invalidate("a")

    await rig.start()
    rig.nektir.hook = meddle
    await poll_when_due(rig)
    source = await sources.get(rig.database, "main")
    assert (source.head, source.fresh.seq, source.fresh.as_of) == (2, 2, rig.clock())


async def test_a_quiet_poll_of_a_lost_lease_is_refused_and_the_others_are_not(rig):
    await rig.start(sources=many(2))
    await rig.relay.source_cache.run_once()
    async with rig.database.write() as connection:
        await connection.execute(update(tables.sources).where(tables.sources.c.name == "s0").values(fence=1))
    before = rig.clock()
    rig.clock.advance(60)
    polls = (workers.poller.run_once() for workers in rig.relay.owned_sources.workers.values())
    assert isinstance((await asyncio.gather(*polls, return_exceptions=True))[0], LeaseLostError)
    assert [seconds((await rig.source(name))["fresh_as_of"]) for name in ("s0", "s1")] == [before, rig.clock()]


async def test_a_quiet_commit_that_fails_claims_no_freshness(rig, monkeypatch):
    await rig.start()
    before = rig.clock()
    fail_once(rig, monkeypatch, "UPDATE sources SET round_used")
    with pytest.raises(UNAVAILABLE):
        await poll_when_due(rig)
    assert seconds((await rig.source())["fresh_as_of"]) == before
    await poll_when_due(rig)
    assert seconds((await rig.source())["fresh_as_of"]) == rig.clock()


async def test_a_locked_row_holds_up_no_other_source_and_its_late_commit_is_seen(postgres_url, rigs):
    rig = await (await rigs(postgres_url)).start(sources=many(2))
    source_cache = rig.relay.source_cache
    await source_cache.run_once()
    rig.clock.advance(60)
    async with sources.edit(rig.database, "s0") as (connection, source):
        await ingest.append(rig.database, connection, source, [Change("t", "a")], 0, from_upstream=False)
        await connection.execute(update(tables.sources).where(tables.sources.c.name == "s0").values(events=1))
        blocked, free = (
            asyncio.create_task(workers.poller.run_once()) for workers in rig.relay.owned_sources.workers.values()
        )
        await free
        await source_cache.run_once()
        assert (list(source_cache.changed), blocked.done()) == (["s1"], False)
    await blocked
    await source_cache.run_once()
    assert (list(source_cache.changed), source_cache.sources) == (["s0"], await sources.get_all(rig.database))


async def test_starting_and_idling_take_as_many_statements_for_any_number_of_sources(rig):
    counts = []
    for count in 2, 20:
        await rig.start(sources=many(count))
        await rig.start(poll=False)
        await rig.relay.balance()
        async with rig.database.write() as connection:
            await connection.execute(update(tables.sources).values(owner=None, fence=1))
        sent = statements(rig)
        await rig.relay.store_definitions(rig.relay.config.sources, ())
        for step in rig.relay.balance_sources, rig.relay.heartbeat, rig.relay.prune, rig.relay.source_cache.run_once:
            await step()
        counts.append(len(sent))
        owners = (await rig.database.read(select(tables.sources.c.owner))).scalars().all()
        assert owners == [rig.database.replica] * count
    assert counts[0] == counts[1]


async def test_sources_at_one_origin_keep_their_cookies_apart(lite):
    def answer(request):
        name = request.url.path.split("/")[1]
        cookies.add((name, request.headers.get("cookie")))
        return httpx.Response(200, json=EMPTY, headers={"Set-Cookie": f"session={name}; Path=/"})

    cookies = set()
    lite.mock.route().mock(side_effect=answer)
    await lite.start(sources={name: NEKTIR | NO_BASELINE | {"url": f"https://api.test/{name}"} for name in "ab"})
    assert cookies == {("a", None), ("a", "session=a"), ("b", None), ("b", "session=b")}


async def test_a_restart_waits_out_a_throttle(lite):
    route = lite.mock.route().respond(200, json=EMPTY)
    await lite.start(NEKTIR | NO_BASELINE | {"url": "https://api.test"})
    route.respond(429, headers={"Retry-After": "100"})
    await lite.poll()
    lite.clock.advance(40)
    route.respond(200, json=EMPTY)
    asked = route.call_count
    await lite.start(poll=False)
    wait = await lite.poll()
    assert 60 <= wait < 100
    assert route.call_count == asked
    lite.clock.advance(wait + 0.01)
    await lite.poll()
    assert route.call_count == asked + 1
