"""When the repeat of a change is due, on a clock that may jump forward.

A repeat announces a change a second time, after a delay. A change's time is stored from the wall clock, so a jump
forward makes the change look older than it is. A late repeat is harmless, and an early one is useless. So the delay
starts again after a jump. It also starts again with each process, since the clock may have jumped while none ran.
"""

import math
from typing import NamedTuple

from refetch.clock import Clock, jumped_forward

# Without this limit, a relay that is restarted every hour would never send a repeat that takes two.
_LONGEST_WAIT_AFTER_START_SECONDS = 60.0


class RepeatDelay(NamedTuple):
    seconds: float
    restarted_at: float  # When the delay last started again, by the clock as it is now.
    not_before: float  # No repeat is due before this time.

    def due_at(self, changed_at: float) -> float:
        return max(changed_at + self.seconds, self.not_before)


class RepeatDelays:
    """Notes when this process started, and when its clock last jumped forward."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._offset = clock() - clock.steady()
        self._started_at, self._jumped_at = clock.steady(), -math.inf  # by the steady clock

    def check_clock(self) -> None:
        """Call this often, or a jump back and a jump forward can hide each other."""
        offset = self._clock() - self._clock.steady()
        if jumped_forward(self._offset, offset):
            self._jumped_at = self._clock.steady()
        self._offset = offset

    def of(self, seconds: float) -> RepeatDelay:
        self.check_clock()
        started_at, jumped_at = self._started_at + self._offset, self._jumped_at + self._offset
        not_before = max(started_at + min(seconds, _LONGEST_WAIT_AFTER_START_SECONDS), jumped_at + seconds)
        return RepeatDelay(seconds, max(started_at, jumped_at), not_before)
