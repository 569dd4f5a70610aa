"""Sending a response to a caller, with a `Cache-Status` (RFC 9211) that says where it came from."""

import asyncio
from collections.abc import Sequence
from email.utils import formatdate

from starlette.responses import Response as OwnResponse
from starlette.types import Send

from refetch.loops import cancel
from refetch.proxy.errors import ProxyError
from refetch.proxy.headers import Header
from refetch.proxy.reply import Reply, for_not_modified
from refetch.proxy.request import Request
from refetch.proxy.upstream import Response
from refetch.server.problem import problem

HIT = (b"cache-status", b"refetch; hit")
_BODILESS_STATUSES = (204, 304)


class CutShortError(Exception):
    """A response failed after it had begun, so the caller can't be told why."""


def forwarded(reason: str, *flags: str) -> Header:
    return b"cache-status", "; ".join([f"refetch; fwd={reason}", *flags]).encode()


async def send_reply(send: Send, reply: Reply, headers: list[Header], request_headers: Sequence[Header]) -> None:
    """Sends a whole reply with these headers, or a 304 if the caller has it already."""
    status, body, asked = reply.status, reply.body, dict(request_headers)
    if (b"if-none-match" in asked or b"if-modified-since" in asked) and reply.is_held_by(asked):
        status, body = 304, b""
    if status in _BODILESS_STATUSES:
        headers = for_not_modified(headers)
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def send_streamed(send: Send, response: Response, cache_status: Header, request: Request) -> None:
    """Passes a response on as it comes, until it ends or the caller goes."""

    async def copy_body() -> None:
        async for piece in response.pieces():
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body", "body": b""})

    headers = response.headers
    if response.status in _BODILESS_STATUSES:  # uvicorn would wait for a body of that length.
        headers = [header for header in headers if header[0] != b"content-length"]
    await send({"type": "http.response.start", "status": response.status, "headers": [*headers, cache_status]})
    copying, leaving = asyncio.create_task(copy_body()), asyncio.create_task(request.disconnected())
    try:
        await asyncio.wait([copying, leaving], return_when=asyncio.FIRST_COMPLETED)
        if copying.done():
            copying.result()
    except ProxyError as error:
        raise CutShortError(error.detail) from None
    except asyncio.CancelledError:
        raise CutShortError("The proxy stopped before a response had ended.") from None
    finally:
        await cancel(copying, leaving)


async def send_own(send: Send, response: OwnResponse) -> None:
    headers = [*response.raw_headers, (b"date", formatdate(usegmt=True).encode())]
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
    await send({"type": "http.response.body", "body": response.body})


async def send_error(send: Send, error: ProxyError) -> None:
    """`Proxy-Status` (RFC 9209) tells the proxy's errors from the upstream's."""
    headers = {"Proxy-Status": f"refetch; error={error.kind}"} | ({"Retry-After": "1"} if error.status == 503 else {})
    await send_own(send, problem(error.status, error.detail, headers))
