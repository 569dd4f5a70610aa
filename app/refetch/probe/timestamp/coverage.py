"""Proving that reading by time reaches every record: that the filter hides none, and that the pages reach the total."""

from refetch.config.list import ListConfig
from refetch.config.timestamp import TimestampConfig
from refetch.feeds.timestamp.guards import SinceRefusedError
from refetch.probe.listing import Listing, read_list, read_snapshot, without_time_filter
from refetch.probe.sample import Sample
from refetch.probe.timestamp.since import BEGINNING, since_query
from refetch.probe.timestamp.times import times_of
from refetch.upstream.errors import FeedError, ThrottledError


async def check_coverage(sample: Sample[TimestampConfig], most_requests: int) -> None:
    try:
        if sample.config.has_baselines:  # an event log has none, and drops its old rows
            await _compare_listings(sample, most_requests)
    except ThrottledError:
        sample.unproven.append("A rate limit stopped the check of whether the time filter hides records.")


async def _compare_listings(sample: Sample[TimestampConfig], most_requests: int) -> None:
    config = sample.config
    unfiltered = without_time_filter(config)
    before = await _list(sample, unfiltered, most_requests)
    try:
        filtered = await read_snapshot(config, sample.upstream, {}, most_requests)
    except SinceRefusedError:  # the dry run reports that
        return
    total = sample.pages.total(sample.replies[0]) if sample.replies else None
    if filtered.is_whole and total is not None and not config.only:
        _check_total(sample, len(filtered.records), total)
    if before is None:
        sample.unproven.append("The records can't be listed without the time filter, so it may hide some unnoticed.")
        return

    missing = [name for name, record in before.records.items() if record.content and name not in filtered.records]
    if not filtered.is_whole:  # a record that has a time may be on a page that was not read
        missing = [name for name in missing if not times_of(config, [before.records[name].item])]
    if missing and (after := await _list(sample, unfiltered, most_requests)):  # they may just have been deleted
        missing = [name for name in missing if name in after.records]
    if missing:
        timeless = not times_of(config, [before.records[missing[0]].item])
        cause = f", which has no time at `{config.fields.updated_at}`" * timeless
        _report_hidden(sample, f"{len(missing):,} of {len(before.records):,} records, such as {missing[0][1]!r}{cause}")
    elif filtered.is_whole and before.is_whole:
        sample.passed += ["The time filter hides no record."] * bool(before.records)
    elif total is None or before.total is None:
        sample.unproven.append(
            f"The time filter was only compared with the first {len(before.records):,} records, and there is no total, "
            "so it may hide later ones. Raise --max-requests to compare all."
        )
    elif await _hidden_by_totals(sample, unfiltered, total):
        _report_hidden(sample, f"{before.total - total:,} of {before.total:,} records, by the upstream's own totals")
    else:
        sample.passed.append("The upstream counts as many records with the time filter as without.")


async def _list(sample: Sample[TimestampConfig], config: ListConfig | None, most_requests: int) -> Listing | None:
    """None if the upstream needs the time."""
    try:
        return None if config is None else await read_list(config, sample.upstream, most_requests)
    except ThrottledError:
        raise
    except FeedError:
        return None


async def _hidden_by_totals(sample: Sample[TimestampConfig], unfiltered: ListConfig | None, total: int) -> bool:
    """Records may have been added since the filtered total was read, so it is read again after the other."""
    listing = await _list(sample, unfiltered, 1)
    if listing is None or listing.total is None or listing.total <= total:
        return False
    again = await sample.pages.get(since_query(sample, BEGINNING))
    return listing.total > (sample.pages.total(again) or total)


def _check_total(sample: Sample[TimestampConfig], reached: int, total: int) -> None:
    counts = f"The pages hold {reached:,} records, but the upstream counts {total:,}."
    if reached >= total:
        sample.passed += [f"The pages reach the upstream's own total of {total:,}."] * (total > 0)
    elif sample.config.numbered:  # every number up to the total has been asked for
        sample.unproven.append(f"{counts} The rest may be hidden from this login, or be rows of the same resources.")
    else:
        sample.error(f"{counts} Check `paging`.")


def _report_hidden(sample: Sample[TimestampConfig], which: str) -> None:
    sample.error(
        f"The time filter hides {which}. Their changes would be missed. "
        'Filter by a time that every record has, or use `kind = "list"`.'
    )
