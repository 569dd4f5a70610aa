"""Refuses a request when the server has too few connections left to answer it and still take health probes."""

from collections.abc import Callable

from starlette.types import ASGIApp, Receive, Scope, Send

from refetch.net.incoming import IncomingConnections, RequestKind
from refetch.server.problem import problem

_FULL = "The server has no connection to spare. Try again. Its operator can raise its limit on open files."


async def admit(
    incoming: IncomingConnections,
    kind_of: Callable[[Scope], RequestKind],
    app: ASGIApp,
    scope: Scope,
    receive: Receive,
    send: Send,
) -> None:
    if not incoming.admit(kind_of(scope)):
        await problem(503, _FULL, {"Retry-After": "1", "Connection": "close"})(scope, receive, send)
        return
    try:
        await app(scope, receive, send)
    finally:
        incoming.answered()
