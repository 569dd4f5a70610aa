"""How one page leads to the next: a class for each value of a source's `paging`. No I/O.

To add a way of paging, write its class and name it in `PAGINATORS`. Feeds and `refetch probe` need no change.
A page is asked for by its *token*: a cursor, a URL or a number.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from refetch.core.links import links
from refetch.core.paths import getter, is_present

if TYPE_CHECKING:
    from refetch.config.layout import Layout

Headers = Mapping[str, str]  # a reply's headers, with case-insensitive names


class Paginator:
    """A way of paging. Subclass either `FollowingPaginator` or `NumberedPaginator`."""

    param_setting = "cursor_param"  # the setting that names the parameter in which a token is sent
    reads_headers = False  # a reply's headers can decide whether another page follows

    def __init__(self, layout: "Layout") -> None:
        self.layout = layout

    @property
    def param(self) -> str:
        return str(getattr(self.layout, self.param_setting))

    def first_query(self, first_cursor: str | None) -> list[tuple[str, str]]:
        """The parameter, if any, that asks for the first page."""
        return [] if first_cursor is None else [(self.param, first_cursor)]


class FollowingPaginator(Paginator, ABC):
    """Each reply gives the token of the next page."""

    token_setting: str  # the setting to look at when no token is found

    @abstractmethod
    def find_token(self, body: Any, headers: Headers) -> object:
        """Returns the next page's token, or None or an empty value if the reply has none."""

    @abstractmethod
    def has_place_for_token(self, body: Any, headers: Headers) -> bool:
        """Whether finding no token means that this is the last page, and not that a setting is wrong."""

    def is_url(self, token: str) -> bool:
        """A URL is asked for as it stands. Any other token is sent in `param`."""
        return False


class SinglePagePaginator(FollowingPaginator):
    token_setting = "paging"

    def find_token(self, body: Any, headers: Headers) -> object:
        return None

    def has_place_for_token(self, body: Any, headers: Headers) -> bool:
        return True


class CursorPaginator(FollowingPaginator):
    token_setting = "fields.next_cursor"

    def find_token(self, body: Any, headers: Headers) -> object:
        return getter(self.layout.fields.next_cursor)(body)

    def has_place_for_token(self, body: Any, headers: Headers) -> bool:
        return is_present(self.layout.fields.next_cursor, body)


class NextUrlPaginator(FollowingPaginator):
    token_setting = "fields.next_url"

    def find_token(self, body: Any, headers: Headers) -> object:
        return getter(self.layout.fields.next_url)(body)

    def has_place_for_token(self, body: Any, headers: Headers) -> bool:
        return is_present(self.layout.fields.next_url, body)

    def is_url(self, token: str) -> bool:
        return True


class LinkHeaderPaginator(FollowingPaginator):
    token_setting = "paging"
    reads_headers = True

    def find_token(self, body: Any, headers: Headers) -> object:
        return links(headers).get("next")

    def has_place_for_token(self, body: Any, headers: Headers) -> bool:
        return bool(links(headers))

    def is_url(self, token: str) -> bool:
        return True


class HeaderPaginator(FollowingPaginator):
    token_setting = "next_header"
    reads_headers = True

    def find_token(self, body: Any, headers: Headers) -> object:
        return headers.get(self.layout.next_header)

    def has_place_for_token(self, body: Any, headers: Headers) -> bool:
        return self.layout.next_header in headers

    def is_url(self, token: str) -> bool:
        return token.startswith(("http://", "https://", "?")) or (token[0] == "/" and "?" in token)


class NumberedPaginator(Paginator, ABC):
    """The client counts the pages itself."""

    reads_headers = True  # for a total, or a link to the next page

    def first_query(self, first_cursor: str | None) -> list[tuple[str, str]]:
        return [(self.param, str(self.first_number))]

    @property
    @abstractmethod
    def first_number(self) -> int: ...

    @abstractmethod
    def number_after(self, number: int, page_length: int) -> int: ...

    @abstractmethod
    def has_more(self, number: int, page_length: int, total: int) -> bool | None:
        """Whether more results follow this page, judging by their total. None if the total doesn't settle it."""


class PageNumberPaginator(NumberedPaginator):
    param_setting = "page_param"

    @property
    def first_number(self) -> int:
        return self.layout.first_page

    def number_after(self, number: int, page_length: int) -> int:
        return number + 1

    def has_more(self, number: int, page_length: int, total: int) -> bool | None:
        if not (earlier_pages := number - self.first_number):
            return page_length < total
        # Each earlier page was at least as long as this one, so the total can prove an end, but not that more follow.
        return None if earlier_pages * max(page_length, 1) + page_length < total else False


class OffsetPaginator(NumberedPaginator):
    param_setting = "offset_param"

    @property
    def first_number(self) -> int:
        return 0

    def number_after(self, number: int, page_length: int) -> int:
        return number + page_length

    def has_more(self, number: int, page_length: int, total: int) -> bool | None:
        return number + page_length < total


PAGINATORS: dict[str, type[Paginator]] = {
    "cursor": CursorPaginator,
    "url": NextUrlPaginator,
    "link": LinkHeaderPaginator,
    "header": HeaderPaginator,
    "page": PageNumberPaginator,
    "offset": OffsetPaginator,
    "none": SinglePagePaginator,
}
