"""Asking for the records oldest first, which takes the fewest requests to read."""

from refetch.config.timestamp import TimestampConfig
from refetch.probe import frameworks, guesses
from refetch.probe.frameworks import NO_SUCH_FIELD, Sort
from refetch.probe.sample import Sample, as_correction
from refetch.probe.timestamp.times import times_of
from refetch.upstream.request import Query


async def find_sort(sample: Sample[TimestampConfig], query: Query) -> None:
    """Looks for parameters that sort by the time of the last change.

    Records that were never edited look sorted anyway, so a guess counts only if it can also reverse their order.
    """
    config, field = sample.config, guesses.bare_name(sample.config.fields.updated_at)
    if config.order or field is None or len(set(times_of(config, sample.records))) < 2:
        return

    async def is_sorted(sent: dict[str, str], descending: bool) -> bool:
        reply = await sample.pages.get([*query, *sent.items()])
        times = [] if reply.error else times_of(config, sample.pages.items(reply))
        return len(set(times)) > 1 and times == sorted(times, reverse=descending)

    # The direction that the records don't have already is asked first, so a wrong guess costs one request.
    times = times_of(config, sample.records)
    directions = (True, False) if times == sorted(times) else (False, True)

    async def sorts_both_ways(sort: Sort, *fields: str) -> bool:
        for descending in directions:
            if not await is_sorted(sort.params(*fields, descending=descending), descending):
                return False
        return True

    for sort in frameworks.sorts():
        # An upstream may obey the direction but ignore the field, so a made-up field must not work too.
        if (
            config.param_names.isdisjoint(sort.params(field))
            and await sorts_both_ways(sort, field)
            and not await sorts_both_ways(sort, NO_SUCH_FIELD)
        ):
            id = guesses.bare_name(config.fields.id)
            breaks_ties = id is not None and sort.takes_several_fields and await sorts_both_ways(sort, field, id)
            correction = as_correction(sort.params(field, id) if id and breaks_ties else sort.params(field))
            sample.warn(f"The upstream sorts by `{field}` when asked.", {**correction, "order": "oldest_first"})
            return
