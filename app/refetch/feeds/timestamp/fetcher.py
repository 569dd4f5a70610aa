"""Making the requests that a rule asks for. This package has no other I/O."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Generic

from refetch.config.timestamp import TimestampConfig
from refetch.core.times import to_nanoseconds
from refetch.feeds.timestamp.queries import Context, Page, Queries, Query, T
from refetch.feeds.timestamp.timeline import Moment
from refetch.feeds.timestamp.versions import Versions
from refetch.feeds.volatile import VolatileFields
from refetch.upstream.client import Upstream
from refetch.upstream.errors import FeedError, ThrottledError
from refetch.upstream.pages import Pages
from refetch.upstream.quota import Lane
from refetch.upstream.reply import Reply

_TRIES = 5


def first_page_query(config: TimestampConfig, since: int) -> list[tuple[str, str]]:
    if config.earliest_time is not None:
        since = max(since, to_nanoseconds(config.earliest_time.timestamp()))
    pairs = [(config.since_param, config.since_template.replace("{time}", config.time_style.write(since)))]
    return pairs + config.paginator.first_query(config.first_cursor)


class Fetcher:
    def __init__(self, context: Context, upstream: Upstream, volatile: VolatileFields | None = None) -> None:
        self._config, self._timeline, self._clock = context.config, context.timeline, upstream.clock
        self._pages, self._versions = Pages(context.config, upstream), Versions(context, volatile)
        self._date_lead = 0  # of the last reply's Date over our steady clock

    async def fetch(self, query: Query, lane: Lane) -> Page:
        """A refusal is a page with no records. Any other bad reply is raised."""
        config, clock, pairs = self._config, self._clock, first_page_query(self._config, query.since)
        asked_at, asked_steady = clock(), clock.steady()
        reply = await self._pages.get(pairs, query.token, query.size, lane)
        if reply.age is not None and clock.steady() - reply.age < query.made_after:
            raise ThrottledError("a cache in front of the upstream has yet to renew this page", config.poll_seconds)
        their_now = to_nanoseconds(reply.date or clock())
        asked = Moment(at=asked_at, stated=self._their_time_when_asked(their_now, asked_steady))
        made = asked.moved_back_to(asked_at - reply.staleness) if reply.staleness else asked
        made.proven = self._timeline.proven_time(made.at, made.stated)
        page = Page(query, made, clock.steady(), has_date=reply.date is not None)
        if reply.refused:
            page.refusal, page.refusal_kind = reply.error, reply.refusal_kind
            by_cursor = query.token is not None and not config.numbered
            page.cursor_expired = by_cursor and reply.matches(config.errors.cursor_expired)
            return page
        self._read_records(page, reply, their_now)
        self._find_next(page, reply)
        if page.more is None and query == Query(query.since) and not (config.numbered or page.problem):
            await self._pages.confirm_end(pairs, reply, lane)
        if (times := page.times) and not query.is_check:
            self._timeline.note_oldest(min(times), query.since)
            self._timeline.note_newest(max(times), clock())
            made.proven = max(made.proven, self._timeline.proven_time(made.at, made.stated))
        return page

    def _their_time_when_asked(self, their_now: int, asked_steady: float) -> int:
        """A slow reply's Date says little about when it was asked for. The reply before it may say more."""
        earlier_lead, self._date_lead = self._date_lead, their_now - to_nanoseconds(self._clock.steady())
        lead = max(earlier_lead, self._date_lead) if earlier_lead else self._date_lead
        return min(their_now, to_nanoseconds(asked_steady) + lead)

    def _read_records(self, page: Page, reply: Reply, their_now: int) -> None:
        config, style = self._config, self._config.time_style
        page.items = self._pages.items(reply)
        page.records = self._versions.read(page.items, their_now, page.made.stated)
        page.problem = self._versions.problem_with_times(page.items, page.records)
        for first, second in pairwise(page.all_times if config.oldest_first else ()):
            if first > second and style.before_ambiguous_hour(first) > second:
                setting = f'paging = "{config.paging}"' if config.numbered else 'order = "oldest_first"'
                raise FeedError(
                    f"{setting} needs the oldest change first, but {style.write(first)} came before "
                    f"{style.write(second)}. Add the sort order to `params`"
                )

    def _find_next(self, page: Page, reply: Reply) -> None:
        query, length = page.query, len(page.items)
        if reply.matches(self._config.errors.cut_short) and not self._pages.has_more(reply):
            page.more = True
        else:
            stride = max(length, query.stride) if length else query.size or self._config.page_size
            page.more, page.next_token = self._pages.next_page(reply, query.token, length, stride)


class Runner(Generic[T]):
    """Runs a rule, one request at a time. After a throttle or a passing failure, it goes on with the same request."""

    result: T  # once it is done

    def __init__(self, rule: Queries[T], fetcher: Fetcher) -> None:
        self._rule, self._fetcher, self._failures = rule, fetcher, 0
        self._query: Query | None = next(rule)
        self.page: Page | None = None  # the last that was fetched

    @property
    def is_running(self) -> bool:
        """False once the rule has returned or raised."""
        return self._query is not None

    async def step(self, lane: Lane) -> None:
        """An error that keeps coming is raised inside the rule, which may choose another request."""
        assert self._query is not None
        self.page = None
        try:
            self.page = await self._fetcher.fetch(self._query, lane)
        except ThrottledError:
            raise
        except FeedError as error:
            self._failures += 1
            if error.transient and self._failures < _TRIES:
                raise
            return self._resume(partial(self._rule.throw, error))
        if self.page.problem is not None:
            raise self.page.problem
        return self._resume(partial(self._rule.send, self.page))

    def _resume(self, next_query: Callable[[], Query]) -> None:
        self._query, self._failures = None, 0
        try:
            self._query = next_query()
        except StopIteration as end:
            self.result = end.value
