"""HTTP requests to one source's upstream, within its budget, with credentials that never leave its origin."""

import json
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any

import httpx

from refetch.clock import Clock
from refetch.config.settings import Settings
from refetch.config.source import SourceConfig
from refetch.core.backoff import parse_retry_after
from refetch.core.errors import SetupError
from refetch.core.security.redaction import printable
from refetch.net.slots import Slots
from refetch.upstream import xml
from refetch.upstream.auth.credentials import Credentials
from refetch.upstream.auth.logins import open_login
from refetch.upstream.auth.refresh import TokenStore
from refetch.upstream.bodies import MIB, Limits, whole
from refetch.upstream.errors import TOO_DEEP, FeedError, ThrottledError
from refetch.upstream.quota import Lane, Quota, allowance
from refetch.upstream.reply import Reply, encoding_of, judge
from refetch.upstream.request import Request, with_missing
from refetch.upstream.session import Session
from refetch.upstream.tls import tls_context

PAGE_BYTES = 32 * MIB
_MAX_REDIRECTS = 5
_MAX_TOKENS = 3  # access tokens tried for one request: the current one, one stored by another replica, and a new one
_MAX_THROTTLES = 10  # after this many rate-limit replies in a row, the upstream counts as failing


class Upstream:
    """The HTTP client of one source. It applies the source's credentials, request budget and error rules."""

    def __init__(
        self,
        config: SourceConfig,
        settings: Settings,
        clock: Clock,
        transport: httpx.AsyncBaseTransport | None = None,
        slots: Slots | None = None,
    ) -> None:
        """`slots` limit the connections of all of a relay's sources. A source that is only being tried needs none."""
        self.config, self.clock = config, clock
        self.quota = Quota(config.max_requests_per_minute, config.poll_seconds, config.requests_per_poll)
        self._endpoint, self._default_query = httpx.URL(config.endpoint), config.default_query
        self._credentials = credentials = Credentials(config, settings)
        try:
            self._tls = tls_context(config.ca_file)
        except OSError as error:
            raise SetupError(f"{credentials.place}.ca_file: can't load PEM certificates from it: {error}") from None
        self._session = Session(config, credentials, self._tls, transport, slots or Slots(sys.maxsize))
        self._login = open_login(config, credentials, self._exchange, clock)
        # Unlike `_login`, which gets access tokens, this is only a digest that shows when the credentials change.
        self.login = credentials.digest(self._login and self._login.account)
        self.stored_login = self._login.stored_as if self._login else None

    def trust_is_current(self) -> bool:
        """Whether `ca_file` still holds what was loaded."""
        try:
            return tls_context(self.config.ca_file) is self._tls
        except OSError:
            return False

    def keep_tokens_in(self, token_store: TokenStore) -> None:
        if self._login is not None:
            self._login.token_store = token_store

    async def close(self) -> None:
        if self._login is not None:
            await self._login.close()
        await self._session.close()

    def explain(self, problem: FeedError | str) -> str:
        """Returns the problem's text, redacted and shortened so that it can be stored and shown."""
        return printable(self._credentials.redact(str(problem)))[:1000]

    def excerpt(self, text: str) -> str:
        return self._credentials.excerpt(text)

    def resolve(self, link: object, base: httpx.URL | None = None) -> str:
        """Makes a link from the upstream absolute. Raises FeedError if it leads to another origin."""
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
        """Fetches one page. `held_seconds` is how long the upstream may hold a long poll open before it answers."""
        most_bytes = xml.MOST_BYTES if self.config.reads_xml else PAGE_BYTES
        limits = Limits("a page", self.config.timeout_seconds + held_seconds, most_bytes, "timeout_seconds")
        self._spend_budget(lane)
        async with self._session.slot(held_seconds > 0):
            return await self._fetch(lambda: self._read_page(request, limits, lane), lane)

    @asynccontextmanager
    async def download(self, request: Request, limits: Limits, lane: Lane) -> AsyncIterator[Reply]:
        """Yields a reply whose body the caller streams. If the status is an error, the body has already been read."""
        self._spend_budget(lane)
        async with self._session.slot(True):
            reply = await self._fetch(lambda: self._begin_download(request, limits, lane), lane)
            async with aclosing(reply.response):
                yield reply

    def parse(self, response: httpx.Response, body: bytes) -> Reply:
        try:
            value, unreadable = xml.parse_xml(body) if self.config.reads_xml else _parse_json(response, body), None
        except ValueError as error:
            value, unreadable = None, str(error)

        def excerpt() -> str:
            return self.excerpt(body[:16384].decode(errors="replace"))

        return judge(response, value, unreadable, self.config, excerpt, self.clock())

    def apply_rate_limits(self, reply: Reply) -> Reply:
        """Updates the request budget from the reply's headers, and raises if the reply reports a rate limit."""
        headers = dict(reply.response.headers.items())  # httpx would search them all for each name
        status, errors = reply.response.status_code, self.config.errors
        their_now = reply.date or self.clock()
        left = allowance(headers, their_now)
        asked = parse_retry_after(headers.get(errors.wait_header.lower()) or headers.get("retry-after"), their_now)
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

    def _spend_budget(self, lane: Lane) -> None:
        """Call this before taking a connection slot, or a request that the budget refuses would be timed as fast."""
        if seconds := self.quota.wait(lane, self.clock.steady()):
            raise ThrottledError("the source's budget of requests is spent", seconds)

    async def _fetch(self, send: Callable[[], Awaitable[Reply]], lane: Lane) -> Reply:
        """Sends the request again with another token, if the reply may mean that its token has expired."""
        if self._login is None:
            return self.apply_rate_limits(await send())
        refused = None
        for again in range(_MAX_TOKENS):
            if again:
                self.quota.spend(lane, self.clock.steady())
            token, is_new = await self._login.token(refused)
            self._credentials.use_token(token)
            reply = self.apply_rate_limits(await send())
            if reply.error is None or not self._login.should_retry(reply.response.status_code, is_new):
                break
            refused = token
        return reply

    async def _read_page(self, request: Request, limits: Limits, lane: Lane) -> Reply:
        async with limits.waiting():
            response = await self._open(request, lane)
            body = await whole(response, limits)
        return self.parse(response, body)

    async def _begin_download(self, request: Request, limits: Limits, lane: Lane) -> Reply:
        async with limits.waiting():
            response = await self._open(request, lane)
        if response.is_success:
            return Reply(response, None)
        error_limits = Limits("an error", 15, MIB)
        async with error_limits.waiting():
            body = await whole(response, error_limits)
        return self.parse(response, body)

    async def _open(self, request: Request, lane: Lane) -> httpx.Response:
        """The reply with its body unread, after any redirects within the origin."""
        for again in range(_MAX_REDIRECTS + 1):
            if again:  # a redirect is counted but never waits, or a small budget would never get past it
                self.quota.spend(lane, self.clock.steady())
            request = request._replace(url=with_missing(request.url, self._default_query))
            response = await self._session.send(request)
            if not response.has_redirect_location:
                return response
            await response.aclose()
            # A query sent by POST is asked again by POST, whatever the status.
            request = request._replace(url=self.resolve(response.headers["location"], response.url))
        raise FeedError(f"the upstream redirected more than {_MAX_REDIRECTS} times. Check the source's `url`")

    async def _exchange(self, request: httpx.Request, seconds: float) -> tuple[httpx.Response, bytes]:
        """Sends a request to the token endpoint. The source's budget and error rules don't apply to it."""
        limits = Limits("the OAuth token", seconds, MIB)
        async with limits.waiting():
            response = await self._session.send_for_login(request)
            return response, await whole(response, limits)


def _parse_json(response: httpx.Response, body: bytes) -> Any:
    """Raises ValueError, whose message names what the reply is."""
    try:
        # Unlike orjson, `json` keeps integers of any size exact, and accepts a page with one invalid string.
        return json.loads(body.decode(encoding_of(response)).removeprefix("\ufeff"))
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except (ValueError, LookupError) as error:
        if body.lstrip().startswith(b"<?xml"):
            raise ValueError('XML. A `list` source can read that, with `format = "xml"`') from None
        html = "HTML, perhaps a login page. Check `url` and credentials"
        raise ValueError(html if body.lstrip().startswith(b"<") else f"cut-off or invalid JSON ({error})") from None
