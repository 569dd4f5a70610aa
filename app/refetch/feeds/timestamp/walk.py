"""Turning the pages of one query, without trusting them to hold still. No I/O and no clock.

A link or a cursor is often a page number in disguise, and counted pages shift when a record moves or leaves.
So after each page, the one before it is read again, to pick up whatever slid across the seam.
"""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, PrivateAttr

from refetch.feeds.pages import Trail
from refetch.feeds.timestamp.sounding import Sounding
from refetch.feeds.timestamp.tally import Copy, Tally

_PLACES_KEPT = 8
_MARKS_KEPT = 32


class Walk(BaseModel):
    depth: int = 0  # pages read so far
    next: str | None = None  # the next page's cursor, URL or number. The first has none
    places: list[str | None] = []  # those of the last few pages
    back: int = 0  # while a seam is open: how many pages before the last to read again
    marks: list[int] = []  # from the last page before the seam, to find it again after a restart
    next_marks: list[int] = []  # from the page after it
    ended: bool = False  # the last page has been read, though its seam may be open
    then: int | None = None  # the time that the scan goes on from, if it does
    last_time: int | None = None
    stale: int = 0  # pages in a row that had nothing new
    checked: bool = True
    lone: list[int] = []  # the marks of a full first page, while no other has had records and a cap may be why
    sounding: Sounding | None = None  # finds that out, once the walk has finished
    _tally: Tally = PrivateAttr()
    _trail: Trail = PrivateAttr()

    def model_post_init(self, _: Any) -> None:
        self._tally, self._trail = Tally(self.marks, self.next_marks), Trail(self.next)

    @property
    def tally(self) -> Tally:
        return self._tally

    @property
    def trail(self) -> Trail:
        return self._trail

    @property
    def place(self) -> str | None:
        return self.places[-1 - self.back] if self.back else self.next

    @property
    def finished(self) -> bool:
        return self.ended and not self.back

    def turn(self, page: Sequence[Copy], following: str | None, then: int | None) -> None:
        """Takes the next page. With no `following`, it is the last."""
        self.places = [*self.places[1 - _PLACES_KEPT :], self.next]
        self.depth, self.next, self.ended, self.then = self.depth + 1, following, following is None, then
        self.last_time = next((copy.time for copy in reversed(page) if copy.time is not None), self.last_time)
        if self.depth == 1 and self.ended:
            return  # one page has no seam
        self.next_marks = [copy.mark for copy in page[:: -max(1, len(page) // _MARKS_KEPT)]]
        self.stale = 0 if self._tally.add_page(page) else self.stale + 1
        if self.ended:
            self._tally.count(None if then is None else self.last_time, then)
        if self.depth > 1 and self.checked:
            self.back = 1
        else:
            self.close_seam()

    def look_back(self, page: Sequence[Copy]) -> bool:
        """Takes a page that was read again. False if the seam can't be closed from the places that are kept."""
        if self._tally.joins(page) or self.back == self.depth - 1:
            self.close_seam()
        else:
            self.back += 1
        return self.back < len(self.places)

    def close_seam(self) -> None:
        self._tally.close_seam()
        self.back, self.marks, self.next_marks = 0, self.next_marks or self.marks, []

    def again(self, checked: bool) -> "Walk":
        """A walk from the first page, which adds to this one's tally."""
        self._tally.walk_again()
        walk = Walk(checked=checked)
        walk._tally = self._tally
        return walk
