"""A wall clock for the relays that can be stepped. The machine's own clock is left alone.

`relay_clock.py FILE ARGUMENTS…` runs `python ARGUMENTS…` with `time.time` off by the seconds that FILE holds.
"""

import math
import mmap
import runpy
import sys
import time
from dataclasses import dataclass

_ROUNDING_SECONDS = 0.002  # Messages give times in milliseconds.


def _shared_number(path):
    with open(path, "r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("d")


@dataclass
class _Span:
    """The true times between which the relays' clock had one offset."""

    offset: float
    start: float = -math.inf
    end: float = math.inf


class ClockHistory:
    """Turns the relays' times into true ones. Only a reading that a step back has repeated has more than one."""

    def __init__(self):
        self._spans = [_Span(0)]

    def stepped(self, offset, after, before):
        self._spans[-1].end = before + _ROUNDING_SECONDS
        self._spans.append(_Span(offset, after - _ROUNDING_SECONDS))

    def earliest(self, reading):
        """When the clock first reached this reading."""
        span = next(span for span in self._spans if reading - span.offset <= span.end)
        return max(reading - span.offset, span.start)

    def latest(self, reading, by):
        """When the clock last showed this reading, up to `by`. If it never did, the reading is taken as it is."""
        for span in reversed(self._spans):
            if span.start <= reading - span.offset <= min(span.end, by + _ROUNDING_SECONDS):
                return reading - span.offset
        return reading

    def highest_past_reading(self):
        return max((span.end + span.offset for span in self._spans[:-1]), default=0)


class RelayClock:
    def __init__(self, path, history):
        path.write_bytes(bytes(8))
        self._offset, self._history = _shared_number(path), history
        self.launcher = [__file__, str(path)]
        self.offset = 0

    def step_to(self, offset):
        """Every relay's clock is now this many seconds fast."""
        after = time.time()
        self._offset[0] = offset
        self._history.stepped(offset, after, time.time())
        self.offset = offset


def _launch(path, *arguments):
    offset, true_time = _shared_number(path), time.time
    time.time = lambda: true_time() + offset[0]
    run, *sys.argv = (runpy.run_module, *arguments[1:]) if arguments[0] == "-m" else (runpy.run_path, *arguments)
    run(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    _launch(*sys.argv[1:])
