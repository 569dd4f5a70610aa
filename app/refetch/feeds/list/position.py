"""A list source's stored state, and when a listing counts as proven. No I/O and no clock."""

from typing import Literal

from refetch.feeds.stored import Stored

_LISTINGS_THAT_PROVE_A_MOVING_ONE = 4


class Listing(Stored):
    """Where a listing has got to. It is stored with each page, so it can go on from any of them."""

    paging: str = ""  # the settings that its tokens are only good for
    began_at: float  # when the oldest of its replies was made
    pages: int = 0  # so far, which is also the number of the next
    next_token: str | None = None  # the first page has none
    previous_token: str | None = None  # of the page that was read last
    more: bool | None = True  # whether another page follows. None if the last didn't say

    longest_page: int = 0  # the upstream may serve less than `page_size`
    last_length: int = 0
    last_digest: str = ""  # of the last page's ids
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
    counted_until: float = 0.0  # when the last of them ended
    unproven: list[float] = []  # when each began that is yet to be proven, oldest first
    ids_moved: bool = False  # since the last of them, a page has held other ids than it did before

    unnamed: int = 0  # the last listing's
    lacked_most: bool = False  # the last listing lacked most of the resources, which waits for this one to confirm it
    overlapping_listings: int = 0  # in a row, which repeated a resource though nothing had changed

    def count(self, listing: Listing, now: float) -> float | None:
        """Notes that a listing has ended. Returns the start of the last listing that is now proven, if there is one.

        One page shows one instant, and so proves itself. Several pages can miss a record that moves between them. If
        the next listing finds the same ids on each page, none did. Otherwise a record is only missed if it slips in
        five listings running.
        """
        if now < self.counted_until:  # our clock has been set back
            self.counted_until, self.unproven = 0.0, []
        if listing.pages > 1 and listing.began_at < self.counted_until:
            return None
        earlier, proven = self.unproven, None
        if listing.pages == 1:
            proven = listing.began_at
        elif earlier and not self.ids_moved:
            proven, earlier = earlier[-1], []
        elif len(earlier) >= _LISTINGS_THAT_PROVE_A_MOVING_ONE:
            proven, earlier = earlier[0], earlier[1:]
        self.unproven, self.ids_moved = [*earlier, listing.began_at] if listing.pages > 1 else [], False
        self.counted, self.counted_until = self.counted + 1, now
        return proven
