"""All that a timestamp feed stores, and the rules by which it moves. No I/O and no clock.

Each poll scans the *news*: what has changed since the newest time seen. A write can become visible after its own
time, so a second scan reads the *overlap*, when its budget allows. Only that scan moves `fresh_as_of`.
"""

from typing import Literal

from pydantic import Field

from refetch.core.source.state import Reason
from refetch.core.times import MINUTE, SECOND, TimeStyle, to_nanoseconds
from refetch.feeds.stored import Stored
from refetch.feeds.timestamp.budget import OverlapBudget
from refetch.feeds.timestamp.observed import Observed
from refetch.feeds.timestamp.queries import Context, Page
from refetch.feeds.timestamp.scan import Scan
from refetch.feeds.timestamp.timeline import Moment

Phase = Literal[
    "searching",  # for the newest record, to get a first position. Next comes "priming", unless `start` is a time
    "priming",  # reading the overlap in silence, so that what is in it now is not news later. Next comes "following"
    "following",  # the news and the overlap. If a query can't be read whole, next comes "recovering"
    "recovering",  # searching again, for a position past what could not be read. Next comes "following"
]

_SETTLED = 2 * SECOND  # once the newest record is this old, the news is asked from after it


class Position(Stored):
    version: Literal[1] = 1  # of this layout. A change to it needs a migration
    phase: Phase = "searching"
    # Every change that was visible at this moment has been read, or a gap covers it.
    covered: Moment = Field(default_factory=lambda: Moment(at=0, stated=0))
    overlap_since: int = 0  # where the next overlap scan begins. It only moves forward
    news_since: int = 0  # the same for the news
    news: Scan | None = None  # while one is under way
    overlap: Scan | None = None  # while one is under way, or has ended and waits for a news scan to confirm it
    budget: OverlapBudget = Field(default_factory=OverlapBudget)
    observed: Observed = Field(default_factory=Observed)

    def start(self, found: Page, context: Context) -> Reason | None:
        """`found` is what the search returned. Returns the gap to raise now, if any."""
        timeline, start, now = context.timeline, context.config.start, found.made
        if start != "now":
            first = TimeStyle(zone=context.config.time_style.zone).read(start) or 0
            latest = timeline.after(now.proven or now.stated)
            self.phase, self.covered = "following", Moment(at=now.at, stated=0)
            self.overlap_since = context.config.time_style.before_ambiguous_hour(max(0, min(first, latest) - 1))
            return "source_started"
        self.phase, self.covered = "priming", now
        if not found.times:
            self.overlap_since = timeline.exactly(min(found.query.since, max(0, now.stated - timeline.overlap)))
            return None
        self.overlap_since = timeline.since_for(_their_time(now, found, context) - timeline.overlap)
        if not found.more:  # reading the newest record again shows how the upstream ends its pages
            self.overlap_since = min(self.overlap_since, timeline.before(max(found.times)))
        return None

    def recover(self, found: Page, context: Context) -> None:
        """`found` is what the search returned. The gap covers nothing after its own moment, however long that took."""
        timeline, gap_time = context.timeline, _their_time(self.covered, found, context)
        self.phase = "following"
        self.overlap_since = max(self.overlap_since, timeline.since_for(gap_time - timeline.overlap))
        self.news_since = max(self.news_since, timeline.since_for(gap_time))

    def give_up(self, now: Moment) -> None:
        """A gap is being raised, because a query could not be read whole."""
        if self.overlap is not None:
            self.budget.pay(self.overlap.requests)
        self.phase, self.covered, self.news, self.overlap = "recovering", now, None, None

    def begin_news(self) -> None:
        self.news = self.news or Scan(since=max(self.news_since, self.overlap_since))

    def begin_overlap(self, now: float, context: Context) -> None:
        if self.overlap is None and self.budget.allows_scan(now - self.covered.at, context.config):
            self.overlap = Scan(since=self.overlap_since)

    def overlap_leads(self, now: float, context: Context) -> bool:
        """Whether a poll starts with the overlap. If a page or two hold all of it, no news scan is needed."""
        if (newest := self.observed.newest_time) is not None and self.overlap_since > newest:
            self.budget.last_cost = 1  # whatever made the last scan costly has left the overlap
        if not self.budget.is_cheap or self.news is not None:
            return False
        self.begin_overlap(now, context)
        return self.overlap is not None and self.overlap.reading == 1 and self.overlap.ended_at is None

    def save_for_news(self, page: Page, context: Context) -> None:
        if not (page.query.is_check or page.query.is_recheck):
            new = sum(time > context.timeline.after(self.news_since) for time in page.times)
            full = len(page.items) if page.more else context.config.page_size
            self.budget.save_for_news(new / max(full, 1), context.config)

    def end_news(self, now: float, context: Context) -> float | None:
        """Returns the new `fresh_as_of`, if there is one."""
        scan, overlap, self.news = self.news, self.overlap, None
        assert scan is not None
        began = self._move_news_past(scan, context)
        if self.phase == "priming":
            self.phase = "following"
            self.budget.pay(scan.requests)
            return self._cover(began, now, context)
        if overlap is None or overlap.began is None or overlap.ended_at is None:
            return None
        overlap.ended_at = min(overlap.ended_at, now)  # in case our clock has been set back
        if began.at < overlap.ended_at:
            return None
        self.overlap = None
        return self._cover(overlap.began, now, context)

    def end_overlap(self, now: float, context: Context) -> float | None:
        """Returns the new `fresh_as_of`, if there is one."""
        scan = self.overlap
        assert scan is not None
        began = self._move_news_past(scan, context)
        self.budget.pay(scan.requests)
        if scan.paged:  # an edit may have moved a record behind it. That makes the record news, so the news confirms it
            scan.ended_at = now
            return None
        self.overlap = None
        return self._cover(began, now, context)

    def outlast_history(self, now: Moment, context: Context) -> bool:
        """If events may have aged out of `history_seconds` unread, moves on and returns True. That calls for a gap."""
        history, overlap = context.config.history_seconds, context.config.overlap_seconds
        # An event can be dated an overlap before it shows, and ages out by its date.
        if not history or now.at - self.covered.at <= history - min(overlap, history / 2):
            return False
        self._cover(now, now.at, context)
        return True

    def skip_refused(self, refused: Page, context: Context) -> bool:
        """Moves past a time that the upstream has refused for its age. Returns whether changes may have been lost."""
        # A quiet feed is asked from its newest record, which can be far older than any change that is still unread.
        since = _since_after(refused, self.covered, context)
        if is_lost := since is None:
            self.covered = refused.made
            since = _since_after(refused, refused.made, context)
        self.overlap_since = max(self.overlap_since, since or refused.made.stated - context.timeline.overlap - SECOND)
        self.news, self.overlap, self.budget.last_cost = None, None, 1
        return is_lost

    def _cover(self, moment: Moment, now: float, context: Context) -> float:
        if not moment.at < self.covered.at <= now:  # a gap may have covered more while the scan was under way
            self.covered = moment
        if self.observed.filter_checked:  # until then, asking from a record's time may skip records
            since = context.timeline.since_for(moment.proven - context.timeline.overlap)
            self.overlap_since = max(self.overlap_since, since)
        return self.covered.at

    def _move_news_past(self, scan: Scan, context: Context) -> Moment:
        """For a scan that has ended. Returns when it began."""
        timeline, began, newest = context.timeline, scan.began, self.observed.newest_time
        assert began is not None
        if newest is not None:
            since = max(timeline.before(newest), timeline.since_for(began.proven - _SETTLED))
            if scan.paged and not context.config.oldest_first:  # an edit made meanwhile may be on a page already read
                since = min(since, timeline.before(began.proven))
            self.news_since = max(self.news_since, since)
        return began


def _their_time(moment: Moment, found: Page, context: Context) -> int:
    """For a new position, the Date header is believed. Otherwise the whole of an old overlap would have to be read."""
    return moment.stated if found.has_date else context.timeline.proven_time(moment.at, moment.stated)


def _since_after(refused: Page, moment: Moment, context: Context) -> int | None:
    """A time after the refused one that still takes in every write that has become visible since `moment`."""
    timeline, history = context.timeline, context.config.history_seconds
    their_time = min(moment.stated, refused.made.stated)
    if history and not refused.has_date:  # its clock may be behind ours, but is a history past any time that it refuses
        by_refusal = refused.query.since + to_nanoseconds(history - max(0, refused.made.at - moment.at))
        their_time = min(moment.stated, max(by_refusal, moment.proven))
    # Until there are records, times may be as coarse as days. Allowing for less than a minute is a last resort.
    choices = (their_time - timeline.overlap - min(timeline.grain, coarsest) for coarsest in (MINUTE, SECOND))
    return next((since for since in choices if since > refused.query.since), None)
