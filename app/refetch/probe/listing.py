"""Listing a source's records with the relay's own code, within a limit on requests. Nothing is stored."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import ValidationError

from refetch.config.list import ListConfig
from refetch.config.source import SourceConfig
from refetch.config.timestamp import TimestampConfig
from refetch.core.paths import getter
from refetch.core.placeholders import TIME
from refetch.core.source.listed import Name
from refetch.feeds.engines import open_feed
from refetch.feeds.feed import SnapshotEnd, SnapshotPause, State
from refetch.feeds.list import position
from refetch.feeds.list.fetcher import PageFetcher
from refetch.feeds.list.walk import Walk
from refetch.probe.dry_run import closing
from refetch.probe.rate_limits import WaitingUpstream
from refetch.upstream.errors import ThrottledError
from refetch.upstream.reply import Reply


class ListedRecord(NamedTuple):
    content: int | None  # a digest, or None if the record is marked as deleted
    item: Any = None  # a snapshot gives only digests


@dataclass
class Listing:
    """What one listing found."""

    records: dict[Name, ListedRecord] = field(default_factory=dict)
    is_whole: bool = False  # it reached the last page
    # The rest is only known of a list.
    replies: list[Reply] = field(default_factory=list)  # the first that has records, or else the first
    items: list[Any] = field(default_factory=list)
    is_document: bool = False
    pages: int = 0
    rows: int = 0  # not counting those that an earlier page had. A resource may have several, such as its locales
    repeats: int = 0  # the rows that an earlier page had
    gaps: int = 0  # the rows by which pages before the last were shorter than the longest
    unnamed: int = 0
    total: int | None = None


async def read_list(config: ListConfig, upstream: WaitingUpstream, most_requests: int) -> Listing:
    fetcher, observed = PageFetcher(config, upstream, "news"), position.Observed()
    place = position.Listing(paging=fetcher.paging, began_at=upstream.clock())
    walk, listing, seen, lengths = Walk(config, fetcher, place, observed), Listing(), set[str](), list[int]()
    row_id = getter("[id, locale]")
    # A sitemap index is a page with no records, so one request must not end there.
    while not walk.has_ended and listing.pages < most_requests + (config.reads_xml and not listing.items):
        listing.pages += 1
        walk.advance(page := await walk.fetch_next(None))
        pairs = list(zip(page.items, page.records, strict=True))
        rows = [json.dumps([record.resource or record.version.digest, row_id(item)]) for item, record in pairs]
        new = sum(row not in seen for row in rows)
        listing.rows, listing.repeats = listing.rows + new, listing.repeats + len(rows) - new
        listing.unnamed += sum(record.wanted and not record.changes for record in page.records)
        seen.update(rows)
        items = {record.changes[0][:2]: item for item, record in pairs if record.changes}
        for entry in page.copy.entries:
            listing.records[entry.name] = ListedRecord(None if entry.deleted else entry.content, items[entry.name])
        listing.replies = listing.replies if listing.items else [page.reply]
        listing.items += page.items
        listing.total = listing.total if page.copy.total is None else page.copy.total
        lengths += [len(rows)] * bool(rows)
    listing.gaps = sum(max(lengths) - length for length in lengths[:-1])
    listing.is_whole, listing.is_document = walk.has_ended, bool(observed.is_document)
    return listing


async def read_snapshot(config: SourceConfig, upstream: WaitingUpstream, state: State, most_requests: int) -> Listing:
    """What a baseline would find."""
    listing, last_request = Listing(), upstream.quota.requests + most_requests
    async with closing(open_feed(config, upstream).snapshot(state, None)) as parts:
        async for part in parts:
            if isinstance(part, SnapshotEnd):
                listing.is_whole = True
            elif upstream.quota.requests > last_request:
                break
            elif isinstance(part, SnapshotPause):
                await upstream.wait_out(ThrottledError("a baseline has to wait its turn", part.seconds))
            else:
                listing.records |= {(type, id): ListedRecord(content) for type, id, _, content in part.digests}
    return listing


def without_time_filter(config: TimestampConfig) -> ListConfig | None:
    """A list of the same endpoint. None for an event log, and where the time is only a part of a larger query."""
    if config.is_event_log or TIME in config.slots:
        return None
    table = config.model_dump(exclude_unset=True, include=set(ListConfig.model_fields) - {"start", "baseline"})
    table["baseline"] = {"ignore_prefixes": config.baseline.ignore_prefixes}
    # Some filters take several parameters, such as filter[since][path] beside filter[since][value].
    group = config.since_param.rpartition("[")[0]
    if group.count("[") > 1:
        table["params"] = {name: value for name, value in config.params.items() if not name.startswith(group)}
    try:
        return ListConfig.model_validate(table | {"engine": "list"})
    except ValidationError:
        return None
