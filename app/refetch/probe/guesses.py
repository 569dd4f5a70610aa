"""Guessing a feed's settings from what it sent."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

import httpx

from refetch.core.links import links
from refetch.core.paths import getter
from refetch.core.source.changes import as_name
from refetch.core.times import TimeStyle, parse_time
from refetch.upstream.pages import MAX_TOKEN_BYTES
from refetch.upstream.reply import Reply

CHECKPOINT_PARAMETERS = ("checkpoint", "since", "sync_token", "syncToken", "after", "token")
DEFAULT_ITEMS = "not_null(data, @)"  # of the kind `list`
NEXT_PAGE = r"\b(has|is)?(more|next)(page|results|items|cursor|pagetoken|token|link|url|pageurl)?(\.href)?$"
PAGE_SIZES = [{"page_size": size} for size in (100, 50, 25, 20, 10)]
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y", "%d %b %Y")
_HOURS = (" %H:%M:%S", "T%H:%M:%S", " %H:%M:%S.%f", " %H:%M:%S %z", " %H:%M", " %I:%M:%S %p", " %I:%M %p", "")
_COMPACT = "%Y%m%d%H%M%S"
_MAX_DEPTH = 4
_TOTAL = r"(total\w*|(?<!dis)(?<!ac)count|num(found|results)|hits|total\.value)$"
_NOT_A_TOTAL = r"page(s|count|total)|perpage|facet|aggregat|shard|time|amount|price|cache|limit"


def leaves(value: Any, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Each value under nested objects, with its field path. Lists are not entered."""
    if not (isinstance(value, dict) and value and depth < _MAX_DEPTH):
        yield prefix or "@", value
        return
    for key, inner in value.items():
        yield from leaves(inner, f"{prefix}.{as_step(key)}" if prefix else as_step(key), depth + 1)


def as_step(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) else json.dumps(key)


def last_key(path: str) -> str:
    return path.rpartition(".")[2].strip('"')


def is_named(path: str, pattern: str) -> bool:
    """The pattern is searched in the path in lower case, without `_`, `-` or quotes."""
    return re.search(pattern, re.sub(r'[_"-]', "", path.lower())) is not None


def collection_name(url: str) -> str:
    """The URL's last segment, spelt as `is_named` spells a path, and with no file extension."""
    return re.sub(r"[\W_]|\.\w+$", "", urlsplit(url).path.rstrip("/").rpartition("/")[2].lower())


def is_link(value: Any) -> bool:
    return isinstance(value, str) and re.match(r"https?://|/|[\w./-]*\?", value) is not None


def is_written_time(text: str) -> bool:
    return parse_time(text) is not None


def bare_name(path: str) -> str | None:
    """The name of the first field in this path, as a query parameter would spell it: with no prefix or UTC suffix."""
    name = path.split("||")[0].strip().rpartition(".")[2]
    return re.sub(r"(?i)_?(gmt|utc)$", "", name) if re.fullmatch(r"\w+", name) else None


def _is_time(value: Any) -> bool:
    return TimeStyle("epoch_seconds").read(value) is not None or bool(patterns_of([value]))


def _is_token(value: Any) -> bool:
    return as_name(value, MAX_TOKEN_BYTES) is not None


# For each field: what its value must be, and patterns for its path (lower case, without `_` or `-`), best first.
_CLUES: dict[str, tuple[Callable[[Any], bool], tuple[str, ...]]] = {
    "items": (
        lambda value: isinstance(value, list) and all(isinstance(item, dict) for item in value),
        (r"\b(data|items|results|records|changes|events|value|entries|rows)$", r"^(?!.*(errors|warnings|links)$)"),
    ),
    "id": (_is_token, (r"^(id|uuid|guid|pk)$", r"^\w*id$", r"\bid$", r"(id|key|sku|slug|code|number)$")),
    "type": (_is_token, (r"(resource|object|entity)\.?type$", r"\b(type|kind|object)$")),
    "updated_at": (_is_time, (r"updated|modified|changed|edited|mtime", r"time|date|\bts$")),
    "created_at": (_is_time, (r"^(\w+\.)?(date)?(created|inserted)",)),
    "published_at": (_is_time, (r"^(\w+\.)?(date|last)?published",)),
    "deleted_at": (_is_time, (r"deleted|removed",)),
    "event_id": (_is_token, (r"(event|change|log|audit|rc)\.?id$", r"^(id|uuid|guid)$", r"^(seq|sequence)\w*$")),
    "deleted": (lambda value: not isinstance(value, dict | list), (r"^(\w+\.)?(is)?(deleted|removed)(at)?$",)),
    "checkpoint": (_is_token, (r"checkpoint|synctoken|lastseq|delta", r"token|position|seq|since|cursor")),
    "next_url": (is_link, (r"next",)),
    "next_cursor": (
        lambda value: isinstance(value, str) and bool(value),
        (r"next.*(cursor|token)|endcursor", r"^(?!.*(prev|start|sync)).*(next|cursor|continuation|after)"),
    ),
}


