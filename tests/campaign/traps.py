"""What the upstreams and the subscribers share: a loopback server, and faults that lie in wait for a request."""

import asyncio
import json
import socket
import struct
from contextlib import asynccontextmanager

from aiohttp import web

WAIT_SECONDS = 30


def _without(page, *path):
    """Still JSON, and still with whatever else a careless reader would go on from."""
    parent = whole = json.loads(page)
    for name in path[:-1]:
        parent = parent[name]
    del parent[path[-1]]
    return json.dumps(whole).encode()


GARBAGE = {
    "login page": lambda page: b"<html><body>Please sign in</body></html>",
    "cut off": lambda page: page[: len(page) // 2],
    "no list": lambda page: _without(page, "data"),
    "no tokens": lambda page: _without(page, "meta"),
}


class Traps:
    def __init__(self):
        self._waiting = {}

    @property
    def are_set(self):
        return bool(self._waiting)

    async def set(self, name):
        """Whether a request met the trap."""
        sprung = asyncio.get_running_loop().create_future()
        self._waiting[sprung] = name
        try:
            await asyncio.wait([sprung], timeout=WAIT_SECONDS)
        finally:
            self._waiting.pop(sprung, None)
        return sprung.done()

    def spring(self, but=None):
        """The name of the oldest trap, if there is one."""
        for sprung, name in self._waiting.items():
            if name != but:
                sprung.set_result(None)
                return self._waiting.pop(sprung)
        return None


def reset(request):
    """Ends the connection with a TCP reset. The response only satisfies aiohttp."""
    if (transport := request.transport) is not None and not transport.is_closing():
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        transport.abort()
    return web.Response(status=500)


def spoiled(trap, request, status, body):
    if trap != "reset":
        return web.Response(
            body=GARBAGE[trap if status == 200 else "login page"](body), content_type="application/json"
        )
    if request.transport is not None:
        request.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body[:-9]))
    return reset(request)


async def _drop_blank_date(_, response):
    """aiohttp dates every reply, so a handler that wants no Date sets a blank one."""
    if not response.headers["Date"]:
        del response.headers["Date"]


@asynccontextmanager
async def serve(handler):
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handler)
    app.on_response_prepare.append(_drop_blank_date)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
