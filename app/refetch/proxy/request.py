"""A caller's request, as it will be passed on."""

import asyncio
from collections.abc import AsyncIterator

from starlette.types import Receive, Scope

from refetch.proxy.errors import ProxyError, bad_request
from refetch.proxy.headers import Header, end_to_end

BODY_SILENCE_SECONDS = 30.0


class Request:
    def __init__(self, scope: Scope, receive: Receive) -> None:
        """Raises ProxyError unless the upstream can be sent the very same target and headers."""
        self.method: str = scope["method"]
        self.raw_target: bytes = scope["extensions"]["request_target"]["raw"]
        self.headers: list[Header] = end_to_end(scope["headers"])
        if self.method == "CONNECT" or not self.raw_target.startswith(b"/"):
            raise bad_request(
                'The request target must start with "/". Use this proxy as a base URL, not as HTTP_PROXY.'
            )
        if b"#" in self.raw_target:
            raise bad_request("The request target has a fragment. Write # as %23.")
        try:
            self.target = self.raw_target.decode()
            for _, value in self.headers:
                value.decode()
        except UnicodeDecodeError:
            raise bad_request("The request target or a header is not UTF-8.") from None
        sent = dict(scope["headers"])
        self.has_body = b"transfer-encoding" in sent or int(sent.get(b"content-length", 0)) > 0
        self.body_error: ProxyError | None = None  # why the body ended early, if it did
        self._receive, self._body_ended = receive, asyncio.Event()

    async def body(self) -> AsyncIterator[bytes]:
        try:
            while True:
                async with asyncio.timeout(BODY_SILENCE_SECONDS):
                    message = await self._receive()
                if message["type"] != "http.request":
                    self.body_error = bad_request("The connection closed before the request's body ended.")
                    raise self.body_error
                yield message["body"]
                if not message["more_body"]:
                    return
        except TimeoutError:
            self.body_error = bad_request(f"The request's body stopped for {BODY_SILENCE_SECONDS:g} s.", 408)
            raise self.body_error from None
        finally:
            self._body_ended.set()

    async def disconnected(self) -> None:
        """Returns when the caller has gone."""
        if self.has_body:
            await self._body_ended.wait()  # Listening any earlier would take pieces of the body.
        while (await self._receive())["type"] != "http.disconnect":
            pass
