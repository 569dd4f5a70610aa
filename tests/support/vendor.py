"""What the mocks in tests/vendors share. Each of those adds one API's requests and replies."""

import hmac
import importlib
import inspect
import json
import re
import tomllib
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from email.utils import formatdate
from typing import NamedTuple

import httpx
from aiohttp import web

from refetch.clock import HOST_CLOCK
from refetch.config.file import parse_config
from refetch.config.settings import settings_from
from refetch.feeds.engines import open_feed
from refetch.upstream.client import Upstream
from tests.support.docs import ROOT, code_blocks
from tests.support.subscriber import serving

TOKEN = "token-for-the-tests"
BASIC = "user:password-for-the-tests"
SECRET = "d2ViaG9vay1zZWNyZXQtZm9yLXRlc3Rz"  # of webhooks


class Row(NamedTuple):
    """One write. Resources are numbered by the tests, and writes from 1."""

    n: int
    seq: int
    time: float
    deleted: bool
    created: bool


def iso(time, digits=0, zone="Z"):
    text = datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f")
    return text[: 20 + digits if digits else 19] + zone


def epoch(text):
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def reply(body, status=200, headers=None):
    return httpx.Response(status, json=body, headers=headers)


def body_of(request):
    assert request.method == "POST"
    return json.loads(request.content)


def signed(body, prefix="", key=None):
    return hmac.digest(key or SECRET.encode(), (prefix + json.dumps(body)).encode(), "sha256")


def recipe(name):
    """The example in docs/guides/recipes.md that defines this source."""
    [block] = [block for block in code_blocks(ROOT / "docs/guides/recipes.md", "toml") if f"[sources.{name}]" in block]
    return block


class Vendor:
    source = ""  # one `[sources.NAME]` table, as a user writes it. Every https origin in it becomes the mock's
    env = {}  # the variables that it names
    deletes = "feed"  # or "baseline", if they only show in a listing, or "list", if each poll is a listing
    forgets = False  # a long outage ends in a resync
    lag = 0  # seconds before a write shows
    webhook_says = "deleted"  # or "changed", or "poll" if it names nothing
    webhook_status = 202  # of the relay's reply

    def __init__(self, clock, origin):
        self.clock, self.origin = clock, origin
        self.log = []
        self.forgotten = 0  # writes up to this `seq` have left the history
        self.era = 0  # cursors of an earlier one have expired
        self.cursors = 0  # how many it has given out
        self.cap = 10**6  # on a page's length
        self.hook = None  # awaited with each request. It may return the response
        self.faults = []

    def answer(self, request):
        """The response, or an awaitable of it. A failed `assert` here fails the test."""
        raise NotImplementedError

    def throttle(self, request):
        """Where it says how long to wait, it says 30 seconds."""
        return reply({"message": "Too many requests"}, 429, {"Retry-After": "30"})

    def webhook(self, row):
        """The body and headers that the vendor sends for this write, if it sends any."""

    def id(self, n):
        """What subscribers are told."""
        return str(n)

    def is_login(self, request):
        return request.url.path.endswith("/token")

    @property
    def table(self):
        [table] = tomllib.loads(re.sub(r"https://[\w.-]+", self.origin, self.source))["sources"].values()
        return table

    @asynccontextmanager
    async def feed(self, **settings):
        """Refetch's feed of this mock, with no relay around it."""
        config = parse_config({"sources": {"main": self.table | settings}}).sources["main"]
        upstream = Upstream(config, settings_from(self.env), self.clock, httpx.MockTransport(self.handle))
        try:
            yield open_feed(config, upstream)
        finally:
            await upstream.close()

    def write(self, n, deleted=False):
        created = all(row.n != n for row in self.log)
        self.log.append(Row(n, len(self.log) + 1, self.clock(), deleted, created))

    def events(self):
        """The history, oldest first."""
        return [row for row in self.log[self.forgotten :] if row.time + self.lag <= self.clock()]

    def rows(self, deleted=False):
        """Each resource's last write, oldest first."""
        last = {row.n: row for row in self.log if row.time + self.lag <= self.clock()}
        return sorted((row for row in last.values() if deleted or not row.deleted), key=lambda row: row.seq)

    def page(self, rows, start, size):
        """Some of the rows, and where the rest start, if there are more."""
        end = int(start) + min(int(size), self.cap)
        return rows[int(start) : end], end if end < len(rows) else None

    def cursor(self, value):
        self.cursors += 1
        return json.dumps([self.era, value]).encode().hex()

    def opened(self, cursor):
        """What was given to `cursor`, or None if it has expired."""
        era, value = json.loads(bytes.fromhex(cursor))
        return value if era == self.era else None

    async def handle(self, request):
        try:
            response = await self.hook(request) if self.hook and not self.is_login(request) else None
            response = response or self.answer(request)
            response = await response if inspect.isawaitable(response) else response
        except Exception as fault:
            self.faults.append(fault)
            raise
        response.headers["Date"] = formatdate(self.clock(), usegmt=True)
        return response


async def serve(stack, mock):
    """Serves a mock on loopback until `stack` closes. It has the host's clock, no lag, and one resource."""

    async def handle(incoming):
        url, body = httpx.URL(vendor.origin + incoming.raw_path), await incoming.read()
        response = await vendor.handle(httpx.Request(incoming.method, url, headers=incoming.raw_headers, content=body))
        outgoing = web.StreamResponse(status=response.status_code, headers=response.headers.multi_items())
        with suppress(ConnectionError):
            await outgoing.prepare(incoming)
            async for piece in response.aiter_bytes():
                await outgoing.write(piece)
        return outgoing

    vendor = mock(HOST_CLOCK, f"http://127.0.0.1:{await stack.enter_async_context(serving(handle))}")
    vendor.lag = 0
    vendor.write(1)
    return vendor


def mocks():
    """Each file's class `Mock`, by the file's name."""
    names = sorted(path.stem for path in (ROOT / "tests/vendors").glob("*.py") if not path.stem.startswith("test_"))
    return {name: importlib.import_module(f"tests.vendors.{name}").Mock for name in names}
