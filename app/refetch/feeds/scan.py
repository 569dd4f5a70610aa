"""Walking every page of a timestamp feed from one time on."""

import itertools
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from refetch.core.changes import digest
from refetch.core.times import format_time, unit
from refetch.feeds.errors import FeedError
from refetch.feeds.pages import Pages, Trail
from refetch.feeds.records import RecordReader
from refetch.feeds.upstream import Reply, Upstream

_MAX_PASSES = 10


class Page(NamedTuple):
    reply: Reply
    items: list[Any]
    cursor: str | None = None  # where a restart can resume
    last: bool = False
    cursor_expired: bool = False


class Scanner:
    def __init__(self, upstream: Upstream) -> None:
        self._config = upstream.config
        self._pages, self._reader = Pages(upstream), RecordReader(upstream.config)
        self.unit = unit(self._config.time_format, self._config.time_precision)

    def scan(self, since: int, cursor: str | None = None) -> AsyncIterator[Page]:
        numbered = self._config.paging in ("page", "offset")
        return self._by_time(since) if numbered else self._by_cursor(since, cursor)

    def since_query(self, since: int) -> list[tuple[str, str]]:
        config = self._config
        time = format_time(since, config.time_format, config.time_precision)
        return [(config.since_param, config.since_template.replace("{time}", time))]

    async def _by_cursor(self, since: int, cursor: str | None) -> AsyncIterator[Page]:
        trail, restarted = Trail(cursor), False
        while True:
            reply = await self._pages.get(self.since_query(since), cursor)
            if cursor is not None and reply.matches(self._config.errors.cursor_expired):
                yield Page(reply, [], cursor_expired=True)
                if restarted:
                    raise FeedError(f"the cursor was refused twice in one poll: {reply.error}")
                trail, restarted, cursor = Trail(), True, None
                continue
            items, following = self._pages.items(reply), self._pages.cursor(reply)
            if following is None:
                if self._pages.has_more(reply):
                    raise self._pages.no_cursor(reply, "the page says that there is more")
                if cursor is None:
                    await self._pages.confirm_end(self.since_query(since), reply)
                yield Page(reply, items, last=True)
                return
            trail.follow(following)
            cursor = following
            yield Page(reply, items, cursor)

    async def _by_time(self, since: int) -> AsyncIterator[Page]:
        """Page numbers and offsets skip a record whenever an earlier one changes and moves to the end.

        So each request starts from the last time seen. Only records that share a time are paged by number,
        and then again until two passes agree, since a record that moved away is missing from the second.
        """
        config = self._config
        longest, passes, previous_pass = 0, 0, None
        while True:
            offset, this_pass = 0, list[str]()
            for number in itertools.count(config.first_page):
                place = (config.page_param, number) if config.paging == "page" else (config.offset_param, offset)
                reply = await self._pages.get([*self.since_query(since), (place[0], str(place[1]))])
                items, more = self._pages.items(reply), self._pages.has_more(reply)
                longest = max(longest, len(items))
                # Measured against the longest page and not `page_size`, which the upstream may cap.
                ended = not items or (len(items) < longest if more is None else not more)
                later = self._restart_time(items, since)
                yield Page(reply, items)
                if ended or later > since:
                    break
                names = digest([self._reader.changes(item) for item in items])
                if names in this_pass[-1:]:
                    raise FeedError(f"the upstream gave the same page twice. Check `{config.paging}_param`")
                this_pass.append(names)
                offset += len(items)

            if this_pass and this_pass != previous_pass:
                previous_pass, passes = this_pass, passes + 1
                if passes > _MAX_PASSES:
                    raise FeedError("records that share one time keep moving between pages. Sort by id as well")
            elif ended:
                yield Page(reply, [], last=True)
                return
            else:
                since, passes, previous_pass = later, 0, None

    def _restart_time(self, items: list[Any], since: int) -> int:
        """Just before the page's last time, since `since` may be exclusive and the next record may tie."""
        times = [time for time in map(self._reader.time, items) if time is not None]
        if times != sorted(times):
            raise FeedError(
                "paging by page number or offset needs the oldest change first. Add the sort order to `params`"
            )
        return max(since, (times[-1] - 1) // self.unit * self.unit) if times else since
