"""A list source's stored state, and when a listing counts as proven. No I/O and no clock."""

from typing import Literal, Self

from refetch.feeds.stored import Stored

_LISTINGS_THAT_PROVE_A_MOVING_ONE = 4


class Listing(Stored):
    """Where a listing has got to. It is stored with each page, so it can go on from any of them."""

    paging: str = ""  # the settings that its tokens are only good for
    began_at: float  # when the oldest of its replies was made
    pages: int = 0  # so far, which is also the number of the next
    next_token: str | None = None  # the first page has none
    previous_token: str | None = None  # of the page that was read last
    recheck_token: str | None = None  # of the page before that
    recheck_is_due: bool = False
    more: bool | None = True  # whether another page follows. None if the last didn't say

    longest_page: int = 0  # the upstream may serve less than `page_size`
    last_length: int = 0
    last_digest: str = ""  # of the last page's ids
    last_record: str = ""  # a digest of the record that the last page ended with
    equal_pages: int = 0  # how many in a row have had the same ids as the page before
    results: int = 0  # the pages' lengths, added up
    total: int | None = None  # the upstream's own count of them

    resources: int = 0  # how many different ones it has shown
    unnamed: int = 0  # a digest of the records that have no usable id
    has_news: bool = False
    repeats_a_resource: bool = False  # one was on two pages, and not because those pages overlap

    @property
    def is_paged(self) -> bool:
        """Whether more than one page had records."""
        return self.results > self.longest_page

    @property
    def shows_disorder(self) -> bool:
        """A write can push a record onto a second page. With no writes, that shows an order that is not fixed."""
        reaches_total = self.total is not None and self.resources >= self.total
        return self.repeats_a_resource and not (self.has_news or reaches_total)


class Observed(Stored):
    """What the upstream's replies have shown."""

    is_document: bool | None = None  # the reply is one object, and not a list
    past_end_refusal: str | None = None  # identifies the error that it gives for a page past the last
    ignored_fields: list[str] = []  # they change on every read, and so are no news


class Position(Stored):
    version: Literal[1] = 1
    observed: Observed = Observed()
    listing: Listing | None = None  # the one in progress
    started: bool = False  # a listing has been proven, and so changes are announced

    # A listing only counts if all its replies were made after the last one ended. A cache may repeat older ones.
    counted: int = 0
    counted_until: float = 0.0  # when the last of them ended, or the last that showed disorder
    unproven: list[float] = []  # when each began that is yet to be proven, oldest first
    ids_moved: bool = False  # since the last of them, a page has held other ids than it did before

    unnamed: int = 0  # the last listing's
    lacked_most: bool = False  # the last listing lacked most of the resources, which waits for this one to confirm it
    overlapping_listings: int = 0  # in a row, which showed disorder

    @property
    def proven(self) -> int:
        """How many of the counted listings are proven. They are numbered from 0."""
        return self.counted - len(self.unproven)

    def after(self, listing: Listing, now: float) -> tuple[Self, float | None]:
        """The position once this listing has ended, and the start of the last listing that it proves, if any."""
        after = self.model_copy(update={"listing": None, "lacked_most": False, "unnamed": listing.unnamed})
        proven_at = after._count(listing, now)
        after.started |= proven_at is not None
        return after, proven_at

    def count_disorder(self, listing: Listing, now: float) -> None:
        if not self._may_be_cached(listing, now):
            self.overlapping_listings, self.counted_until = self.overlapping_listings + 1, now

    def _may_be_cached(self, listing: Listing, now: float) -> bool:
        return listing.pages > 1 and listing.began_at < self.counted_until <= now

    def _count(self, listing: Listing, now: float) -> float | None:
        """One page shows one instant, and so proves itself. Several pages can miss a record that moves between them.

        If the next listing finds the same ids on each page, none did. Otherwise a record is only missed if it slips in
        five listings running.
        """
        if self._may_be_cached(listing, now):
            return None
        earlier = self.unproven if self.counted_until <= now else []  # or else our clock has been set back
        proven_at = None
        if listing.pages == 1:
            proven_at = listing.began_at
        elif earlier and not self.ids_moved:
            proven_at, earlier = earlier[-1], []
        elif len(earlier) >= _LISTINGS_THAT_PROVE_A_MOVING_ONE:
            proven_at, earlier = earlier[0], earlier[1:]
        self.unproven, self.ids_moved = [*earlier, listing.began_at] if listing.pages > 1 else [], False
        self.counted, self.counted_until, self.overlapping_listings = self.counted + 1, now, 0
        return proven_at
