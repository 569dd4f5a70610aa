"""One page of a feed: asking for it, its records, and the way to the next."""

import json
from functools import lru_cache
from typing import Any

from refetch.config.paginators import FollowingPaginator, NumberedPaginator
from refetch.config.source import SourceConfig
from refetch.core.links import links
from refetch.core.paths import getter, is_present
from refetch.core.placeholders import CURSOR, LIMIT
from refetch.core.source.changes import as_name
from refetch.upstream.client import Upstream
from refetch.upstream.errors import FeedError
from refetch.upstream.quota import Lane
from refetch.upstream.reply import Reply
from refetch.upstream.request import Query, Request, build, filled_headers

MAX_TOKEN_BYTES = 16 * 1024


def describe(value: Any) -> str:
    """Describes what a page or record holds, for an error message about a field that is missing from it."""
    if isinstance(value, dict):
        return f"has the keys: {', '.join(list(value)[:20]) or 'none'}"
    return "is a list, whose path is `@`" if isinstance(value, list) else f"is {value!r:.40}"


def as_token(value: object, setting: str) -> str | None:
    if value is None or value == "":
        return None
    token = as_name(value, MAX_TOKEN_BYTES)
    if token is None:
        raise FeedError(f"`{setting}` found {value!r:.60}, which is not a token of at most 16 KiB")
    return token


