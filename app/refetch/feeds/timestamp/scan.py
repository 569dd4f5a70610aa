"""Reading every record from one time on. No I/O and no clock.

A *scan* is one or more *queries*, each from a later time than the last. A *reading* is one pass through a query's
pages. The config picks the strategy:

- By time, with `order = "oldest_first"`: a query ends at its first page whose last time is later than its own `since`.
  The next query starts from that time. So pages are only turned inside a tie: many records with one time.
- By cursor, with `stable_cursors`: pages are turned, and trusted not to shift.
- Rechecked, otherwise: after each page the one before it is read again, to catch what has slid back onto it.

A recheck can be fooled by two shifts that cancel out, a cache or a replica. So where it matters, a query whose pages
were turned gets more readings, until `Readings` has counted every row or the tries run out.
"""

import math
from typing import Literal

from refetch.core.times import DAY, SECOND
from refetch.feeds.stored import Stored
from refetch.feeds.timestamp import guards
from refetch.feeds.timestamp.guards import HiddenPageGuard, RunawayGuard, SinceRefusedError
from refetch.feeds.timestamp.queries import Context, Page, Queries, Query, Row
from refetch.feeds.timestamp.readings import Readings
from refetch.feeds.timestamp.timeline import Moment
from refetch.upstream.errors import FeedError

# The news is read once, since the overlap is read after it. The other two have to be complete.
Purpose = Literal["news", "overlap", "listing"]

# Some upstreams take the epoch itself for "no time", and others a day that begins before it in their zone.
_EARLIEST_TIMES = (SECOND, 2 * DAY)
_MOST_REFUSALS = 6  # of one query's later pages. A cursor may only have expired, but not this often
_MOST_READINGS, _MOST_READINGS_OF_A_SHUFFLE = 5, 30
# Past this many requests, a query gets no third reading. With no order, the query is the whole scan.
_MOST_REQUESTS_FOR_A_TIE, _MOST_REQUESTS_WITH_NO_ORDER = 300, 100
_MOST_REQUESTS_TO_START_OVER = 3000  # of a scan. Without a limit, one that keeps being interrupted would never end


class Scan(Stored):
    """Where a scan has got to. It is stored with each page, so a scan can go on from any page."""

    since: int  # of the present query
    began: Moment | None = None  # when the oldest of its replies was made. It shows every change from before then
    ended_at: float | None = None  # an overlap scan that has ended may still have to wait for a scan of the news
    requests: int = 0  # so far. The overlap's budget and the pause between baselines go by this cost
    # An edit may have been missed, so a scan of the news must follow. It is set on turning a page, on a cached reply
    # that is older than the one before, and on going on from a record that is dated in the future.
    paged: bool = False

    reading: int = 1  # of the present query
    until: int | None = None  # by time: the next query's start, which is where this one's first reading stopped
    refusals: int = 0  # of its later pages
    next_page: str | None = None  # the token of the page to read next. The first page has none
    previous_page: str | None = None  # the same for the page before that one
    paging: str = ""  # the settings that those two tokens are only good for

    def begin_reading(self) -> None:
        self.next_page = self.previous_page = None

    def begin_query(self, since: int) -> None:
        self.since, self.reading, self.until, self.refusals = since, 1, None, 0
        self.begin_reading()


class UnreadableError(FeedError):
    """A cap on the results or a shuffle keeps some records out of reach. That ends a scan, and calls for a gap."""


class _RefusedError(Exception):
    """A page after the first was refused or withheld, and not for being past the end."""

    def __init__(self, page: Page) -> None:
        self.page = page


