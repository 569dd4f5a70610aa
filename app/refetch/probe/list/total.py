"""Finding the upstream's own count of the records, which a listing must then reach."""

from refetch.config.list import ListConfig
from refetch.probe import frameworks, guesses
from refetch.probe.list.asking import first_page, identities, records_in, try_params
from refetch.probe.sample import Correction, Sample, as_correction
from refetch.upstream.reply import Reply

_MOST_TRIED = 4


async def find_total(sample: Sample[ListConfig], first_pages: list[Reply], tune: bool) -> None:
    """A total is the same on every page, and no less than the records seen. A page's own length is not."""
    pages = [reply for reply in first_pages if not reply.error]
    if sample.pages.total(pages[0]) is not None or "fields.total" in sample.fixed:
        return
    seen = max(len(sample.records), sum(len(records_in(sample, reply)) for reply in pages))
    found = [guesses.totals_in(reply, seen) for reply in (sample.replies[0], *pages)]
    totals = {place: number for place, number in found[0].items() if all(one.get(place) == number for one in found)}
    # On a lone page, a `count` may be either. Taking it for the total could end later listings at their first page.
    if len({len(records_in(sample, reply)) for reply in (sample.replies[0], *pages)}) == 1:
        totals = {place: n for place, n in totals.items() if n > len(sample.records) or "total" in place[1].lower()}
    params: Correction = {}
    for extra in frameworks.extra_params("total") if tune and sample.can_add_params else ():
        if not totals and sample.config.param_names.isdisjoint(extra) and (reply := await try_params(sample, extra)):
            asked = guesses.totals_in(reply, seen)
            totals = {place: n for place, n in asked.items() if place not in guesses.totals_in(sample.replies[0], 0)}
            params = as_correction(extra)
    # The least comes first, since a larger one counts records that a filter leaves out.
    ranked = sorted(totals, key=lambda one: (totals[one], not guesses.is_named(one[1], r"total|\bcount$")))
    for setting, place in ranked[:_MOST_TRIED]:
        if not await _has_records_beyond(sample, (setting, place), totals[setting, place]):
            sample.warn(f"The number of records is in `{place}`.", {**params, setting: place})
            return


async def _has_records_beyond(sample: Sample[ListConfig], place: tuple[str, str], total: int) -> bool:
    """Numbered pages end at the total. So a count of only some records, such as the unread, would hide the rest."""
    config = sample.config
    if not config.numbered or not (length := len(records_in(sample, await first_page(sample)))):
        return False
    by_page = config.paging == "page"
    skipped = total - total % length if by_page else total

    async def page_after(records: int) -> Reply | None:
        number = config.first_page + records // length if by_page else records
        return await try_params(sample, {config.paginator.param: number})

    if (reply := await page_after(skipped)) is None:
        return False
    found = records_in(sample, reply)
    total = max(total, guesses.totals_in(reply, 0).get(place, 0))  # records may have been added since
    if skipped + len(found) <= total:
        return False
    # Some servers answer a number past the end with their last page, or their first.
    earlier = [records_in(sample, await page_after(start)) for start in {0, max(0, skipped - length)}]
    return all(identities(sample, found) != identities(sample, records) for records in earlier)
