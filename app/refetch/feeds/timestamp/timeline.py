"""An upstream's times: what its clock is known to have passed, and which time to ask from. No I/O and no clock."""

from refetch.config.timestamp import TimestampConfig
from refetch.core.times import DAY, MINUTE, SECOND, to_nanoseconds
from refetch.feeds.stored import Stored
from refetch.feeds.timestamp.observed import Observed


class Moment(Stored):
    """One instant by both clocks. Ours may be set, or be another replica's, so a stored instant needs both."""

    at: float
    stated: int  # the upstream's time by its Date header, or else by our clock
    proven: int = 0  # as much of `stated` as its records bear out, or 0. Another clock or zone may stamp them

    def moved_back_to(self, at: float) -> "Moment":
        by = to_nanoseconds(self.at - at)
        return Moment(at=at, stated=self.stated - by, proven=max(0, self.proven - by))


class Timeline:
    def __init__(self, config: TimestampConfig, observed: Observed) -> None:
        self._style, self._observed = config.time_style, observed
        self.overlap = to_nanoseconds(config.overlap_seconds)

    @property
    def _unit(self) -> int:
        """The smallest difference in `since` that the upstream's filter sees."""
        return max(self._style.unit, self._observed.quirks.filter_step)

    @property
    def grain(self) -> int:
        """Two times that are closer than this can't be told apart."""
        return max(self._unit, self._observed.time_step)

    def exactly(self, time: int) -> int:
        """The latest `since` that gives the records of this time, if the filter includes `since` itself."""
        time = self._style.before_ambiguous_hour(time)
        return time - time % self._unit

    def before(self, time: int) -> int:
        """A `since` that gives the records of this time, even if the filter leaves out `since` or times are rounded."""
        time, step = self._style.before_ambiguous_hour(time), self._observed.time_step
        if step <= SECOND:
            time -= time % step
        elif self._style.coarsest_unit_of(time, step) < step:
            time -= step
        earlier = time - max(self._unit, self.grain // 2)
        return max(0, earlier - earlier % min(self._unit, SECOND))

    def well_before(self, time: int) -> int:
        """The same, even if the filter rounds `since` up to a whole second."""
        earlier = self.before(time)
        return earlier if self._unit >= SECOND else max(0, earlier - earlier % SECOND - SECOND)

    def after(self, time: int) -> int:
        return time + self.grain

    def since_for(self, time: int) -> int:
        """A `since` that gives all from this time on. It stops just after the newest record, in case a clock jumps."""
        newest = self._observed.newest_time
        return 0 if newest is None else min(self.before(max(0, time)), self.after(newest))

    def proven_time(self, at: float, stated: int) -> int:
        """The upstream's clock had passed its newest record when we saw that, and is never a day behind `stated`."""
        if (newest := self._observed.newest_time) is None:
            return 0
        return min(stated, max(newest + to_nanoseconds(at - self._observed.newest_seen_at), stated - DAY))

    def note_newest(self, time: int, now: float) -> None:
        if self._observed.newest_time is None or time > self._observed.newest_time:
            self._observed.newest_time, self._observed.newest_seen_at = time, now

    def note_oldest(self, time: int, since: int) -> None:
        """A record from just before `since` shows that the filter has rounded it down."""
        if time < since - since % self._unit:
            steps = (step for step in (SECOND, MINUTE) if time >= since - since % step)
            self._observed.quirks.filter_step = next(steps, self._observed.quirks.filter_step)