class Scanner:
    def __init__(self, scan: Scan, purpose: Purpose, context: Context, hidden_pages: HiddenPageGuard) -> None:
        self._scan, self._purpose, self._context, self._hidden_pages = scan, purpose, context, hidden_pages
        self._config, self._timeline, self._observed = context.config, context.timeline, context.observed
        self._forget_readings()
        self._last_read: Page | None = None  # the furthest page that had records
        self._last_made_at = -math.inf
        self._last_row: Row | None = None  # of the page that set `until`
        self._varies_size = bool(self._config.limit_param)
        # Ways to ask from a record's time, cheapest first. One that is seen to skip records is passed over.
        self._ways_to_ask = [self._timeline.exactly, self._timeline.before, self._timeline.well_before]
        self._way = 0
        if scan.paging != (paging := f"{self._config.paging} by {self._config.page_size}"):
            scan.paging = paging
            scan.begin_reading()
        # A restart loses what the earlier readings showed, so the stored word on a shuffle stands in for them.
        self._resumes_shuffle = scan.reading > 2 and self._observed.quirks.shuffles_ties
        if self._resumes_shuffle and scan.requests < _MOST_REQUESTS_TO_START_OVER:
            scan.reading = 3  # the count starts again, so it gets its tries again
            scan.begin_reading()

    def _forget_readings(self) -> None:
        """What is known of the present query's readings is kept in memory only."""
        self._readings, self._sizes_used = Readings(), set[int | None]()
        self._made_after = -math.inf  # by the steady clock: when the last of them ended

    def run(self) -> Queries[None]:
        scan, first_page = self._scan, None
        while True:
            try:
                yield from self._read_query(first_page)
                if scan.until is None:
                    return
                first_page = yield from self._begin_next_query(scan.until)
            except _RefusedError as refused:
                first_page, self._way = None, min(self._way, 1)
                scan.refusals += 1
                self._read_again_after(refused.page)
                if scan.refusals >= _MOST_REFUSALS:
                    raise self._give_up() from None
            except FeedError:
                scan.begin_reading()  # it may be the page's token that the upstream fails on
                raise

    def _read_query(self, first_page: Page | None) -> Queries[None]:
        """Reads it as often as it takes to trust that no page has shifted unnoticed."""
        scan = self._scan
        while True:
            first, last = yield from self._read_pages(first_page)
            if not (yield from self._ends_too_soon(first, last)):
                if last.query.token is None or self._is_trusted():
                    return
                scan.reading += 1
            first_page = None
            self._read_again_after(last)

    def _ends_too_soon(self, first: Page, last: Page) -> Queries[bool]:
        """Checks what seemed to be the end of all results. True if records were found behind it."""
        if self._purpose == "news" or self._scan.until is not None or self._scan.reading > 1:
            return False
        if (yield from guards.is_capped(first, self._context)):
            raise self._give_up()
        return (yield from self._hidden_pages.finds_more(last, self._context))

    def _read_again_after(self, page: Page) -> None:
        self._scan.begin_reading()
        self._sizes_used.add(page.query.size)
        # A cache gives `Age: 0` for a whole second. That only matters if the next reading repeats earlier URLs.
        repeats_urls = self._size in self._sizes_used
        self._made_after = page.received + (1 if repeats_urls else 0)

    def _is_trusted(self) -> bool:
        scan, readings, config = self._scan, self._readings, self._config
        if self._purpose == "news":
            return True
        if config.stable_cursors:  # only an edit can hide a record, by moving it to a page that has been read
            return scan.reading > 1 or config.oldest_first or self._purpose == "listing"
        shuffled = readings.show_a_shuffle() or self._resumes_shuffle
        self._observed.quirks.shuffles_ties |= shuffled
        if readings.are_complete(scan.until):
            return True
        most = _MOST_READINGS_OF_A_SHUFFLE if shuffled or readings.may_show_a_shuffle() else _MOST_READINGS
        most_requests = _MOST_REQUESTS_FOR_A_TIE if config.oldest_first else _MOST_REQUESTS_WITH_NO_ORDER
        if scan.reading < (most if readings.pages_seen < most_requests else 2):
            return False
        if shuffled:
            raise self._give_up()
        return True

    @property
    def _size(self) -> int | None:
        """Later readings ask for shorter pages, so that the pages break elsewhere and no cache has them.

        They are two shorter each time, since one shorter would break just before a record that has slid by one.
        """
        size, tries = self._config.page_size, self._scan.reading - 1 + self._scan.refusals
        fewer = 2 * tries % (2 * (size // 4) + 3)  # an odd modulus, so every size down to about half has its turn
        return max(size - fewer, 1) if fewer and size > 1 and self._varies_size else None

    def _read_pages(self, page: Page | None) -> Queries[tuple[Page, Page]]:
        """One reading, or the rest of one. Returns the first and the last of the pages that it read."""
        scan, config, readings = self._scan, self._config, self._readings
        readings.begin_reading()
        first = previous = None
        runaway, stride = RunawayGuard(config), 0
        while True:
            query = Query(scan.since, scan.next_page, self._size, stride, self._made_after)
            page = page or (yield from self._ask_for_page(query, previous))
            runaway.check(page)
            self._note(page)
            more = self._has_more(page, previous)
            is_last = self._reaches_next_query(page, more) or not more
            if query.token is not None or not is_last:  # a single page needs no count
                readings.add_page(page, previous)
            both_are_empty = previous is not None and not (previous.items or page.items)
            if query.token is not None and scan.reading == 1 and not (config.stable_cursors or both_are_empty):
                readings.see((yield from self._ask(query._replace(token=scan.previous_page, is_recheck=True))))
            first = first or page
            if is_last:
                break
            if page.next_token is None:
                raise _RefusedError(page)
            scan.previous_page, scan.next_page = scan.next_page, page.next_token
            stride = max(stride, len(page.items))
            page, previous = None, page

        if first.query.token is None:  # one that went on after a restart can't be counted
            readings.count(scan.until)
        return first, page

    def _ask(self, query: Query) -> Queries[Page]:
        scan, page = self._scan, (yield query)
        scan.requests += 1
        if scan.began is None:
            scan.began = page.made
        elif page.made.at < scan.began.at:
            scan.began = scan.began.moved_back_to(page.made.at)
        # A cache gave a page that is older than the one before. A record that was edited between the two is on neither.
        scan.paged |= page.made.at < self._last_made_at
        self._last_made_at = page.made.at
        return page

    def _ask_for_page(self, query: Query, previous: Page | None) -> Queries[Page]:
        """Returns a refusal only if it means that there are no more pages."""
        page, observed = (yield from self._ask(query)), self._observed
        if page.refusal is None:
            return page
        if query.token is None:
            return (yield from self._ask_for_first_page_again(page))
        is_second_page = self._scan.previous_page is None
        if self._config.numbered and (previous is None or previous.more is None):  # nothing said that it exists
            if is_second_page and previous is not None:  # a later page may have been refused for a cap
                observed.past_end_refusal = page.refusal_kind
            if page.refusal_kind == observed.past_end_refusal:
                return page
        elif is_second_page and self._scan.refusals and not self._config.numbered:
            raise FeedError(f"the cursor was refused twice in one poll: {page.refusal}")
        raise _RefusedError(page)

    def _ask_for_first_page_again(self, refused: Page) -> Queries[Page]:
        scan, query = self._scan, refused.query
        if query.size is not None:  # some upstreams take only a few sizes
            self._varies_size = False
        elif later := [time for time in _EARLIEST_TIMES if time > scan.since]:
            scan.since = later[0]
        elif self._purpose == "listing":
            raise SinceRefusedError(refused)
        else:
            yield from guards.check_history(refused, self._context)
        return (yield from self._ask_for_page(query._replace(since=scan.since, size=None), None))

    def _note(self, page: Page) -> None:
        quirks, size = self._observed.quirks, self._config.page_size
        if not page.items:
            return
        self._last_read = page
        quirks.longest_page = min(max(quirks.longest_page, len(page.items)), size)
        if page.query.token is not None:
            self._scan.paged = True
            quirks.uncapped_page_size = size if page.query.size is None else quirks.uncapped_page_size

    def _has_more(self, page: Page, previous: Page | None) -> bool:
        quirks = self._observed.quirks
        if page.more is not None or page.next_token is None:
            return bool(page.more)
        if quirks.hides_records:  # so it takes two empty pages to show the end
            return previous is None or bool(page.items or previous.items)
        return len(page.items) >= max(1, min(quirks.longest_page, page.query.size or self._config.page_size))

    def _reaches_next_query(self, page: Page, more: bool) -> bool:
        """Whether the rest can be read from this page's last time on. The first reading decides that time."""
        scan, times = self._scan, page.all_times
        if not (self._config.oldest_first and times):
            return False
        if scan.until is not None:
            return times[-1] >= scan.until
        if self._timeline.after(times[0]) < scan.since:  # the filter is so loose that asking from later gains nothing
            self._way = len(self._ways_to_ask)
        may_be_more = more or guards.may_be_capped(page, self._context)
        if may_be_more and (scan.reading == 1 or scan.refusals) and self._since_for(times[-1]) > scan.since:
            scan.until, self._last_row = times[-1], page.rows[-1]
            scan.paged |= page.records[-1].version.future
        return scan.until is not None

    def _since_for(self, time: int) -> int:
        return self._ways_to_ask[self._way](time) if self._way < len(self._ways_to_ask) else 0

    def _begin_next_query(self, time: int) -> Queries[Page | None]:
        """Returns its first page, which must reach back to `time`. If none does, the present query begins again."""
        scan = self._scan
        while (since := self._since_for(time)) > scan.since:
            page = yield from self._ask(Query(since))
            if self._way == 0:
                reaches_back = self._last_row in page.rows
            else:  # the record at that time may have been edited meanwhile, so a filter that was checked is believed
                is_believed = self._way == len(self._ways_to_ask) - 1 and self._observed.filter_checked
                reaches_back = page.refusal is None and (is_believed or min(page.all_times, default=math.inf) <= time)
            if reaches_back:
                scan.begin_query(since)
                self._forget_readings()
                self._way, self._resumes_shuffle = min(self._way, 1), False
                return page
            self._way += 1
        scan.reading, scan.until = 1, None
        scan.begin_reading()
        return None

    def _give_up(self) -> FeedError:
        self._scan.begin_query(self._scan.since)  # for when a failure has it tried again
        advice = "Sort by id as well" if self._config.oldest_first else "Ask for the oldest first, and set `order`"
        unreadable = UnreadableError(
            f"the upstream caps or shuffles its results, so it can't be listed whole. {advice}"
        )
        return guards.problem_with_clock(self._last_read) or unreadable
