"""Field paths: JMESPath, with the plain dotted ones read directly because they run for every record."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

Getter = Callable[[Any], Any]

_DOTTED = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)


@cache
def getter(path: str) -> Getter:
    """Raises ValueError if the path is not JMESPath. The empty path finds nothing."""
    if not path:
        return lambda _: None
    if _DOTTED.fullmatch(path):
        return _dotted(path.split("."))
    try:
        expression = jmespath.compile(path)
    except JMESPathError:
        raise ValueError(
            "is not a JMESPath expression. A key with `-` or `@` in it needs double quotes, as in '\"next-page\"'"
        ) from None

    def search(value: Any) -> Any:
        try:
            return expression.search(value)
        except (JMESPathError, TypeError):  # a function met a value of the wrong type
            return None

    return search


def _dotted(keys: list[str]) -> Getter:
    def get(value: Any) -> Any:
        for key in keys:
            if type(value) is not dict:
                return None
            value = value.get(key)
        return value

    return get


def is_present(path: str, page: Any) -> bool:
    """Whether the path's key is there at all. JMESPath alone can't tell a null from a missing key."""

    def without_nulls(value: Any) -> Any:
        if type(value) is dict:
            return {key: without_nulls(inner) for key, inner in value.items()}
        return "null" if value is None else value

    return getter(path)(without_nulls(page)) is not None
