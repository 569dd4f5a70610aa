"""Proving, with the relay's own code, that a listing reaches every record."""

import math

from refetch.config.list import ListConfig
from refetch.probe import guesses
from refetch.probe.listing import Listing, read_list
from refetch.probe.sample import Sample

_CAPPED = "If the API caps its results, split the list between sources with `params`."
_NOT_A_LIST = "For a collection, give the URL that lists it."


async def prove_listing(sample: Sample[ListConfig], most_requests: int) -> None:
    """Lists twice, since an order that is not fixed leaves out other records each time."""
    config = sample.config
    first = await read_list(config, sample.upstream, most_requests)
    sample.replies, sample.records, sample.is_document = first.replies[:1], first.items, first.is_document
    sample.listing_requests = _cost(first)
    if first.pages > 1 or _shortfall(first):
        second = await read_list(config, sample.upstream, most_requests)
        if problem := _problem(first, second, config):
            # Writes during a listing can look the same, so the problem must show again.
            problem = _problem(second, await read_list(config, sample.upstream, most_requests), config)
        if problem:
            sample.error(problem)
            return
    if not first.is_whole and not await _has_a_last_page(sample, first):
        sample.error(f"The upstream counts {first.total:,} records, but doesn't give the last of them. {_CAPPED}")
        return
    if first.unnamed:
        sample.warn(f"{first.unnamed:,} of the records have no usable id. Each such change becomes a resync.")
    _describe(sample, first)


async def _has_a_last_page(sample: Sample[ListConfig], listing: Listing) -> bool:
    """Numbered pages can be asked for out of turn, so a cap on the results shows without reading up to it."""
    config, length = sample.config, len(sample.pages.items(listing.replies[0]))
    if not (config.numbered and listing.total and length):
        return True
    last = listing.total - 1
    number = config.first_page + last // length if config.paging == "page" else last
    reply = await sample.pages.get([], str(number))
    return reply.error is None and bool(sample.pages.items(reply))


def _shortfall(listing: Listing) -> int:
    return max(0, (listing.total or 0) - listing.rows) if listing.is_whole else 0


def _problem(earlier: Listing, later: Listing, config: ListConfig) -> str | None:
    sort = "have the API sort by a field that is unique, in `params`"
    may_repeat = config.paging == "none" or config.inclusive_cursors
    may_miss = earlier.repeats and later.repeats and not may_repeat and (_shortfall(later) or not later.total)
    # Pages that overlap by a row are harmless. They list the same records each time.
    if may_miss and (earlier.records.keys() != later.records.keys() or later.repeats > later.pages):
        return f"Some records come on two pages, so others may be on none. To fix their order, {sort}."
    if earlier.records and earlier.records.keys().isdisjoint(later.records):
        return "Two listings have no id in common. Set `fields.id` to a field that is the same on each read."
    # Access rules can hide records from any page, and leave them in the total. Those pages are then short.
    if _shortfall(earlier) and _shortfall(later) > later.gaps:
        return (
            f"The pages hold {later.rows:,} records, but the upstream counts {later.total:,}. Check `paging`. "
            f"{_CAPPED} If its order is not fixed, {sort}."
        )
    return None


def _cost(listing: Listing) -> float:
    """The requests that a whole listing takes. It is infinite if that is more than were made, and unknown."""
    if listing.is_whole:
        return listing.pages
    return math.ceil(listing.total * listing.pages / listing.rows) if listing.total and listing.rows else math.inf


def _describe(sample: Sample[ListConfig], listing: Listing) -> None:
    config, cost = sample.config, sample.listing_requests or 1
    if listing.is_document:
        path = guesses.path_of("items", listing.items) if config.fields.items == "@" else None
        advice = f"To follow each record at `{path}` instead, set `fields.items` to that." if path else _NOT_A_LIST
        sample.notes.append(f"The reply is followed as one document. {advice}")
    elif not listing.is_whole:
        of_total = f" of {listing.total:,}" if listing.total else ""
        sample.unproven.append(
            f"Only the first {listing.rows:,}{of_total} records were listed, so it is not proven that the pages reach "
            "the last. Raise --max-requests for that."
        )
    elif not listing.rows:
        message = "The collection is empty, so its ids and paging are not proven. Probe again once it has records."
        (sample.doubt if config.is_generic else sample.notes.append)(message)
    elif hidden := _shortfall(listing):
        sample.notes.append(f"The upstream counts {hidden:,} records that it leaves off its pages for this login.")
    elif listing.total is not None:
        sample.passed.append(f"The pages reach the upstream's own total of {listing.total:,}.")
    else:
        sample.passed.append("The pages come to an end.")
    if config.kind == "sitemap" and not any(sample.values(config.fields.updated_at)):
        sample.notes.append("The sitemap gives no `lastmod`, so it shows new and removed pages, but no edits.")
    if config.latest_only:
        sample.notes.append("The feed shows only its latest entries, so edits to older ones and deletions are unseen.")
    least, requests = ("over ", listing.pages) if math.isinf(cost) else ("", cost)
    seconds = max(config.poll_seconds, requests * 60 / (config.max_requests_per_minute or 60))
    faster = " Set `max_requests_per_minute` to list faster." * (seconds > config.poll_seconds)
    sample.notes.append(
        f"A listing takes {least}{requests:,} request{'s' * (requests != 1)}, "
        f"so the source is polled every {seconds:,g} s{' or more' * bool(least)}.{faster}"
    )
