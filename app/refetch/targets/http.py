"""One HTTP request to a subscriber, and what its answer means."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

import aiohttp
from aiohttp.http import HttpProcessingError

from refetch.core.backoff import parse_retry_after
from refetch.core.message.signing import signed_headers
from refetch.core.subscription.spec import Subscription
from refetch.core.times import http_date
from refetch.net.egress.client import Egress
from refetch.net.egress.connector import CURRENT
from refetch.net.egress.failures import describe
from refetch.net.egress.urls import destination
from refetch.targets.target import Answer

ANSWER_SECONDS = 15.0
REPLY_SECONDS = 1.0  # The status decides the outcome. The body is read only to be shown.
REPLY_BYTES = 64 * 1024
_MEANINGS = {
    401: ": check its signing secret and headers",
    407: ": check the login in REFETCH_CALLBACK_PROXY",
    410: ", which disables the subscription; resume it to catch up",
    413: ": the batch is too large",
    **dict.fromkeys(range(300, 400), ": redirects are not followed, so register the final URL"),
}

ReadOutcome = Callable[[aiohttp.ClientResponse], Awaitable[tuple[bytes, str | None]]]
"""Reads an answer's body, and gives it with the error, or with None if the message was delivered."""


def signed_json(subscription: Subscription, key: str, data: bytes, now: float) -> dict[str, str]:
    return {"Content-Type": "application/json", **signed_headers(subscription.signing_keys(now), key, now, data)}


async def read_body(response: aiohttp.ClientResponse, most: int, seconds: float) -> bytes:
    """As much of it as comes in time, up to `most` bytes."""
    content, body = response.content, bytearray()
    with suppress(aiohttp.ClientError, HttpProcessingError, OSError):  # which includes TimeoutError
        if content.is_eof():  # as it nearly always is, and then no timer is needed
            return content.read_nowait(most)
        async with asyncio.timeout(seconds):
            while len(body) < most and (piece := await content.read(most - len(body))):
                body += piece
    return bytes(body)


async def outcome_by_status(response: aiohttp.ClientResponse) -> tuple[bytes, str | None]:
    status = response.status
    error = None if 200 <= status < 300 else f"answered {status}{_MEANINGS.get(status, '')}"
    return await read_body(response, REPLY_BYTES, REPLY_SECONDS), error


async def exchange(
    egress: Egress,
    subscription: Subscription,
    key: str,
    method: str,
    headers: Mapping[str, str],
    data: bytes,
    now: float,
    read_outcome: ReadOutcome = outcome_by_status,
) -> Answer:
    """Must run inside `Egress.in_slot`, which ends it with OverdueRequestError if no answer comes in time."""
    url, headers = subscription.spec.url, {**subscription.spec.headers, "Idempotency-Key": key, **headers}
    assert url is not None
    attempt = CURRENT.get()
    attempt.slot.set_time_limit(ANSWER_SECONDS)
    try:
        response = await _request(egress, method, url, headers, data)
    except (aiohttp.ClientError, OSError, ValueError) as problem:
        return Answer(describe(problem, destination(url).host, egress.is_proxied))
    attempt.slot.set_time_limit(math.inf)  # Each later step has a limit of its own.

    status, connection = response.status, attempt.connection
    assert connection is not None
    try:
        reply, error = await read_outcome(response)
    finally:
        response.close()  # an answer that was read to its end has already put its connection back in the pool
    # A subscriber may acknowledge first and read afterwards. The message is only safe once it has left this process.
    if error is None and connection.released_while_sending and not await connection.finish_sending(ANSWER_SECONDS):
        error = f"answered {status}, but did not read the whole message within {ANSWER_SECONDS:g} s"
    if error is None:
        return Answer(None, status, reply)
    # A date in `Retry-After` is by the subscriber's clock, which ours may be far from.
    their_now = http_date(response.headers.get("Date", ""))
    retry_after = parse_retry_after(response.headers.get("Retry-After"), their_now.timestamp() if their_now else now)
    return Answer(error, status, reply, retry_after)


async def _request(
    egress: Egress, method: str, url: str, headers: Mapping[str, str], data: bytes
) -> aiohttp.ClientResponse:
    """A server may close an idle connection just as we send on it. A purge is safe to send again at once."""
    attempt = CURRENT.get()
    attempt.reused = False
    try:
        return await egress.request(method, url, headers, data)
    except aiohttp.ClientConnectionError:
        if method == "POST" or not attempt.reused:
            raise
    return await egress.request(method, url, headers, data)
