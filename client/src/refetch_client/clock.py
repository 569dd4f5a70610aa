"""The clock that times a cache's entries. It never jumps, and its zero means nothing."""

import sys
import time
from collections.abc import Callable
from functools import partial

Clock = Callable[[], float]

if sys.platform == "linux":
    HOST_CLOCK: Clock = partial(time.clock_gettime, time.CLOCK_BOOTTIME)  # `monotonic` stops while the machine sleeps
else:
    HOST_CLOCK = time.monotonic
