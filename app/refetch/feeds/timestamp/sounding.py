"""Telling the end of the results from a cap on them that is one page deep. No I/O and no clock.

Both look like a full page with nothing after it. But with no cap, the widest query has a second page as soon as
there is one record more. So a record that the lone page lacks, where no query has a second page, shows a cap.
"""

from collections.abc import Sequence

from pydantic import BaseModel

from refetch.feeds.timestamp.tally import Copy

_SOUNDINGS_THAT_SHOW_A_CAP = 3
_MOST_EMPTY_PAGES = 20  # pages behind a cap can be empty too, while a total says that more follow


class Sounding(BaseModel):
    """Asks for the widest query's first two pages, and then for what is later than the lone page."""

    since: int  # what to ask next
    place: str | None = None
    later: int | None = None  # a time after the lone page's last record, until it has been asked
    widest: bool = True
    others: list[int] = []  # the marks of records that the lone page lacks
    empty: int = 0  # pages after the first that had no records, and said that more follow
    turned: bool = False  # a page after the first had records
    done: bool = False

    def take(self, page: Sequence[Copy], following: str | None, says_more: bool, lone: Sequence[int]) -> None:
        """A refusal is a page with no records."""
        self.turned = self.place is not None and bool(page)
        if self.turned or len(page) > len(lone):  # a longer page shows that the lone one was not full after all
            self.others, self.done = [], True
            return
        self.others = sorted({*self.others, *(copy.mark for copy in page)}.difference(lone))
        if self.widest and page and following is not None:
            self.place = following
        elif self.place is not None and says_more and following is not None and self.empty < _MOST_EMPTY_PAGES:
            self.place, self.empty = following, self.empty + 1  # access rules may have emptied it
        elif self.later is not None:
            self.since, self.place, self.later, self.widest = self.later, None, None, False
        else:
            self.done = True


class Witnesses(BaseModel):
    """Records that every sounding has found. A walk lies between each two, so no edit or deletion explains them."""

    marks: list[int] = []
    soundings: int = 0
    unobtainable: bool = False  # the upstream keeps failing on a sounding's requests

    def narrow(self, found: list[int]) -> bool:
        """Returns whether any is left."""
        self.marks = sorted(set(self.marks).intersection(found)) if self.soundings else found
        self.soundings += 1
        return bool(self.marks)

    @property
    def conclusive(self) -> bool:
        return self.soundings >= _SOUNDINGS_THAT_SHOW_A_CAP
