"""One poll of a list feed: a listing, which is compared with the last one page by page."""

from collections.abc import AsyncIterator, Sequence

from refetch.config.list import ListConfig
from refetch.core.source.absence import Evidence
from refetch.core.source.changes import Record
from refetch.core.source.listed import Entry, ListWrites, StoredPage
from refetch.core.source.state import Reason, Step
from refetch.feeds.feed import Feed, FeedStatus, SnapshotEnd, SnapshotPause, SnapshotRows, State
from refetch.feeds.list.comparison import PageComparison
from refetch.feeds.list.fetcher import Page, PageFetcher, RefusedPageError
from refetch.feeds.list.missing import EndedListing, settle_missing
from refetch.feeds.list.position import Listing, Position
from refetch.feeds.list.snapshot import read_snapshot
from refetch.feeds.list.spacing import Spacing
from refetch.feeds.list.store import ListStore
from refetch.feeds.list.volatile import VolatileCheck
from refetch.feeds.list.walk import Walk
from refetch.upstream.client import Upstream
from refetch.upstream.errors import FeedError, ThrottledError

_TRIES_PER_PAGE = 5
_TRIES_AFTER_A_REFUSAL = 2
_OVERLAPPING_LISTINGS_THAT_FAIL = 3
_MISSING_AT_ONCE = 500


