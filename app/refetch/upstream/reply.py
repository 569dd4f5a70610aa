"""What an upstream answered, and what the source's rules make of it. No I/O."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import httpx

from refetch.config.layout import Layout
from refetch.config.rules import Rule
from refetch.core.backoff import parse_retry_after
from refetch.core.paths import getter
from refetch.core.source.changes import digest
from refetch.core.times import http_date
from refetch.upstream.errors import FeedError

_NO_CONTENT = (204, 304)
_MOST_AGE = 10 * 365 * 86400  # so that no time goes back before 1970
_HINTS = {
    401: "Check the source's credentials. ",
    403: "Check the source's credentials and their permissions. ",
    404: "Check the source's `url`. ",
}


@dataclass(frozen=True)
class Reply:
    """An upstream's reply, with its parsed body and the error that it amounts to, if any."""

    response: httpx.Response  # its body is not read from here
    json: Any
    code: object = None  # what `fields.error_code` finds in the body
    error: FeedError | None = None

    @property
    def empty(self) -> bool:
        return self.response.status_code in _NO_CONTENT

    @property
    def refused(self) -> bool:
        """Whether the reply is a permanent error, so that the same request would get it again."""
        return self.error is not None and not self.error.transient

    @property
    def refusal_kind(self) -> str:
        """Equal for refusals that mean the same, whatever numbers their messages hold."""
        return digest([self.response.status_code, self.code, re.sub(r"\d+", "", str(self.json))[:200]])

    @property
    def date(self) -> float | None:
        return _seconds(self.response.headers.get("date", ""))

    @property
    def age(self) -> int | None:
        """The whole seconds for which a cache says that it has kept this reply. None if no cache says so."""
        first = self.response.headers.get("age", "").partition(",")[0].strip()
        return min(int(first), _MOST_AGE) if first.isascii() and first.isdecimal() and len(first) < 20 else None

    @property
    def staleness(self) -> int:
        """The reply shows the upstream as it was at most this many seconds before it was asked for."""
        return 0 if (age := self.age) is None else age + 1

    def matches(self, rules: Sequence[Rule]) -> bool:
        status, headers = self.response.status_code, self.response.headers
        return any(rule.matches(status, headers, self.code, self.json) for rule in rules)

    def ok(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.json


def encoding_of(response: httpx.Response) -> str:
    return _encoding(response.headers.get("content-type", ""))


# Replies mostly repeat these two headers, which are slow to parse.
@lru_cache(64)
def _encoding(content_type: str) -> str:
    return httpx.Response(200, headers={b"Content-Type": content_type.encode()}).encoding or "utf-8"


@lru_cache(64)
def _seconds(date: str) -> float | None:
    moment = http_date(date)
    return moment.timestamp() if moment else None


def judge(
    response: httpx.Response, value: Any, unreadable: str | None, layout: Layout, excerpt: Callable[[], str], now: float
) -> Reply:
    """Builds a `Reply`, with an error if the status or the source's rules call for one.

    `unreadable` says why the body is not JSON, if it isn't.
    """
    reply, errors = Reply(response, value, getter(layout.fields.error_code)(value)), layout.errors
    status = response.status_code
    too_large = reply.matches(errors.page_too_large)
    expiries = [*errors.cursor_expired, *errors.checkpoint_expired, *errors.checkpoint_invalid]
    expired = not too_large and reply.matches(expiries)
    failed = too_large or (not expired and reply.matches([*errors.failed, *errors.throttled]))
    if reply.empty or (response.is_success and not (unreadable or expired or failed)):
        return reply

    if not response.is_success:
        cause = f". {_HINTS.get(status, '')}"
    else:
        cause = f" with {unreadable}. " if unreadable else " with an error. "
    if too_large:
        cause += "The page that `page_size` asks for is too large for it. "
    for rule in errors.failed:
        if rule.header and reply.matches([rule]):  # the body may show nothing wrong
            cause += f"{rule.header}. "
    if request_id := response.headers.get("x-request-id"):
        cause += f"x-request-id: {request_id[:100]}. "
    refusal = expired or (response.is_client_error and not failed and status not in (401, 403, 408, 429))
    error = FeedError(
        f"the upstream answered {status}{cause}Its reply: {excerpt()}",
        transient=not refusal,
        retry_after=parse_retry_after(response.headers.get("retry-after"), reply.date or now),
    )
    return replace(reply, error=error)
