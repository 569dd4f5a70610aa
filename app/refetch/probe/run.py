"""Running one probe, which takes a source's config and returns findings and corrected settings."""

from collections.abc import Collection

import httpx

from refetch.clock import HOST_CLOCK, Clock
from refetch.config.list import ListConfig
from refetch.config.settings import Settings
from refetch.config.source import SourceConfig
from refetch.config.timestamp import TimestampConfig
from refetch.config.token import TokenConfig
from refetch.probe.dry_run import MOST_REQUESTS, dry_run_feed, wait_for_records
from refetch.probe.list.checks import check_list
from refetch.probe.rate_limits import Sleep, WaitingUpstream, sleep_silently
from refetch.probe.report import Report, report_on
from refetch.probe.sample import Sample
from refetch.probe.timestamp.checks import check_timestamp_feed
from refetch.probe.timestamp.coverage import check_coverage
from refetch.probe.token import check_token_feed
from refetch.upstream.errors import FeedError, ThrottledError


async def probe_source(
    config: SourceConfig,
    settings: Settings,
    *,
    since: int | None = None,
    wait: float = 0,
    most_requests: int = MOST_REQUESTS,
    tune: bool = False,
    fixed: Collection[str] = (),
    sleep: Sleep = sleep_silently,
    clock: Clock = HOST_CLOCK,
    transport: httpx.AsyncBaseTransport | None = None,
) -> Report:
    """Stores nothing. Whatever the upstream does is a finding; only a missing secret or CA file raises SetupError.

    A timestamp feed is read from `since`, in nanoseconds. A token feed with no records gets `wait` seconds for one.
    With `tune`, settings that work are also corrected to better ones. Those in `fixed` never are.
    """
    upstream = WaitingUpstream(config, settings, clock, sleep, transport)
    sample = Sample(config, upstream)
    try:
        if isinstance(config, ListConfig):
            sample = by_listing = Sample(config, upstream, fixed)
            await check_list(by_listing, tune, _listing_limit(config, most_requests))
        elif isinstance(config, TimestampConfig):
            sample = by_time = Sample(config, upstream, fixed)
            await check_timestamp_feed(by_time, since, wait, tune)
        elif isinstance(config, TokenConfig):
            sample = by_token = Sample(config, upstream, fixed)
            await check_token_feed(by_token, wait)
        else:
            await wait_for_records(sample, config, wait)
        if not (sample.stuck or isinstance(config, ListConfig)):  # a list has already been read as a poll reads it
            await dry_run_feed(sample, most_requests)
        if (
            isinstance(config, TimestampConfig)
            and since is None
            and not (sample.stuck or (tune and sample.corrections))
        ):
            await check_coverage(by_time, _listing_limit(config, most_requests))
    except ThrottledError as throttle:
        budget = ", or raise `max_requests_per_minute` for the probe" if config.max_requests_per_minute else ""
        sample.error(
            f"A rate limit stopped the probe, where the relay would wait. "
            f"Probe again in {throttle.seconds:,.0f} s{budget}: {throttle}"
        )
    except FeedError as error:
        sample.error(str(error))
    finally:
        await upstream.close()
    return report_on(config, sample)


def _listing_limit(config: SourceConfig, most_requests: int) -> int:
    """A probe lists twice, and with the default limit it should not have to wait for the source's budget."""
    budget = config.max_requests_per_minute
    return max(2, min(most_requests, most_requests * budget // (6 * MOST_REQUESTS))) if budget else most_requests
