"""The size of a source's collection, whose fall shows a hard delete and calls for a baseline.

Such baselines have a budget, which is counted in seconds of polling: each request costs one poll interval. So over time
they make no more requests than the polls do.
"""

from dataclasses import dataclass

POLLS_PER_TOTAL = 3  # one poll in so many asks for the total
_BUDGET_SECONDS = 600.0  # a baseline may start while the debt is no larger than this


@dataclass(slots=True)
class Total:
    """What `baseline.watch_total` has found."""

    count: int | None = None  # as the upstream last gave it
    fell_at: float | None = None  # when it last fell. It stays set until a baseline that was made later is active
    error: str | None = None  # why the last request for it gave none
    debt: float = 0.0  # how much of the budget was spent, as of the start of the active baseline

    def note(self, count: int, now: float) -> None:
        if self.count is not None and count < self.count:
            self.fell_at = now
        self.count, self.error = count, None

    def wait(self, baseline_age: float) -> float:
        """Seconds until the budget allows another baseline."""
        return max(0.0, self.debt - _BUDGET_SECONDS - baseline_age)

    def after_baseline(self, seconds_since_last: float, cost: float, made_at: float, now: float) -> None:
        """`made_at` is when the baseline's oldest page was generated. A cache can put that before the fall."""
        self.debt = max(0.0, self.debt - max(0.0, seconds_since_last)) + cost
        if self.fell_at is not None and not made_at < self.fell_at <= now:  # it is past `now` if the clock was set back
            self.fell_at = None


def cost_that_waits(seconds: float) -> float:
    """The cost after which even a budget that was full allows no baseline for this long."""
    return _BUDGET_SECONDS + seconds
