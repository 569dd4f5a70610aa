"""Which headers are passed on, which tell one caller's entries from another's, and which are replayed."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import NamedTuple

Header = tuple[bytes, bytes]  # The name is in lower case.
Key = tuple[bytes | Header, ...]

# These concern one connection, and so are never passed on (RFC 9110, section 7.6.1).
_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    b"upgrade".split()
)
# When the proxy fetches a reply to store, it leaves these out or sets them itself.
_NOT_FETCHED_WITH = _HOP_BY_HOP | frozenset(b"host expect accept-encoding if-none-match if-modified-since".split())
# These are passed on. But they name a request or a program, so with them in the key few requests would share an entry.
_IGNORED = frozenset(
    b"user-agent traceparent tracestate baggage b3 sentry-trace newrelic uber-trace-id request-id x-request-id "
    b"x-correlation-id x-amzn-trace-id x-cloud-trace-context x-datadog-trace-id x-datadog-parent-id "
    b"x-datadog-sampling-priority x-datadog-origin x-datadog-tags".split()
)
_IGNORED_PREFIXES = (b"x-b3-", b"x-stripe-client-")
# WordPress and others let these stand for the method, even on a GET.
METHOD_HEADERS = frozenset(b"x-http-method-override x-http-method x-method-override".split())
CACHE_HEADERS = frozenset([b"cache-control", b"pragma"])
ONLY_UPSTREAM_ANSWERS = frozenset(b"range if-match if-unmodified-since".split())
# A hit is found by its key alone. So the key holds every header that can keep a request from the cache, or take
# another header out of it. The usual values of `Connection` do neither, nor do `CACHE_HEADERS` that are ignored.
_ALWAYS_IN_KEY = frozenset(b"content-length transfer-encoding connection".split()).union(
    METHOD_HEADERS, ONLY_UPSTREAM_ANSWERS
)
_USUAL_CONNECTION = frozenset((b"connection", value) for value in b"keep-alive Keep-Alive close Close".split())
# These say what is wanted, and not who wants it.
_NOT_OF_THE_CALLER = frozenset(b"cache-control pragma content-length content-type range if-range if-match".split())
_NEVER_REPLAYED = re.compile(rb"^(set-cookie|age$)|rate-?limit|call-limit|limit-info")
_NAME = itemgetter(0)


def tokens(headers: Iterable[Header], name: bytes) -> set[bytes]:
    """The items of a header that is a list, in lower case."""
    items = (item.strip() for found, value in headers if found == name for item in value.lower().split(b","))
    return {item for item in items if item}


def end_to_end(headers: Sequence[Header]) -> list[Header]:
    dropped = _HOP_BY_HOP | tokens(headers, b"connection")
    return [header for header in headers if header[0] not in dropped]


def for_fetch(headers: Iterable[Header]) -> list[Header]:
    """A request's headers, changed to ask for a whole and current reply that every caller can read."""
    kept = [header for header in headers if header[0] not in _NOT_FETCHED_WITH]
    return [*kept, (b"accept-encoding", b"identity"), (b"cache-control", b"no-cache")]


def for_replay(headers: Iterable[Header]) -> list[Header]:
    """A reply's headers, without those that are true only for the request that fetched it."""
    return [header for header in headers if not _NEVER_REPLAYED.search(header[0])]


class KeyRules(NamedTuple):
    """How a request's key is made. Requests with equal keys share an entry."""

    left_out: frozenset[bytes]
    login_headers: frozenset[bytes]  # none if the login may always be in the query
    varied: frozenset[bytes] = frozenset()  # These would be left out, had a reply's `Vary` not named them.

    @classmethod
    def of(cls, ignore_headers: Iterable[str], login_headers: Iterable[str]) -> "KeyRules":
        ignored = frozenset(name.lower().encode() for name in ignore_headers)
        left_out = (_NOT_FETCHED_WITH | _IGNORED | ignored) - _ALWAYS_IN_KEY
        return cls(left_out, frozenset(name.encode() for name in login_headers))

    def key(self, target: bytes, headers: Iterable[Header]) -> Key:
        left_out, _, varied = self
        kept = [
            header
            for header in headers
            if ((name := header[0]) not in left_out and not name.startswith(_IGNORED_PREFIXES)) or name in varied
            if header not in _USUAL_CONNECTION
        ]
        kept.sort(key=_NAME)  # Headers of one name keep their order, which has a meaning.
        return (target, *kept)

    def caller(self, target: bytes, headers: Iterable[Header]) -> bytes:
        """Identifies whoever made a request. With no login header, the login may be in the query."""
        kept = [header for header in headers if header[0] not in _NOT_OF_THE_CALLER]
        has_login = any(name in self.login_headers and value for name, value in kept)
        query = b"" if has_login else target.partition(b"?")[2]
        return hashlib.blake2b(repr(self.key(query, kept)).encode(), digest_size=20).digest()

    def missing_from_key(self, reply_headers: Iterable[Header]) -> set[bytes]:
        """The request headers that a reply varies by, and that keys leave out."""
        names = tokens(reply_headers, b"vary") - _NOT_FETCHED_WITH - self.varied
        return {name for name in names if name in self.left_out or name.startswith(_IGNORED_PREFIXES)}
