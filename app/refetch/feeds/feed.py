"""The `Feed` protocol, through which the poller, the importer and `refetch probe` read any kind of upstream."""

import math
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from refetch.core.source.changes import Change
from refetch.core.source.state import Step

State = Mapping[str, Any]
"""A feed's position, as JSON that only the feed itself interprets. It is empty for a new source."""

Digest = tuple[str, str, str | None, int | None]
"""A snapshot row's type, id, resource key and content hash. The hash is None if the row marks a deletion."""


class SnapshotRows(NamedTuple):
    """Some rows of a snapshot."""

    file: str
    lines: bytes  # whole NDJSON lines, as they came
    digests: list[Digest]
    resume: State | None = None  # the state from which reading can resume after these rows, or None if it can't
    relations: Sequence[Change] = ()  # the rows again, with their `related`, if the source remembers relations


class SnapshotPause(NamedTuple):
    """The source's request budget is spent, so the reader must wait before the snapshot continues."""

    seconds: float


class SnapshotEnd(NamedTuple):
    """The last item that a snapshot yields. It says how far the snapshot can be trusted to be complete."""

    requests: int
    counted: bool = False  # the upstream said how many rows there are
    paged: bool = False  # it was read in pages, so a record that changed meanwhile may have been missed
    may_skip: bool = False  # its pages can shift, so even an unchanged record may have been missed
    lossy: bool = False  # it seems to be an event log, which drops old rows of resources that still exist
    made_at: float | None = None  # when its oldest page was generated. A cached page is older than its request
    newest_change_at: float | None = None  # when the newest of its records changed, if they have times
    edits_hide: bool = False  # an edit moves a record, so a mix of stale and current pages can miss it


class FeedStatus(NamedTuple):
    """What a feed contributes to its source's status."""

    polls: float = 1  # the age that `fresh_as_of` reaches in normal running, in poll intervals
    ignored: Sequence[str] = ()
    notes: Sequence[str] = ()  # observed behaviour of the upstream that costs extra requests or resyncs
    least_interval: float = 0  # the seconds between polls that `earliest_next_poll` leads to


class Feed(Protocol):
    """Reads the changes, and optionally snapshots, of one source's upstream."""

    def changes(self, state: State) -> AsyncIterator[Step]:
        """Runs one poll, and yields a step for each page. A later poll can resume from any step's state."""
        ...

    def listen(self, state: State, seconds: float) -> AsyncIterator[Step] | None:
        """Yields changes as they arrive between polls, or returns None if the upstream has no long poll or stream.

        The caller cancels it after `seconds`.
        """
        return None

    def earliest_next_poll(self) -> float:
        """By the steady clock. A feed whose polls are costly can space them further apart than `poll_seconds`."""
        return -math.inf

    def feed_status(self, state: State) -> FeedStatus:
        return FeedStatus()

    def snapshot(self, state: State, resume: State | None) -> AsyncIterator[SnapshotRows | SnapshotPause | SnapshotEnd]:
        """Reads the whole collection. It is called only if the source's config `has_baselines`."""
        raise TypeError("this feed has no snapshot")

    async def total(self) -> int:
        """Asks how many records the collection has. It is called only if the source's config `watches_total`."""
        raise TypeError("this feed has no total")

    def overlap_seconds(self) -> float:
        """How long a change may take to appear in every reply, apart from any age that a cache declares."""
        return 60

    def rows_add_up(self) -> bool:
        """Whether a resource's content is all of its rows in a snapshot combined, rather than only its last row."""
        return False

    def as_announced(self, type: str, id: str, key: str | None, gone: bool) -> bool | None:
        """Whether to announce a difference between two snapshots as a deletion.

        `gone` says that the newer snapshot lacks the resource. Returns None if the source doesn't follow the resource.
        """
        return gone
