"""Fetching a feed's next pages while the last are stored."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import NamedTuple

from refetch.core.source.state import Step
from refetch.loops import cancel


class End(NamedTuple):
    """Marks the end of reading, with the exception that caused it, if any."""

    error: Exception | None


async def read_ahead(
    steps: AsyncIterator[Step], most: int, until: Callable[[], Awaitable[None]] | None = None
) -> AsyncGenerator[tuple[list[Step], End | None]]:
    """Reads up to `most` steps ahead, and yields them in batches. The last batch comes with an `End`.

    After a step that `awaits_commit`, reading waits until the caller has stored it.
    It stops early once `until` returns.
    """
    queue = asyncio.Queue[Step | End](most)

    async def read() -> None:
        try:
            async for step in steps:
                await queue.put(step)
                if step.awaits_commit:
                    await queue.join()
        except Exception as error:
            await queue.put(End(error))  # queued after the steps already read, so that those are still stored
        else:
            await queue.put(End(None))

    async def stop(when: Callable[[], Awaitable[None]]) -> None:
        await when()
        await cancel(tasks[0])
        await queue.put(End(None))

    tasks = [asyncio.create_task(read()), *([asyncio.create_task(stop(until))] if until else [])]
    try:
        end = None
        while end is None:
            ready = [await queue.get(), *(queue.get_nowait() for _ in range(queue.qsize()))]
            end = next((item for item in ready if isinstance(item, End)), None)
            yield [item for item in ready if isinstance(item, Step)], end
            for _ in ready:
                queue.task_done()
    finally:
        await cancel(*tasks)
