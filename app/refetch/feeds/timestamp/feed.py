"""One poll of a timestamp feed: the news, and then some of the overlap."""

import math
from collections.abc import AsyncIterator, Sequence
from typing import Any

from refetch.config.timestamp import TimestampConfig
from refetch.core.changes import Record
from refetch.core.source import Reason, Step
from refetch.core.times import MINUTE, TimeStyle, to_nanoseconds
from refetch.feeds.errors import FeedError, ThrottledError
from refetch.feeds.feed import Ending, Feed, Outlook, Pause, Piece, State
from refetch.feeds.timestamp.clock import Moment
from refetch.feeds.timestamp.earnings import longest_wait
from refetch.feeds.timestamp.expiry import Expiry
from refetch.feeds.timestamp.listing import read_listing
from refetch.feeds.timestamp.position import FeedPosition
from refetch.feeds.timestamp.rules import Rules
from refetch.feeds.timestamp.scan import Scan
from refetch.feeds.timestamp.scanner import FeedPage, Scanner, SinceRefusedError
from refetch.feeds.timestamp.search import Search
from refetch.feeds.timestamp.versions import as_remembered
from refetch.feeds.timestamp.volatile import Lookout
from refetch.feeds.upstream import Upstream

_LOOK_BEHIND_SECONDS = 60
_MOST_REREADS = 6
_LEAST_TURN = 8  # requests that the second pass gets in a poll, however long the news took


