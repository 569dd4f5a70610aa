"""Asking a timestamp feed how many records it has."""

from refetch.config.timestamp import TimestampConfig
from refetch.core.times import DAY
from refetch.feeds.timestamp.fetcher import first_page_query
from refetch.upstream.client import Upstream
from refetch.upstream.errors import FeedError
from refetch.upstream.pages import Pages, describe

_SINCE = 2 * DAY  # some upstreams refuse a time that is closer to the epoch


async def read_total(config: TimestampConfig, upstream: Upstream) -> int:
    """Asks for a page of one record. It counts as part of a poll, since it could use up the baselines' whole share."""
    pages = Pages(config, upstream)
    reply = await pages.get(first_page_query(config, _SINCE), limit=1)
    page = reply.ok()
    if (total := pages.total(reply)) is not None:
        return total
    if config.fields.total:
        problem = f"`fields.total` ({config.fields.total}) finds no whole number. The page {describe(page)}"
    else:
        problem = f"the header {config.total_header} gives no whole number. Set `total_header` or `fields.total`"
    raise FeedError(f"{problem}. If this API has no total, set `baseline.watch_total = false`")