def path_of(field: str, values: Iterable[Any], suits: Callable[[str], bool] = bool) -> str | None:
    """The likeliest path of a field in these pages or records."""
    fits, patterns = _CLUES[field]
    found: dict[str, list[Any]] = {}
    for value in values:
        for path, leaf in leaves(value):
            found.setdefault(path, []).append(leaf)
    paths = sorted(found, key=lambda path: (all(leaf == [] for leaf in found[path]), path.count(".")))
    for pattern in patterns:
        for path in paths:
            if is_named(path, pattern) and any(map(fits, found[path])) and suits(path):
                return path
    return None


def empty_next_link(page: Any) -> str | None:
    """The path of a null field whose name suggests that it holds the next page's link on other pages."""
    names = (path for path, leaf in leaves(page) if leaf is None)
    found = [path for path in names if is_named(path, r"\bnext(page)?(url|link)?$")]
    return max(found, key=len, default=None)  # of `next` and `next_url`, the first is a cursor


def leads_onward(path: str, value: Any) -> bool:
    """Whether this field may hold the next page's link, cursor or number."""
    named = is_named(path, r"next|cursor|continuation|after|token|bookmark|marker|scroll|\boffset$")
    return named and _is_token(value) and not is_named(path, r"prev|before|start|sync|current|self|first|last")


def links_by_relation(page: Any) -> list[str]:
    """The paths of next links that are in a list of links, as in [{"rel": "next", "href": "..."}]."""
    lists = [path for path, leaf in leaves(page) if isinstance(leaf, list) and is_named(path, r"links?$")]
    paths = [f"{path}[?rel == 'next' || relation == 'next'] | [0].{key}" for path in lists for key in ("href", "url")]
    return [path for path in paths if is_link(getter(path)(page))]


def is_next_header(header: tuple[str, str]) -> bool:
    name, value = header
    return bool(re.search(r"\b(next|cursor|continuation)\b", name) and value and not value.isdecimal())


def names_a_next_page(reply: Reply) -> bool:
    in_body = any(leaf and is_named(path, NEXT_PAGE) for path, leaf in leaves(reply.json))
    headers = reply.response.headers
    in_headers = "next" in links(headers) or any(map(is_next_header, headers.items()))
    return in_body or in_headers or bool(links_by_relation(reply.json))


def totals_in(reply: Reply, least: int) -> dict[tuple[str, str], int]:
    """The numbers that may count all the records, by the setting that would read each and its value."""
    places = [("fields.total", path, leaf) for path, leaf in leaves(reply.json)]
    places += [("total_header", name.title(), value) for name, value in reply.response.headers.items()]
    return {
        (setting, place): int(value)
        for setting, place, value in places
        if is_named(place, _TOTAL)
        and not is_named(place, _NOT_A_TOTAL)
        and re.fullmatch(r"[0-9]{1,18}", str(value))
        and int(value) >= least
    }


def has_records(page: Any) -> bool:
    return bool(getter(path_of("items", [page]) or "")(page))


def patterns_of(values: Sequence[Any]) -> list[str]:
    """The strftime patterns that read all of these times. Two, where day and month could be either way round."""

    def reads(pattern: str) -> bool:
        try:
            return all(1970 <= datetime.strptime(str(value), pattern).year < 2200 for value in values)
        except ValueError:
            return False

    if all(re.fullmatch(r"\d{14}", str(value)) for value in values):
        return [_COMPACT] if reads(_COMPACT) else []
    return [date + hour for date in _DATES for hour in _HOURS if reads(date + hour)]


def time_formats_of(values: Sequence[Any]) -> list[str]:
    """The values of `time_format` that could be meant."""
    if any(parse_time(value) is not None for value in values):
        return ["rfc3339"]
    if patterns := patterns_of(values):
        return patterns
    number = next((float(value) for value in values if TimeStyle("epoch_seconds").read(value) is not None), None)
    # 10**11 is the year 5138 in seconds, and 1973 in milliseconds.
    if number is None or number >= 10**14:
        return []
    return ["epoch_seconds" if number < 10**11 else "epoch_milliseconds"]


def paging_of(response: httpx.Response, page: Any) -> tuple[str, dict[str, str]] | None:
    """Where the reply names its next page, in words and as settings."""
    if "next" in links(response.headers):
        return "in the Link header", {"paging": "link"}
    if path := path_of("next_url", [page]):
        return f"a URL at `{path}`", {"paging": "url", "fields.next_url": path}
    if path := path_of("next_cursor", [page]):
        return f"a cursor at `{path}`", {"paging": "cursor", "fields.next_cursor": path}
    for name, value in response.headers.items():
        if is_next_header((name, value)):
            return f"in the {name.title()} header", {"paging": "header", "next_header": name.title()}
    return None
