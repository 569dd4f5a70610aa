"""Reading messages from a streamed reply that may never end."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator
from itertools import takewhile
from typing import NamedTuple

from refetch.config.token import StreamConfig
from refetch.feeds.token.frames import Framer
from refetch.loops import cancel
from refetch.upstream.bodies import Limits, pieces
from refetch.upstream.client import Upstream
from refetch.upstream.errors import FeedError
from refetch.upstream.quota import Lane
from refetch.upstream.reply import Reply
from refetch.upstream.request import Request

_LONGEST_SECONDS = 3600.0  # the total wait allowed on one connection. A reader normally disconnects long before


class StreamMessage(NamedTuple):
    reply: Reply
    id: str | None = None


async def read_stream(
    upstream: Upstream, stream: StreamConfig, request: Request, lane: Lane
) -> AsyncGenerator[list[StreamMessage]]:
    """Yields the messages in each chunk of the body, and an empty list whenever `quiet_seconds` pass without one.

    A message that is an error is yielded alone, after the messages before it, and ends the stream.
    """
    accept = {"Accept": "text/event-stream"} if stream.format == "sse" else {}
    request = request._replace(headers={**accept, **request.headers})
    timeout = upstream.config.timeout_seconds
    async with upstream.download(request, Limits("the stream", timeout, 0), lane) as opening:
        if opening.error is not None:
            yield [StreamMessage(opening)]
            return
        framer, response = Framer(stream.format), opening.response
        type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        if accept and type != accept["Accept"]:  # any other text would be read as a stream with no events
            raise FeedError(f"the upstream answered with {type[:60] or 'no type'}, and not with server-sent events")
        body = pieces(response, Limits("the stream", _LONGEST_SECONDS, math.inf))

        async def next_piece() -> bytes | None:
            return await anext(body, None)

        # The read runs in a task, because cancelling it on a timeout would close the connection. `silent_for` counts
        # only time spent waiting here, and not the time that the caller takes between messages.
        next_read, silent_for = asyncio.create_task(next_piece()), 0.0
        try:
            while True:
                started = time.monotonic()
                allowed_silence = timeout if framer.is_inside_message else stream.quiet_seconds
                await asyncio.wait([next_read], timeout=max(0.0, allowed_silence - silent_for))
                silent_for += time.monotonic() - started
                if not next_read.done():
                    if framer.is_inside_message:
                        raise FeedError("the stream stalled in the middle of a message", transient=True)
                    silent_for = 0.0
                    yield []
                    continue
                if (piece := next_read.result()) is None:
                    if framer.is_inside_message:
                        raise FeedError("the stream closed in the middle of a message", transient=True)
                    return
                next_read = asyncio.create_task(next_piece())
                frames = framer.feed(piece)
                if stream.envelope:
                    frames = [frame._replace(data=frame.envelope()) for frame in frames]
                frames = [frame for frame in frames if frame.data]
                if frames or framer.is_inside_message:  # keep-alives don't count as activity
                    silent_for = 0.0
                messages = [StreamMessage(upstream.parse(response, frame.data), frame.id) for frame in frames]
                if good := list(takewhile(lambda message: message.reply.error is None, messages)):
                    yield good
                if len(good) < len(messages):
                    yield [StreamMessage(upstream.apply_rate_limits(messages[len(good)].reply))]
                    return
        finally:
            await cancel(next_read)
            if next_read.done() and not next_read.cancelled():
                next_read.exception()  # retrieve it, or asyncio would log it as unhandled
