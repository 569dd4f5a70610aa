"""Running the relay's own code on the corrected settings: a first poll, and the start of a baseline."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from typing import TypeVar, cast

from refetch.config import plugins
from refetch.config.source import SourceConfig
from refetch.core.paths import getter
from refetch.core.source.state import Step
from refetch.feeds.engines import open_feed
from refetch.feeds.feed import Feed, SnapshotEnd, SnapshotPause, State
from refetch.feeds.records import RecordReader
from refetch.feeds.timestamp.guards import SinceRefusedError
from refetch.probe.rate_limits import WaitingUpstream
from refetch.probe.sample import Sample
from refetch.upstream.errors import FeedError, ThrottledError
from refetch.upstream.reply import Reply

T = TypeVar("T")
MOST_REQUESTS = 50  # the search for the newest record can take 25
WAITING = "This feed starts at the present. Waiting {:.0f} s more for a change"
NO_CHANGE = "No change came, so the record paths are unchecked. Edit a record during a longer --wait."
_SECONDS_PER_REQUEST = 0.6


async def wait_for_records(sample: Sample[SourceConfig], config: SourceConfig, wait: float) -> None:
    """Fills the sample by polling with the feed's own code, until a record comes or `wait` seconds have passed."""
    upstream, feed = sample.upstream, open_feed(config, sample.upstream)
    deadline = upstream.clock.steady() + wait
    state: State = {}
    reader = RecordReader(config)
    new_replies: list[Reply] = []  # the replies since the last step

    def keep(step: Step) -> None:
        """Keeps only replies that name a resource, since any other may be a start request's reply and not a page."""
        if config.engine == plugins.ENGINE:
            sample.changes += [change for record in step.records for change in record.changes]
        else:
            for reply in new_replies:
                items = getter(config.fields.items)(reply.json) if reply.error is None else None
                if isinstance(items, list) and any(map(reader.changes, filter(reader.wants, items))):
                    sample.replies.append(reply)
                    sample.records += items
        new_replies.clear()

    upstream.on_reply = new_replies.append
    try:
        while True:
            spent = request_limit(upstream, MOST_REQUESTS)
            async with closing(poll_steps(upstream, feed, state)) as steps:
                async for step in steps:
                    state = step.state
                    keep(step)
                    if sample.records or sample.changes:
                        return None
                    if spent():
                        break
            if (left := deadline - upstream.clock.steady()) <= 0:
                return sample.unchecked(NO_CHANGE)
            await upstream.sleep(min(config.poll_seconds, left), WAITING.format(left))
    finally:
        upstream.on_reply = None


async def dry_run_feed(sample: Sample[SourceConfig], most_requests: int) -> None:
    """Runs a first poll and the start of a baseline, and records any failure as a finding."""
    feed = open_feed(sample.config, sample.upstream)
    doing = "The relay's first poll"
    try:
        state = await _poll(sample, feed, most_requests)
        doing = "The first baseline"
        if sample.config.has_baselines:
            await _start_baseline(sample, feed, state)
    except ThrottledError:
        raise
    except FeedError as error:
        sample.error(f"{doing} failed: {error}")


async def poll_steps(upstream: WaitingUpstream, feed: Feed, state: State) -> AsyncIterator[Step]:
    """Runs one poll. If a rate limit interrupts it, this waits and resumes from the last step, as the relay would."""
    while True:
        try:
            async with closing(feed.changes(state)) as steps:
                async for step in steps:
                    state = step.state
                    yield step
            return
        except ThrottledError as throttle:
            await upstream.wait_out(throttle)


async def _poll(sample: Sample[SourceConfig], feed: Feed, most_requests: int) -> State:
    spent, pages = request_limit(sample.upstream, most_requests), 0
    state: State = {}
    async with closing(poll_steps(sample.upstream, feed, state)) as steps:
        async for step in steps:
            state, pages = step.state, pages + bool(step.records)
            if step.gap == "incomplete_read":
                sample.warn("The upstream caps or shuffles its results, so the relay's first poll ended in a resync.")
            if spent():
                break
        else:
            sample.passed.append("The relay's first poll works.")
            return state
    if pages > 1 and sample.reached_end:
        sample.passed.append(f"The relay's first poll works for {pages} pages, where the probe stopped it.")
    else:
        page = "last" if pages > 1 else "second"
        sample.warn(f"The relay's first poll had not got to a {page} page when it was stopped. Raise --max-requests.")
    return state


async def _start_baseline(sample: Sample[SourceConfig], feed: Feed, state: State) -> None:
    spent = request_limit(sample.upstream, MOST_REQUESTS)
    try:
        async with closing(feed.snapshot(state, None)) as parts:
            async for part in parts:
                if isinstance(part, SnapshotPause):
                    await sample.upstream.wait_out(ThrottledError("a baseline has to wait its turn", part.seconds))
                # A snapshot yields no rows when the upstream refuses its start time, and then tries a later time.
                elif isinstance(part, SnapshotEnd) or part.digests:
                    break
                elif spent():
                    sample.warn("A baseline had given no record when the probe stopped it.")
                    return
    except SinceRefusedError as refusal:  # polls work all the same
        sample.warn(
            "The upstream won't list from the beginning, so there can be no baseline. Set `history_seconds` if "
            f"it is a log of events, or else `baseline.every_seconds = 0`: {refusal}"
        )
    else:
        sample.passed.append("The start of a baseline can be read.")


def request_limit(upstream: WaitingUpstream, most_requests: int) -> Callable[[], bool]:
    """Returns a function that says whether the requests or the time allowed from now on are used up.

    Waits for a rate limit don't count, since `WaitingUpstream` limits those.
    """

    def busy() -> float:
        return upstream.clock.steady() - upstream.waited

    requests, deadline = upstream.quota.requests + most_requests, busy() + most_requests * _SECONDS_PER_REQUEST
    return lambda: upstream.quota.requests >= requests or busy() >= deadline


def closing(items: AsyncIterator[T]) -> aclosing[AsyncGenerator[T, None]]:
    return aclosing(cast(AsyncGenerator[T, None], items))
