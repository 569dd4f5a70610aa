"""A proxy in this process, between a caller and an upstream that both speak raw HTTP on loopback."""

import asyncio
import inspect
import json
import time
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

import h11
from prometheus_client.parser import text_string_to_metric_families

from refetch.config.file import parse_config
from refetch.config.settings import settings_from
from refetch.proxy.serve import serving
from refetch.server.http import listen
from tests.client import wire
from tests.support.rig import START, Clock

ALICE, BOB = {"Authorization": "Bearer alice"}, {"Authorization": "Bearer bob"}
ONE, TWO = "/v1/products/1", "/v1/products/2"
HIT, STORED, REPLACED, NOT_STORED = "hit", "fwd=miss; stored", "fwd=stale; stored", "fwd=miss"
COLLAPSED = "fwd=miss; collapsed"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.002)


def as_bytes(text):
    return text if isinstance(text, bytes) else text.encode()


def head(first_line, headers):
    pairs = headers.items() if isinstance(headers, dict) else headers
    return b"\r\n".join([first_line, *(as_bytes(name) + b": " + as_bytes(value) for name, value in pairs), b"\r\n"])


def response(body=b"", status=200, headers=None):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return head(b"HTTP/1.1 %d X" % status, {"Content-Length": str(len(body))} | (headers or {})) + body


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


@dataclass
class Received:
    """A request of which the upstream has read the head."""

    number: int
    method: str
    target: bytes
    headers: list
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def header(self, name):
        return dict(self.headers).get(name)

    async def next_chunk(self):
        size = int(await self.reader.readuntil(b"\r\n"), 16)
        return (await self.reader.readexactly(size + 2))[:-2]

    async def body(self):
        if not self.header(b"transfer-encoding"):
            return await self.reader.readexactly(int(self.header(b"content-length") or 0))
        body = b""
        while piece := await self.next_chunk():
            body += piece
        return body


class Upstream:
    """`answer` gives the bytes to send for a request, or None to close the connection. It may be async."""

    def __init__(self):
        self.requests, self.answer, self._tasks = [], self.numbered, []

    async def __aenter__(self):
        self.server = await asyncio.start_server(self._serve, "127.0.0.1", 0, limit=2**18)
        self.host = f"127.0.0.1:{self.server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self.server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks)

    @staticmethod
    async def numbered(request):
        await request.body()
        return response(request.number)

    def always(self, *arguments, **options):
        self.answer = lambda _: response(*arguments, **options)

    def hold(self):
        """Requests from now on wait until the returned event is set, and then get the present answer."""
        released, answer = asyncio.Event(), self.answer

        async def held(request):
            await released.wait()
            return await _result(answer(request))

        self.answer = held
        return released

    async def has_received(self, count):
        await until(lambda: len(self.requests) >= count)

    async def _serve(self, reader, writer):
        self._tasks.append(asyncio.current_task())
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                first_line, *lines = (await reader.readuntil(b"\r\n\r\n"))[:-4].split(b"\r\n")
                method, _, target = first_line.removesuffix(b" HTTP/1.1").partition(b" ")
                headers = [(name.lower(), value.strip()) for name, value in (line.split(b":", 1) for line in lines)]
                self.requests.append(Received(len(self.requests) + 1, method.decode(), target, headers, reader, writer))
                if (answer := await _result(self.answer(self.requests[-1]))) is None:
                    break
                writer.write(answer)
        writer.close()


async def _result(value):
    return await value if inspect.isawaitable(value) else value


class Exchange:
    """A caller's request on a connection of its own, and as much of the response as has been read."""

    def __init__(self, method, reader, writer):
        self.reader, self.writer, self.body = reader, writer, b""
        self._parser = h11.Connection(h11.CLIENT)
        self._parser.send(h11.Request(method=method, target="/", headers={"Host": "proxy"}.items()))

    async def read(self, until_body=None):
        """Reads the whole response, or until the body so far is `until_body`."""
        async with asyncio.timeout(20):
            while self.body != until_body:
                event = self._parser.next_event()
                if event is h11.NEED_DATA:
                    self._parser.receive_data(await self.reader.read(2**16))
                elif isinstance(event, h11.Response):
                    self.status = event.status_code
                    self.headers = {name.decode(): value.decode() for name, value in event.headers}
                elif isinstance(event, h11.Data):
                    self.body += event.data
                elif isinstance(event, h11.EndOfMessage):
                    self.writer.close()
                    break
        return self

    @property
    def cache(self):
        return self.headers["cache-status"].removeprefix("refetch; ")

    @property
    def error(self):
        return self.status, self.headers["proxy-status"].removeprefix("refetch; error=")

    @property
    def json(self):
        return json.loads(self.body)


