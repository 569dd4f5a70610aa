"""Changes, and telling a new one from one that a feed shows again."""

import hashlib
import json
from typing import NamedTuple

from refetch.core.times import SECOND

MAX_ID_BYTES = 1024
MAX_TYPE_BYTES = 256
TOMBSTONE = "-"  # starts the digest of a deleted record


class Change(NamedTuple):
    type: str
    id: str
    key: str | None = None
    deleted: bool = False
    times: str = "{}"  # a JSON object, kept as text because the relay only passes it on


class Version(NamedTuple):
    """What is remembered of a record. An event has no versions, so all of its fields stay empty."""

    time: int | None = None
    digest: str = ""
    future: bool = False  # the time lay ahead when the record was read


class Record(NamedTuple):
    """One item of a feed page."""

    identity: str | None  # None where the feed gives no way to recognise a repeat
    changes: tuple[Change, ...]  # empty if the record names no resource, which is a gap
    version: Version = Version()


def is_news(version: Version, known: Version | None) -> bool:
    if known is None:
        return True
    if version.time != known.time:
        # The later copy counts, but a time that lay in the future proves nothing.
        return version.time is None or known.time is None or known.future or version.time > known.time
    if version.digest.startswith(TOMBSTONE) != known.digest.startswith(TOMBSTONE):
        return True  # deleting a record may leave its time alone
    # Two writes can share a coarse, missing or wrong time.
    unreliable = version.time is None or version.time % SECOND == 0 or known.future
    return unreliable and version.digest != known.digest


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
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=12).hexdigest()
