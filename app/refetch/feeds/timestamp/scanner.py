"""Making the requests that a scan asks for."""

import re
from itertools import pairwise
from typing import Any, NamedTuple

from refetch.core.changes import Record, digest
from refetch.core.quota import Lane
from refetch.core.times import to_nanoseconds
from refetch.feeds.errors import FeedError, ThrottledError
from refetch.feeds.pages import Pages
from refetch.feeds.reply import Reply
from refetch.feeds.timestamp.clock import Moment
from refetch.feeds.timestamp.rules import Rules
from refetch.feeds.timestamp.scan import Scan, Sheet
from refetch.feeds.timestamp.sounding import Sounding
from refetch.feeds.timestamp.versions import Versions, copy_of
from refetch.feeds.timestamp.volatile import Lookout
from refetch.feeds.upstream import Upstream

_TRIES_PER_PLACE = 5


class FeedPage(NamedTuple):
    reply: Reply
    their_now: int  # by its Date header, or else by our clock
    items: list[Any] = []
    records: list[Record] = []
    more: bool | None = False
    cursor: str | None = None
    problem: FeedError | None = None  # to raise once its records are stored
    cursor_expired: bool = False
    cut_short: bool = False
    unsaid: bool = False  # it has no cursor, and nothing to say that it needs none

    @property
    def times(self) -> list[int]:
        """Those that may move a position."""
        return [one.version.time for one in self.records if one.version.time is not None and not one.version.future]


class SinceRefusedError(FeedError):
    """The first page of a query was refused. Its time may be older than the upstream allows."""

    def __init__(self, page: FeedPage) -> None:
        super().__init__(str(page.reply.error))
        self.their_now, self.dated = page.their_now, page.reply.date is not None


