"""Time is passed in, so that tests can move it."""

import time

_LEAST_STEP_SECONDS = 1.0  # less may be a pause between reading the two clocks


class Clock:
    def __call__(self) -> float:
        """Seconds since the epoch, for what is stored or shown. It can step either way."""
        return time.time()

    def steady(self) -> float:
        """Seconds that only go forward, for waits."""
        return time.monotonic()


HOST_CLOCK = Clock()


def stepped_back(epoch: float, new_epoch: float) -> float:
    """By how many seconds, or 0. An epoch is a clock's time less its steady time, so only a step changes it."""
    return back if (back := epoch - new_epoch) > _LEAST_STEP_SECONDS else 0.0
