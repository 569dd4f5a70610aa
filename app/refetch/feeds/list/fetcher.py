"""Fetching one page of a list, or learning from a 304 that its stored copy still holds."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from refetch.config.list import ListConfig
from refetch.core.paths import getter
from refetch.core.source.changes import Record, as_name, digest
from refetch.core.source.listed import StoredPage
from refetch.feeds.list.entries import EntryReader, entries_of, unnamed_digest
from refetch.feeds.list.position import Observed
from refetch.feeds.list.sitemap_index import SitemapIndex
from refetch.upstream.client import Upstream
from refetch.upstream.errors import FeedError
from refetch.upstream.pages import Pages
from refetch.upstream.quota import Lane
from refetch.upstream.reply import Reply
from refetch.upstream.request import Request

_ANY_XML = "application/xml, application/atom+xml, application/rss+xml, text/xml, */*;q=0.1"
_NOT_MODIFIED = 304
_GONE = (404, 410)
_MOST_ETAG_BYTES = 1024


@dataclass
class Page:
    copy: StoredPage
    reply: Reply
    made_at: float  # it shows the upstream as it was no earlier than this
    items: Sequence[Any] = ()  # none after a 304
    records: Sequence[Record] = ()  # one for each item
    headers_say_what_follows: bool = False  # the body alone would not show that another page follows

    @property
    def to_store(self) -> StoredPage:
        """Only a 304 needs the stored token, which may be a new one on each read."""
        return self.copy if self.copy.etag else self.copy._replace(next_token=None)

    def differs_from(self, stored: StoredPage | None) -> bool:
        return self.reply.response.status_code != _NOT_MODIFIED and self.to_store != stored


class RefusedPageError(FeedError):
    """The upstream will not give a page after the first."""

    def __init__(self, cause: str, reply: Reply | None = None) -> None:
        super().__init__(cause)
        self.reply = reply


class PageFetcher:
    def __init__(self, config: ListConfig, upstream: Upstream, lane: Lane) -> None:
        self._config, self._upstream, self._lane = config, upstream, lane
        self._pages, self._entries = Pages(config, upstream), EntryReader(config)
        self._settings = config.model_dump_json(include={"fields", "only", "also", "ignore", "baseline"})
        self._own_headers = {name.lower() for name in (*config.headers, *config.headers_env)}
        self._index: SitemapIndex | None = None

    @property
    def paging(self) -> str:
        return f"{self._config.paging} by {self._config.page_size}"

    async def fetch(
        self, token: str | None, stored: StoredPage | None, stride: int, observed: Observed, start: str = ""
    ) -> Page:
        """The first page has no token. `stride` is how many results a page is known to span.

        `start` says where in the list the page begins. A token can't, since some upstreams never give one twice.
        """
        if token is not None and self._config.paging == "none":
            return await self._fetch_sitemap(token, stored, observed)
        request = self._pages.request(self._query, token)
        return await self._fetch(request, token, stored, stride, observed, start)

    async def _fetch_sitemap(self, url: str, stored: StoredPage | None, observed: Observed) -> Page:
        """The index is the first page, and says which sitemap follows which."""
        if self._index is None:  # the listing goes on after a restart
            await self.fetch(None, None, 0, observed)
        if self._index is None or url not in self._index:
            raise RefusedPageError("the sitemap index has changed")
        following = self._index.after(url)
        page = await self._fetch(Request(url), url, stored, 0, observed, start=url)
        page.copy = page.copy._replace(more=following is not None, next_token=following)
        return page

    async def _fetch(
        self,
        request: Request,
        token: str | None,
        stored: StoredPage | None,
        stride: int,
        observed: Observed,
        start: str,
    ) -> Page:
        # An ETag may stand for a version of the whole collection, or for a file's size and time. So it is only sent
        # for a page that begins at the same place, and is read in the same way.
        scope = digest([start, self._settings, self.paging, self._upstream.login, observed.ignored_fields])
        stored = stored if stored is not None and stored.etag and stored.etag_scope == scope else None

        asked_at = self._upstream.clock()
        reply = await self._upstream.ask(self._with_headers(request, stored), self._lane)
        page, status = Page(StoredPage(), reply, asked_at - reply.staleness), reply.response.status_code
        if reply.refused and token is not None:
            raise RefusedPageError(str(reply.error), reply)
        if status == _NOT_MODIFIED:
            page.copy = self._renewed(stored, reply)
        elif token is None and (index := SitemapIndex.find(self._config, self._upstream, reply)) is not None:
            self._index, page.copy = index, StoredPage(more=index.first is not None, next_token=index.first)
        elif not (observed.is_document and status in _GONE):  # a document that has gone leaves its page empty
            self._read_records(page, token, observed)
            if not (self._config.latest_only or (observed.is_document and page.items)):
                await self._read_what_follows(page, token, stride)
            page.copy = page.copy._replace(etag=self._usable_etag(reply), etag_scope=scope)
        return page

    def _with_headers(self, request: Request, stored: StoredPage | None) -> Request:
        headers = {"Accept": _ANY_XML} if self._config.reads_xml else {}
        if stored is not None and stored.etag is not None:
            # Express and Koa never answer 304 to the usual `no-cache`. This also makes a cache ask its origin.
            headers |= {"If-None-Match": stored.etag, "Cache-Control": "max-age=0"}
        added = {name: value for name, value in headers.items() if name.lower() not in self._own_headers}
        return request._replace(headers={**added, **request.headers})

    @property
    def _query(self) -> list[tuple[str, str]]:
        return self._config.paginator.first_query(self._config.first_cursor)

    def _renewed(self, stored: StoredPage | None, reply: Reply) -> StoredPage:
        if stored is None:
            raise FeedError("the upstream answered 304, though it was sent no ETag", transient=True)
        token = self._pages.cursor(reply)  # a header may hold a newer one than was stored
        return stored if token is None else stored._replace(more=True, next_token=token)

    def _read_records(self, page: Page, token: str | None, observed: Observed) -> None:
        config, reply = self._config, page.reply
        found = None if reply.empty else getter(config.items_path)(reply.ok())
        is_document = type(found) is dict
        if is_document:
            self._check_document(found, observed)
        page.items = [found] if is_document else self._pages.items(reply)
        page.records = records = self._entries.records(page.items, observed.ignored_fields, is_document)
        if token is None:  # a later page may hold nothing but the odd record with no id
            self._entries.require_names(page.items, records)
        if reply.matches(config.errors.cut_short):
            raise FeedError("the upstream says that it has left records out of the list", transient=True)
        if page.items or (observed.is_document is None and not reply.empty):  # PHP writes an empty document as `[]`
            observed.is_document = is_document
        page.copy = StoredPage(
            entries=entries_of(records),
            length=len(records),
            unnamed=unnamed_digest(records),
            total=self._pages.total(reply),
            last_record=records[-1].version.digest if records else "",
        )

    async def _read_what_follows(self, page: Page, token: str | None, stride: int) -> None:
        config, reply, length = self._config, page.reply, page.copy.length
        spanned = max(length, stride) if length else config.page_size
        more, next_token = self._pages.next_page(reply, token, length, spanned)
        if token is None and next_token is None:
            await self._confirm_only_page(page, more)
        page.copy = page.copy._replace(more=more if next_token else False, next_token=next_token)
        if config.inclusive_cursors and next_token and page.records:
            # The page may have ended between two rows of its last resource, so that one is read from the next page.
            last = [change[:2] for change in page.records[-1].changes[:1]]
            page.copy = page.copy._replace(entries=tuple(one for one in page.copy.entries if one.name not in last))
        body_says = self._pages.has_more(reply) is not None or getter(config.fields.total)(reply.json) is not None
        page.headers_say_what_follows = config.paginator.reads_headers and not body_says

    def _check_document(self, document: Any, observed: Observed) -> None:
        """Taking a page for a document would announce one resource, in place of the records on it."""
        path, get_id = self._config.fields.items, getter(self._config.fields.id)
        for key, value in document.items() if path != "@" else ():
            if type(value) is list and value and as_name(get_id(value[0])) is not None:
                raise FeedError(
                    f"`fields.items` ({path}) finds an object, which has a list of records at `{key}`. "
                    'Set it to the path of that list, or to "@" to follow the reply as one document'
                )
        if observed.is_document is False:
            raise FeedError(f"`fields.items` ({path}) finds an object, where it has found a list", transient=True)

    async def _confirm_only_page(self, page: Page, more: bool | None) -> None:
        """Raises if the reply shows that the settings have missed its way of paging."""
        config, reply, total = self._config, page.reply, page.copy.total
        if config.paging == "none" and config.limit_param and total is None and len(page.items) == config.page_size:
            raise FeedError(
                "the list's one page is full, so records may be left out. Set `paging`, or raise `page_size`"
            )
        if more is None or config.paging == "none":
            if self._pages.says_more(reply) or (total is not None and total > len(page.items)):
                raise self._pages.no_cursor(reply, "the reply shows that the list has more than one page")
            await self._pages.confirm_end(self._query, reply, self._lane)

    def _usable_etag(self, reply: Reply) -> str | None:
        """WordPress's is a hash of `Last-Modified`. Like that time, it stays the same when a post is withdrawn."""
        etag, modified = (reply.response.headers.get(name, "") for name in ("etag", "last-modified"))
        if modified and hashlib.md5(modified.encode(), usedforsecurity=False).hexdigest() in etag:
            return None
        fits_a_header = etag.isascii() and etag.isprintable() and 0 < len(etag) <= _MOST_ETAG_BYTES
        return etag if fits_a_header and self._config.method == "GET" else None
