"""The clock, which is passed in as an object so that tests can move it."""

import time

SMALLEST_JUMP_SECONDS = 1.0  # A smaller difference may only be a pause between reading the two clocks.


class Clock:
    def __call__(self) -> float:
        """Seconds since the epoch, for times that are stored or shown. It can jump forwards or backwards."""
        return time.time()

    def steady(self) -> float:
        """Monotonic seconds, for timing waits."""
        return time.monotonic()


HOST_CLOCK = Clock()


def jumped_back(offset: float, new_offset: float) -> float:
    """How many seconds the wall clock has jumped back, or 0.

    Each argument is a reading of `clock() - clock.steady()`.
    """
    return back if (back := offset - new_offset) > SMALLEST_JUMP_SECONDS else 0.0


def jumped_forward(offset: float, new_offset: float) -> bool:
    """Whether the wall clock has jumped forward. The arguments are as for `jumped_back`."""
    return new_offset - offset > SMALLEST_JUMP_SECONDS
