"""What is known of an upstream's clock, from its Date headers and the times of its records. No I/O."""

from typing import NamedTuple

from pydantic import BaseModel

from refetch.core.times import DAY, to_nanoseconds


class Moment(NamedTuple):
    """One instant by both clocks. Ours may step, or be another replica's, so the two are only compared here."""

    ours: float
    stated: int  # by the upstream's Date header, or else by ours
    borne_out: int = 0  # the most that records have shown of its time. One that is seen late shows less


class TheirClock(BaseModel):
    """A time that the upstream's clock is known to have passed. Too early only costs reading more."""

    newest: int | None = None  # of all records
    newest_at: float = 0.0  # when we first saw it
    lead: int = 0  # of its Date header over our clock

    def moment(self, now: float) -> Moment:
        return Moment(now, to_nanoseconds(now) + self.lead)

    def at(self, moment: Moment) -> int:
        our_time, stated, borne_out = moment
        if self.newest is None:
            return stated
        # Records may be stamped by another clock than the header's, or in another zone, but not a day away.
        return min(stated, max(self.newest + to_nanoseconds(our_time - self.newest_at), stated - DAY, borne_out))

    def bear_out(self, moment: Moment) -> Moment:
        return moment if self.newest is None else moment._replace(borne_out=self.at(moment))

    def see(self, times: list[int], their_now: int, now: float) -> bool:
        """Returns whether a record was the newest so far."""
        self.lead = their_now - to_nanoseconds(now)
        if not times or (self.newest is not None and max(times) <= self.newest):
            return False
        self.newest, self.newest_at = max(times), now
        return True
