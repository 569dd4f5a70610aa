"""Running a list's checks in order. Each relies on the corrections made by those before it."""

from refetch.config.list import ListConfig
from refetch.probe import layout
from refetch.probe.list import extras, ids, order, own_url, page_size, paging, proof, records, rows, total
from refetch.probe.listing import read_list
from refetch.probe.sample import Sample
from refetch.probe.volatile import Records, check_volatile


async def check_list(sample: Sample[ListConfig], tune: bool, most_requests: int) -> None:
    """With `tune`, settings that work are also corrected to better ones. The proof then waits for the next probe."""
    if sample.config.is_generic:
        await _find_settings(sample, tune)
    if sample.stuck or (tune and sample.corrections):
        return
    await proof.prove_listing(sample, most_requests)

    async def read_first_page() -> Records:
        listing = await read_list(sample.config, sample.upstream, most_requests=1)
        return {name: record.item for name, record in listing.records.items()}

    if sample.records and not sample.stuck:
        await check_volatile(sample, await read_first_page(), sample.upstream.clock.steady(), read_first_page)
    if sample.config.is_generic and not sample.stuck:  # a preset knows which fields it must list
        await own_url.compare_with_own_url(sample)


async def _find_settings(sample: Sample[ListConfig], tune: bool) -> None:
    await records.find_records(sample)
    if sample.stuck or sample.is_document:
        return
    if tune:
        await extras.ask_for_more_fields(sample)
    await ids.find_id(sample, tune)
    if sample.stuck:
        return
    layout.check_deleted(sample)
    if tune:
        await extras.ask_for_more_records(sample)
    await page_size.find_limit(sample, tune)
    if tune:
        await order.find_sort(sample)
    if sample.config.inclusive_cursors:  # such pages overlap, so only the whole listing can prove them
        return
    first_pages = await paging.find_paging(sample, tune)
    if tune and not sample.stuck:
        await page_size.find_largest(sample)
        await rows.page_by_id(sample)
    if not (sample.stuck or sample.config.inclusive_cursors):
        await total.find_total(sample, first_pages, tune)
