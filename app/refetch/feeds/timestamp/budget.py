"""How often the overlap is read: when its requests have been saved up, or it has waited long enough. No I/O."""

import math

from refetch.config.timestamp import TimestampConfig
from refetch.feeds.stored import Stored

CHEAP_REQUESTS = 2  # an overlap that takes no more is read on every poll, in place of the news
_SAVED_BY_A_POLL = 1
_SAVED_BY_A_PAGE_OF_NEWS = 3
_SAVED_BY_AN_UNORDERED_PAGE_OF_NEWS = 5  # since the overlap then takes three requests for each page, and not one
_SHORTEST_WAIT_LIMIT_SECONDS = 60


class OverlapBudget(Stored):
    saved_requests: float = 0
    last_cost: int = 1  # the requests that the last overlap scan took

    @property
    def is_cheap(self) -> bool:
        return self.last_cost <= CHEAP_REQUESTS

    def save_for_poll(self) -> None:
        self.saved_requests += _SAVED_BY_A_POLL

    def save_for_news(self, pages: float, config: TimestampConfig) -> None:
        rate = _SAVED_BY_A_PAGE_OF_NEWS if config.oldest_first else _SAVED_BY_AN_UNORDERED_PAGE_OF_NEWS
        self.saved_requests += rate * pages

    def allows_scan(self, seconds_since_last: float, config: TimestampConfig) -> bool:
        """A wait below zero means that the clock was set back, by an amount that is not known."""
        is_overdue = not 0 <= seconds_since_last < longest_wait(config)
        return self.is_cheap or is_overdue or self.saved_requests >= self.last_cost

    def pay(self, requests: int) -> None:
        """No debt is kept, and no more savings than one scan needs."""
        self.saved_requests, self.last_cost = min(max(self.saved_requests - requests, 0), requests), requests

    def polls_until_proven(self, config: TimestampConfig) -> int:
        """At most, from the start of one scan to the end of the next. A scan may take as long as the wait for it."""
        if self.is_cheap:
            return 1
        return 2 * min(self.last_cost // _SAVED_BY_A_POLL, math.ceil(longest_wait(config) / config.poll_seconds))


def longest_wait(config: TimestampConfig) -> float:
    """Records that are dated ahead save nothing, and stay in the overlap. So the wait needs a limit."""
    return max(config.overlap_seconds, _SHORTEST_WAIT_LIMIT_SECONDS)
