"""Turning the items of a list into entries, which can be compared with those of the last listing. No I/O."""

from collections.abc import Sequence
from typing import Any

from refetch.config.list import ListConfig
from refetch.core.paths import getter
from refetch.core.source.changes import Record, Version, content_of, digest
from refetch.core.source.listed import Entry, Name
from refetch.feeds.records import RecordReader, compared_part

DIGEST_RANGE = 2**64


class EntryReader:
    def __init__(self, config: ListConfig) -> None:
        self._config, self._updated_at = config, getter(config.fields.updated_at)
        self._of_list = RecordReader(config)
        # A document need not hold an id. It then has the source's name for one.
        fields = config.fields.model_copy(update={"id": f"not_null({config.fields.id}, '{config.name}')"})
        self._of_document = RecordReader(config.model_copy(update={"fields": fields}))

    def records(self, items: Sequence[Any], ignored_fields: Sequence[str], is_document: bool) -> list[Record]:
        """One for each item."""
        config, reader = self._config, self._of_document if is_document else self._of_list
        ignored, prefixes = (*config.ignore, *ignored_fields), tuple(config.baseline.ignore_prefixes)
        records = []
        for item in items:
            text = digest(compared_part(item, ignored, prefixes))
            written = self._updated_at(item)
            times = reader.times(item) or (None if written is None else {"updated_at": written})
            changes = reader.changes(item, times, content_of(text))
            name = f"{changes[0].type}:{changes[0].id}" if changes else None
            records.append(Record(changes, name, version=Version(digest=text), wanted=reader.wants(item)))
        return records

    def require_names(self, items: Sequence[Any], records: Sequence[Record]) -> None:
        """Raises if no record that the source follows has a usable id."""
        wanted = [(item, record) for item, record in zip(items, records, strict=True) if record.wanted]
        self._of_list.require_names([item for item, _ in wanted], [record for _, record in wanted])


def entries_of(records: Sequence[Record]) -> tuple[Entry, ...]:
    """A resource with several rows on the page gets one entry, which changes when any of them does.

    If the rows have different resource keys, such as a slug for each locale, the later keys go in `related`.
    """
    entries: dict[Name, Entry] = {}
    for changes in dict.fromkeys(record.changes for record in records if record.wanted and record.changes):
        type, id, key, deleted, _, content, *_ = changes[0]
        assert content is not None
        entry = Entry(type, id, key, deleted, content, tuple(change[:3] for change in changes[1:]))
        if (other := entries.get(entry.name)) is not None:
            further_key = ((type, id, key),) if key and other.key and key != other.key else ()
            related = tuple(dict.fromkeys(other.related + entry.related + further_key))
            content = (other.content + content) % DIGEST_RANGE
            entry = Entry(type, id, other.key or key, other.deleted and deleted, content, related)
        entries[entry.name] = entry
    return tuple(entries.values())


def unnamed_digest(records: Sequence[Record]) -> int:
    """A sum, so that it doesn't depend on their order, or on where the pages break."""
    unnamed = (record for record in records if record.wanted and not record.changes)
    return sum(content_of(record.version.digest) for record in unnamed) % DIGEST_RANGE
