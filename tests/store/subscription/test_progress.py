import asyncio

import pytest
from sqlalchemy import select, text

from refetch.core.message.messages import Body
from refetch.core.subscription.position import Position
from refetch.core.subscription.progress import Attempt, Message
from refetch.store.db import tables
from refetch.store.db.database import UNAVAILABLE
from refetch.store.subscription import subscriptions
from refetch.store.subscription.progress import ProgressWriter, recent_attempts
from tests.support.process import eventually

AWKWARD = 'NULL, {"é\\n"}\n\t\\ 😀'


async def test_a_group_stores_each_save_as_given_and_nothing_of_those_that_are_fenced_off(rig):
    await rig.start()
    ids = ["answered", "edited", "gone", "overtaken", "unanswered"]
    for id in ids:
        await rig.subscribe(id)
    states = {one.subscription.id: one.progress for one in await subscriptions.get_many(rig.database, ids)}
    writer = ProgressWriter(rig.database, 10)
    await rig.act("pause", id="edited")
    await rig.call("DELETE", "/v1/subscriptions/gone")
    assert await writer.save((await subscriptions.get(rig.database, "overtaken")).progress)

    attempt = Attempt("key", "subscription.test", 0, 1_700_000_000.25, 1e-7, None, AWKWARD, "null")
    for id, state in states.items():
        state.last_error = AWKWARD
        state.window = [
            Message(f"{id}-1", Body("subscription.test", id.encode()), None, None),
            Message(f"{id}-2", Body("resources.invalidated", b"", 2), "main", Position(2), accepted_at=5.5),
            Message(f"{id}-3", Body("resources.invalidated", b"third", 1), "main", Position(3), waits=True),
        ]
    attempts = [attempt, attempt._replace(key="other")]
    saved = await asyncio.gather(*(writer.save(states[id], [] if id == "unanswered" else attempts) for id in ids))

    assert saved == [True, False, False, False, True]
    stored = {one.subscription.id: one.progress for one in await subscriptions.get_many(rig.database, ids)}
    assert [stored[id] for id in ("answered", "unanswered")] == [states["answered"], states["unanswered"]]
    assert [stored[id].window for id in ("edited", "overtaken")] == [[], []]
    logged = [await recent_attempts(rig.database, id, None, 10) for id in ids]
    assert logged == [[(2, attempts[1]), (1, attempt)], [], [], [], []]


async def states_of(rig, *ids):
    await rig.start()
    for id in ids:
        await rig.subscribe(id)
    return [(await subscriptions.get(rig.database, id)).progress for id in ids]


def lock(id, **how):
    return select(tables.progress.c.step).where(tables.progress.c.subscription_id == id).with_for_update(**how)


def waiting_for_locks(rig, count):
    query = text("SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND application_name = :name")

    async def check():
        return (await rig.database.read(query, {"name": rig.database.replica})).scalar() == count

    return eventually(check)


async def test_a_group_locks_its_rows_in_order_so_that_two_cannot_deadlock(rigs, postgres_url):
    rig = await rigs(postgres_url)
    states, writer = await states_of(rig, "b", "a"), ProgressWriter(rig.database, 10)
    async with rig.database.write() as connection:
        await connection.execute(lock("a"))
        saves = asyncio.gather(*map(writer.save, states))
        await waiting_for_locks(rig, 1)
        await connection.execute(lock("b", nowait=True))
    assert await saves == [True, True]


async def test_closing_during_a_stuck_commit_fails_every_save_and_leaves_the_database_usable(rig):
    states, writer = await states_of(rig, "a", "b"), ProgressWriter(rig.database, 10)
    async with rig.database.write() as connection:
        await connection.execute(lock("a"))
        committing = asyncio.create_task(writer.save(states[0]))
        for _ in range(5):
            await asyncio.sleep(0)
        queued = asyncio.create_task(writer.save(states[1]))
        await writer.close()
        for save in committing, queued:
            with pytest.raises(UNAVAILABLE, match="stopped"):
                await asyncio.wait_for(save, 10)
    assert await writer.save((await subscriptions.get(rig.database, "b")).progress)


async def test_a_group_commit_is_as_durable_as_any_other(rig):
    await rig.start()
    query, durable = ("SHOW synchronous_commit", "on") if rig.database.postgres else ("PRAGMA synchronous", 2)
    assert await rig.database.commit_directly([(text(query), {})]) == durable
