"""One poll of a list feed: a listing, which is compared with the last one page by page."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

from refetch.config.list import ListConfig
from refetch.core.source.absence import Evidence
from refetch.core.source.listed import Entry, Listed, ListWrites, StoredPage
from refetch.core.source.state import Reason, Step
from refetch.feeds.feed import Feed, FeedStatus, SnapshotEnd, SnapshotPause, SnapshotRows, State
from refetch.feeds.list.comparison import Comparison, fallen_off
from refetch.feeds.list.fetcher import Page, PageFetcher, RefusedPageError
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
        self._uses_etags = True
        self._spacing = Spacing(config.max_requests_per_minute)

    async def changes(self, state: State) -> AsyncIterator[Step]:
        position = self._position = Position.model_validate(state)
        self._spacing.begin(self._clock.steady(), self._upstream.quota.requests)
        try:
            for _ in range(2):  # nothing is announced until a listing is proven, so the first is followed at once
                async for step in self._list_with_retries():
                    yield step
                if position.started:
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

    def _step(self, comparison: Comparison | None = None, writes: ListWrites | None = None, **parts: Any) -> Step:
        if comparison is not None:
            resources, forgotten = list(comparison.resources.values()), comparison.forgotten
            writes = (writes or ListWrites())._replace(resources=resources, forgotten=forgotten)
        return Step(
            self._position.model_dump(mode="json"),
            comparison.records if comparison else (),
            silent=not self._position.started,
            list_writes=writes if writes and (any(writes) or writes.page_count is not None) else None,
            **parts,
        )

    async def _list_with_retries(self) -> AsyncIterator[Step]:
        """A page's token can expire, or the list can shrink. The listing then starts again, and asks for full pages."""
        position = self._position
        for tries_left in reversed(range(_TRIES_AFTER_A_REFUSAL + 1)):
            try:
                async for step in self._list():
                    self._failures = 0
                    yield step
                self._uses_etags = True
                return
            except ThrottledError:
                raise
            except RefusedPageError as refusal:
                position.listing, self._uses_etags = None, False
                yield self._step(caught_up=True)
                if not tries_left:
                    raise FeedError(
                        "a page after the first is refused each time, so the list can't be read whole. If the API "
                        "caps its results, split the list between sources with `params`. If it refuses the page "
                        f"past the last, set `fields.total` or `fields.has_more`: {refusal}"
                    ) from None
            except FeedError as error:
                self._failures += 1
                if not error.transient or self._failures >= _TRIES_PER_PAGE:  # the page's token may be the cause
                    position.listing, self._failures = None, 0
                    yield self._step(caught_up=True)
                raise

    async def _list(self) -> AsyncIterator[Step]:
        position, paging = self._position, self._fetcher.paging
        if position.listing is None or position.listing.paging != paging:
            position.listing = Listing(paging=paging, began_at=self._clock())
        listing = position.listing
        walk = Walk(self._config, self._fetcher, listing, position.observed)
        self._volatile.begin_listing()
        while not walk.has_ended:
            stored = await self._store.page(listing.pages)
            if (page := await walk.fetch_next(stored if self._uses_etags else None)) is None:
                break
            if not await self._volatile.changes_ignored_fields(page, stored, walk, position):
                yield await self._compare(page, stored, walk, listing)
        async for step in self._end(listing):
            yield step

    async def _compare(self, page: Page, stored: StoredPage | None, walk: Walk, listing: Listing) -> Step:
        position, number, copy = self._position, listing.pages, page.copy
        ids_moved = stored is None or stored.names != copy.names
        pages = [page]
        if ids_moved and walk.pages_can_shift and position.counted:
            pages.append(await walk.recheck(await self._store.page(number - 1) if self._uses_etags else None))
        comparison = Comparison(await self._known(number, pages), self._clock())
        slid_back = [entry for other in pages[1:] for entry in other.copy.entries]
        first_seen = {
            entry.name: entry
            for entry in (*slid_back, *copy.entries)
            if not comparison.is_on_earlier_page(entry, number)
        }
        # A resource may have a different row on each of two pages. The later is only news if it has itself changed.
        repeated = [entry for entry in copy.entries if entry.name not in first_seen]
        shown_before = set(stored.entries if stored and repeated else ())
        repeats_a_resource = self._is_suspect(repeated, copy.entries, comparison)
        times = {one.changes[0][:2]: one.changes[0].times for each in pages for one in each.records if one.changes}
        for entry in (*first_seen.values(), *(entry for entry in repeated if entry not in shown_before)):
            comparison.place(entry, number, times)

        before, gap = stored.entries if stored else (), self._gap_before(copy, stored)
        comparison.unplace_others(
            number, first_seen, fallen_off(before, copy.entries) if self._config.latest_only else ()
        )
        walk.advance(page)
        listing.resources += len(first_seen)
        listing.has_news |= comparison.has_news
        listing.repeats_a_resource |= repeats_a_resource
        position.ids_moved |= ids_moved
        # An empty page of latest entries is not stored, so that the next is compared with the last that had some.
        is_kept = copy != stored and bool(copy.entries or not self._config.latest_only)
        return self._step(comparison, ListWrites([(number, copy)] if is_kept else []), gap=gap)

    async def _known(self, number: int, pages: Sequence[Page]) -> list[Listed]:
        """What is stored of the resources that are, or were, on these pages."""
        known = list(await self._store.on_page(number))
        others = {name for page in pages for name in page.copy.names} - {one.entry.name for one in known}
        return [*known, *await self._store.find(list(others))] if others else known

    def _is_suspect(self, repeated: list[Entry], entries: Sequence[Entry], comparison: Comparison) -> bool:
        """Whether entries that earlier pages have shown suggest that others are being left out."""
        if not repeated or self._config.paging == "none":  # two sitemaps may hold one URL
            return False
        pages_overlap = self._config.stable_cursors or repeated == list(entries[: len(repeated)])
        return not (pages_overlap and all(map(comparison.is_unchanged, repeated)))

    def _gap_before(self, copy: StoredPage, stored: StoredPage | None) -> Reason | None:
        """If the oldest of the latest entries is news, then older news may have left the page unseen."""
        if not (self._config.latest_only and self._position.started and copy.entries):
            return None
        return None if stored is not None and copy.entries[-1] in stored.entries else "checkpoint_expired"

    async def _end(self, listing: Listing) -> AsyncIterator[Step]:
        position = self._position
        if await self._store.page(listing.pages) is not None:
            position.ids_moved = True
            yield self._step(writes=ListWrites(page_count=listing.pages))
        lacks_most = await self._store.count_newly_missing() > listing.resources
        if lacks_most and not position.lacked_most:  # the upstream may be failing in a way that looks like success
            position.listing, position.lacked_most = None, True
            yield self._step(caught_up=True)
            return
        self._check_order(listing)
        async for step in self._settle_missing(listing, lacks_most):
            yield step

        fresh_as_of = position.count(listing, self._clock()) if not position.overlapping_listings else None
        gap: Reason | None = None
        if position.started and listing.unnamed != position.unnamed:
            gap = "unreadable_record"
        elif not position.started and fresh_as_of is not None:
            gap, position.started = "source_started", True
        position.listing, position.lacked_most, position.unnamed = None, False, listing.unnamed
        yield self._step(gap=gap, caught_up=True, fresh_as_of=fresh_as_of)
        if position.overlapping_listings >= _OVERLAPPING_LISTINGS_THAT_FAIL:
            raise FeedError(
                "the same resource keeps showing on two pages, so others are probably on none. Have the API sort by "
                "id, in `params`. If the rows are versions of one resource, such as its locales, "
                "make `fields.id` tell them apart"
            )

    def _check_order(self, listing: Listing) -> None:
        """A write can push a record onto a second page. With no writes, that shows an order that is not fixed."""
        reaches_total = listing.total is not None and listing.resources >= listing.total
        overlaps = listing.repeats_a_resource and not (listing.has_news or reaches_total)
        self._position.overlapping_listings = self._position.overlapping_listings + 1 if overlaps else 0

    async def _settle_missing(self, listing: Listing, may_be_glitch: bool) -> AsyncIterator[Step]:
        config, evidence, after = self._config, None, ("", "")
        if config.baseline.deletes and not config.latest_only:
            may_skip = listing.is_paged and not config.stable_cursors
            evidence = Evidence(may_skip, listing.pages > 1, listing.began_at - config.overlap_seconds)
        while missing := await self._store.on_no_page(after, _MISSING_AT_ONCE):
            comparison, after = Comparison(missing, self._clock()), missing[-1].entry.name
            comparison.settle_missing(self._position.counted, listing.began_at, evidence, may_be_glitch)
            yield self._step(comparison)
