"""Finding an upstream's newest record, and making sure that it reads times as they are sent. No I/O.

Our clock can't give the first position, since the upstream's may be behind it, or in another zone.
"""

from pydantic import BaseModel

from refetch.core.times import MINUTE, SECOND, to_nanoseconds
from refetch.feeds.errors import FeedError
from refetch.feeds.timestamp.rules import Rules
from refetch.feeds.timestamp.scanner import FeedPage
from refetch.feeds.timestamp.versions import CLOCK_SLACK

_FURTHER = 64
_MOST_RESTARTS = 3


class Search(BaseModel):
    since: int  # what to ask next
    until: int  # nothing was found from here on
    back: int = 0
    earliest: int | None = None  # the earliest time that the upstream has accepted
    refused: int | None = None  # and the latest before it that it has not
    newest: int | None = None
    found_from: int = 0  # the `since` whose first page showed `newest`
    checks: int = 0  # 1: asking from just before `newest`. 2: that didn't give it, so asking as before
    restarts: int = 0  # because `newest` changed or left
    rereads: int = 0  # of its page once the search is done, to see which fields change on every read
    retimed: bool = False  # the first time was refused, and `since` now follows the upstream's clock
    gap_time: int | None = None  # the upstream's time at the gap that this search follows, if it follows one
    done: bool = False

    @classmethod
    def starting(cls, now: float, rules: Rules) -> "Search":
        back = max(to_nanoseconds(rules.config.overlap_seconds), 5 * SECOND)
        return cls(since=max(to_nanoseconds(now) - back, SECOND), until=to_nanoseconds(now), back=back)

    def take(self, page: FeedPage, rules: Rules) -> None:
        if page.reply.error is not None:
            return self._take_refusal(page.reply.error, page.their_now, rules)
        self.earliest = min(self.since, self.earliest or self.since)
        self.until = min(self.until, page.their_now)
        if self.checks:
            return self._check(page, rules)
        return self._narrow(page, rules)

    def _take_refusal(self, refusal: FeedError, their_now: int, rules: Rules) -> None:
        """An upstream may keep little history, or take no time ahead of its own."""
        if self.earliest is None:
            self.retimed = not self.retimed and abs(their_now - self.back - self.since) > CLOCK_SLACK
            if not self.retimed:
                raise refusal
            self.since, self.until = max(their_now - self.back, SECOND), their_now
        elif self.newest is not None:  # no ordinary client would have asked this
            self.done = rules.habits.filters = True
        else:
            self.refused = self.since
            self._go_back(rules)

    def _go_back(self, rules: Rules) -> None:
        assert self.earliest is not None
        if self.refused is None:
            self.back *= _FURTHER
            self.since = max(self.until - self.back, SECOND)
        else:
            self.since = (self.refused + self.earliest) // 2
            near, config = max(self.back // 2**10, MINUTE), rules.config
            if config.history_seconds:  # or `earliest` could lie within the overlap of a slow clock, or ahead of it
                near = min(near, max(to_nanoseconds(config.history_seconds - config.overlap_seconds) // 2, SECOND))
            self.done = self.done or self.earliest - self.refused <= near

    def _narrow(self, page: FeedPage, rules: Rules) -> None:
        newest = max(page.times, default=None)
        gained = newest is not None and (self.newest is None or newest > self.newest)
        if gained:
            self.newest, self.found_from = newest, self.since
        if newest is None or newest < self.since:
            self.until = min(self.until, self.since)
        if self.newest is None:
            # A page full of times ahead of ours says that the upstream's clock is not behind.
            self.done = self.since <= SECOND or bool(page.more and page.records)
            self._go_back(rules)
            return
        whole = page.more is False or (page.more is None and len(page.items) < rules.habits.longest)
        near = max(to_nanoseconds(rules.config.overlap_seconds), MINUTE)
        # After a gap, whatever lies beyond the record that is found could meet the same cap again.
        close = self.until - self.newest <= (near if self.gap_time is None else min(rules.grain, near))
        if not (close or (whole and gained)):
            self.since = (self.newest + self.until) // 2
        elif rules.habits.filters or self._just_before(rules) <= self.found_from:
            self.done = rules.habits.filters = True
        else:
            self.since, self.checks = self._just_before(rules), 1

    def _check(self, page: FeedPage, rules: Rules) -> None:
        assert self.newest is not None
        if self.checks == 1:
            on_a_later_page = page.more and not rules.config.oldest_first
            if on_a_later_page or any(time <= self.newest for time in page.times):
                self.done = rules.habits.filters = True
            else:
                self.since, self.checks = self.found_from, 2
        elif self.newest in page.times:
            self.since, self.checks = self._just_before(rules), 1
            raise FeedError(
                f"the upstream has a record changed at {rules.style.write(self.newest)}, but leaves it out when "
                f"asked for changes since {rules.style.write(self.since)}. If it keeps local time, set `time_zone`. "
                "Otherwise check `time_format` and `fields.updated_at`"
            )
        elif self.restarts == _MOST_RESTARTS:
            self.done = rules.habits.filters = True
        else:  # the record changed or left meanwhile
            self.newest, self.checks, self.until, self.restarts = None, 0, page.their_now, self.restarts + 1
            self._narrow(page, rules)

    def _just_before(self, rules: Rules) -> int:
        """Unless requests restart by time, an error of less than the overlap is made up for by the second pass."""
        assert self.newest is not None
        overlap = to_nanoseconds(rules.config.overlap_seconds)
        return rules.before(max(0, self.newest - (0 if rules.config.oldest_first else max(0, overlap - 5 * MINUTE))))
