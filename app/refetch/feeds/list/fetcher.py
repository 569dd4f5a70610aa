"""Fetching one page of a list, or learning from a 304 that its stored copy still holds."""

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
_GONE = (404, 410)
_MOST_ETAG_BYTES = 1024


@dataclass
class Page:
    copy: StoredPage
    reply: Reply
    made_at: float  # it shows the upstream as it was no earlier than this
    items: Sequence[Any] = ()  # none after a 304
    records: Sequence[Record] = ()  # one for each item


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

    async def fetch(self, token: str | None, stored: StoredPage | None, stride: int, observed: Observed) -> Page:
        """`stride` is how many results a page is known to span. The first page has no token."""
        is_sitemap = token is not None and self._config.paging == "none"
        if is_sitemap and self._index is None:  # the listing goes on after a restart
            await self.fetch(None, None, 0, observed)
        if is_sitemap and (self._index is None or token not in self._index):
            raise RefusedPageError("the sitemap index has changed")
        # Files of one size and time can share an ETag, so a sitemap's is only sent to the URL that gave it.
        scope = digest([self._settings, self.paging, observed.ignored_fields, is_sitemap and token])
        stored = stored if stored is not None and stored.etag and stored.etag_scope == scope else None

        asked_at = self._upstream.clock()
        reply = await self._upstream.ask(self._request(token, is_sitemap, stored), self._lane)
        page = Page(StoredPage(), reply, asked_at - reply.staleness)
        if reply.refused and token is not None:
            raise RefusedPageError(str(reply.error), reply)
        if reply.response.status_code == 304:
            page.copy = self._renewed(stored, reply)
        elif token is None and (index := SitemapIndex.find(self._config, self._upstream, reply)) is not None:
            self._index, page.copy = index, StoredPage(more=index.first is not None, next_token=index.first)
        elif not (observed.is_document and reply.response.status_code in _GONE):
            await self._read(page, token, stride, observed)
            page.copy = page.copy._replace(etag=self._usable_etag(page), etag_scope=scope)
        if is_sitemap:
            assert self._index is not None and token is not None
            following = self._index.after(token)
            page.copy = page.copy._replace(more=following is not None, next_token=following)
        return page

    def _request(self, token: str | None, is_sitemap: bool, stored: StoredPage | None) -> Request:
        request = Request(token) if token and is_sitemap else self._pages.request(self._query, token)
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

    async def _read(self, page: Page, token: str | None, stride: int, observed: Observed) -> None:
        config, reply = self._config, page.reply
        found = None if reply.empty else getter(config.items_path)(reply.ok())
        is_document = type(found) is dict
        if is_document:
            self._check_document(found, observed)
        page.items = [found] if is_document else self._pages.items(reply)
        page.records = self._entries.records(page.items, observed.ignored_fields, is_document)
        if not reply.empty:
            observed.is_document = is_document
        length = len(page.items)
        page.copy = StoredPage(entries_of(page.records), length, unnamed_digest(page.records), self._pages.total(reply))
        if reply.matches(config.errors.cut_short):
            raise FeedError("the upstream says that it has left records out of the list", transient=True)
        if not (is_document or config.latest_only):
            spanned = max(length, stride) if length else config.page_size
            more, next_token = self._pages.next_page(reply, token, length, spanned)
            if token is None and next_token is None:
                await self._confirm_only_page(page, more)
            page.copy = page.copy._replace(more=more if next_token else False, next_token=next_token)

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
        reply, total = page.reply, page.copy.total
        if more is None or self._config.paging == "none":
            if self._pages.says_more(reply) or (total is not None and total > len(page.items)):
                raise self._pages.no_cursor(reply, "the reply shows that the list has more than one page")
            await self._pages.confirm_end(self._query, reply, self._lane)

    def _usable_etag(self, page: Page) -> str | None:
        """An ETag covers the body alone. So a 304 can't show that a last page still is the last, if headers said so."""
        config, reply = self._config, page.reply
        body_says = self._pages.has_more(reply) is not None or getter(config.fields.total)(reply.json) is not None
        ends_by_headers = page.copy.more is False and config.paginator.reads_headers and not body_says
        etag = reply.response.headers.get("etag", "")
        can_be_sent = config.method == "GET" and etag.isascii() and etag.isprintable() and len(etag) <= _MOST_ETAG_BYTES
        return etag if etag and can_be_sent and not ends_by_headers else None
