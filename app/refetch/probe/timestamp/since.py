"""Getting a first page, and finding out whether the upstream filters by time.

Most of these requests are ones that no ordinary client makes, so a refusal alone is never an error.
"""

from refetch.config.timestamp import TimestampConfig
from refetch.core.paths import getter
from refetch.core.times import DAY, HOUR, MINUTE, to_nanoseconds
from refetch.feeds.timestamp.fetcher import first_page_query
from refetch.feeds.timestamp.observed import Observed
from refetch.feeds.timestamp.timeline import Timeline
from refetch.probe import guesses, layout
from refetch.probe.sample import Correction, Sample, holds
from refetch.probe.timestamp.times import times_of, written_times
from refetch.upstream.errors import FeedError
from refetch.upstream.reply import Reply

BEGINNING = 2 * DAY  # some upstreams refuse the epoch itself, or a time that is before it in their zone
_AGES = (360 * DAY, 27 * DAY, 6 * DAY, 23 * HOUR, 5 * MINUTE, MINUTE)  # within the usual limits on history
_BEYOND_ANY_ZONE = 2 * DAY
_BAD_REQUEST = (400, 410, 422)


def since_query(sample: Sample[TimestampConfig], time: int) -> list[tuple[str, str]]:
    """The query for changes since `time`. A generic kind's has no page number, since `first_page` may be wrong."""
    query = first_page_query(sample.config, time)
    return [pair for pair in query if not (sample.config.is_generic and pair[0] == sample.config.page_param)]


async def earliest_page(sample: Sample[TimestampConfig], start: int | None) -> tuple[int, Reply]:
    """The first page from `start`, or else from the earliest time that the upstream takes, and that time."""
    time = BEGINNING if start is None else start
    reply = await sample.pages.get(since_query(sample, time))
    for age in _AGES if start is None else ():
        if reply.response.status_code not in _BAD_REQUEST:
            break
        time = to_nanoseconds(reply.date or sample.upstream.clock()) - age
        reply = await sample.pages.get(since_query(sample, time))
    return time, reply


async def newest_page(sample: Sample[TimestampConfig]) -> tuple[int, Reply]:
    """The first page from just before the sample's newest record, and that time."""
    timeline, times = _timeline(sample)
    time = timeline.before(max(times))
    return time, await sample.pages.get(since_query(sample, time))


async def first_page(sample: Sample[TimestampConfig], start: int | None) -> tuple[Reply, FeedError | None]:
    """A page with records if there is any way to one, and the refusal if that way was to leave out the time.

    An API may refuse a parameter that it doesn't know, or take it for a filter that nothing passes.
    """
    time, first = await earliest_page(sample, start)
    suspect = first.response.status_code in _BAD_REQUEST if first.error else time == BEGINNING
    if _has_records(first) or not suspect:
        return first, None

    async def gives_records() -> bool:
        return _has_records(await sample.pages.get([]))

    if not await holds(gives_records):
        if not await sample.first_that_works([{"limit_param": ""}], gives_records):
            return first, None
        limits = [*guesses.PAGE_SIZES, *layout.other_names(sample, "limit_param")]
        correction = await sample.first_that_works(limits, gives_records)
        sent = f"{sample.config.limit_param}={sample.config.page_size}"
        sample.error(f"The upstream gives no records when it is sent `{sent}`.", correction or {"limit_param": ""})
        if _has_records(first := (await earliest_page(sample, start))[1]):
            return first, None
    advice = "Check `since_param` and `time_format`, or try a later --since"
    problem = f"The upstream gives records only without `{sample.sent_as('since_param')}`. {advice}"
    return await sample.pages.get([]), FeedError(f"{problem}: {first.error or 'its reply is empty'}")


async def check_filter(sample: Sample[TimestampConfig], refusal: FeedError | None) -> None:
    """Raises the refusal that `first_page` met, unless other settings get past it."""
    name, names = sample.sent_as("since_param"), layout.other_names(sample, "since_param")

    async def works() -> bool:
        can_read_times = bool(times_of(sample.config, sample.records))  # a filter may bring its own `time_format`
        return can_read_times and bool(await _drops_older(sample, tries=1)) and await _keeps_newest(sample)

    if refusal is not None:
        if await holds(works):  # a corrected `time_format` has fixed it, or the refused time was too old
            return
        if not (correction := await sample.first_that_works([*_formats(sample), *names], works)):
            raise refusal
        sample.error(f"The upstream gives no records for `{name}` as it was sent.", correction)
    elif (drops := await _drops_older(sample, tries=3)) is None:
        sample.notes.append(f"The upstream refused the later times that would show whether it filters by `{name}`.")
    elif not drops:
        if correction := await sample.first_that_works(_formats(sample), works):
            sample.error(f"The upstream ignores `{name}` in the form that was sent.", correction)
            return
        correction = await sample.first_that_works(names, works)
        symptom = "asked for later changes, it gave older ones"
        sample.error(layout.ignored(sample, "since_param", symptom, correction), correction)
    elif await holds(lambda: _keeps_newest(sample)):
        sample.passed.append(f"The upstream filters by `{name}`.")
    elif correction := await sample.first_that_works(_formats(sample), works):
        sample.error(f"The upstream misreads `{name}` as it was sent, and leaves out changes.", correction)
    # Otherwise the record may just have gone. The relay's first poll makes the same test, with more care.


def _formats(sample: Sample[TimestampConfig]) -> list[Correction]:
    """Other ways to send a time, under which the records' own times are still read as they are now."""
    if sample.config.time_format != "rfc3339":
        return []
    formats = [*guesses.patterns_of(written_times(sample)), "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S", "epoch_seconds"]
    return [{"time_precision": 0}, *({"time_format": format} for format in dict.fromkeys(formats))]


async def _drops_older(sample: Sample[TimestampConfig], tries: int) -> bool | None:
    """Whether a later `since` leaves out records of the sample. None if no such time is accepted."""
    timeline, times = _timeline(sample)
    oldest, newest = min(times), max(times)
    asks = [(newest + _BEYOND_ANY_ZONE, newest), (timeline.after(timeline.after(newest)), newest)]
    if timeline.after(oldest) < timeline.before(newest):
        asks.append((timeline.before(newest), oldest))
    answered = 0
    for since, dropped in asks:
        reply = await sample.pages.get(since_query(sample, since))
        if reply.refused:
            continue
        if all(time > dropped for time in times_of(sample.config, sample.pages.items(reply))):
            return True
        if (answered := answered + 1) == tries:
            break
    return False if answered else None


async def _keeps_newest(sample: Sample[TimestampConfig]) -> bool:
    """Whether a query from just before the newest record's time returns that record, or may on a later page."""
    config = sample.config
    newest, id_of = max(times_of(config, sample.records)), getter(config.fields.id)
    ids = [id_of(record) for record in sample.records if times_of(config, [record]) == [newest]]
    items = sample.pages.items((await newest_page(sample))[1])
    if any(id_of(item) in ids for item in items) or any(time <= newest for time in times_of(config, items)):
        return True
    later = times_of(config, items)
    return later != sorted(later) and len(items) >= len(sample.records)


def _timeline(sample: Sample[TimestampConfig]) -> tuple[Timeline, list[int]]:
    """Returns a timeline that knows the resolution of the sample's times, and those times."""
    config, observed = sample.config, Observed()
    times = times_of(config, sample.records)
    for time in times:
        observed.time_step = config.time_style.coarsest_unit_of(time, observed.time_step)
    return Timeline(config, observed), times


def _has_records(reply: Reply) -> bool:
    return reply.error is None and guesses.has_records(reply.json)