class ListFeed(Feed):
    def __init__(self, config: ListConfig, upstream: Upstream, store: ListStore) -> None:
        self._config, self._upstream, self._clock, self._store = config, upstream, upstream.clock, store
        self._fetcher, self._volatile = PageFetcher(config, upstream, "news"), VolatileCheck()
        self._position = Position()
        self._failures = 0  # in a row, at one page
        self._refusals = 0  # how many listings in a row have had a page refused
        self._spacing = Spacing(config.max_requests_per_minute)

    async def changes(self, state: State) -> AsyncIterator[Step]:
        self._position = Position.model_validate(state)
        self._spacing.begin(self._clock.steady(), self._upstream.quota.requests)
        try:
            for _ in range(2):  # nothing is announced until a listing is proven, so the first is followed at once
                async for step in self._list_with_retries():
                    yield step
                if self._position.started:
                    break
        except FeedError as error:
            if not isinstance(error, ThrottledError):
                self._spacing.end(self._upstream.quota.requests)
            raise
        self._spacing.end(self._upstream.quota.requests)

    def earliest_next_poll(self) -> float:
        return self._spacing.next_poll_at

    def feed_status(self, state: State) -> FeedStatus:
        position, interval, notes = Position.model_validate(state), self._spacing.interval, []
        if interval > self._config.poll_seconds and not self._config.max_requests_per_minute:
            notes.append("Polls are spaced to average one request a second. Set `max_requests_per_minute` for more")
        return FeedStatus(len(position.unproven) + 1, position.observed.ignored_fields, notes, interval)

    def snapshot(self, state: State, resume: State | None) -> AsyncIterator[SnapshotRows | SnapshotPause | SnapshotEnd]:
        return read_snapshot(self._config, self._upstream, Position.model_validate(state).observed, resume)

    def as_announced(self, type: str, id: str, key: str | None, gone: bool) -> bool | None:
        return None  # the polls see all that a baseline does

    async def _list_with_retries(self) -> AsyncIterator[Step]:
        """A page's token can expire, or the list can shrink. The listing then starts again, and asks for full pages."""
        while True:
            try:
                async for step in self._list():
                    self._failures = 0
                    yield step
                self._refusals = 0
                return
            except ThrottledError:
                raise
            except RefusedPageError as refusal:
                self._refusals += 1
                yield self._drop_listing()
                if self._refusals > _TRIES_AFTER_A_REFUSAL:
                    raise FeedError(
                        "a page after the first is refused each time, so the list can't be read whole. If the API "
                        "caps its results, split the list between sources with `params`. If it refuses the page "
                        f"past the last, set `fields.total` or `fields.has_more`: {refusal}"
                    ) from None
            except FeedError as error:
                self._failures += 1
                if not error.transient or self._failures >= _TRIES_PER_PAGE:  # the page's token may be the cause
                    self._failures = 0
                    yield self._drop_listing()
                raise

    async def _list(self) -> AsyncIterator[Step]:
        """Each request that is compared is a step of its own, so a listing gets on however often it is stopped."""
        position, paging = self._position, self._fetcher.paging
        if position.listing is None or position.listing.paging != paging:
            position.listing = Listing(paging=paging, began_at=self._clock())
        listing = position.listing
        walk = Walk(self._config, self._fetcher, listing, position.observed)
        while listing.recheck_is_due or not walk.has_ended:
            if listing.recheck_is_due:
                yield await self._compare_recheck(await walk.recheck(), listing)
                continue
            stored = await self._store.page(listing.pages)
            in_full = self._refusals or self._volatile.needs_items(listing, position.observed)
            page = await walk.fetch_next(None if in_full else stored)
            if not await self._volatile.changes_ignored_fields(page, stored, walk, position):
                walk.advance(page)
                if stored is None or stored.names != page.copy.names:
                    position.ids_moved = True
                    listing.recheck_is_due = walk.pages_can_shift and position.counted > 0
                yield await self._compare_page(page, stored, listing)
        self._volatile.end_listing()
        async for step in self._end(listing):
            yield step

    async def _compare_page(self, page: Page, stored: StoredPage | None, listing: Listing) -> Step:
        entries, before = page.copy.entries, stored.entries if stored else ()
        comparison, gap = await self._comparison(page, listing), None
        listing.repeats_a_resource |= self._suggests_disorder(entries, comparison)
        comparison.add_page(entries, before)
        if self._config.latest_only:
            comparison.forget_fallen_off(entries, before)
            gap = self._gap_before_latest(entries, before)
        # An empty page of latest entries is not stored, so that the next is compared with the last that had some.
        is_kept = page.differs_from(stored) and bool(entries or not self._config.latest_only)
        return self._step_of(comparison, listing, page.to_store if is_kept else None)._replace(gap=gap)

    async def _compare_recheck(self, page: Page, listing: Listing) -> Step:
        comparison = await self._comparison(page, listing)
        comparison.add_recheck(page.copy.entries)
        return self._step_of(comparison, listing, None)

    async def _comparison(self, page: Page, listing: Listing) -> PageComparison:
        """For the listing's last page so far, with what is stored of the resources that are or were on it."""
        known = list(await self._store.on_page(listing.pages - 1))
        if others := set(page.copy.names) - {one.entry.name for one in known}:
            known += await self._store.find(list(others))
        return PageComparison(listing.pages - 1, known, page.records, self._clock())

    def _suggests_disorder(self, entries: Sequence[Entry], comparison: PageComparison) -> bool:
        """Whether this page repeats earlier ones in a way that suggests that other entries are being left out."""
        repeated = comparison.repeated(entries)
        if not repeated or self._config.paging == "none":  # two sitemaps may hold one URL
            return False
        pages_overlap = self._config.stable_cursors or repeated == list(entries[: len(repeated)])
        return not (pages_overlap and all(map(comparison.is_unchanged, repeated)))

    def _gap_before_latest(self, entries: Sequence[Entry], before: Sequence[Entry]) -> Reason | None:
        """If the oldest of the latest entries is news, then older news may have left the page unseen."""
        return "checkpoint_expired" if self._position.started and entries and entries[-1] not in before else None

    async def _end(self, listing: Listing) -> AsyncIterator[Step]:
        """Announces what the listing lacks, and then claims what it proves. A crash may make this run again."""
        position, now = self._position, self._clock()
        if await self._store.page(listing.pages) is not None:  # the list has fewer pages than it had
            position.ids_moved = True
            yield self._step(writes=ListWrites(page_count=listing.pages))
        if not position.counted:
            yield self._step()._replace(awaits_commit=True)

        if listing.shows_disorder:
            position.count_disorder(listing, now)
            yield self._drop_listing()
            if position.overlapping_listings >= _OVERLAPPING_LISTINGS_THAT_FAIL:
                raise FeedError(
                    "the same resource keeps showing on two pages, so others are probably on none. Have the API sort "
                    "by id, in `params`. If the rows are versions of one resource, such as its locales, "
                    "make `fields.id` tell them apart"
                )
            return
        if not position.lacked_most and await self._store.count_newly_missing() > listing.resources:
            position.lacked_most = True  # the upstream may be failing in a way that looks like success
            yield self._drop_listing()
            return

        after, fresh_as_of = position.after(listing, now)
        proves = range(position.proven, after.proven)
        ended = EndedListing(position.counted, now, proves, self._evidence(listing), position.lacked_most)
        last_name = "", ""
        while missing := await self._store.on_no_page(last_name, _MISSING_AT_ONCE):
            last_name = missing[-1].entry.name
            yield self._step(*settle_missing(missing, ended))

        gap: Reason | None = None
        if after.started != position.started:
            gap = "source_started"
        elif after.started and after.unnamed != position.unnamed:
            gap = "unreadable_record"
        self._position = after
        yield self._step()._replace(
            gap=gap, caught_up=True, fresh_as_of=fresh_as_of, awaits_commit=not position.counted
        )

    def _evidence(self, listing: Listing) -> Evidence | None:
        config, has_pages = self._config, listing.pages > 1
        if config.latest_only or not config.baseline.deletes:
            return None
        # Even stable cursors skip a record that an edit moves, and a list has no other feed to show that edit.
        return Evidence(has_pages, has_pages, listing.began_at - config.overlap_seconds)

    def _drop_listing(self) -> Step:
        """What its pages have announced stands. It proves nothing, and nothing counts as missing from it."""
        self._position.listing = None
        return self._step()._replace(caught_up=True, awaits_commit=True)

    def _step_of(self, comparison: PageComparison, listing: Listing, page: StoredPage | None) -> Step:
        listing.resources += comparison.placed
        listing.has_news |= comparison.has_news
        pages = [] if page is None else [(listing.pages - 1, page)]
        writes = ListWrites(pages, list(comparison.resources.values()), comparison.forgotten)
        return self._step(comparison.records, writes)

    def _step(self, records: Sequence[Record] = (), writes: ListWrites | None = None) -> Step:
        writes = None if writes is None or writes.is_empty else writes
        return Step(
            self._position.model_dump(mode="json"),
            records,
            silent=not self._position.started,
            list_writes=writes,
            # The first listing announces nothing and is read again, so its pages need not see each other's writes.
            awaits_commit=writes is not None and self._position.counted > 0,
        )
