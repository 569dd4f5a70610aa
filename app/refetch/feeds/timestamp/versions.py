"""Turning the items of a timestamp feed into versions of resources."""

import hashlib
from collections import deque
from collections.abc import Sequence
from datetime import UTC
from typing import Any

from refetch.core.changes import TOMBSTONE, Record, Version, as_name, content_of, digest
from refetch.core.paths import getter, is_present
from refetch.core.times import SECOND, TimeStyle, to_nanoseconds
from refetch.feeds.errors import FeedError
from refetch.feeds.pages import describe
from refetch.feeds.records import RecordReader, without_prefixes
from refetch.feeds.timestamp.rules import Rules
from refetch.feeds.timestamp.tally import Copy
from refetch.feeds.timestamp.volatile import Lookout, without

# A Date header is cut to the second, and servers reuse one for a second more.
CLOCK_SLACK = 2 * SECOND
_UNSETTLED = "~"


class Versions:
    def __init__(self, rules: Rules, lookout: Lookout | None) -> None:
        """With no lookout, the ignored fields stay as they are."""
        self._rules, self._config, self._habits, self._lookout = rules, rules.config, rules.habits, lookout
        self._reader = RecordReader(rules.config)
        self._updated_at, self._event_id = getter(self._config.fields.updated_at), getter(self._config.fields.event_id)
        self._recent = deque[dict[str | None, str]](maxlen=2)  # each resource's digest, in the last two pages

    def read(self, items: list[Any], their_now: int, now: float, again: bool = False) -> list[Record]:
        """`again` says that this is the page before the last one, read a second time."""
        habits, records = self._habits, self._records(items, their_now)
        if not habits.named:
            wanted = [item for item, record in zip(items, records, strict=True) if record.wanted]
            habits.named = self._reader.require_names(wanted, [record for record in records if record.wanted])
        for record in records:
            if (time := record.version.time) is not None:
                habits.timed_by = self._config.fields.updated_at
                if time % habits.step or habits.step > SECOND:
                    habits.step = self._rules.style.step_of(time, habits.step)

        known = habits.repeats, habits.ignored
        habits.repeats = habits.repeats or self._shows_repeats(records, again)
        if self._lookout is not None and not habits.repeats:
            settled = their_now - min(self._rules.grain, 60 * SECOND) - CLOCK_SLACK
            habits.ignored = self._lookout.review(items, records, habits.ignored, settled, now)
        if known != (habits.repeats, habits.ignored):
            records = self._records(items, their_now)
        return [self._unless_settled(record, their_now) for record in records]

    def _unless_settled(self, record: Record, their_now: int) -> Record:
        """While an edit could still go unseen, a copy gets another digest, so that the settled one is news again."""
        version, settle = record.version, to_nanoseconds(self._config.settle_seconds)
        if not settle or version.time is None or version.time + settle + CLOCK_SLACK <= their_now:
            return record
        return record._replace(version=version._replace(digest=version.digest + _UNSETTLED))

    def problem_with_times(self, items: list[Any], records: list[Record]) -> FeedError | None:
        """Some records may lack a time. A page where none can be read can't move the position."""
        if not items or any(record.version.time is not None for record in records):
            return None
        path = self._config.fields.updated_at
        if (value := next(filter(None, map(self._updated_at, items)), None)) is not None:
            return FeedError(
                f"`fields.updated_at` ({path}) finds {value!r:.60}, which is not a time that "
                f'time_format = "{self._config.time_format}" can read. Change either setting'
            )
        if self._habits.timed_by == path or is_present(path, items[0]):
            return None
        return FeedError(f"`fields.updated_at` ({path}) finds no time in any record. The first {describe(items[0])}")

    def _records(self, items: list[Any], their_now: int) -> list[Record]:
        config, style, reader = self._config, self._rules.style, self._reader
        ignored, prefixes = (*config.ignore, *self._habits.ignored), tuple(config.baseline.ignore_prefixes)
        logged, latest = config.is_event_log or self._habits.repeats, their_now + CLOCK_SLACK
        in_order = config.oldest_first or not logged
        records = []
        for item in items:
            written = self._updated_at(item)
            time = None if written is None else style.read(written)
            text = digest(without_prefixes(without(item, ignored) if ignored else item, prefixes))
            changes = reader.changes(item, reader.times(item) or {"updated_at": written}, content_of(text))
            future = time is not None and time > latest
            event = as_name(self._event_id(item)) if logged else None
            name: str | None
            if not changes:
                name = f"#{event}" if event else f"!{text}"
                records.append(Record(changes, None, name, Version(time, text, future), True, reader.wants(item)))
                continue
            type, id, _, deleted = changes[0][:4]
            version = Version(time, TOMBSTONE + text if deleted else text, future)
            resource = f"{len(type)}:{type}:{id}"
            name = (f"#{event}:{resource}" if event else f"={text}") if logged else None
            records.append(Record(changes, resource, name, version, in_order, reader.wants(item)))
        return records

    def _shows_repeats(self, records: list[Record], again: bool) -> bool:
        """Two copies of one resource that exist at once: on one page, or on both sides of a seam."""
        if self._config.is_event_log:
            return False
        page: dict[str | None, str] = {}
        for record in records:
            if record.resource and page.setdefault(record.resource, record.version.digest) != record.version.digest:
                return True
        first, second = self._recent if again and len(self._recent) == 2 else ({}, {})
        self._recent.append(page)
        return any(first.get(name) == text != second.get(name, text) for name, text in page.items())


def as_remembered(records: Sequence[Record], style: TimeStyle) -> Sequence[Record]:
    """A time in the hour that repeats can't say which of two copies is newer, any more than one in the future can."""
    if style.zone is UTC:
        return records
    return [
        record._replace(version=record.version._replace(future=True))
        if (time := record.version.time) is not None and style.before_repeat(time) != time
        else record
        for record in records
    ]


def copy_of(record: Record) -> Copy:
    name = f"{record.event or record.resource}@{record.version.time}"
    return Copy(int.from_bytes(hashlib.blake2b(name.encode(), digest_size=7).digest()), record.version.time)
