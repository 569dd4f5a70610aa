"""HTTP requests to one source's upstream, within its budget, with credentials that never leave its origin."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx

from refetch.clock import Clock
from refetch.config.proxies import proxy_for
from refetch.config.settings import Settings
from refetch.config.source import SourceConfig
from refetch.core.backoff import parse_retry_after
from refetch.core.errors import SetupError
from refetch.core.quota import Lane, Quota, allowance
from refetch.core.redaction import printable, url_secrets
from refetch.feeds.bodies import MIB, Limits, pieces
from refetch.feeds.credentials import Credentials
from refetch.feeds.errors import FeedError, ThrottledError
from refetch.feeds.logins import open_login
from refetch.feeds.refresh import Vault
from refetch.feeds.reply import Reply, judge
from refetch.feeds.request import Request
from refetch.feeds.tls import tls_context

PAGE_SECONDS = 15.0
PAGE_BYTES = 32 * MIB
_MAX_REDIRECTS = 5
_POOL = httpx.Limits(keepalive_expiry=30)  # with the usual 5 s, a poll every 5 s would often have to connect again
_MAX_THROTTLES = 10  # in a row. An upstream that never lets a request through is failing
# Each source has its own connections and cookies, so it can neither hold up another nor pass for it.
# httpx keeps a connection for 5 s, which the usual poll would often just miss.
_POOL = httpx.Limits(max_keepalive_connections=4, keepalive_expiry=8)


class Upstream:
    def __init__(
        self,
        config: SourceConfig,
        settings: Settings,
        clock: Clock,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self.config, self.clock = config, clock
        self.quota = Quota(config.max_requests_per_minute, config.poll_seconds)
        self._endpoint = httpx.URL(config.endpoint)
        self._credentials = credentials = Credentials(config, settings)
        try:
            self._tls = tls_context(config.ca_file)
        except OSError as error:
            raise SetupError(f"{credentials.place}.ca_file: can't load PEM certificates from it: {error}") from None
        headers = {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": "Refetch"}
        mounts = {}
        for url in [config.endpoint, *([config.oauth.token_url] if config.oauth else [])]:  # no other origin is asked
            proxy, parts = None if transport else proxy_for(url), httpx.URL(url)
            credentials.hide(*url_secrets(proxy or ""))
            origin = f"{parts.scheme}://{parts.netloc.decode()}"
            mounts[origin] = transport or httpx.AsyncHTTPTransport(self._tls, proxy=proxy, limits=_POOL)
        default = next(iter(mounts.values()))  # without one, httpx reads the proxy variables itself
        self._client = httpx.AsyncClient(headers=headers, timeout=None, transport=default, mounts=mounts)
        self._login = open_login(config, credentials, self._exchange, clock)
        self.login = credentials.digest(self._login and self._login.account)
        self.stored_login = self._login.stored_as if self._login else None

    def trust_is_current(self) -> bool:
        """Whether `ca_file` still holds what was loaded."""
        try:
            return tls_context(self.config.ca_file) is self._tls
        except OSError:
            return False

    def keep_tokens_in(self, vault: Vault) -> None:
        if self._login is not None:
            self._login.vault = vault

    async def close(self) -> None:
        if self._login is not None:
            await self._login.close()
        await self._client.aclose()

    def explain(self, problem: FeedError | str) -> str:
        """Its text, fit to be stored and shown."""
        return printable(self._credentials.redact(str(problem)))[:1000]

    def excerpt(self, text: str) -> str:
        return self._credentials.excerpt(text)

    def resolve(self, link: object, base: httpx.URL | None = None) -> str:
        """A link from the upstream as an absolute URL, unless it leads to another origin."""
        if isinstance(link, str):
            link = self.config.rewritten(link)
        try:
            url = (base or self._endpoint).join(link) if isinstance(link, str) else None
        except (httpx.InvalidURL, ValueError):
            url = None
        if url is None:
            raise FeedError(f"the upstream gave a link that is not a URL: {link!r:.100}")
        if (url.scheme, url.netloc) != (self._endpoint.scheme, self._endpoint.netloc):
            raise FeedError(
                f"the upstream points to another origin, {url.scheme}://{url.netloc.decode()}, which is not "
                "followed, so that credentials stay with their host. If the feed has moved, change `url`. "
                "If a proxy is in front of it, set `rewrite_links`"
            )
        return str(url.copy_with(fragment=None))

    def storable(self, link: object, base: httpx.URL) -> str:
        return self._credentials.out_of_url(self.resolve(link, base))

    async def get(self, url: str, lane: Lane = "news") -> Reply:
        return await self.ask(Request(url), lane)

    async def ask(self, request: Request, lane: Lane = "news", held_seconds: float = 0) -> Reply:
        """`held_seconds` is how long the upstream may wait for news before it answers."""
        limits = Limits("a page", PAGE_SECONDS + held_seconds, PAGE_BYTES)
        async with self._open(request, limits, lane) as response:
            return self.heed(await self._read(response, limits))

    @asynccontextmanager
    async def download(self, request: Request, limits: Limits, lane: Lane) -> AsyncIterator[Reply]:
        """A good reply's body is left to be read in pieces. A bad one's has been read."""
        async with self._open(request, limits, lane) as response:
            good = response.is_success
            yield self.heed(Reply(response, None) if good else await self._read(response, Limits("an error", 15, MIB)))

    def parse(self, response: httpx.Response, body: bytes) -> Reply:
        try:
            # The standard parser keeps integers of any size exact, and lets one bad string spoil one record.
            value, unreadable = json.loads(body.decode(response.encoding or "utf-8").removeprefix("\ufeff")), None
        except (ValueError, LookupError, RecursionError) as error:
            html = "HTML, perhaps a login page. Check `url` and credentials"
            value, unreadable = None, html if body.lstrip().startswith(b"<") else f"cut-off or invalid JSON ({error})"

        def excerpt() -> str:
            return self.excerpt(body[:16384].decode(errors="replace"))

        return judge(response, value, unreadable, self.config, excerpt, self.clock())

    def heed(self, reply: Reply) -> Reply:
        """Tells the budget what the reply says of it, and raises if it is a throttle."""
        headers, status, errors = reply.response.headers, reply.response.status_code, self.config.errors
        their_now = reply.date or self.clock()
        left = allowance(headers, their_now)
        asked = parse_retry_after(headers.get(errors.wait_header) or headers.get("retry-after"), their_now)
        spent = asked is not None or headers.get("x-ratelimit-remaining") == "0" or bool(left and not left.remaining)
        throttled = (
            status == 429 or (status == 403 and spent) or (bool(reply.error) and reply.matches(errors.throttled))
        )
        pause = (asked if throttled else None) or parse_retry_after(headers.get("backoff"), their_now)
        self.quota.answered(left, pause, throttled, self.clock.steady())
        if not throttled:
            return reply
        seconds, said = self.quota.blocked_for(self.clock.steady()), str(reply.error).partition("Its reply")[2]
        cause = f"the upstream answered {status}, to say that its rate limit is reached. Its reply{said}"
        if self.quota.throttles >= _MAX_THROTTLES:
            raise FeedError(cause, transient=True, retry_after=seconds)
        raise ThrottledError(cause, seconds)

    @asynccontextmanager
    async def _open(self, request: Request, limits: Limits, lane: Lane) -> AsyncIterator[httpx.Response]:
        """The reply with its body unread, after any redirects within the origin."""
        if seconds := self.quota.wait(lane, self.clock.steady()):
            raise ThrottledError("the source's budget of requests is spent", seconds)
        credentials, url, renewed = self._credentials, request.url, False
        token = refused = None
        body = None if request.body is None else credentials.in_body(request.body)
        for again in range(_MAX_REDIRECTS + 1):
            if again:  # with no wait, or a small budget would never get past a redirect
                self.quota.spend(lane, self.clock.steady())
            if self._login is not None:
                token, is_new = await self._login.token(refused)
                renewed, refused = renewed or is_new, None
                credentials.authorize("Bearer", token)
            headers = [*credentials.headers.items(), *request.headers.items()]
            built = self._client.build_request(request.method, credentials.in_url(url), headers=headers, json=body)
            async with self._send(built, limits) as response:
                if response.has_redirect_location:  # a query sent by POST is asked again by POST, whatever the status
                    url = self.resolve(response.headers["location"], response.url)
                elif response.status_code == 401 and self._login is not None and not renewed:
                    refused = token
                else:
                    yield response
                    return
        raise FeedError(f"the upstream redirected more than {_MAX_REDIRECTS} times. Check the source's `url`")

    async def _read(self, response: httpx.Response, limits: Limits) -> Reply:
        return self.parse(response, b"".join([piece async for piece in pieces(response, limits)]))

    async def _exchange(self, request: httpx.Request) -> tuple[httpx.Response, bytes]:
        """For a login's own requests, which the source's budget and rules don't apply to."""
        limits = Limits("the OAuth token", PAGE_SECONDS, MIB)
        request.headers["User-Agent"] = self._client.headers["User-Agent"]  # firewalls refuse a request with none
        async with self._send(request, limits) as response:
            return response, b"".join([piece async for piece in pieces(response, limits)])

    @asynccontextmanager
    async def _send(self, request: httpx.Request, limits: Limits) -> AsyncIterator[httpx.Response]:
        async with limits.waiting():
            response = await self._client.send(request, stream=True)
        try:
            yield response
        finally:
            await response.aclose()
