"""What a `list` source keeps of its last listing, to compare the next one with."""

from collections.abc import Sequence
from typing import NamedTuple

from refetch.core.source.changes import Change, Related

Name = tuple[str, str]
"""A resource's type and id."""

NO_PAGE = -1


class Entry(NamedTuple):
    """What a page shows of one resource."""

    type: str
    id: str
    key: str | None
    deleted: bool
    content: int  # a digest of its record
    related: Related = ()

    @property
    def name(self) -> Name:
        return self.type, self.id

    def related_changes(self) -> list[Change]:
        return [Change(*one) for one in self.related]


def with_related(change: Change, related: Sequence[Change]) -> tuple[Change, ...]:
    """`related` may hold the resource itself, under further keys. Those go first, and so become former keys."""
    own = [change._replace(key=one.key, former_key=None) for one in related if one[:2] == change[:2]]
    others = [one for one in related if one[:2] != change[:2]]
    return *dict.fromkeys(own), change, *dict.fromkeys(others)


class StoredPage(NamedTuple):
    """All that is needed of a page, so that a reply of 304 can stand for it."""

    entries: tuple[Entry, ...] = ()
    length: int = 0  # how many records it held, including those that have no entry
    unnamed: int = 0  # a digest of the records that have no usable id
    total: int | None = None  # how many records the upstream said that all the pages hold
    more: bool | None = False  # whether another page follows. None if the reply didn't say
    next_token: str | None = None
    etag: str | None = None
    etag_scope: str = ""  # a digest of where the page began and how it was read. The ETag is only sent for the same
    last_record: str = ""  # a digest of the record that it ends with, which is where the next page begins

    @property
    def names(self) -> list[Name]:
        return [entry.name for entry in self.entries]


class Listed(NamedTuple):
    """What subscribers were last told of one resource, and where it was last listed."""

    entry: Entry
    page: int  # the first page that shows it, or NO_PAGE if it has left that page and no later one has shown it
    changed_at: float
    # These are set once it has been announced as missing: the number and the end of the first listing to lack it.
    absent_from: int | None = None
    absent_at: float | None = None


class ListWrites(NamedTuple):
    """What one step of a listing stores, in the same transaction as its changes."""

    pages: Sequence[tuple[int, StoredPage]] = ()  # by number, from 0
    resources: Sequence[Listed] = ()
    forgotten: Sequence[Name] = ()
    page_count: int | None = None  # drops the pages from this number on, and leaves their resources on no page

    @property
    def is_empty(self) -> bool:
        return not (self.pages or self.resources or self.forgotten) and self.page_count is None
