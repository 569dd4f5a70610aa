"""Requests to the relay, and what a refusal means."""

import json
import ssl
from http.client import HTTPConnection, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import quote, urlsplit

from .errors import SubscriptionError

TIMEOUT_SECONDS = 5
_MAX_REPLY_BYTES = 64 * 2**20  # the largest filter is about 20 MB
_HEADER_REFUSALS = 400, 413, 431, 494  # what servers answer to a header that is too long


class UnavailableError(Exception):
    """The relay can't serve the stream now, but may later."""


class PositionRefusedError(UnavailableError):
    """The relay, or a proxy before it, may have found the position too long for a header."""


class Relay:
    """One subscription's address and token. No message shows the token."""

    def __init__(self, url: str, subscription: str, token: str, ssl_context: ssl.SSLContext | None) -> None:
        for name, value in ("relay's URL", url), ("subscription's id", subscription), ("token", token):
            if not isinstance(value, str) or not value.strip():
                raise ValueError(f"The {name} is missing. Give the URL, the subscription's id and its token.")
        url, token = url.strip(), token.strip()
        if not (token.isascii() and token.isprintable()):
            raise ValueError("The token has a line break, or another character that no token has.")
        if any(mark in url for mark in "@?#"):
            raise ValueError("The relay's URL can't have a user, a password, a query or a fragment.")
        try:
            parts = urlsplit(url)
            self._port = parts.port or (443 if parts.scheme == "https" else 80)
        except ValueError as error:
            raise ValueError(f"The relay's URL can't be read: {error}.") from None
        if parts.scheme not in ("http", "https") or not parts.hostname or " " in url or not url.isprintable():
            raise ValueError("The relay's URL must be http:// or https:// and a host, as in https://relay.example.com.")
        self._host, self._token, self._id = parts.hostname, token, subscription
        self._tls = (ssl_context or ssl.create_default_context()) if parts.scheme == "https" else None
        self._path = f"{quote(parts.path.rstrip('/'), safe='/%')}/v1/subscriptions/{quote(subscription, safe='')}"
        self.url = f"{parts.scheme}://{parts.netloc}{self._path}/stream"

    def connect(self) -> HTTPConnection:
        connection = (
            HTTPSConnection(self._host, self._port, timeout=TIMEOUT_SECONDS, context=self._tls)
            if self._tls
            else HTTPConnection(self._host, self._port, timeout=TIMEOUT_SECONDS)
        )
        try:
            connection.connect()
        except BaseException:
            connection.close()
            raise
        return connection

    def open_stream(self, connection: HTTPConnection, position: str | None) -> HTTPResponse:
        headers = {"Last-Event-ID": position} if position else {}
        return self._get(connection, f"{self._path}/stream", "text/event-stream", headers)

    def read_subscription(self) -> Any:
        connection = self.connect()
        try:
            with self._get(connection, self._path, "application/json", {}) as response:
                return json.loads(response.read(_MAX_REPLY_BYTES))
        finally:
            connection.close()

    def _get(self, connection: HTTPConnection, path: str, media_type: str, headers: dict[str, str]) -> HTTPResponse:
        headers |= {"Authorization": f"Bearer {self._token}", "Accept": media_type, "Cache-Control": "no-cache"}
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        if response.status == 200 and response.headers.get_content_type() == media_type:
            return response
        with response:
            raise self._refusal(response, is_stream=path != self._path, has_position="Last-Event-ID" in headers)

    def _refusal(self, response: HTTPResponse, *, is_stream: bool, has_position: bool) -> Exception:
        status, media_type = response.status, response.headers.get_content_type()
        from_relay = media_type == "application/problem+json"
        detail = str(json.loads(response.read(65536)).get("detail", "")) if from_relay else ""
        answer = f"It answered {status}{f': {detail}' if detail else '.'}"
        if has_position and status in _HEADER_REFUSALS:
            return PositionRefusedError(f"{answer} The position may be too long, so the next request has none.")
        if status >= 500 or status in (408, 429):
            return UnavailableError(answer)
        if 300 <= status < 400:
            return UnavailableError(f"It redirects to {response.getheader('Location')!r}. If that lasts, use that URL.")
        if not from_relay:  # a proxy may answer anything while the relay starts, so only the relay's refusal is final
            return UnavailableError(f"It answered {status} with {media_type}, as no relay does. Check the URL.")
        if status == 401:
            return SubscriptionError(f"The relay does not know the token for {self._id!r}. It may have been rotated.")
        if status == 403:
            return SubscriptionError(f"The token is not that of the subscription {self._id!r}. Check both.")
        if status == 409 and is_stream:
            if (target := self.read_subscription()["target"]) == "stream":
                return UnavailableError(answer)  # paused, which must not keep a service from starting
            return SubscriptionError(
                f'The subscription {self._id!r} has `target = "{target}"`. A cache needs "stream".'
            )
        return SubscriptionError(f"There is no stream at {self.url}. Check the URL and the id. {answer}")
