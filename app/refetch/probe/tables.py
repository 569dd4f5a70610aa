"""Reading and setting a source's table by dotted names, such as `fields.id`."""

import copy
from collections.abc import Mapping
from typing import Any

from refetch.core.errors import SetupError


def _steps(key: str) -> list[str]:
    """Splits a dotted setting. Most split only once, since a parameter's name or a `body_env` key may hold dots."""
    return key.split(".", -1 if key.startswith(("body.", "oauth.", "baseline.", "start_request.")) else 1)


def value_at(table: Any, key: str) -> Any:
    for step in _steps(key):
        table = table[step]
    return table


def with_settings(table: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    merged = copy.deepcopy(dict(table))
    for key, value in settings.items():
        *outer, last = _steps(key)
        inner = merged
        for step in outer:
            if not isinstance(inner := inner.setdefault(step, {}), dict):
                raise SetupError(f"{key}: `{step}` is also given a value of its own. Keep one of the two")
        inner[last] = value
    return merged
