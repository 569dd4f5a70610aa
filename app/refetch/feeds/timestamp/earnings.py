"""How often the overlap is read: as often as the requests that it has earned allow. No I/O and no clock."""

import math

from pydantic import BaseModel

_CHEAP = 2  # a pass of this many requests is made on every poll, in place of the news
_EARNED_BY_A_PAGE = 3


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

    def spend(self) -> bool:
        if not self.cheap and self.earned < self.cost:
            return False
        self.rate = self._rate
        self.earned, self.polls = min(max(self.earned - self.cost, 0), self.cost), 0
        return True

    def polls_between(self) -> float:
        """From one pass to the next, if earnings go on as they have since the last."""
        return 1 if self.cheap else self.polls + math.ceil(max(0, self.cost - self.earned) / self._rate)

    @property
    def _rate(self) -> float:
        return max(1, self.earned / self.polls) if self.polls else self.rate
