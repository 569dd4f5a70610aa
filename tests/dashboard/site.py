"""A rig's relay served on loopback, and a browser tab that looks at it."""

import asyncio
import itertools
from contextlib import asynccontextmanager

from aiohttp import web
from playwright.async_api import async_playwright

from refetch.main import web_app
from refetch.server.http import Server, listen
from refetch.server.problem import problem
from tests.support.rig import API_KEY
from tests.support.servers import require

PHONE = {"width": 360, "height": 740}


@asynccontextmanager
async def chromium():
    path = require("chromium")
    async with async_playwright() as playwright, await playwright.chromium.launch(executable_path=path) as browser:
        yield browser


async def failing_subscription(rig, id="sub", reply="the index is read-only", **fields):
    async def refuse(*_):
        return web.Response(status=503, text=reply)

    subscriber = await rig.new_subscriber()
    subscriber.hook = refuse
    await rig.subscribe(id, url=subscriber.url, **fields)
    rig.publish("p1")
    await rig.news(1)
    return subscriber


class Site:
    """Fails at its end if a page threw, broke its security policy, or asked for anything outside the relay."""

    def __init__(self, rig, page):
        self.rig, self.page = rig, page
        self.prefix = ""
        self.strips_prefix = False  # as a proxy in front of the relay may
        self.replicas = [rig]  # which take the requests in turn
        self.down = False
        self.database_down = False
        self.answering = asyncio.Event()  # while it is clear, the API hangs
        self.answering.set()
        self.posts = []
        self._faults = []

    async def __aenter__(self):
        listener = listen(0)
        self.origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._server = Server(self._proxy())
        self._serving = asyncio.create_task(self._server.serve([listener]))
        self.page.on("pageerror", self._faults.append)
        self.page.on("dialog", self._faults.append)
        self.page.on("console", lambda line: "Content Security Policy" in line.text and self._faults.append(line.text))
        self.page.on("request", self._check_request)
        return self

    async def __aexit__(self, *_):
        await self.page.close()
        self.answering.set()
        self._server.should_exit = True
        await self._serving
        assert not self._faults

    def _check_request(self, request):
        if not request.url.startswith(self.origin + self.prefix):
            self._faults.append(request.url)
        if request.method == "POST":
            self.posts.append(request.url.partition("/v1/")[2])

    def _proxy(self):
        async def app(scope, receive, send):
            if self.down:
                await send({"type": "http.response.start", "status": 502})
                await send({"type": "http.response.body", "body": b"<h1>Bad Gateway</h1>"})
                return
            if "/v1/" in scope["path"]:
                await self.answering.wait()
                if self.database_down:
                    await problem(503, "The relay's database does not answer.")(scope, receive, send)
                    return
            if self.strips_prefix:
                scope = scope | {"path": scope["path"].removeprefix(self.prefix) or "/"}
            await next(self._apps)(scope, receive, send)

        return app

    async def visit(self, path):
        self._apps = itertools.cycle([web_app(rig.relay) for rig in self.replicas])
        return await self.page.goto(self.origin + path)

    async def open(self, key=API_KEY):
        await self.visit(f"{self.prefix}/#key={key}")
        await self.verdict.wait_for()

    async def refresh(self):
        """Saves waiting for the page's timer: it also refreshes when its tab comes back into view."""
        async with self.page.expect_response("**/v1/status?*"):
            await self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    @property
    def verdict(self):
        return self.page.locator("#verdict h1")

    def row(self, name):
        return self.page.get_by_role("listitem", name=name, exact=True)

    def value(self, name, label):
        return self.row(name).locator(f".label:text-is('{label}') + span")

    def button(self, name, text):
        return self.row(name).get_by_role("button", name=text, exact=True)

    def outcome(self, name):
        return self.row(name).get_by_role("status")

    async def press(self, name, button):
        await self.button(name, button).click()

    async def replay(self, name, since):
        await self.press(name, "Replay…")
        await self.page.get_by_label("Period").select_option("Since a given time")
        await self.page.get_by_label("Time, in UTC").fill(since)
        await self.page.get_by_role("button", name="Start re").click()

    async def trace(self, id, type="product"):
        await self.page.get_by_label("Type").fill(type)
        await self.page.get_by_label("Id or key").fill(id)
        await self.page.keyboard.press("Enter")
        return self.page.locator("#traced")

    async def scrolls_sideways(self):
        return await self.page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")