class TimestampFeed(Feed):
    def __init__(self, config: TimestampConfig, upstream: Upstream) -> None:
        self._config, self._upstream, self._clock = config, upstream, upstream.clock
        self._lookout = Lookout()
        self._load({})

    async def changes(self, state: State) -> AsyncIterator[Step]:
        if state != self._state:  # otherwise what is in memory is what was stored, and knows more
            self._load(state)
        try:
            async for step in self._poll():
                yield step
        except FeedError:
            if self._position.model_dump(mode="json") != self._state:
                yield self._step()
            raise

    def outlook(self, state: State) -> Outlook:
        position = FeedPosition.model_validate(state)
        # A dear pass takes time of its own, and one whose pages moved waits for the next.
        passes = 1 + (not position.earnings.cheap) + (position.unconfirmed is not None)
        most = math.ceil(longest_wait(self._config.overlap_seconds) / self._config.poll_seconds)
        polls = max(position.earnings.polls_between(most), 1) * passes
        return Outlook(polls, position.habits.ignored)

    def snapshot(self, state: State, resume: State | None) -> AsyncIterator[Piece | Pause | Ending]:
        return read_listing(self._config, self._upstream, FeedPosition.model_validate(state).habits, resume)

    def as_announced(self, type: str, id: str, key: str | None, gone: bool) -> bool | None:
        if self._config.fields.type:  # the listing need not hold what its records only refer to
            return gone and type not in [also.type for also in self._config.also]
        return gone if type == self._config.resource_type else None

    def _load(self, state: State) -> None:
        self._state, self._position = state, FeedPosition.model_validate(state)
        self._rules = Rules(self._config, self._position.habits)
        self._scanner = Scanner(self._rules, self._upstream, self._lookout)

    def _step(self, records: Sequence[Record] = (), **parts: Any) -> Step:
        self._state = self._position.model_dump(mode="json")
        return Step(self._state, as_remembered(records, self._rules.style), floor=self._position.since, **parts)

    async def _poll(self) -> AsyncIterator[Step]:
        position, deadline = self._position, self._clock.steady() + self._config.poll_seconds
        if position.search is None and position.covered is None and not position.habits.filters:
            position.search = Search.starting(self._clock(), self._rules)
        position.earnings.earn_poll()
        has_news = has_second = False  # in this poll
        throttle: ThrottledError | None = None  # of the news. The second pass has a share of its own
        turn = 0

        while True:
            if position.search is not None:
                yield await self._search(position.search)
                continue
            if not (position.second or position.closing or has_second):
                await self._open_second()
                has_second = True
            if not (position.news or position.second_leads) and (position.closing or not has_news):
                position.open_news()
            scan = position.second if throttle else position.news or position.second
            leading = scan is position.news or position.second_leads
            turn += not leading
            if scan is None or (not leading and turn > _LEAST_TURN and self._clock.steady() >= deadline):
                break
            has_second = has_second or scan is position.second
            try:
                page = await self._scanner.turn(scan, "news" if leading else "overlap")
            except ThrottledError as wait:
                throttle = wait if leading else throttle
                if scan is position.second:
                    break
                continue
            except SinceRefusedError as refusal:
                yield await self._skip_refused(scan, refusal)
                has_second = False
                continue
            if page.times and position.try_filter(scan.since, page.their_now):
                yield self._step(records=page.records, silent=not position.started)
                continue
            if scan.done and scan is position.second and (problem := self._ended_short(scan, page)):
                page, scan.done = page._replace(problem=problem), False
                position.drop_second()
            yield self._advance(scan, page, leading)
            has_news = has_news or (leading and scan.done)
            if page.problem is not None:
                raise page.problem
        if throttle is not None:
            raise throttle

    def _advance(self, scan: Scan, page: FeedPage, leading: bool) -> Step:
        position, rules, now = self._position, self._rules, self._clock()
        if leading:
            fresh = sum(time > rules.after(position.news_from) for time in page.times)
            position.earnings.earn_news(fresh / max(len(page.items) if page.more else self._config.page_size, 1))
        position.see(scan, page.times, page.their_now, now)
        silent, gap, as_of = not position.started, self._gap(scan, now), None
        if scan.walks > 1 and position.started:  # walking again may take long, and later records needn't wait
            position.second_leads = False
        if scan.done:
            as_of = position.end_news(rules) if scan is position.news else position.end_second(rules)
            if scan.lost and not self._config.oldest_first:  # the newest records may be among those out of reach
                position.search = Search.starting(now, rules)
                position.search.gap_time = page.their_now
            if silent:
                gap, position.started = "source_started", True
        return self._step(
            records=page.records,
            silent=silent,
            gap=gap if position.started else None,
            cursor_expired=page.cursor_expired,
            caught_up=scan.done or page.problem is not None,
            fresh_as_of=as_of,
        )

    def _gap(self, scan: Scan, now: float) -> Reason | None:
        position, history = self._position, self._config.history_seconds
        # An event can be dated an overlap before it shows, and ages out by its date.
        if history and now - position.owed_from > history - min(self._config.overlap_seconds, history / 2):
            position.gap_at = now
            return "checkpoint_expired"
        if scan.lost > scan.lost_told:
            scan.lost_told = scan.lost
            return "incomplete_read"
        return None

    async def _search(self, search: Search) -> Step:
        position, rules, start = self._position, self._rules, self._config.start
        page = await self._scanner.get(search.since, "news")
        if page.problem is not None:
            raise page.problem
        if not search.done:
            search.take(page, rules)
        if search.done and search.newest is not None and self._lookout.suspects and search.rereads < _MOST_REREADS:
            # Known now, a field that changes on every read stays out of the first baseline too.
            search.since, search.rereads = search.found_from, search.rereads + 1
        elif search.done:
            now, position.search = self._clock(), None
            position.clock.see([] if search.newest is None else [search.newest], page.their_now, now)
            if position.since is not None:
                self._correct_since(search, page)
            elif start == "now":
                position.start_now(search.earliest or 0, now, rules)
            else:
                latest = position.clock.at(position.clock.moment(now)) + rules.grain
                first = TimeStyle(zone=rules.style.zone).read(start) or 0
                position.since = rules.style.before_repeat(max(0, min(first, latest) - 1))
                position.started, position.gap_at = True, now
                return self._step(gap="source_started")
        return self._step()

    def _correct_since(self, search: Search, page: FeedPage) -> None:
        position, rules, overlap = self._position, self._rules, to_nanoseconds(self._config.overlap_seconds)
        if search.newest is None or position.since is None:
            return
        if position.covered is None and rules.after(search.newest) + max(overlap, MINUTE) < position.since:
            position.since = rules.after(search.newest)  # it came from our clock, which may be ahead
        elif search.gap_time is not None and page.reply.date is not None:
            # Or each pass would meet the same cap, until the records alone prove that an overlap has gone by.
            # The gap covers nothing after its own time, however long the search took.
            position.skip_to(min(rules.after(search.newest), rules.before(max(0, search.gap_time - overlap))))

    async def _open_second(self) -> None:
        """Where access rules can empty a numbered page, now and then ask by time what lies behind the last."""
        position, now = self._position, self._clock()
        looked, careful = position.looked, True
        if looked is not None:
            careful = position.habits.reticent and not 0 <= now - looked.ours < _LOOK_BEHIND_SECONDS
            if careful and position.earnings.cheap:
                since = self._rules.before(position.clock.at(looked))
                position.expected = max((await self._scanner.get(since, "news")).times, default=None)
        position.open_second(self._rules, careful, now)

    def _ended_short(self, scan: Scan, last: FeedPage) -> FeedError | None:
        """The error, if the second pass has not reached the time that looking behind its pages showed."""
        position = self._position
        expected, position.expected = position.expected, None
        if expected is None or expected <= max(position.clock.newest or 0, scan.since, *last.times):
            return None
        return FeedError(
            f"the pages seem to end before a record changed at {self._rules.style.write(expected)}. Access rules "
            "may be emptying pages. Set `fields.has_more` or `total_header`, or use a login that sees every record"
        )

    async def _skip_refused(self, scan: Scan, refusal: SinceRefusedError) -> Step:
        """If the upstream takes a recent time and still not ours, its history no longer reaches back to ours."""
        position, now = self._position, Moment(self._clock(), refusal.their_now)
        expiry = Expiry(scan.since, now, refusal.dated, position.clock, self._rules)
        if not scan.seems_too_old:
            if scan.since >= expiry.recent or (await self._scanner.get(expiry.recent, "news")).reply.error is not None:
                raise refusal
            scan.seems_too_old = True  # stored, since a small budget may have no room to ask it again in this poll
            return self._step()
        # A quiet feed is asked from its newest record, which can be as old as it likes.
        if position.covered is not None and (since := expiry.enough_since(position.covered)) is not None:
            position.skip_to(since)
            return self._step()
        position.covered, position.unconfirmed = now, None  # by the gap
        position.skip_to(expiry.enough_since(now) or expiry.recent)
        return self._step(gap="checkpoint_expired" if position.started else None)
