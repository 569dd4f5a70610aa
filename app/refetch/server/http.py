"""Serving an ASGI app with uvicorn, within a limit on connections."""

import asyncio
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import uvicorn
from starlette.types import Scope

from refetch.core.errors import SetupError
from refetch.net.incoming import IncomingConnections, RequestKind
from refetch.server.admission import admit
from refetch.server.connections import BoundedConnection


def listen(port: int, host: str = "127.0.0.1") -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise SetupError(f"can't listen on {host}:{port}: {cause}. Choose another with --port") from None


class Server(uvicorn.Server):
    """A uvicorn server that limits its connections, and leaves the handling of signals to its caller."""

    def __init__(
        self,
        app: Any,
        incoming: IncomingConnections | None = None,
        kind_of: Callable[[Scope], RequestKind] = lambda _: "ordinary",
        *,
        adds_headers: bool = True,
        idle_seconds: int | None = None,
        stop_seconds: int = 3,
    ) -> None:
        """`incoming` limits how many connections may be open, and keeps room for some kinds of request.

        `adds_headers` puts `Date` and `Server` in every response. A connection is kept for `idle_seconds` between
        requests, or else for 5 s. At a stop, requests get `stop_seconds` to finish.
        """
        incoming = incoming or IncomingConnections(sys.maxsize)
        config = uvicorn.Config(
            partial(admit, incoming, kind_of, app),
            interface="asgi3",
            http=cast(type[asyncio.Protocol], partial(BoundedConnection, incoming, idle_seconds or 0)),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            date_header=adds_headers,
            server_header=adds_headers,
            timeout_keep_alive=idle_seconds or 5,
            timeout_graceful_shutdown=stop_seconds,
        )
        super().__init__(config)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield
