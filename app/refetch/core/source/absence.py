"""When a resource that a listing lacks is proven to be deleted.

A cache or a lagging replica can lack a record that changed lately, and pages that shift can skip any record.
"""

from typing import NamedTuple

_LISTINGS_THAT_PROVE = 3


class Evidence(NamedTuple):
    """How far one listing can be trusted."""

    may_skip: bool  # its pages can shift, so even an unchanged record may have been missed
    edits_hide: bool  # an edit moves a record, so a mix of stale and current pages can miss it
    shows_all_before: float  # every reply, however stale, showed the changes from before this time

    def proves_at_once(self, changed_at: float) -> bool:
        """For a resource that this listing is the first to lack, and that was last known to change at that time."""
        return not (self.may_skip or self.edits_hide) and changed_at <= self.shows_all_before

    def proves(self, listings: int, first_at: float) -> bool:
        """For a resource that so many listings in a row have lacked, the first of which began at that time."""
        return first_at <= self.shows_all_before and (listings >= _LISTINGS_THAT_PROVE or not self.may_skip)
