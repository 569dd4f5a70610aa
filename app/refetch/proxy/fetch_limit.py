"""Limits how many replies are fetched at once. Each connection that carries a large one buffers about a megabyte."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

from refetch.proxy.errors import ProxyError

# A fetch that takes longer stops counting, so that endless replies, or a path that hangs, can't block all the others.
COUNTED_SECONDS = 5.0


class FetchLimit:
    def __init__(self, most: int, longest_wait: float) -> None:
        self._places, self._longest_wait = asyncio.Semaphore(most), longest_wait

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._longest_wait):
                await self._places.acquire()
        except TimeoutError:
            detail = (
                f"The request waited {self._longest_wait:g} s for earlier ones, which the upstream has not answered."
            )
            raise ProxyError(504, "connection_limit_reached", detail) from None
        release_once = cache(self._places.release)
        timer = asyncio.get_running_loop().call_later(COUNTED_SECONDS, release_once)
        try:
            yield
        finally:
            timer.cancel()
            release_once()
