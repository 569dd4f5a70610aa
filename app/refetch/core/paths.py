"""Field paths: JMESPath, with the plain dotted ones read directly because they run for every record."""

import base64
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions, signature
from jmespath.visitor import TreeInterpreter

from refetch.core.spelling import suggest

Getter = Callable[[Any], Any]

_DOTTED = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)


class _Functions(Functions):
    """Extra JMESPath functions, for taking apart and building resource ids and feed positions."""

    @signature({"types": ["string"]})
    def _func_from_base64(self, text: str) -> str:
        return base64.b64decode(text, validate=True).decode(errors="backslashreplace")

    @signature({"types": ["string"]})
    def _func_to_base64(self, text: str) -> str:
        return base64.b64encode(text.encode()).decode()

    @signature({"types": ["string"]}, {"types": ["string"]})
    def _func_extract(self, text: str, pattern: str) -> str | None:
        """The pattern's first group, or else all that it matches."""
        found = re.search(pattern, text)
        return found and found[1 if found.re.groups else 0]

    @signature({"types": ["string", "number"]}, {"types": ["number"]})
    def _func_plus(self, number: str | int, more: int) -> int:
        return int(number) + more


# An expression's own `search` makes a new one each time, which only the garbage collector can free.
_INTERPRETER = TreeInterpreter(jmespath.Options(custom_functions=_Functions()))


def is_true(value: Any) -> bool:
    """Whether the value is true by JMESPath's rules, in which 0 is true."""
    return value is not None and value is not False and value not in ("", [], {})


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
    _check_calls(expression.parsed)

    def search(value: Any) -> Any:
        try:
            return _INTERPRETER.visit(expression.parsed, value)
        except (JMESPathError, TypeError, ValueError, re.error):  # a function met a value of the wrong type
            return None

    return search


def _check_calls(node: Mapping[str, Any]) -> None:
    """Raises ValueError for an unknown function or wrong arguments.

    JMESPath checks a call only when it evaluates it, and `getter` reports an error at that point as a missing value.
    """
    children = [child for child in node["children"] if isinstance(child, dict)]  # A slice node's children are numbers.
    if node["type"] == "function_expression":
        name, known = node["value"], _Functions.FUNCTION_TABLE
        if name not in known:
            raise ValueError(f"there is no function {name}(). {suggest(name, sorted(known))}")
        takes = known[name]["signature"]
        open_ended = bool(takes and takes[-1].get("variadic"))
        if len(children) < len(takes) or (len(children) > len(takes) and not open_ended):
            raise ValueError(
                f"{name}() has the wrong number of arguments. It takes {len(takes)}{' or more' * open_ended}"
            )
        if name == "extract" and children[1]["type"] == "literal":
            try:
                re.compile(children[1]["value"])
            except (re.error, TypeError) as error:
                raise ValueError(f"the pattern in extract() is not a regular expression: {error}") from None
    for child in children:
        _check_calls(child)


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
