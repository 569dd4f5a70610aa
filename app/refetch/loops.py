"""The loop around a worker's `run_once()`, and helpers for tasks. `Dispatcher` has its own for delivery workers."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import NoReturn

import structlog

from refetch.core.backoff import doubling

log = structlog.get_logger()

_background: set[asyncio.Task[None]] = set()  # the event loop does not keep a task alive


async def wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


def log_and_back_off(worker: str, error: Exception, failures: int) -> float:
    """Logs a worker's error, most often a database outage, and returns the seconds to wait before it runs again."""
    log.error("step failed", worker=worker, error=f"{type(error).__name__}: {error}".partition("\n")[0][:500])
    log.debug("traceback", exc_info=error)
    return doubling(failures, first=0.25, longest=2)


async def run_forever(
    worker: str, step: Callable[[], Awaitable[float]], wake: asyncio.Event | None = None, rest: float = 0
) -> NoReturn:
    """Runs `step` for ever. After each run it waits for the seconds that `step` returned, or until `wake` is set.

    To limit the load from frequent wake-ups, it first sleeps for `rest` times as long as the run took.
    """
    wake = wake or asyncio.Event()
    failures = 0
    while True:
        wake.clear()  # before the step, so that a wake-up during it is not lost
        started = time.monotonic()
        try:
            delay = await step()
            failures = 0
        except Exception as error:
            failures += 1
            await asyncio.sleep(log_and_back_off(worker, error, failures))
        else:
            await asyncio.sleep(min(rest * (time.monotonic() - started), delay))
            timer = asyncio.get_running_loop().call_later(delay, wake.set)  # cheaper than a timeout, which raises
            try:
                await wake.wait()
            finally:
                timer.cancel()


async def cancel(*tasks: asyncio.Task[object]) -> None:
    """Cancels tasks and waits for them to end, but not for long: one may be stuck on a dead connection."""
    if running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=1)


def in_background(work: Coroutine[object, object, None]) -> None:
    """Starts short work that nothing waits for."""
    _background.add(task := asyncio.create_task(work))
    task.add_done_callback(_background.discard)


class Pacer:
    """Lets long computation share the event loop, and the interpreter's lock, with callbacks."""

    def __init__(self) -> None:
        self._rested_at = time.monotonic()

    async def yield_if_due(self) -> None:
        """Sleeps briefly if 2 ms have passed since the last such sleep."""
        if time.monotonic() - self._rested_at > 0.002:
            # A callback needs dozens of event loop iterations, so sleep a little longer while others are using the CPU.
            for _ in range(4):
                used = time.process_time()
                await asyncio.sleep(0.001)  # a real pause: SQLite's threads can't run during `sleep(0)`
                if time.process_time() - used < 0.0002:
                    break
            self._rested_at = time.monotonic()
