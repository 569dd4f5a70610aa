"""Where a timestamp feed stands, and when its overlap is read. No I/O and no clock.

Each poll reads the news, from the newest time handled. A write can show up after its own time, so a second pass
reads the overlap. Only that pass moves `fresh_as_of`.
"""

from pydantic import AliasChoices, BaseModel, Field

from refetch.core.times import SECOND, to_nanoseconds
from refetch.feeds.timestamp.clock import Moment, TheirClock
from refetch.feeds.timestamp.earnings import Earnings, longest_wait
from refetch.feeds.timestamp.habits import Habits
from refetch.feeds.timestamp.rules import Rules
from refetch.feeds.timestamp.scan import Scan
from refetch.feeds.timestamp.search import Search

_SETTLE = 2 * SECOND  # the news is asked from after a time once it is this old
_MOST_FOLLOW_UPS = 3
_MOST_LATE_SEARCHES = 2  # a search reads only first pages, and those may never show a usable time


class Closing(BaseModel):
    """A pass that has ended, and waits for the news to show whatever changed while it turned its pages."""

    began: Moment
    moved: bool
    follow_ups: int = 0
    overtook_news: bool = False  # the open read of the news began too early to show that


class FeedPosition(BaseModel):
    habits: Habits = Field(default_factory=Habits)
    clock: TheirClock = Field(default_factory=TheirClock)
    earnings: Earnings = Field(default_factory=Earnings)
    search: Search | None = None
    late_searches: int = 0  # made because a record showed before the filter had been tried
    started: bool = False  # the first gap has been committed

    since: int | None = None  # where the next pass begins, at the earliest. It only goes forward
    covered: Moment | None = None  # all that the feed showed at this time has been read
    unconfirmed: Moment | None = None  # the same, by a pass whose pages moved. The next one confirms it
    news_from: int = 0
    gap_at: float = Field(0.0, validation_alias=AliasChoices("gap_at", "read_at"))  # migration 0002 writes the second

    news: Scan | None = None
    second: Scan | None = None
    second_leads: bool = False  # it stands in for the news
    closing: Closing | None = None
    stirred: bool = False  # the open read of the news has found a newer record

    looked: Moment | None = None  # when numbered pages were last looked behind
    expected: int | None = None  # a time which that showed, and which the pass must reach

    @property
    def owed_from(self) -> float:
        """What showed before this was read, or a gap covers it. The news doesn't count: it can pass over events."""
        return max(self.gap_at, self.covered.ours if self.covered else 0.0)

    def start_now(self, earliest: int, now: float, rules: Rules) -> None:
        """`earliest` was reckoned by our clock. If the upstream's is behind, a late write can be dated before it."""
        self.covered, overlap = self.clock.moment(now), to_nanoseconds(rules.config.overlap_seconds)
        self.since = rules.style.before_repeat(min(earliest, max(0, self.covered.stated - overlap)))
        if self.clock.newest is not None:
            self.since = min(self.since, self._short_of(self.covered, overlap, rules))

    def try_filter(self, since: int, their_now: int) -> bool:
        """A record has shown. Returns whether the scans give way to a search, before anything is built on its time."""
        if self.habits.filters or self.late_searches >= _MOST_LATE_SEARCHES:
            return False
        self.late_searches += 1
        self.search = Search(since=since, until=their_now, back=1)
        self.news = None
        self.drop_second()
        return True

    def see(self, scan: Scan, times: list[int], their_now: int, now: float) -> None:
        scan.began = self.clock.bear_out(scan.began)
        self.stirred |= self.clock.see(times, their_now, now)
        scan.began = self.clock.bear_out(scan.began)

    def open_second(self, rules: Rules, careful: bool, now: float) -> None:
        self._advance_since(rules)
        assert self.since is not None
        if self.clock.newest is not None and self.since > self.clock.newest:
            self.earnings.cost = 1  # whatever made the last one dear has left the overlap
        leads = self.earnings.cheap and self.news is None
        last = self.unconfirmed or self.covered
        overdue = last is None or not 0 <= now - last.ours < longest_wait(rules.config.overlap_seconds)
        if self.earnings.spend(overdue):
            self.second, self.second_leads = Scan(since=self.since, careful=careful), leads

    def drop_second(self) -> None:
        self.second, self.second_leads = None, False

    def open_news(self) -> None:
        since = max(self.news_from, self.since or 0)
        self.news, self.stirred = Scan(since=since, thorough=False, careful=False), False

    def end_news(self, rules: Rules) -> float | None:
        """Returns the time that can now be vouched for, if any."""
        scan, self.news = self.news, None
        assert scan is not None
        self._reached_end(scan, rules)
        if (closing := self.closing) is None:
            return None
        if closing.overtook_news:
            closing.overtook_news = False
            return None
        closing.follow_ups += 1
        if scan.paged and (scan.moved or self.stirred) and closing.follow_ups < _MOST_FOLLOW_UPS:
            closing.moved = True
            return None
        self.closing = None
        return self._vouch(closing.began, closing.moved or self.stirred)

    def end_second(self, rules: Rules) -> float | None:
        scan = self.second
        assert scan is not None
        self.drop_second()
        if scan.careful:
            self.looked = scan.began
        self.earnings.cost = scan.requests
        self._reached_end(scan, rules)
        # A gap covers what a first pass, or one that gave up, may have missed.
        if not self.started or (scan.lost and not rules.config.oldest_first):
            return self._vouch(scan.began, False)
        if scan.paged:
            self.closing = Closing(began=scan.began, moved=scan.moved, overtook_news=self.news is not None)
            return None
        return self._vouch(scan.began, scan.moved)

    def skip_to(self, since: int) -> None:
        """The upstream takes nothing earlier."""
        self.since = max(self.since or 0, since)
        self.news = self.closing = None
        self.drop_second()
        self.earnings.cost = 1

    def _vouch(self, began: Moment, moved: bool) -> float | None:
        """Two shifts that cancel out can hide a record from one pass, so one whose pages moved is only half a proof."""
        as_of, self.unconfirmed = (self.unconfirmed, began) if moved else (began, None)
        if as_of is None:
            return None
        self.covered = as_of
        return as_of.ours

    def _advance_since(self, rules: Rules) -> None:
        """To one overlap before the upstream's time when the last pass began, but not past its newest record."""
        if self.covered is not None and self.clock.newest is not None:
            since = self._short_of(self.covered, to_nanoseconds(rules.config.overlap_seconds), rules)
            self.since = max(self.since or 0, since)

    def _reached_end(self, scan: Scan, rules: Rules) -> None:
        if self.clock.newest is None:
            return
        since = max(rules.before(self.clock.newest), self._short_of(scan.began, _SETTLE, rules))
        if scan.paged and not rules.config.oldest_first:  # an edit made meanwhile may be on a page that was passed
            since = min(since, rules.before(self.clock.at(scan.began)))
        self.news_from = max(self.news_from, since)

    def _short_of(self, moment: Moment, margin: int, rules: Rules) -> int:
        assert self.clock.newest is not None
        return min(rules.before(max(0, self.clock.at(moment) - margin)), rules.after(self.clock.newest))
