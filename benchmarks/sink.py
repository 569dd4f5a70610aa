"""Every subscriber at once. It answers 204 and keeps the request, and checks it once the clock has stopped."""

import asyncio
import re
import time
from collections import Counter, defaultdict

import orjson

from refetch.core.message.signing import secret_bytes, verify

SECRET = "whsec_" + "benchmark0" * 4
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_SIGNED = re.compile(r"\r\n(webhook-[a-z]+): *([^\r]*)", re.IGNORECASE)


class CheckError(Exception):
    """The work was not done, so there is no figure to report."""


def check(condition, problem):
    if not condition:
        raise CheckError(problem)


class _Connection(asyncio.Protocol):
    def __init__(self, sink):
        self._sink, self._data = sink, b""

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        data = self._data = self._data + data
        split = data.find(b"\r\n\r\n")
        if split < 0 or len(data) < split + 4 + int(_LENGTH.search(data, 0, split)[1]):
            return
        self._data = b""  # no client here sends a request before the last is answered
        if self._sink.hanging and data.startswith(b"POST /hang"):
            self._sink.held.append(self._transport)
        elif self._sink.down:
            self._transport.write(b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n")
            self._sink.refused += 1
        elif self._sink.delay:
            self._accept_later(data[:split], data[split + 4 :])
        else:
            self._accept(data[:split], data[split + 4 :])

    def _accept(self, head, body):
        self._transport.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        self._sink.keep(head, body)

    def _accept_later(self, head, body):
        sink, subscriber = self._sink, head.split(b" ", 2)[1][1:].decode()
        sink.in_flight[subscriber] += 1
        sink.most_in_flight = max(sink.most_in_flight, sink.in_flight[subscriber])

        def accept():
            sink.in_flight[subscriber] -= 1
            self._accept(head, body)

        asyncio.get_running_loop().call_later(sink.delay(subscriber), accept)


class Sink:
    """A subscriber is a path. Those whose names start with `hang` get no answer while `hanging` is set."""

    async def __aenter__(self):
        self.hanging, self.held = False, []
        self.down = False  # everyone answers 503
        self.dated = False  # a change is known by its time too, so that it can be told from the one before
        self.delay = None  # If set, it takes a subscriber's name, and gives the seconds until the answer.
        self.in_flight, self.most_in_flight = Counter(), 0  # These count delayed answers, for each subscriber.
        self.clear()
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: _Connection(self), "127.0.0.1", backlog=16384)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self.release()
        self._server.close()

    def clear(self):
        self.arrivals = defaultdict(dict)  # subscriber: change: when it was first acknowledged
        self._requests, self._bodies, self._changes, self._keys = [], {}, {}, {}
        self.callbacks = self.mentions = self.refused = 0

    def release(self):
        self.hanging = False
        while self.held:
            self.held.pop().close()

    def keep(self, head, body):
        body, mentions = self._bodies.get(body) or self._bodies.setdefault(body, (body, body.count(b'"deleted"')))
        self.callbacks, self.mentions = self.callbacks + 1, self.mentions + mentions
        self._requests.append((time.monotonic(), head, body))

    async def lull(self, seconds=0.5):
        """Waits until no callback has come for that long, so that checking takes no time from the sender."""
        before = None
        while self.callbacks != before:
            before = self.callbacks
            await asyncio.sleep(seconds)

    async def delivered(self, subscribers, changes, seconds=120):
        """Waits until every subscriber has every change, and returns when the last was acknowledged."""
        deadline, wanted = time.monotonic() + seconds, set(changes)
        while self.mentions < len(subscribers) * len(wanted) and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        while True:
            self._check_requests()
            missing = sum(len(wanted - self.arrivals[name].keys()) for name in subscribers)
            if not missing:
                return max(max(map(self.arrivals[name].get, wanted)) for name in subscribers)
            check(time.monotonic() < deadline, f"{missing:,} invalidations had not arrived after {seconds} s")
            await asyncio.sleep(0.1)

    def _check_requests(self):
        requests, self._requests, secret = self._requests, [], secret_bytes(SECRET)
        for at, head, body in requests:
            text = head.decode()
            headers = {name.lower(): value for name, value in _SIGNED.findall(text)}
            check(verify(secret, headers, body, time.time() - time.monotonic() + at), "a signature is wrong")
            key = headers["webhook-id"]
            check(self._keys.setdefault(key, body) == body, f"the key {key} has two bodies")
            if body not in self._changes:
                message = orjson.loads(body)
                check(message["type"] == "resources.invalidated", f"an unexpected message: {body[:300]}")
                self._changes[body] = [
                    f"{one['type']}/{one['id']}{' deleted' * one['deleted']}"
                    + (f"@{one['times']['published_at']}" if self.dated else "")
                    for one in message["data"]["resources"]
                ]
            arrivals = self.arrivals[text.split(" ", 2)[1][1:]]
            for change in self._changes[body]:
                arrivals.setdefault(change, at)
