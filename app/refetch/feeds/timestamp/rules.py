"""Which times to ask a source from, given how finely it keeps them."""

from refetch.config.timestamp import TimestampConfig
from refetch.core.times import SECOND
from refetch.feeds.timestamp.habits import Habits


class Rules:
    """The settings of one source, with what has been learnt of it."""

    def __init__(self, config: TimestampConfig, habits: Habits) -> None:
        self.config, self.habits, self.style = config, habits, config.time_style

    @property
    def grain(self) -> int:
        """Two times that are closer than this can't be told apart."""
        return max(self.style.unit, self.habits.step)

    def before(self, time: int) -> int:
        """What to send so as to get the records of this time, whether `since` is exclusive or times are rounded."""
        time = self.style.before_repeat(time)
        if self.habits.step <= SECOND:
            time -= time % self.habits.step
        elif self.style.step_of(time, self.habits.step) < self.habits.step:
            time -= self.habits.step
        unit = self.style.unit
        earlier = time - max(unit, self.grain // 2)
        return max(0, earlier - earlier % min(unit, SECOND))

    def after(self, time: int) -> int:
        return time + self.grain
