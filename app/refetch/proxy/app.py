"""The proxy's ASGI app, which answers each request from the cache or from the upstream."""

import asyncio
import math
from collections.abc import AsyncIterator, Collection, Hashable, Sequence
from contextlib import asynccontextmanager
from functools import partial

import structlog
from starlette.types import Receive, Scope, Send

from refetch.config.proxy import Proxied
from refetch.proxy import dependencies, own_routes
from refetch.proxy.audit import Audit
from refetch.proxy.cache import Cache, Lookup
from refetch.proxy.errors import ProxyError
from refetch.proxy.fetch_limit import FetchLimit
from refetch.proxy.headers import Header, KeyRules, for_fetch, tokens
from refetch.proxy.metrics import Metrics
from refetch.proxy.policy import Cacheable, PassThrough, treatment
from refetch.proxy.reply import Reply, with_length
from refetch.proxy.request import Request
from refetch.proxy.responses import HIT, CutShortError, forwarded, send_error, send_own, send_reply, send_streamed
from refetch.proxy.upstream import Response, Upstream

log = structlog.get_logger()

_LOGIN_REFUSALS = (401, 403)
_LOG_EVERY_SECONDS = 10.0


class Proxy:
    def __init__(
        self,
        proxied: Proxied,
        rules: KeyRules,
        cache: Cache,
        upstream: Upstream,
        fetches: FetchLimit,
        most_waiting: int,
    ) -> None:
        """`most_waiting` requests may wait for the upstream at once, so that one which hangs leaves room for hits."""
        self._proxied, self._rules, self._upstream, self._free_places = proxied, rules, upstream, most_waiting
        self.cache, self._clock, self._fetches = cache, cache.store.clock, fetches
        patterns = [path.text for path in [*proxied.paths, *(route.path for route in proxied.routes)]]
        self.metrics = Metrics(cache, patterns)
        self.audit = Audit(cache, self.metrics)
        self._logged_at: dict[str, float] = {}  # by kind of error

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Only a request that may be cached is ever stored, so one with a stored key needs no other check.
        target, headers = scope["extensions"]["request_target"]["raw"], scope["headers"]
        if scope["method"] == "GET" and (reply := self.cache.find(self._rules.key(target, headers))):
            self.metrics.requests["hit"] += 1
            await send_reply(send, reply, [*reply.headers, self._age(reply), HIT], headers)
        elif scope["path"].startswith(own_routes.PREFIX):
            await send_own(send, own_routes.answer(scope["method"], scope["path"], self.cache, self.metrics))
        else:
            await self._answer_or_explain(scope, receive, send)

    async def _answer_or_explain(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._free_places -= 1
        try:
            if self._free_places < 0:
                raise ProxyError(503, "connection_limit_reached", "Too many requests are waiting for the upstream.")
            request = Request(scope, receive)
            treated = treatment(self._proxied, self._rules, request)
            if isinstance(treated, PassThrough):
                await self._pass_through(request, treated, send)
            else:
                await self._look_up(request, treated, send)
        except ProxyError as error:
            self.metrics.requests["error"] += 1
            self._log(error.kind, error.detail)
            await send_error(send, error)
        except CutShortError as error:  # uvicorn closes the connection of a response that is left unfinished.
            self._log("http_response_incomplete", str(error))
        except asyncio.CancelledError:  # uvicorn cancels the requests that outlast a stop.
            await send_error(send, ProxyError(503, "proxy_internal_response", "The proxy is stopping. Try again."))
        finally:
            self._free_places += 1

    async def _pass_through(self, request: Request, how: PassThrough, send: Send) -> None:
        """A write empties the cache before the caller can see any of its answer, and whatever the answer is."""
        clear_if_write = self.cache.clear if how.is_write else lambda: None
        clear_if_write()
        try:
            async with self._send_upstream(request, request.headers) as response:
                clear_if_write()
                if how.reason == "request" and not request.has_body:  # The next read must not be older than this one.
                    self.cache.forget_request(self._rules.key(request.raw_target, request.headers))
                self.metrics.requests["passed"] += 1
                await send_streamed(send, response, forwarded(how.reason), request)
        except ProxyError as error:
            raise request.body_error or error from None
        finally:
            clear_if_write()

    async def _look_up(self, request: Request, cacheable: Cacheable, send: Send) -> None:
        rules = self._rules  # Another reply may change them while this request waits.
        key, caller = rules.key(request.raw_target, request.headers), rules.caller(request.raw_target, request.headers)
        async with self.cache.lookup(key, caller, () if cacheable.route else self.cache.whole_sources) as lookup:
            if lookup.role == "fetch":
                async with self._fetches.turn():
                    await self._fetch(request, cacheable, lookup, rules, send)
                return
        if (reply := lookup.reply) is None:
            async with self._fetches.turn():
                await self._pass_through(request, PassThrough("miss"), send)
            return
        is_hit = lookup.role == "hit"
        self.metrics.requests["hit" if is_hit else "collapsed"] += 1
        cache_status = HIT if is_hit else forwarded("miss", "collapsed")
        await send_reply(send, reply, [*reply.headers, self._age(reply), cache_status], request.headers)

    async def _fetch(self, request: Request, cacheable: Cacheable, lookup: Lookup, rules: KeyRules, send: Send) -> None:
        reason = "stale" if lookup.replaced else "miss"
        async with self._send_upstream(request, for_fetch(request.headers)) as response:
            reply = await self._read_shareable(request, response, rules)
            self.metrics.requests["miss"] += 1
            is_stored = self.cache.finish(lookup, reply, self._labels(cacheable, reply))
            if reply is None:
                await send_streamed(send, response, forwarded(reason), request)
                return
        self.audit.compare(lookup, reply, cacheable.pattern, partial(self._fetch_again, request, rules))
        cache_status = forwarded(reason, "stored") if is_stored else forwarded(reason)
        await send_reply(send, reply, [*with_length(response.headers, reply.body), cache_status], request.headers)

    async def _fetch_again(self, request: Request, rules: KeyRules) -> Reply | None:
        try:
            async with self._send_upstream(request, for_fetch(request.headers)) as response:
                return await self._read_shareable(request, response, rules)
        except ProxyError:
            return None

    async def _read_shareable(self, request: Request, response: Response, rules: KeyRules) -> Reply | None:
        """The whole reply, if it can be held and is right for every request that has this one's key."""
        if missing := rules.missing_from_key(response.headers):
            self._rules = self._rules._replace(varied=self._rules.varied | missing)
        if missing or b"*" in tokens(response.headers, b"vary") or (body := await response.read_whole()) is None:
            return None
        caller = rules.caller(request.raw_target, request.headers)
        return Reply.of(response.status, response.headers, body, self._clock(), caller)

    @asynccontextmanager
    async def _send_upstream(self, request: Request, headers: Sequence[Header]) -> AsyncIterator[Response]:
        self.metrics.upstream_requests += 1
        body = request.body() if request.has_body else None
        async with self._upstream.request(request.method, request.target, headers, body) as response:
            if response.status in _LOGIN_REFUSALS:
                self.cache.forget_caller(self._rules.caller(request.raw_target, request.headers))
            yield response

    def _labels(self, cacheable: Cacheable, reply: Reply | None) -> Collection[Hashable]:
        if cacheable.route and reply and reply.status == 200:
            return dependencies.narrowed(self.cache.sources, cacheable.route, cacheable.path, reply.body)
        return self.cache.whole_sources

    def _age(self, reply: Reply) -> Header:
        return b"age", b"%d" % (self._clock() - reply.made_at)

    def _log(self, kind: str, detail: str) -> None:
        """An outage fails every request alike, so each kind of error is logged only now and then."""
        if self._clock() >= self._logged_at.get(kind, -math.inf) + _LOG_EVERY_SECONDS:
            self._logged_at[kind] = self._clock()
            log.warning("request failed", error=detail)
