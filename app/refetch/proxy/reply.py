"""A whole reply that the proxy can replay, and how it answers a conditional request."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from refetch.proxy.headers import Header, for_replay

STORED_STATUSES = (200, 404)
_ENTITY_TAG = re.compile(rb'"[^"]*"|\*')  # A `W/` before it is passed over, as RFC 9110 asks for `If-None-Match`.
_OF_THE_BODY = (b"content-encoding", b"content-length", b"content-type")


class Reply(NamedTuple):
    status: int
    headers: list[Header]
    body: bytes
    made_at: float  # When it was fetched, less any `Age` that it came with.
    caller: bytes

    @classmethod
    def of(cls, status: int, headers: Sequence[Header], body: bytes, fetched_at: float, caller: bytes) -> "Reply":
        age = dict(headers).get(b"age", b"")
        made_at = fetched_at - (int(age) if age.isdigit() and len(age) < 10 else 0)
        return cls(status, with_length(for_replay(headers), body), body, made_at, caller)

    def is_held_by(self, request_headers: Mapping[bytes, bytes]) -> bool:
        """Whether the request's conditions show that the caller has this reply already."""
        if self.status != 200:
            return False
        own = dict(self.headers)
        if (tags := request_headers.get(b"if-none-match")) is not None:
            return not {b"*", own.get(b"etag", b"").removeprefix(b"W/")}.isdisjoint(_ENTITY_TAG.findall(tags))
        with suppress(KeyError, ValueError, TypeError, OverflowError):
            modified, since = own[b"last-modified"].decode(), request_headers[b"if-modified-since"].decode()
            return parsedate_to_datetime(modified) <= parsedate_to_datetime(since)
        return False


def with_length(headers: Sequence[Header], body: bytes) -> list[Header]:
    return [*(header for header in headers if header[0] != b"content-length"), (b"content-length", b"%d" % len(body))]


def for_not_modified(headers: Sequence[Header]) -> list[Header]:
    return [header for header in headers if header[0] not in _OF_THE_BODY]
