"""What reading has shown of one upstream's ways."""

from pydantic import BaseModel

from refetch.core.times import DAY


class Habits(BaseModel):
    named: bool = False  # the id path has worked at least once
    timed_by: str | None = None  # the time path that has
    filters: bool = False  # asked from just before a record's time, it gave that record
    step: int = DAY  # the coarsest step that all its times so far fit
    longest: int = 0  # its longest page, which shows a cap on the page size
    reticent: bool = False  # its numbered pages don't always say whether more follow
    hides: bool = False  # a short or empty page has had records behind it
    turned_at: int = 0  # the largest `page_size` at which a second page has had records, so no cap is that low
    past_end: str | None = None  # how it refuses a page past the last
    held: int = 0  # pairs of records with one time that kept their order, since one last didn't
    repeats: bool = False  # it lists a resource once for each change, as a log does
    ignored: list[str] = []  # fields that change on every read
