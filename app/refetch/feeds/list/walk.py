"""Going from one page of a listing to the next, and telling its end from a cap on the results."""

from refetch.config.list import ListConfig
from refetch.core.source.changes import digest
from refetch.core.source.listed import StoredPage
from refetch.feeds.list.entries import DIGEST_RANGE
from refetch.feeds.list.fetcher import Page, PageFetcher, RefusedPageError
from refetch.feeds.list.position import Listing, Observed
from refetch.upstream.errors import FeedError
from refetch.upstream.pages import LoopDetector
from refetch.upstream.reply import Reply

_MOST_EQUAL_PAGES = 2  # one page can equal the last by chance, if a page's worth of records is added between them
_MOST_EMPTY_PAGES = 1000  # a cursor through a filtered table can meet many in a row
_NO_SUCH_PAGE = (404, 416)


class Walk:
    """One listing's way through the pages, from wherever it has got to."""

    def __init__(self, config: ListConfig, fetcher: PageFetcher, listing: Listing, observed: Observed) -> None:
        self._config, self._fetcher, self._listing, self._observed = config, fetcher, listing, observed
        self._loop_detector = LoopDetector(listing.next_token)

    @property
    def has_ended(self) -> bool:
        return self._listing.more is False

    async def fetch_next(self, stored: StoredPage | None) -> Page:
        """A refusal of the page past the last counts as an empty page. Records may have slid back from it unseen."""
        listing = self._listing
        try:
            return await self._fetcher.fetch(
                listing.next_token,
                stored,
                listing.longest_page,
                self._observed,
                f"{listing.results} {listing.last_record}",
            )
        except RefusedPageError as refusal:
            if refusal.reply is None or not self._is_past_end(refusal.reply):
                raise
            return Page(StoredPage(), refusal.reply, listing.began_at)

    @property
    def pages_can_shift(self) -> bool:
        return self._listing.pages > 1 and not self._config.stable_cursors

    async def recheck(self) -> Page:
        """Reads the page before the last one again, to catch what has slid back onto it."""
        listing = self._listing
        page = await self._fetcher.fetch(listing.recheck_token, None, listing.longest_page, self._observed)
        listing.recheck_is_due = False
        return page

    def advance(self, page: Page) -> None:
        listing, copy = self._listing, page.copy
        ids = digest([copy.names, copy.length, copy.unnamed])
        listing.equal_pages = listing.equal_pages + 1 if ids == listing.last_digest else 0
        listing.recheck_token, listing.previous_token = listing.previous_token, listing.next_token
        listing.next_token, listing.last_record = copy.next_token, copy.last_record or digest(copy.next_token)
        listing.began_at = min(listing.began_at, page.made_at)
        listing.pages, listing.results = listing.pages + 1, listing.results + copy.length
        listing.last_length, listing.last_digest = copy.length, ids
        listing.longest_page = max(listing.longest_page, copy.length)
        listing.unnamed = (listing.unnamed + copy.unnamed) % DIGEST_RANGE
        listing.total = copy.total
        listing.more = self._may_have_more() if copy.more is None else copy.more
        if self.has_ended and page.headers_say_what_follows:
            page.copy = copy._replace(etag=None)  # it covers the body alone, so a 304 would hide a new page
        self._check_for_runaway(copy)

    def _may_have_more(self) -> bool | None:
        """For a numbered page that doesn't say. A short one may not be the last, as access rules can shorten any."""
        listing = self._listing
        if listing.total is None:
            return None if listing.last_length else False
        spanned = listing.longest_page if listing.last_length else self._config.page_size
        return None if listing.pages * spanned < listing.total else False

    def _is_past_end(self, reply: Reply) -> bool:
        """After a full page, a cap on the results looks the same. So the refusal must be one that is known."""
        listing = self._listing
        if listing.more or listing.total is not None:  # the last page has said that more follow
            return False
        if listing.pages == 1 or listing.last_length < listing.longest_page:
            self._observed.past_end_refusal = reply.refusal_kind
        return reply.refusal_kind == self._observed.past_end_refusal or reply.response.status_code in _NO_SUCH_PAGE

    def _check_for_runaway(self, copy: StoredPage) -> None:
        config, listing = self._config, self._listing
        if listing.results > config.baseline.max_records:
            raise FeedError(
                f"the list has more than the limit of {config.baseline.max_records:,} records. "
                "Raise `baseline.max_records`"
            )
        if self.has_ended or copy.next_token is None:
            return
        self._loop_detector.follow(copy.next_token)
        if copy.entries:
            is_stuck = listing.equal_pages >= _MOST_EQUAL_PAGES
        else:  # `only` can leave any number of pages with no entries
            is_stuck = not copy.length and listing.equal_pages >= _MOST_EMPTY_PAGES
        if is_stuck:
            raise FeedError(
                f"the upstream keeps giving the same page. Check `{config.paginator.param_setting}`, "
                'or set `paging = "none"` if it gives the whole list at once'
            )
