"""The path that a request target names, as segments that can be compared. A request target is a path and a query."""

import re
from collections.abc import Collection
from urllib.parse import parse_qsl, unquote

Segments = tuple[str, ...]

ANY_SEGMENT = "*"
_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
# Some servers take a backslash for a slash, and some drop spaces, or what follows a semicolon or a NUL.
_DOT_SEGMENT = re.compile(r"[/\\]\s*+\.\.?\s*+(?:[/\\;\0]|$)")
_MOST_DECODINGS = 3


def segments(target: str, path_params: Collection[str] = ()) -> Segments | None:
    """The decoded segments, without empty ones. None if a server might resolve the path to another, as with `/../`.

    `path_params` are query parameters that take the place of the path, such as WordPress's `rest_route`. With one of
    those, the first segment holds the real path and the parameter's name, and the rest come from its value.
    """
    path, _, query = target.partition("?")
    if _may_have_dot_segment(path):
        return None
    params = dict(parse_qsl(query, keep_blank_values=True, errors="surrogateescape")) if path_params else {}
    for name in path_params:
        if name in params:
            value = f"/{params[name]}"
            return None if _may_have_dot_segment(value) else (f"{path}?{name}=", *filter(None, value.split("/")))
    return tuple(unquote(part, errors="surrogateescape") for part in path.split("/") if part)


def is_under(path: Segments, prefix: Segments) -> bool:
    return path[: len(prefix)] == prefix


def matches(path: Segments, pattern: Segments) -> bool:
    return len(path) == len(pattern) and all(
        wanted in (ANY_SEGMENT, part) for part, wanted in zip(path, pattern, strict=True)
    )


def _may_have_dot_segment(path: str) -> bool:
    """Each server on the way may decode the path once. One that is encoded very many times is not worth decoding."""
    for _ in range(_MOST_DECODINGS):
        path = unquote(path)
    return bool(_DOT_SEGMENT.search(path) or _ESCAPE.search(path))
