"""Running a timestamp feed's checks in order. Each relies on the corrections made by those before it."""

from refetch.config.timestamp import TimestampConfig
from refetch.probe import layout
from refetch.probe.sample import Sample
from refetch.probe.timestamp import last_page, order, paging, records, since, sort, times, zones
from refetch.upstream.reply import Reply


async def check_timestamp_feed(sample: Sample[TimestampConfig], start: int | None, wait: float, tune: bool) -> None:
    if not sample.config.is_generic:
        await _check_preset(sample, start)
        return
    first, refusal = await since.first_page(sample, start)
    if not _begin_with(sample, first):
        return
    layout.check_names(sample)
    if not times.check_format(sample):
        return
    zones.prefer_a_zone(sample)
    await since.check_filter(sample, refusal)
    await zones.check_zone(sample, wait, work_out=tune and not sample.stuck)

    # From here on the records must be those that the corrected settings get, and in their order.
    time, first = await since.earliest_page(sample, start)
    if first.refused and start is None:  # the upstream keeps less history than any start time that was tried
        time, first = await since.newest_page(sample)
    query = since.since_query(sample, time)
    if not _begin_with(sample, first):
        return
    if tune and not sample.stuck and sample.config.body is None:
        await sort.find_sort(sample, query)
        if not _begin_with(sample, await sample.pages.get(query)):
            return
    if (with_tombstones := await records.find_tombstones(sample, query)) is not None:
        _begin_with(sample, await sample.pages.get(with_tombstones))
    records.check_tombstones(sample)
    if with_tombstones not in (None, query):
        _begin_with(sample, await sample.pages.get(query))
    read_at = sample.upstream.clock.steady()

    records.check_for_event_log(sample)
    await paging.check_paging(sample, query)
    await paging.check_page_size(sample, query)
    order.check_order(sample)
    await records.check_volatile(sample, query, read_at)
    if not sample.stuck:
        await last_page.check_last_page(sample, time)


async def _check_preset(sample: Sample[TimestampConfig], start: int | None) -> None:
    """Checks only what can differ between a vendor's sites. The dry run that follows tries the rest."""
    time, first = await since.earliest_page(sample, start)
    read_at = sample.upstream.clock.steady()
    if not _begin_with(sample, first):
        return
    layout.check_names(sample)
    if not sample.config.is_event_log:  # an event log's duplicates are recognised by their ids
        await records.check_volatile(sample, since.since_query(sample, time), read_at)
    if not sample.stuck:
        await last_page.check_last_page(sample, time)


def _begin_with(sample: Sample[TimestampConfig], reply: Reply) -> bool:
    """Makes this page the whole sample. Returns whether it has records."""
    sample.replies, sample.records = [], []
    layout.keep(sample, reply)
    if not sample.records:
        sample.unchecked("The feed has no records for this time, so the record paths and paging are unchecked.")
    return bool(sample.records)
