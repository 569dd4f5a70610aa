"""Which requests may be answered from the cache, and which are writes."""

import re
from typing import Literal, NamedTuple

from refetch.config.proxy import Proxied, Route
from refetch.core.url_paths import Segments, is_under, matches, segments
from refetch.proxy.headers import CACHE_HEADERS, METHOD_HEADERS, ONLY_UPSTREAM_ANSWERS, KeyRules, tokens
from refetch.proxy.request import Request

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS", "TRACE")
_METHOD_PARAM = re.compile(r"[?&](_|%5[Ff])method=")  # Like `METHOD_HEADERS`, it stands for the method.
_ASKS_FOR_UPSTREAM = (b"no-cache", b"no-store", b"max-age")


class Cacheable(NamedTuple):
    """A request whose reply may be stored."""

    path: Segments
    pattern: str  # The route or the stored path that it falls under. It is from the config, so it is safe to log.
    route: Route | None


class PassThrough(NamedTuple):
    """A request that only the upstream can answer. `reason` is the `fwd` of RFC 9211."""

    reason: Literal["bypass", "method", "request", "miss"]
    is_write: bool = False


def treatment(proxied: Proxied, rules: KeyRules, request: Request) -> Cacheable | PassThrough:
    path, names = segments(request.target, proxied.path_params), {name for name, _ in request.headers}
    names_a_method = not names.isdisjoint(METHOD_HEADERS) or _METHOD_PARAM.search(request.target) is not None
    may_write = request.method not in _SAFE_METHODS or names_a_method
    if path is None:
        return PassThrough("bypass", may_write)  # The upstream may resolve it to a stored path.
    stored = next((one for one in proxied.paths if is_under(path, one.segments)), None)
    if stored is None:
        return PassThrough("bypass")
    if request.method != "GET" or names_a_method:
        only_reads = request.method == "POST" and any(matches(path, pattern) for pattern in proxied.read_posts)
        return PassThrough("method", may_write and (names_a_method or not only_reads))
    if path in proxied.feeds:
        return PassThrough("bypass")
    directives = (token for name in CACHE_HEADERS - rules.left_out for token in tokens(request.headers, name))
    refuses_cache = any(directive.startswith(_ASKS_FOR_UPSTREAM) for directive in directives)
    if refuses_cache or request.has_body or not names.isdisjoint(ONLY_UPSTREAM_ANSWERS):
        return PassThrough("request")
    route = next((route for route in proxied.routes if matches(path, route.path.segments)), None)
    return Cacheable(path, (route.path if route else stored).text, route)
