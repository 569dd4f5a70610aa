import asyncio

from refetch.core.messages import Body
from refetch.core.progress import Attempt, Message
from refetch.store import subscriptions
from refetch.store.progress import ProgressWriter, recent_attempts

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
        state.message, state.last_error = Message(id, Body("subscription.test", id.encode()), None, None), AWKWARD
    saved = await asyncio.gather(*(writer.save(states[id], None if id == "unanswered" else attempt) for id in ids))

    assert saved == [True, False, False, False, True]
    stored = {one.subscription.id: one.progress for one in await subscriptions.get_many(rig.database, ids)}
    assert [stored[id] for id in ("answered", "unanswered")] == [states["answered"], states["unanswered"]]
    assert [stored[id].message for id in ("edited", "overtaken")] == [None, None]
    assert [await recent_attempts(rig.database, id, None, 10) for id in ids] == [[(1, attempt)], [], [], [], []]