class Scanner:
    def __init__(self, rules: Rules, upstream: Upstream, lookout: Lookout | None = None) -> None:
        self._rules, self._config, self._clock = rules, rules.config, upstream.clock
        self._pages, self._versions = Pages(rules.config, upstream), Versions(rules, lookout)
        self._lead: int | None = None  # of the last page's `their_now` over our steady clock

    def query(self, since: int, place: str | None = None) -> list[tuple[str, str]]:
        config = self._config
        if config.earliest_time is not None:
            since = max(since, to_nanoseconds(config.earliest_time.timestamp()))
        query = [(config.since_param, config.since_template.replace("{time}", self._rules.style.write(since)))]
        if config.paging == "page":
            query.append((config.page_param, place or str(config.first_page)))
        elif config.paging == "offset":
            query.append((config.offset_param, place or "0"))
        return query

    async def get(self, since: int, lane: Lane, place: str | None = None, again: bool = False) -> FeedPage:
        """A refusal is a page with no records. Any other bad reply is raised."""
        config, pages = self._config, self._pages
        reply = await pages.get(self.query(since, place), None if config.numbered else place, lane=lane)
        their_now = to_nanoseconds(reply.date or self._clock())
        if reply.refused:
            return FeedPage(reply, their_now)
        items = pages.items(reply)
        records = self._versions.read(items, their_now, self._clock(), again)
        if config.oldest_first:
            self._check_order(records)
        problem = self._versions.problem_with_times(items, records)
        if reply.matches(config.errors.cut_short) and not pages.has_more(reply):
            return FeedPage(reply, their_now, items, records, True, None, problem, cut_short=True)
        if config.numbered:
            return FeedPage(
                reply, their_now, items, records, self._more_by_number(reply, place, len(items)), None, problem
            )
        if (cursor := pages.cursor(reply)) is None and pages.has_more(reply):
            raise pages.no_cursor(reply, "the page says that there is more")
        unsaid = cursor is None and not pages.speaks_of_paging(reply)
        return FeedPage(reply, their_now, items, records, cursor is not None, cursor, problem, unsaid=unsaid)

    async def turn(self, scan: Scan, lane: Lane) -> FeedPage:
        """Takes a scan one request further. If this raises, the scan is still good to go on with."""
        scan.follow_settings(self._rules)
        if scan.walk.sounding is not None:
            return await self._sound(scan, scan.walk.sounding, lane)
        walk, place, lead = scan.walk, scan.place, self._lead
        asked_at, steady_at = self._clock(), to_nanoseconds(self._clock.steady())
        try:
            page = await self.get(scan.since, lane, place, again=walk.back == 1)
            if not (page.reply.refused or page.problem or page.cut_short or self._config.numbered or walk.back):
                if page.cursor is not None:
                    walk.trail.follow(page.cursor)
                elif place is None:
                    await self._pages.confirm_end(self.query(scan.since), page.reply, lane)
        except ThrottledError:
            raise
        except FeedError as error:
            scan.failures += 1
            if not error.transient or scan.failures >= _TRIES_PER_PLACE:  # it may be the cursor that it fails on
                scan.failures = 0
                scan.restart(self._rules)
            raise
        scan.failures, self._lead = 0, page.their_now - to_nanoseconds(self._clock.steady())
        if not scan.requests:
            # A slow reply says little of the upstream's time when it was asked. The one before it may say more.
            lead = self._lead if lead is None else max(lead, self._lead)
            scan.began = Moment(asked_at, min(page.their_now, steady_at + lead))
        scan.requests += 1

        if (refusal := page.reply.error) is not None:
            if not scan.take_refusal(_kind_of(page.reply), refusal, self._rules):
                raise SinceRefusedError(page)
            by_cursor = place is not None and not self._config.numbered
            return page._replace(cursor_expired=by_cursor and page.reply.matches(self._config.errors.cursor_expired))
        if page.problem is None:
            scan.take(_sheet(page), self._rules)
        return page

    async def _sound(self, scan: Scan, sounding: Sounding, lane: Lane) -> FeedPage:
        """Its records are another query's, and so are no news."""
        try:
            page = await self.get(sounding.since, lane, sounding.place)
        except ThrottledError:
            raise
        except FeedError:
            scan.failures += 1
            if scan.failures >= _TRIES_PER_PLACE:  # the upstream may never manage a query that wide
                scan.failures, scan.moved, scan.signs_of_cap.unobtainable = 0, True, True
                scan.restart(self._rules)
            raise
        scan.failures, scan.requests = 0, scan.requests + 1
        scan.take_sounding(_sheet(page), self._rules)
        return FeedPage(page.reply, page.their_now)

    def _more_by_number(self, reply: Reply, place: str | None, length: int) -> bool | None:
        if (more := self._pages.says_more(reply)) is not None:
            return more
        total = reply.response.headers.get(self._config.total_header, "")
        if not total.isdecimal():
            return None
        if self._config.paging == "offset":
            return int(place or 0) + length < int(total)
        earlier = int(place or self._config.first_page) - self._config.first_page
        if not earlier:
            return length < int(total)
        # Their length is only known to be this much or more, so a total within it proves the end.
        return None if earlier * max(length, 1) + length < int(total) else False

    def _check_order(self, records: list[Record]) -> None:
        style = self._rules.style
        times = [record.version.time for record in records if record.version.time is not None]
        for first, second in pairwise(times):
            if first > second and style.before_repeat(first) > second:
                setting = f'paging = "{self._config.paging}"' if self._config.numbered else 'order = "oldest_first"'
                raise FeedError(
                    f"{setting} needs the oldest change first, but {style.write(first)} came before "
                    f"{style.write(second)}. Add the sort order to `params`"
                )


def _sheet(page: FeedPage) -> Sheet:
    copies = list(dict.fromkeys(map(copy_of, page.records)))
    ahead = bool(page.records) and page.records[-1].version.future
    return Sheet(copies, len(page.items), page.more, page.cursor, ahead, page.cut_short, page.unsaid)


def _kind_of(refusal: Reply) -> str:
    return digest([refusal.response.status_code, refusal.code, re.sub(r"\d+", "", str(refusal.json))[:200]])