class Pages:
    """Builds a source's page requests, and reads the items and the next page token from each reply."""

    def __init__(self, config: SourceConfig, upstream: Upstream) -> None:
        self._config, self._upstream, self._paginator = config, upstream, config.paginator
        self._paging_works = False
        self._build_again = lru_cache(1)(self._build)  # a quiet feed sends the same request on every poll

    @property
    def setting(self) -> str:
        """The name of the setting to check when the next page can't be found."""
        paginator = self._paginator
        return paginator.token_setting if isinstance(paginator, FollowingPaginator) else paginator.param_setting

    async def get(
        self, query: Query, cursor: str | None = None, limit: int | None = None, lane: Lane = "news"
    ) -> Reply:
        return await self._upstream.ask(self.request(query, cursor, limit), lane)

    def request(self, query: Query, cursor: str | None = None, limit: int | None = None) -> Request:
        """`query` holds values by parameter name. One that has a placeholder in the settings fills that instead."""
        return self._build_again(tuple(query), cursor, limit)

    def _build(self, query: Query, cursor: str | None, limit: int | None) -> Request:
        config, is_link = self._config, cursor is not None and self._is_link(cursor)
        pairs = dict(query)
        if cursor is not None and not is_link:
            pairs[self._paginator.param] = cursor
        if config.limit_param:
            pairs[config.limit_param] = str(limit or config.page_size)
        values: dict[str, object] = {token: pairs.pop(name) for token, name in config.slots.items() if name in pairs}
        for token in values.keys() & ({LIMIT, CURSOR} if config.numbered else {LIMIT}):
            values[token] = int(str(values[token]))
        if is_link:
            return Request(self._upstream.resolve(cursor), headers=filled_headers(config.varying_headers, values))
        return build(config.endpoint, config, pairs.items(), values, config.varying_headers)

    def items(self, reply: Reply) -> list[Any]:
        path = self._config.fields.items
        items = [] if reply.empty else getter(self._config.items_path)(reply.ok())
        if not isinstance(items, list):
            found = f"The page {describe(reply.json)}. Its reply: {self._upstream.excerpt(json.dumps(reply.json))}"
            raise FeedError(f"there is no list at `fields.items` ({path}). {found}")
        return items

    def has_more(self, reply: Reply) -> bool | None:
        value = getter(self._config.fields.has_more)(reply.json)
        return None if value is None else value not in (False, "false", "0")

    def total(self, reply: Reply) -> int | None:
        """How many records all the pages hold, if the reply says."""
        path = self._config.fields.total
        text = str(getter(path)(reply.json) if path else reply.response.headers.get(self._config.total_header))
        return int(text) if text.isascii() and text.isdecimal() and len(text) < 19 else None

    def says_more(self, reply: Reply) -> bool | None:
        """Whether a numbered page says that another follows, in its body or Link header. None if it doesn't say."""
        if (more := self.has_more(reply)) is not None or reply.empty:
            return bool(more)
        relations, fields = links(reply.response.headers), self._config.fields
        if "next" in relations or getter(fields.next_url)(reply.json) or getter(fields.next_cursor)(reply.json):
            return True
        return (
            False if relations.keys() & {"first", "prev", "last"} or is_present(fields.next_url, reply.json) else None
        )

    def cursor(self, reply: Reply) -> str | None:
        """A token or an absolute URL for the next page. None if the page names none, or says it is the last."""
        if not isinstance(self._paginator, FollowingPaginator) or self.has_more(reply) is False:
            return None
        cursor = as_token(self._paginator.find_token(reply.json, reply.response.headers), self.setting)
        self._paging_works = self._paging_works or cursor is not None
        if cursor is not None and self._is_link(cursor):
            return self._upstream.storable(cursor, reply.response.url)
        return cursor

    def next_page(self, reply: Reply, token: str | None, length: int, stride: int) -> tuple[bool | None, str | None]:
        """Whether more results follow, or None if the reply doesn't say, and the token of the next page.

        This page was asked for by `token`, has `length` records, and spans `stride` results.
        """
        paginator = self._paginator
        if not isinstance(paginator, NumberedPaginator):
            if (cursor := self.cursor(reply)) is not None:
                return True, cursor
            if self.has_more(reply):
                raise self.no_cursor(reply, "the page says that there is more")
            return False if self.has_paging_fields(reply) else None, None
        number = paginator.first_number if token is None else int(token)
        more, total = self.says_more(reply), self.total(reply)
        if more is None and total is not None:
            more = paginator.has_more(number, length, total)
        return more, str(paginator.number_after(number, stride))

    async def confirm_end(self, query: Query, reply: Reply, lane: Lane = "news") -> None:
        """Raises if a page that doesn't mention a next one is not really the last, which means that a setting is wrong.

        Even a short page is checked, since the upstream may cap the page size. The check asks for a single record, and
        expects that reply to lead to a next page.
        """
        count = len(self.items(reply))
        full = count >= self._config.page_size and bool(self._config.limit_param)
        if (not full and (self._paging_works or count < 2)) or self.has_paging_fields(reply):
            return
        if count == 1 and (self._paging_works or await self._is_alone(query, lane)):
            return  # with a `page_size` of 1, the sample below would only be the same page again
        sample = await self.get(query, limit=1, lane=lane)
        if sample.refused:  # no ordinary client asks for one record, so the upstream need not allow it
            if full and not self._paging_works:
                raise self.no_cursor(reply, "the page is full")
            return
        ignores_limit = len(self.items(sample)) > 1
        if self.cursor(sample) is None and not self.has_more(sample) and (full or not ignores_limit):
            raise self.no_cursor(reply, "the feed has more than one page")
        self._paging_works = True

    async def _is_alone(self, query: Query, lane: Lane) -> bool:
        wider = await self.get(query, limit=2, lane=lane)
        return not wider.refused and len(self.items(wider)) < 2

    def has_paging_fields(self, reply: Reply) -> bool:
        """Whether the reply has the fields or headers that paging reads, so that finding no cursor means the end."""
        paginator, headers = self._paginator, reply.response.headers
        has_place = isinstance(paginator, FollowingPaginator) and paginator.has_place_for_token(reply.json, headers)
        return has_place or self.has_more(reply) is not None

    def no_cursor(self, reply: Reply, situation: str) -> FeedError:
        hint = ". If each page has its own checkpoint, set `ends_at`" if self._config.fields.checkpoint else ""
        return FeedError(f"{situation}, but `{self.setting}` finds no next page. The page {describe(reply.json)}{hint}")

    def _is_link(self, cursor: str) -> bool:
        return isinstance(self._paginator, FollowingPaginator) and self._paginator.is_url(cursor)


class LoopDetector:
    """Remembers the page tokens of one read, and raises if the upstream gives one twice."""

    def __init__(self, *start: str | None) -> None:
        self._hashes = {hash(token) for token in start}

    def follow(self, token: str) -> None:
        if hash(token) in self._hashes:
            raise FeedError(
                "the upstream gave a cursor that it had already given, so its pages go in a circle. "
                "Check `cursor_param` and `checkpoint_param`"
            )
        self._hashes.add(hash(token))
