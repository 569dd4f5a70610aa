"""Where to go on from, when an upstream refuses a time for its age. No I/O and no clock."""

from typing import NamedTuple

from refetch.core.times import MINUTE, SECOND, to_nanoseconds
from refetch.feeds.timestamp.clock import Moment, TheirClock
from refetch.feeds.timestamp.rules import Rules


class Expiry(NamedTuple):
    refused: int
    now: Moment  # by the refusal itself. What earlier replies said of the upstream's clock may be out of date
    dated: bool  # the refusal has a Date header
    clock: TheirClock
    rules: Rules

    @property
    def recent(self) -> int:
        """A time that any history of use must reach."""
        return self._overlap_before(self.now.stated, SECOND)

    def enough_since(self, covered: Moment) -> int | None:
        """A time after the refused one that still takes in every write that has shown since `covered`."""
        time = self._their_time(covered)
        # Until there are records, the grain is taken to be a day. Allowing for less is a last resort.
        choices = self._overlap_before(time, MINUTE), self._overlap_before(time, SECOND)
        return next((since for since in choices if since > self.refused), None)

    def _overlap_before(self, time: int, coarsest: int) -> int:
        return max(0, time - to_nanoseconds(self.rules.config.overlap_seconds) - min(self.rules.grain, coarsest))

    def _their_time(self, moment: Moment) -> int:
        """A clock with no Date may be behind ours. But it is at least a history past any time that it refuses."""
        history = self.rules.config.history_seconds
        if self.dated or not history:
            return min(moment.stated, self.now.stated)
        by_refusal = self.refused + to_nanoseconds(history - max(0, self.now.ours - moment.ours))
        return min(moment.stated, max(by_refusal, 0 if self.clock.newest is None else self.clock.at(moment)))
