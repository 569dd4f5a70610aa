"""The new and changed records that a baseline found, and that the feed should have shown."""

from typing import Literal

from pydantic import BaseModel

from refetch.core.source.changes import Change

_EXAMPLES = 5
_KEPT_SECONDS = 86400


class MissedEdits(BaseModel):
    """It is stored as JSON in the source's row."""

    found_at: float  # when the baseline began
    count: int = 0
    new: int = 0  # how many of those resources the baseline before it lacked
    most_differ: bool = False  # they are most of the collection
    examples: list[tuple[str, str]] = []  # each is a type and an id

    def add(self, change: Change, is_new: bool) -> None:
        self.count, self.new = self.count + 1, self.new + is_new
        if len(self.examples) < _EXAMPLES:
            self.examples.append(change[:2])

    def is_recent(self, now: float) -> bool:
        """They stay in the status for a day, since the next baseline may come within seconds and find none."""
        return abs(now - self.found_at) < _KEPT_SECONDS

    @property
    def pattern(self) -> Literal["mostly_new", "most_differ", "edited"]:
        return "mostly_new" if 2 * self.new > self.count else "most_differ" if self.most_differ else "edited"