class Caller:
    def __init__(self, address):
        self.address, self._writers = address, []

    def hang_up(self):
        for writer in self._writers:
            writer.transport.abort()

    async def begin(self, method, target, headers=ALICE, body=b""):
        reader, writer = await asyncio.open_connection(*self.address)
        self._writers.append(writer)
        writer.write(head(b"%s %s HTTP/1.1" % (method.encode(), as_bytes(target)), headers) + body)
        return Exchange(method, reader, writer)

    async def send(self, method, target, headers=ALICE, body=b""):
        return await (await self.begin(method, target, headers, body)).read()

    async def get(self, target, headers=ALICE):
        return await self.send("GET", target, headers)

    async def outcomes(self, *targets, headers=ALICE):
        return [(await self.get(target, headers)).cache for target in targets]

    async def metric(self, name, **labels):
        families = text_string_to_metric_families((await self.get("/_refetch/metrics")).body.decode())
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == f"refetch_proxy_{name}" and labels.items() <= s.labels.items())


class Site(Caller):
    """The proxy "front" follows "shop", at /v1/products, and "erp", at /v1/accounts, from a scripted relay."""

    def __init__(self):
        super().__init__(None)
        self.clock, self._stack, self._events = Clock(), AsyncExitStack(), 0

    async def __aenter__(self):
        self.relay = self._stack.enter_context(wire.ScriptedRelay())
        self.upstream = await self._stack.enter_async_context(Upstream())
        self.env = {"REFETCH_URL": self.relay.url, "PROXY_TOKEN": wire.TOKEN}
        return self

    async def __aexit__(self, *_):
        self.hang_up()
        await self.upstream.__aexit__()  # first, so that the proxy waits for no request as it stops
        await self._stack.aclose()

    def document(self, shop=None, **table):
        def source(path):
            return {"kind": "timestamp", "url": f"http://{self.upstream.host}{path}", "resource_type": "thing"}

        return {
            "sources": {"shop": source("/v1/products") | (shop or {}), "erp": source("/v1/accounts")},
            "proxies": {"front": {"sources": ["shop", "erp"], "token_env": "PROXY_TOKEN", **table}},
        }

    async def start(self, shop=None, **table):
        await self.serve(self.document(shop, **table))

    async def serve(self, document, name="front"):
        listener = self._stack.enter_context(listen(0))
        self.address, self._started_at = listener.getsockname(), time.time()
        running = serving(name, parse_config(document), settings_from(self.env), listener, self.clock)
        self.proxy = (await self._stack.enter_async_context(running)).proxy

    async def announce(self, id, source="shop"):
        await self._tell(wire.invalidation(self._relay_time, id, source=source))

    async def resync(self, source):
        await self._tell(wire.resync(self._relay_time, source))

    async def pass_time(self, seconds, vouched=("shop", "erp")):
        """Moves the clock. The relay then says that it has announced every change to the `vouched` sources."""
        self.clock.advance(seconds)
        for source in vouched:
            await self._tell(wire.heartbeat(self._relay_time, self._relay_time, source))

    async def has_waiting(self, count):
        """Returns once that many requests are waiting for the fetches of others."""
        await until(lambda: sum(len(load.waiters) for load in self.proxy.cache.reader.loads._running) == count)

    @property
    def _relay_time(self):
        return self._started_at + self.clock() - START

    async def _tell(self, message):
        self._events += 1
        self.relay.send(wire.event(message, str(self._events)))
        await until(lambda: self.proxy.cache.reader.stream.position == str(self._events))
