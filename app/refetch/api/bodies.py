"""Reading a request's body after its credentials are checked, and within limits of size, time and memory.

FastAPI reads a body before it runs a route's dependencies, so the credentials must be checked at the first read.
"""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from fastapi import HTTPException, Request
from starlette.types import Message, Receive, Scope

from refetch.api.access import admit
from refetch.api.problems import outage
from refetch.store.db.database import UNAVAILABLE

T = TypeVar("T")
MAX_BODY_BYTES = 1024 * 1024
BODY_SECONDS = 30.0
MAX_HELD_BYTES = 32 * 1024 * 1024
_CLOSE = {"Connection": "close"}


class Bodies:
    """Guards the reading of request bodies, and limits the memory that unfinished ones take together."""

    def __init__(self) -> None:
        # The size of each unfinished body from a caller without the API key, by its timeout, oldest first.
        self._held: dict[asyncio.Timeout, int] = {}
        self._held_bytes = 0

    def guard(self, scope: Scope, receive: Receive) -> Receive:
        if scope["type"] != "http" or scope["method"] in ("GET", "HEAD"):
            return receive  # no such route reads a body, and a streamed response listens here for a disconnect
        is_read = False

        async def receive_guarded() -> Message:
            nonlocal is_read
            if is_read:
                return await receive()
            is_read = True
            return {"type": "http.request", "body": await self._read(Request(scope), receive)}

        return receive_guarded

    async def _read(self, request: Request, receive: Receive) -> bytes:
        """Raises only HTTPException, since FastAPI reports anything else as a body that can't be parsed."""
        try:
            caller = await admit(request)
        except UNAVAILABLE as error:
            raise outage(error) from None
        limit = getattr(request.state, "max_body_bytes", MAX_BODY_BYTES)  # a route that reads for itself may set it
        _check_size(int(request.headers.get("content-length", 0)), limit)
        body, deadline = bytearray(), asyncio.timeout(BODY_SECONDS)
        counted = caller is None or caller.role != "api key"
        try:
            async with deadline:
                if counted:
                    self._held[deadline] = 0
                while (message := await receive())["type"] == "http.request":
                    body += (piece := message.get("body", b""))
                    _check_size(len(body), limit)
                    if not message.get("more_body"):
                        return bytes(body)
                    self._count_and_evict(deadline, len(piece))
                    del message, piece  # or the wait would hold a second copy
            raise HTTPException(400, "The connection closed before the body ended.")
        except TimeoutError:
            if counted and deadline not in self._held:
                detail = "Unfinished request bodies have reached the limit of 32 MiB. Try again."
                raise HTTPException(503, detail, _CLOSE | {"Retry-After": "1"}) from None
            raise HTTPException(408, f"The request body did not arrive within {BODY_SECONDS:g} s.", _CLOSE) from None
        finally:
            self._held_bytes -= self._held.pop(deadline, 0)
            body.clear()  # the traceback keeps this frame until the collector runs

    def _count_and_evict(self, deadline: asyncio.Timeout, size: int) -> None:
        """Counts bytes received, and times out the oldest bodies if the total is over the limit.

        Refusing the newest instead would let a few stalled senders keep every real webhook out.
        """
        if deadline in self._held:
            self._held[deadline] += size
            self._held_bytes += size
        while self._held_bytes > MAX_HELD_BYTES:
            oldest = next(iter(self._held))
            self._held_bytes -= self._held.pop(oldest)
            if not oldest.expired():
                oldest.reschedule(0)


class InflationQueue:
    """Decompresses one body at a time, in a thread, since a few KiB from anyone can inflate to many MiB."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._held_bytes = 0

    async def run(self, work: Callable[[], T], size: int) -> T:
        """`size` is that of the compressed body, which stays in memory while the work waits."""
        if self._held_bytes + size > MAX_HELD_BYTES:
            detail = "Bodies that wait to be inflated have reached the limit of 32 MiB. Try again."
            raise HTTPException(503, detail, {"Retry-After": "1"})
        self._held_bytes += size
        try:
            async with self._lock:
                return await asyncio.to_thread(work)
        finally:
            self._held_bytes -= size


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise HTTPException(413, f"The request body is larger than the limit of {limit // 2**20} MiB.")
