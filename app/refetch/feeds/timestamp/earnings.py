"""How often the overlap is read: when it has earned its requests, or has waited long enough. No I/O and no clock."""

import math

from pydantic import BaseModel

_CHEAP = 2  # a pass of this many requests is made on every poll, in place of the news
_EARNED_BY_A_PAGE = 3
_LEAST_PATIENCE_SECONDS = 60


def longest_wait(overlap_seconds: float) -> float:
    """From the start of one pass to the next, however dear it was.

    Passes that are an overlap apart read a record two or three times, which is what its page earns. Only records that
    earn nothing and stay, as those dated ahead do, could ask for a longer wait, and the news reads those on every poll.
    """
    return max(overlap_seconds, _LEAST_PATIENCE_SECONDS)


class Earnings(BaseModel):
    """The requests that the second pass has earned, and what it costs."""

    earned: float = 0
    cost: int = 1  # of the last pass
    polls: int = 0  # since it began
    rate: float = 1  # earned in a poll, before it began

    def earn_poll(self) -> None:
        self.earned, self.polls = self.earned + 1, self.polls + 1

    def earn_news(self, pages: float) -> None:
        self.earned += _EARNED_BY_A_PAGE * pages

    @property
    def cheap(self) -> bool:
        return self.cost <= _CHEAP

    def spend(self, overdue: bool) -> bool:
        if not (self.cheap or overdue) and self.earned < self.cost:
            return False
        self.rate = self._rate
        self.earned, self.polls = min(max(self.earned - self.cost, 0), self.cost), 0
        return True

    def polls_between(self, most: int) -> float:
        """From one pass to the next, if earnings go on as they have since the last. After `most`, it is overdue."""
        if self.cheap:
            return 1
        return self.polls + min(math.ceil(max(0, self.cost - self.earned) / self._rate), max(0, most - self.polls))

    @property
    def _rate(self) -> float:
        return max(1, self.earned / self.polls) if self.polls else self.rate
