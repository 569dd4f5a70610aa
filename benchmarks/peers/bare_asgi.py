"""The limit for the proxy's hits: its server, with an app that gives every request one reply, copied from a URL."""

import sys

import aiohttp

from benchmarks.proxy.site import CALLER_HEADERS
from refetch.proxy.serve import proxy_server
from refetch.server import http, process


async def main(url, port):
    async with aiohttp.ClientSession(headers=CALLER_HEADERS) as session, session.get(url) as reply:
        headers, body = list(reply.raw_headers), await reply.read()

    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    server = proxy_server(app, 1000)
    process.tune_garbage_collection()
    await server.serve([http.listen(int(port))])


if __name__ == "__main__":
    process.run(main(*sys.argv[1:]))
