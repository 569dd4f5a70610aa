"""Runs a relay and its HTTP server until a signal stops them."""

import asyncio
import signal
import socket
import sys
from collections.abc import Callable
from dataclasses import replace

import structlog
from fastapi import FastAPI
from starlette.types import Scope

from refetch import dashboard
from refetch.api.app import create_app
from refetch.config.file import Config
from refetch.config.settings import Settings
from refetch.core.errors import SetupError
from refetch.loops import in_background
from refetch.net.incoming import RequestKind
from refetch.relay import Relay, open_relay
from refetch.server import process
from refetch.server.http import Server
from refetch.store.db.database import cause
from refetch.upstream.auth import refresh

log = structlog.get_logger()

_KINDS: dict[str, RequestKind] = {  # by the last segment of a GET's path
    "healthz": "probe",
    "readyz": "probe",
    "stream": "held",
    "next": "held",
}


def stop_on_signal() -> asyncio.Event:
    """A stop waits for the reply to an OAuth token refresh, which may hold the only copy of the new refresh token."""
    return process.stop_on_signal(refresh.seconds_to_store_replies)


def _shorten_thread_switch_interval() -> None:
    """SQLite's threads need the GIL many times for each commit, and by default would wait up to 5 ms each time."""
    sys.setswitchinterval(0.00002)


def web_app(relay: Relay) -> FastAPI:
    app = create_app(relay)
    app.include_router(dashboard.router)
    return app


def _request_kind(scope: Scope) -> RequestKind:
    return _KINDS.get(scope["path"].rpartition("/")[2], "ordinary") if scope["method"] == "GET" else "ordinary"


def _reload_on_hangup(relay: Relay) -> None:
    async def reload() -> None:
        try:
            await relay.reload()
        except Exception as error:
            log.error("reload failed", error=str(error) if isinstance(error, SetupError) else cause(error))

    if sys.platform != "win32":
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, lambda: in_background(reload()))


async def serve(
    settings: Settings,
    config: Config,
    listener: socket.socket,
    stop: asyncio.Event,
    read_files: Callable[[], tuple[Settings, Config]] | None = None,
) -> None:
    """Serves until `stop` is set. A reload calls `read_files` for new settings, and is impossible without it."""
    settings.require_api_key()
    host, port = listener.getsockname()[:2]

    def with_port(settings: Settings, config: Config) -> tuple[Settings, Config]:
        """Unless REFETCH_URL is set, links must name the port that is served, which may not be the default."""
        given = "REFETCH_URL" in settings.environment
        return settings if given else replace(settings, url=f"http://127.0.0.1:{port}"), config

    async with open_relay(*with_port(settings, config)) as relay:
        if read_files is not None:
            relay.read_files = lambda: with_port(*read_files())
            _reload_on_hangup(relay)
        server = Server(web_app(relay), relay.pools.incoming, _request_kind)
        # A few hundred requests in flight make fewer objects than this, so they don't start a collection in each round.
        process.tune_garbage_collection(new_objects=50_000)
        _shorten_thread_switch_interval()
        relay.start()
        serving = asyncio.create_task(server.serve([listener]))
        serving.add_done_callback(lambda _: stop.set())
        replica, open_files = relay.database.replica, relay.pools.budget.limit
        log.info("serving", host=host, port=port, sources=len(config.sources), replica=replica, open_files=open_files)
        await stop.wait()
        log.info("stopping")
        server.should_exit = True
        await asyncio.gather(relay.stop(), serving)
