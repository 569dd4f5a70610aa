"""Asking for the size of a collection every few polls, so that a hard delete starts a baseline within seconds."""

import structlog

from refetch.core.backoff import doubling
from refetch.core.source.state import Source
from refetch.core.source.total import POLLS_PER_TOTAL
from refetch.feeds.feed import Feed
from refetch.store.source.polls import Polls
from refetch.store.source.sources import Lease
from refetch.upstream.client import Upstream
from refetch.upstream.errors import FeedError, ThrottledError

log = structlog.get_logger()

_MOST_POLLS_PER_TOTAL = 60  # while it can't be read. Some upstreams never give one, and a timeout holds up the polls


class TotalWatch:
    """Stores each change of the total in the source's row, where the importer sees a fall."""

    def __init__(self, polls: Polls, feed: Feed, upstream: Upstream, lease: Lease) -> None:
        self._polls, self._feed, self._upstream, self._lease = polls, feed, upstream, lease
        self._polls_left = 0.0  # the first poll asks, which finds a fall from before a restart
        self._failures = 0  # in a row

    async def after_poll(self, source: Source) -> None:
        """Writes nothing while the answer stays the same, so that a quiet poll remains one group commit."""
        self._polls_left -= 1
        if self._polls_left > 0:
            return
        count = error = None
        try:
            count = await self._feed.total()
        except ThrottledError:
            return  # the next poll asks again
        except FeedError as problem:
            error = self._upstream.explain(problem)
        self._failures = 0 if error is None else self._failures + 1
        self._polls_left = doubling(max(self._failures, 1), POLLS_PER_TOTAL, _MOST_POLLS_PER_TOTAL)
        if error == source.total.error and count in (None, source.total.count):
            return
        if error is not None and source.total.error is None:
            log.warning("the total can't be read, so hard deletes wait for baselines", source=source.name, error=error)
        async with self._polls.edit(self._lease) as (_, source):
            if count is None:
                source.total.error = error
            else:
                source.total.note(count, self._upstream.clock())
