"""The aiohttp settings that all of Refetch's outgoing HTTP has in common."""

from typing import Any

import aiohttp

from refetch.net.egress.failures import MAX_HEADER_BYTES, MAX_HEADERS


def plain_session(
    connector: aiohttp.BaseConnector, connect_seconds: float | None = None, **options: Any
) -> aiohttp.ClientSession:
    """A session that keeps no cookies and decodes no body. Its only time limit is `connect_seconds`, if given."""
    return aiohttp.ClientSession(
        connector=connector,
        auto_decompress=False,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(connect=connect_seconds),
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
        max_headers=MAX_HEADERS,
        **options,
    )
