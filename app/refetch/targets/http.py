"""One HTTP request to a subscriber, and what its answer means."""

from collections.abc import Awaitable, Callable, Mapping

from refetch.core.backoff import parse_retry_after
from refetch.core.signing import signed_headers
from refetch.core.subscription import Subscription
from refetch.core.times import http_date
from refetch.targets.connection import Connection
from refetch.targets.egress import Egress
from refetch.targets.response import Response
from refetch.targets.target import Answer

ANSWER_SECONDS = 15.0
REPLY_SECONDS = 1.0  # the status has decided by then; the body is only for people
REPLY_BYTES = 64 * 1024
_MEANINGS = {
    401: ": check its signing secret and headers",
    407: ": check the login in REFETCH_CALLBACK_PROXY",
    410: ", which disables the subscription; resume it to catch up",
    413: ": the batch is too large",
    **dict.fromkeys(range(300, 400), ": redirects are not followed, so register the final URL"),
}

ReadOutcome = Callable[[Connection, Response], Awaitable[tuple[bytes, str | None]]]
"""For where a 2xx can still be a failure: reads the reply, and gives it with any error."""


def signed_json(subscription: Subscription, key: str, data: bytes, now: float) -> dict[str, str]:
    return {"Content-Type": "application/json", **signed_headers(subscription.signing_keys(now), key, now, data)}


async def exchange(
    egress: Egress,
    subscription: Subscription,
    key: str,
    method: str,
    headers: Mapping[str, str],
    data: bytes,
    now: float,
    read_outcome: ReadOutcome | None = None,
) -> Answer:
    url, headers = subscription.spec.url, {**subscription.spec.headers, "Idempotency-Key": key, **headers}
    assert url is not None
    try:
        connection, response = await egress.request(method, url, headers, data, ANSWER_SECONDS)
    except TimeoutError:
        return Answer(f"no answer within {ANSWER_SECONDS:g} s")
    except (OSError, ValueError) as problem:
        return Answer(getattr(problem, "strerror", None) or f"the request failed: {problem}")

    status = response.status
    error = None if 200 <= status < 300 else f"answered {status}{_MEANINGS.get(status, '')}"
    try:
        if error is None and read_outcome is not None:
            reply, error = await read_outcome(connection, response)
        else:
            reply = await connection.read(REPLY_BYTES, REPLY_SECONDS)
        # A subscriber may acknowledge first and read afterwards. Hanging up would lose what it acknowledged.
        if error is None and connection.is_sending() and not await connection.flush(ANSWER_SECONDS):
            error = f"answered {status}, but did not read the whole message within {ANSWER_SECONDS:g} s"
    finally:
        egress.release(url, connection)
    if error is None:
        return Answer(None, status, reply)
    # A date in `Retry-After` is by the subscriber's clock, which ours may be far from.
    their_now = http_date(response.header("Date"))
    retry_after = parse_retry_after(response.header("Retry-After"), their_now.timestamp() if their_now else now)
    return Answer(error, status, reply, retry_after)
