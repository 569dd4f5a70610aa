"""Building a request from a source's settings and a position. No I/O."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import httpx

from refetch.config.connection import Call
from refetch.core.fields import check_header_value
from refetch.core.placeholders import fill
from refetch.upstream.errors import FeedError

Query = Iterable[tuple[str, str]]


class Request(NamedTuple):
    url: str
    method: str = "GET"
    body: Mapping[str, Any] | None = None
    headers: Mapping[str, str] = {}  # the source's headers that have placeholders, filled in


def with_query(url: str, query: Query) -> str:
    """Appends, so that the URL's own query string arrives exactly as written."""
    added = urlencode(list(query), quote_via=quote)
    return f"{url}{'&' if '?' in url else '?'}{added}" if added else url


def with_missing(url: str, params: Mapping[str, str]) -> str:
    """Appends the parameters that the URL doesn't already have."""
    if not params:
        return url
    present = httpx.URL(url).params
    return with_query(url, (pair for pair in params.items() if pair[0] not in present))


def build(url: str, call: Call, query: Query, values: Mapping[str, object], headers: Mapping[str, str]) -> Request:
    """`query` overrides the call's own `params`, so that a parameter of the same name can't freeze the position."""
    params = {name: str(value) for name, value in fill(dict(call.query), values).items()}
    body = None if call.body is None else fill(call.body, values)
    return Request(with_query(url, (params | dict(query)).items()), call.method, body, filled_headers(headers, values))


def filled_headers(headers: Mapping[str, str], values: Mapping[str, object]) -> dict[str, str]:
    try:
        return {name: check_header_value(str(value)) for name, value in fill(dict(headers), values).items()}
    except ValueError as error:
        raise FeedError(f"the upstream gave a token that can't be sent in `headers`: it {error}") from None
