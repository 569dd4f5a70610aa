"""Limits how many outgoing requests are in flight, so that servers which hang can't starve those which answer.

A request holds a slot while it may have a connection open. Its caller says how long the server took last time. That
decides two things:

- A request to a server that was slow uses the slow lane, which may hold only half of the slots.
- When requests have to wait, those to quicker servers go first.

A server that hangs for the first time is not yet known to be slow. So while requests wait in the fast lane, those
that have run in it for SLOW_SECONDS are interrupted. Their next try is in the slow lane.

A request in either lane may also have a time limit. One timer checks those of all requests, since a timer for each
would add about 7% to the cost of a callback.
"""

import asyncio
import heapq
import itertools
import math
import time
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import TypeVar

from refetch.net.idle import IdleConnections

T = TypeVar("T")

SLOW_SECONDS = 3.0
UNTRIED_SECONDS = 1.0  # Assumed for a server that has had no request yet, so that servers known to be quick go first.
# Quicker requests may overtake a waiting one for this many times its own expected duration, so none waits for ever.
_OVERTAKING_FACTOR = 10
_CHECK_SECONDS = 0.1  # A request may be interrupted this much later than it could be.


class InterruptedRequestError(Exception):
    """A request was given up, because it was slow and others were waiting for its slot."""


class OverdueRequestError(TimeoutError):
    """A request was given up, because it passed its time limit."""


@dataclass
class _Lane:
    limit: int
    used: int = 0
    waiting: dict["Slot", float] = field(default_factory=dict)  # oldest first, each with when it began to wait
    # A heap of the waiting slots, by priority. It also holds some that have stopped waiting.
    queue: list[tuple[float, int, "Slot"]] = field(default_factory=list)


class Slot:
    """One request's claim on a slot. Leaving its `with` block releases it, whether it was granted or still waits."""

    def __init__(self, slots: "Slots", lane: _Lane) -> None:
        self._slots, self.lane = slots, lane
        self.held = 0  # 0 while it waits and once it is released. Above 1 after `Slots.add_to`
        self.wait_ended: asyncio.Event | None = None  # only for one that has had to wait
        self.time_limit = math.inf  # in seconds
        self.deadline = math.inf  # when the time limit ends, by `time.monotonic`
        self.interruption: Exception | None = None  # why its request is being given up

    def __enter__(self) -> "Slot":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    async def wait(self) -> None:
        """Returns when it is granted or released."""
        if self.wait_ended is not None:
            await self.wait_ended.wait()

    def set_time_limit(self, seconds: float) -> None:
        """Has `Slots.interruptibly` give the request up after this long. It replaces any earlier limit."""
        self.time_limit, self.deadline = seconds, time.monotonic() + seconds

    def release(self) -> None:
        self._slots.release(self)


class Slots:
    """A pool of slots, which limits the outgoing connections for one use."""

    def __init__(self, limit: int) -> None:
        """`limit` is on the slots and the idle connections together."""
        self.limit, self.used = limit, 0
        self.idle = IdleConnections()
        self._grantable = limit - limit // 8  # the rest is for `add_to`
        self._fast, self._slow = _Lane(self._grantable), _Lane(max(self._grantable // 2, 1))
        self._running: dict[Slot, tuple[float, asyncio.Timeout]] = {}  # oldest first, each with when it began
        self._arrivals = itertools.count()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def waiting(self) -> int:
        return len(self._fast.waiting) + len(self._slow.waiting)

    def longest_wait(self) -> float:
        """How long the request that has waited longest has waited so far."""
        now = time.monotonic()
        return now - min(next(iter(lane.waiting.values()), now) for lane in (self._fast, self._slow))

    def request(self, expected_seconds: float) -> Slot:
        """Unless the slot is `held` at once, the caller must `wait` for it."""
        lane = self._lane_for(expected_seconds)
        slot = Slot(self, lane)
        if self._has_room(lane):
            self._grant(slot)
            return slot
        slot.wait_ended, lane.waiting[slot] = asyncio.Event(), (now := time.monotonic())
        heapq.heappush(lane.queue, (now + _OVERTAKING_FACTOR * expected_seconds, next(self._arrivals), slot))
        return slot

    def request_if_free(self, expected_seconds: float) -> Slot | None:
        """A slot that is held, or None if that would take a wait."""
        return self.request(expected_seconds) if self._has_room(self._lane_for(expected_seconds)) else None

    def add_to(self, slot: Slot) -> bool:
        """Lets a request open one more socket, if that is possible at once."""
        if granted := self.used < self.limit and slot.lane.used < slot.lane.limit + self.limit - self._grantable:
            self._grant(slot)
        return granted

    def release(self, slot: Slot) -> None:
        self.used -= slot.held
        slot.lane.used -= slot.held
        slot.held = 0
        if slot.wait_ended is not None:
            slot.lane.waiting.pop(slot, None)
            slot.wait_ended.set()
        if self._fast.queue or self._slow.queue:
            self._grant_to_waiting()

    def close_excess_idle(self) -> None:
        """Call this before opening a connection."""
        self.idle.trim(self.limit - self.used)

    async def interruptibly(self, slot: Slot, request: Awaitable[T]) -> T:
        """Awaits a request that is safe to give up.

        Raises OverdueRequestError at the slot's time limit, and InterruptedRequestError if the slot is taken back.
        """
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_CHECK_SECONDS, self._interrupt)
        try:
            async with asyncio.timeout(None) as timeout:
                self._running[slot] = time.monotonic(), timeout
                return await request
        except TimeoutError:
            if slot.interruption is not None:
                raise slot.interruption from None
            raise
        finally:
            self._running.pop(slot, None)

    def _lane_for(self, expected_seconds: float) -> _Lane:
        return self._slow if expected_seconds >= SLOW_SECONDS else self._fast

    def _has_room(self, lane: _Lane) -> bool:
        return self.used < self._grantable and lane.used < lane.limit

    def _grant(self, slot: Slot) -> None:
        self.used += 1
        slot.lane.used += 1
        slot.held += 1

    def _grant_to_waiting(self) -> None:
        while lanes := [lane for lane in (self._fast, self._slow) if lane.queue and self._has_room(lane)]:
            lane = min(lanes, key=lambda lane: lane.queue[0])
            _, _, slot = heapq.heappop(lane.queue)
            if lane.waiting.pop(slot, None) is not None:
                assert slot.wait_ended is not None
                self._grant(slot)
                slot.wait_ended.set()

    def _interrupt(self) -> None:
        """Interrupts each request that is past its deadline, and a slow one for each that waits in the fast lane."""
        now, running = time.monotonic(), self._running
        overdue = [slot for slot in running if slot.deadline <= now]
        slow = (slot for slot, (at, _) in running.items() if slot.lane is self._fast and now - at >= SLOW_SECONDS)
        for slot in {*overdue, *itertools.islice(slow, len(self._fast.waiting))}:
            if slot.deadline <= now:
                slot.interruption = OverdueRequestError(f"no answer within {slot.time_limit:g} s")
            else:
                slot.interruption = InterruptedRequestError()
            _, timeout = running.pop(slot)
            timeout.reschedule(0)
        self._timer = asyncio.get_running_loop().call_later(_CHECK_SECONDS, self._interrupt) if running else None
