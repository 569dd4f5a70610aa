import asyncio
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refetch.core.errors import SetupError
from refetch.net import slots as module
from refetch.net.descriptors import DescriptorBudget
from refetch.net.slots import InterruptedRequestError, OverdueRequestError, Slots

QUICK, SLOW = 0.01, 15


@given(st.integers(256, 2**20))
@settings(derandomize=True, database=None)
def test_the_parts_of_the_budget_leave_a_reserve(limit):
    _, *parts = DescriptorBudget.of(limit)
    assert min(parts) > 0
    assert sum(parts) <= limit - 96


def test_a_limit_that_is_too_low_is_refused():
    with pytest.raises(SetupError, match="ulimit -n"):
        DescriptorBudget.of(255)


@given(st.lists(st.tuples(st.sampled_from(["quick", "slow", "release", "add"]), st.integers(0, 50)), max_size=120))
@settings(derandomize=True, database=None, deadline=None)
def test_no_order_of_events_passes_the_limit_or_leaves_a_request_waiting(events):
    async def run():
        slots, live = Slots(8), []
        for event, pick in events:
            if event in ("quick", "slow"):
                live.append(slots.request(QUICK if event == "quick" else SLOW))
            elif live and event == "release":
                live.pop(pick % len(live)).release()
            elif live and (slot := live[pick % len(live)]).held:
                slots.add_to(slot)
            assert sum(slot.held for slot in live) == slots.used <= 8
            assert sum(not slot.held for slot in live) == slots.waiting
        while live:
            live.remove(slot := next(slot for slot in live if slot.held))
            slot.release()
        assert (slots.used, slots.waiting) == (0, 0)

    asyncio.run(run())


async def test_slow_servers_leave_half_of_the_slots_to_quick_ones():
    slots = Slots(16)
    slow, quick = [slots.request(SLOW) for _ in range(20)], [slots.request(QUICK) for _ in range(20)]
    assert [sum(slot.held for slot in group) for group in (slow, quick)] == [7, 7]


async def test_a_quicker_server_goes_first_but_not_for_ever(monkeypatch):
    slots, now = Slots(1), 0
    monkeypatch.setattr(module, "time", type("Clock", (), {"monotonic": lambda: now}))
    first, slower, quicker = slots.request(QUICK), slots.request(1), slots.request(QUICK)
    first.release()
    assert (slower.held, quicker.held) == (0, 1)
    now = 11
    latest = slots.request(QUICK)
    quicker.release()
    assert (slower.held, latest.held) == (1, 0)


async def test_a_request_that_overstays_is_interrupted_only_once_another_waits(monkeypatch):
    monkeypatch.setattr(module, "SLOW_SECONDS", 0.02)
    slots = Slots(1)

    async def hang():
        with slots.request(0) as slot:
            await slots.interruptibly(slot, asyncio.Event().wait())

    hanging = asyncio.create_task(hang())
    await asyncio.sleep(0.15)
    assert not hanging.done()
    await (waiting := slots.request(0)).wait()
    assert waiting.held
    with pytest.raises(InterruptedRequestError):
        await hanging


@pytest.mark.parametrize("expected_seconds", [QUICK, module.SLOW_SECONDS])
async def test_only_a_request_that_is_past_its_time_limit_is_given_up_in_either_lane(expected_seconds):
    slots, answer = Slots(8), asyncio.Event()

    async def ask(seconds):
        with slots.request(expected_seconds) as slot:
            slot.set_time_limit(seconds)
            return await slots.interruptibly(slot, answer.wait())

    in_time = asyncio.create_task(ask(60))
    with pytest.raises(OverdueRequestError, match=r"no answer within 0\.01 s"):
        await ask(0.01)
    answer.set()
    assert await in_time

    await asyncio.sleep(0.15)  # The timer stops while nothing runs, and the next request must start it again.
    answer.clear()
    with pytest.raises(OverdueRequestError, match=r"no answer within 0\.01 s"):
        await ask(0.01)


async def test_a_request_whose_answer_begins_just_as_it_is_given_up_is_still_reported_as_overdue():
    slots = Slots(8)

    async def answer_too_late():
        while slot.interruption is None:
            await asyncio.sleep(0)
        slot.set_time_limit(math.inf)
        await asyncio.Event().wait()

    with slots.request(QUICK) as slot, pytest.raises(OverdueRequestError):
        slot.set_time_limit(0)
        await slots.interruptibly(slot, answer_too_late())
