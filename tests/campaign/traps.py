"""What the upstreams and the subscribers share: a loopback server, and faults that lie in wait for a request."""

import asyncio
import socket
import struct
from contextlib import asynccontextmanager

from aiohttp import web

WAIT_SECONDS = 30


class Traps:
    def __init__(self):
        self._waiting = {}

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


@asynccontextmanager
async def serve(handler):
    runner = web.ServerRunner(web.Server(handler, access_log=None), shutdown_timeout=0.05)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
