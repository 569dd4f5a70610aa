"""Changes to resources, the feed records that report them, and what is remembered to recognise duplicates."""

import hashlib
import json
from typing import NamedTuple

MAX_ID_BYTES = 1024
MAX_TYPE_BYTES = 256
TOMBSTONE = "-"  # starts the digest of a deleted record
_canonical_json = json.JSONEncoder(sort_keys=True).encode  # `json.dumps` would build an encoder for each record

Related = tuple[tuple[str, str, str | None], ...]
"""The type, id and resource key of each resource that `also` finds in a record."""


class Change(NamedTuple):
    """One change to one resource, as it goes into the outbox."""

    type: str
    id: str
    key: str | None = None
    deleted: bool = False
    times: str = "{}"  # a JSON object, kept as text because the relay only passes it on
    content: int | None = None  # A digest of the record, comparable with a baseline's. None if unknown.
    former_key: str | None = None
    related: Related | None = None  # None unless this comes from a record, and the source remembers relations.


class Version(NamedTuple):
    """Identifies one copy of a record. The fields stay empty for a token feed's events, which have no versions."""

    time: int | None = None
    digest: str = ""
    future: bool = False  # `time` was in the future when the record was read.


class Record(NamedTuple):
    """One item of a feed page."""

    changes: tuple[Change, ...]  # Empty if the record names no resource, which makes subscribers resync.
    resource: str | None = None  # The name under which the resource's last copy is remembered.
    event: str | None = None  # The name under which the event is remembered. A record with neither name is always new.
    version: Version = Version()
    in_order: bool = True  # False if the feed may return two copies with the same time in the wrong order.
    wanted: bool = True  # False if the source's settings exclude the record. It still counts for paging.
    is_parent: bool = False  # The change also affects resources that the feed won't list, so subscribers must resync.


class Remembered(NamedTuple):
    """What is kept of a resource to recognise duplicates. The copy that was read last may not be the newest one."""

    time: int | None = None  # The time of the newest copy.
    digest: str = ""  # The digest of the copy read last. It starts with TOMBSTONE if the newest copy is a deletion.
    future: bool = False

    def shows(self, version: Version) -> bool:
        return self.digest.removeprefix(TOMBSTONE) == version.digest.removeprefix(TOMBSTONE)

    def is_newer_than(self, record: Record) -> bool:
        """Whether the record is older than the newest copy that has been read.

        A missing time proves nothing. Nor does a time that was in the future, since the upstream may have corrected it,
        unless the record is an event: an event's time never changes.
        """
        time = record.version.time
        if time is None or self.time is None or (self.future and record.event is None):
            return False
        return self.time > time or (self.time == time and not record.in_order and self.digest.startswith(TOMBSTONE))

    def after_older(self, version: Version) -> "Remembered":
        mark = TOMBSTONE if self.digest.startswith(TOMBSTONE) else ""
        return self._replace(digest=mark + version.digest.removeprefix(TOMBSTONE))


def as_name(value: object, max_bytes: int = MAX_ID_BYTES) -> str | None:
    """An id, key or type as the exact string that subscribers get. None if it can't be stored or sent."""
    if type(value) is int:
        value = str(value)
    if not isinstance(value, str) or "\0" in value:
        return None
    try:
        return value if 0 < len(value.encode()) <= max_bytes else None
    except UnicodeEncodeError:
        return None


def digest(value: object) -> str:
    return hashlib.blake2b(_canonical_json(value).encode(), digest_size=12).hexdigest()


def content_of(text: str) -> int:
    """A digest, cut to the 64 bits that baselines keep."""
    return int(text[:16], 16)
