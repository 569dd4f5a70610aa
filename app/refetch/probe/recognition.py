"""Telling which kind a URL is, by the `[recognise]` table of each preset."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from refetch.config.connection import without_query
from refetch.config.presets import preset_kinds, read_preset
from refetch.config.values import FieldPath
from refetch.core.fields import Model
from refetch.core.links import links
from refetch.core.paths import getter, is_true
from refetch.probe import guesses
from refetch.upstream.client import Upstream
from refetch.upstream.errors import FeedError
from refetch.upstream.reply import Reply
from refetch.upstream.request import Request, with_query

_MOST_FOLDERS = 3
_NOT_ACCEPTABLE = (406, 415)
_JSON_API = "application/vnd.api+json, */*;q=0.1"
_XML_ROOTS = {"urlset": "sitemap", "sitemapindex": "sitemap", "feed": "atom", "rss": "atom", "RDF": "atom"}


class PresetMatcher(Model):
    """A preset's `[recognise]` table. A feed matches if it passes whichever of `url` and `reply` are set."""

    url: re.Pattern[str] | None = None  # searched in the URL, without its query
    reply: FieldPath = ""  # a test of {status, headers, body}, from a GET with `params`
    params: dict[str, Any] = {}
    front: list[str] = []  # paths at which to look for the feed, when given the URL of a site's front page

    def allow(self, url: str) -> bool:
        return self.url is None or bool(self.url.search(without_query(url)))


@cache
def preset_matchers() -> dict[str, PresetMatcher]:
    """Returns each kind's matcher. Those with a URL pattern come first, since they are more specific."""
    tables = {kind: read_preset(kind).get("recognise") for kind in preset_kinds()}
    matchers = {kind: PresetMatcher.model_validate(table) for kind, table in tables.items() if table}
    return dict(sorted(matchers.items(), key=lambda entry: entry[1].url is None))


def kind_by_url(url: str) -> str | None:
    return next((kind for kind, one in preset_matchers().items() if one.url and not one.reply and one.allow(url)), None)


def passes(test: str, reply: Reply) -> bool:
    seen = {"status": reply.response.status_code, "headers": dict(reply.response.headers), "body": reply.json}
    return is_true(getter(test)(seen))


async def kind_by_reply(upstream: Upstream, kinds: dict[str, PresetMatcher]) -> tuple[str, str] | None:
    """The kind, and its feed's URL. Every request stays on the origin that `upstream` was made for."""
    given = upstream.config.endpoint
    replies: dict[str, Reply | None] = {}

    async def get(url: str) -> Reply | None:
        if url not in replies:
            try:
                replies[url] = await upstream.get(upstream.resolve(url))
            except FeedError as error:
                if error.transient:
                    raise
                replies[url] = None  # such as a front page that redirects to another host
        return replies[url]

    async def fits(matcher: PresetMatcher, url: str) -> bool:
        if not (matcher.reply and matcher.allow(url)):
            return False
        if (
            reply := await get(with_query(url, ((name, str(value)) for name, value in matcher.params.items())))
        ) is None:
            return False
        return passes(matcher.reply, reply)

    for kind, matcher in kinds.items():
        if await fits(matcher, given):
            return kind, given
    # If the URL gives a list or an error, the user meant that endpoint, so don't look for another on the site.
    page = await get(given)
    if page is not None and (not page.response.is_success or guesses.path_of("items", [page.json])):
        return None
    for kind, matcher in kinds.items():
        for url in (folder + path for path in matcher.front for folder in _folders(given)):
            if await fits(matcher, url):
                return kind, url
    return None


async def settings_by_first_reply(upstream: Upstream, xml_upstream: Upstream) -> dict[str, str]:
    """The settings that must be known before a probe connects: the format of replies, and where their links lead."""
    url = upstream.config.endpoint
    try:
        reply = await upstream.get(url)
        if reply.error is None:
            return _rewrites(reply)
        if not (reply.response.is_success or reply.response.status_code in _NOT_ACCEPTABLE):
            return {}
        if (reply := await xml_upstream.ask(Request(url, headers={"Accept": "*/*"}))).error is None and reply.json:
            kind = _XML_ROOTS.get(next(iter(reply.json)))
            return {"kind": kind} if kind else {"kind": "list", "format": "xml"}
        reply = await upstream.ask(Request(url, headers={"Accept": _JSON_API}))
    except FeedError as error:
        if error.transient:
            raise
        return {}  # such as a front page that redirects to another host
    return {} if reply.error else {"headers.Accept": _JSON_API, **_rewrites(reply)}


def _rewrites(reply: Reply) -> dict[str, str]:
    """Behind a proxy, a link to this same list may name the server's own address. It is then rewritten to ours."""
    in_body = [leaf for path, leaf in guesses.leaves(reply.json) if guesses.is_named(path, guesses.NEXT_PAGE)]
    own = urlsplit(str(reply.response.url))
    for link in (links(reply.response.headers).get("next"), *in_body):
        found = re.match(r"(https?://[\w.:-]+)(/[^?]*)", link) if isinstance(link, str) else None
        if found and found[2] == own.path and found[1] != (origin := f"{own.scheme}://{own.netloc}"):
            return {f"rewrite_links.{found[1]}": origin}
    return {}


def _folders(url: str) -> Iterator[str]:
    """Yields the URLs at which this page's site may be rooted, deepest first. A script such as index.php is dropped."""
    parts = urlsplit(url)
    steps = [step for step in re.sub(r"/[^/]*\.(php|html?)(/.*)?$", "", parts.path).split("/") if step]
    for depth in range(min(len(steps), _MOST_FOLDERS), -1, -1):
        yield "/".join([f"{parts.scheme}://{parts.netloc}", *steps[:depth]])
