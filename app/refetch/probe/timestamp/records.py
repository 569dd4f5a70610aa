"""Checks on a feed's records: for hidden deletions, for an event log, and for fields that change on every read."""

from collections import Counter
from typing import Any

from refetch.config.timestamp import TimestampConfig
from refetch.core.paths import getter
from refetch.core.source.changes import as_name
from refetch.core.times import DAY, to_nanoseconds
from refetch.feeds.records import RecordReader
from refetch.probe import frameworks, guesses, layout, volatile
from refetch.probe.sample import Sample, corrected
from refetch.probe.timestamp.since import since_query
from refetch.probe.timestamp.times import times_of
from refetch.upstream.request import Query


async def find_tombstones(sample: Sample[TimestampConfig], query: Query) -> Query | None:
    """Suggests a parameter that makes the upstream show deleted records, and returns a query that has some."""
    config, names = sample.config, frameworks.names("deleted_records")
    if config.param_names & set(names) or _tombstones(config, sample.records):
        return None
    queries = [query]
    if len(sample.records) >= config.page_size or sample.pages.says_more(sample.replies[0]):
        # Finds a record that was just deleted as a test.
        queries.append(since_query(sample, to_nanoseconds(sample.upstream.clock()) - DAY))

    for asked in queries if config.body is None else ():  # an API that takes a body has its options there

        async def shows_both(asked: Query = asked) -> bool:
            """A parameter that shows only the deleted would hide every edit."""
            if not _tombstones(config, await sample.items(asked)):
                return False
            return len(items := await sample.items(query)) > len(_tombstones(config, items))

        # Send all the names at once first. If the upstream ignores unknown ones, one request can rule them all out.
        reply = await sample.pages.get([*asked, *((name, "true") for name in names)])
        if reply.error is None and (items := sample.pages.items(reply)) and not _tombstones(config, items):
            continue
        candidates = [{f"params.{name}": True} for name in names]
        if correction := await sample.first_that_works(candidates, shows_both):
            name = next(iter(correction)).removeprefix("params.")
            sample.warn(f"The upstream shows deleted records only when it is sent `{name}=true`.", correction)
            return asked
    found_by = "only a baseline finds a deletion" if config.has_baselines else "no deletion is announced"
    sample.notes.append(f"No deleted record was seen. If the API erases them, {found_by}. Delete one and probe again.")
    return None


def check_tombstones(sample: Sample[TimestampConfig]) -> None:
    layout.check_deleted(sample)
    config = sample.config
    timeless = [record for record in _tombstones(config, sample.records) if not times_of(config, [record])]
    if path := guesses.path_of("deleted_at", timeless):
        either = f"{config.fields.updated_at} || {path}"
        sample.warn(f"Deleted records have their time at `{path}`.", {"fields.updated_at": either})


def _tombstones(config: TimestampConfig, records: list[Any]) -> list[Any]:
    """The records that are marked as deleted, at `fields.deleted` or at a field that looks like such a flag."""
    guessed = corrected(config, {"fields.deleted": guesses.path_of("deleted", records) or ""})
    readers = [RecordReader(one) for one in (config, guessed) if one is not None]
    return [one for one in records if any(change.deleted for reader in readers for change in reader.changes(one))]


def check_for_event_log(sample: Sample[TimestampConfig]) -> None:
    """Detects an event log. The sample is one page, so a resource in it twice did not just move between pages."""
    config, reader = sample.config, RecordReader(sample.config)
    rows = {repr(record): changes[0][:2] for record in sample.records if (changes := reader.changes(record))}
    repeated = [id for (_, id), count in Counter(rows.values()).items() if count > 1]
    if config.is_event_log or not repeated:
        return

    def names_each(path: str) -> bool:
        names = {as_name(value) for value in sample.values(path)}
        return None not in names and len(names) == len(sample.records)

    found = f"The resource {repeated[0]!r} comes more than once, so this seems to be a log of events."
    if path := guesses.path_of("event_id", sample.records, names_each):
        no_baseline = {"baseline.every_seconds": 0} if config.baseline.every_seconds else {}
        sample.warn(f"{found} Each has its own id at `{path}`.", {"fields.event_id": path, **no_baseline})
    else:
        sample.show_keys_of.add("record")
        sample.warn(f"{found} Set `fields.event_id`, or `history_seconds` if events have no id. Or check `fields.id`.")


async def check_volatile(sample: Sample[TimestampConfig], query: Query, read_at: float) -> None:
    async def read() -> volatile.Records:
        return _by_version(sample.config, await sample.items(query))

    await volatile.check_volatile(sample, _by_version(sample.config, sample.records), read_at, read)


def _by_version(config: TimestampConfig, records: list[Any]) -> dict[str, Any]:
    """Records that can't be told apart, or have no time, are left out."""
    fields = config.fields
    getters = [getter(path) for path in (fields.type, fields.id, fields.updated_at, fields.event_id)]
    versions = [repr([get(record) for get in getters]) for record in records]
    counts = Counter(versions)
    return {
        version: record
        for version, record in zip(versions, records, strict=True)
        if counts[version] == 1 and times_of(config, [record])
    }
