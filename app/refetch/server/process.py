"""A serving process: its event loop, its signals and its garbage collector."""

import asyncio
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
_STOP_SECONDS = 9


def run(main: Coroutine[Any, Any, T]) -> T:
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)


def stop_on_signal(extra_seconds: Callable[[], float] = lambda: 0) -> asyncio.Event:
    """Returns an event that SIGINT or SIGTERM sets.

    The process is ended `_STOP_SECONDS` after the signal, even if its work hangs. `extra_seconds` is asked then, and
    may put that off.
    """
    stop, loop = asyncio.Event(), asyncio.get_running_loop()

    def exit_unfinished() -> None:
        time.sleep(extra_seconds())
        os._exit(1)

    def handle(*_: object) -> None:
        deadline = threading.Timer(_STOP_SECONDS, exit_unfinished)
        deadline.daemon = True
        deadline.start()
        with suppress(RuntimeError):  # The event loop may have ended already.
            loop.call_soon_threadsafe(stop.set)

    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, handle)
    return stop


def tune_garbage_collection(new_objects: int = 20_000) -> None:
    """Makes collections rarer and shorter. A full one walks every imported module, and stalls callbacks for 70 ms."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(new_objects, 10, 10)
