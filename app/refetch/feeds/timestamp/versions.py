"""Turning the items of a timestamp feed into versions of resources."""

from collections.abc import Sequence
from datetime import UTC
from typing import Any

from refetch.core.paths import getter, is_present
from refetch.core.source.changes import TOMBSTONE, Record, Version, as_name, content_of, digest
from refetch.core.times import MINUTE, SECOND, TimeStyle, to_nanoseconds
from refetch.feeds.records import RecordReader, compared_part
from refetch.feeds.timestamp.queries import Context
from refetch.feeds.volatile import VolatileFields
from refetch.upstream.errors import FeedError
from refetch.upstream.pages import describe

# A Date header is cut to the second, and servers reuse one for a second more.
CLOCK_SLACK = 2 * SECOND
_UNSETTLED = "~"


class Versions:
    def __init__(self, context: Context, volatile: VolatileFields | None) -> None:
        """Without `volatile`, the ignored fields stay as they are."""
        self._config, self._observed, self._timeline = context.config, context.observed, context.timeline
        self._reader, self._volatile, self._style = RecordReader(self._config), volatile, self._config.time_style
        self._updated_at, self._event_id = getter(self._config.fields.updated_at), getter(self._config.fields.event_id)

    def read(self, items: list[Any], their_now: int, made: int) -> list[Record]:
        """`made` is the upstream's time when the page was made, which a cache can put well before `their_now`."""
        observed, records = self._observed, self._records(items, their_now)
        if not observed.ids_found:
            wanted = [item for item, record in zip(items, records, strict=True) if record.wanted]
            observed.ids_found = self._reader.require_names(wanted, [record for record in records if record.wanted])
        if times := [record.version.time for record in records if record.version.time is not None]:
            observed.working_time_path, step = self._config.fields.updated_at, observed.time_step
            for time in times:
                if time % step or step > SECOND:
                    observed.time_step = step = self._style.coarsest_unit_of(time, step)

        if self._volatile is not None:
            settled = made - min(self._timeline.grain, MINUTE) - CLOCK_SLACK
            ignored = self._volatile.review(items, records, observed.ignored_fields, settled, made / SECOND)
            if ignored != observed.ignored_fields:
                observed.ignored_fields = ignored
                records = self._records(items, their_now)
        return [self._unless_settled(record, made) for record in records] if self._config.settle_seconds else records

    def _unless_settled(self, record: Record, made: int) -> Record:
        """While an edit could still go unseen, a copy gets another digest, so that the settled one is news again."""
        version, settle = record.version, to_nanoseconds(self._config.settle_seconds)
        if version.time is None or version.time + settle + CLOCK_SLACK <= made:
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
        if self._observed.working_time_path == path or is_present(path, items[0]):
            return None
        return FeedError(f"`fields.updated_at` ({path}) finds no time in any record. The first {describe(items[0])}")

    def _records(self, items: list[Any], their_now: int) -> list[Record]:
        config, style, reader = self._config, self._style, self._reader
        ignored, prefixes = (*config.ignore, *self._observed.ignored_fields), tuple(config.baseline.ignore_prefixes)
        logged, latest = config.is_event_log, their_now + CLOCK_SLACK
        in_order = config.oldest_first or not logged
        records = []
        for item in items:
            written = self._updated_at(item)
            time = None if written is None else style.read(written)
            text = digest(compared_part(item, ignored, prefixes))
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


def as_remembered(records: Sequence[Record], style: TimeStyle) -> Sequence[Record]:
    """A time in the hour that repeats can't say which of two copies is newer, any more than one in the future can."""
    if style.zone is UTC:
        return records
    return [
        record._replace(version=record.version._replace(future=True))
        if (time := record.version.time) is not None and style.before_ambiguous_hour(time) != time
        else record
        for record in records
    ]
