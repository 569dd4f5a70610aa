"""Keeps a jump of the relay's clock from making a stream's readers look fresher than they are.

A reader measures the relay's clock against its own when it connects, and uses that to read each `fresh_as_of`. It
can't always see that the clock has jumped, so the relay guards against both ways in which a jump could mislead it:

- A jump spoils the measurement, so it ends every connection.
- After a jump back, the clock shows some times again. A `fresh_as_of` from before the jump would pass for one from
  that second showing, so no stream claims the times that the clock showed last.
"""

from collections import deque
from collections.abc import Iterable

from refetch.clock import SMALLEST_JUMP_SECONDS, Clock, jumped_back, jumped_forward

# How far back from a jump the times are not claimed. Readers go this long without, when the clock passes them again.
_AMBIGUOUS_SECONDS = 60.0
_REMEMBERED_JUMPS = 16


class ClockJumps:
    def __init__(self, clock: Clock) -> None:
        self._clock, self._offset = clock, clock() - clock.steady()
        self._count = 0
        self._ambiguous = deque[tuple[float, float]](maxlen=_REMEMBERED_JUMPS)  # spans of time, each as start and end
        self._checked_at = clock.steady()

    def count(self) -> int:
        """How many jumps there have been. Call it often, or a jump and its return can hide each other."""
        now, steady = self._clock(), self._clock.steady()
        if back := jumped_back(self._offset, now - steady):
            self._add_ambiguous(now - (steady - self._checked_at), now + back)
        self._count += bool(back) or jumped_forward(self._offset, now - steady)
        self._offset, self._checked_at = now - steady, steady
        return self._count

    def note_stored(self, times: Iterable[float | None]) -> None:
        """Takes each source's `fresh_as_of` at start-up. One that is in the future shows an earlier jump back."""
        now, latest = self._clock(), max(filter(None, times), default=0.0)
        if latest > now + SMALLEST_JUMP_SECONDS:
            self._add_ambiguous(now, latest)

    def is_ambiguous(self, time: float | None) -> bool:
        return time is not None and any(start <= time <= end for start, end in self._ambiguous)

    def _add_ambiguous(self, start: float, end: float) -> None:
        self._ambiguous.append((max(start, end - _AMBIGUOUS_SECONDS), end))
