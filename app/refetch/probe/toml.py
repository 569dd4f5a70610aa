"""Settings as lines of the config file."""

import json
import re
from collections.abc import Mapping
from typing import Any

from refetch.probe.sample import Correction


def toml_lines(text: str, source: str, corrections: Correction) -> list[str]:
    """TOML refuses `fields.id = ...` where the file's `text` has `fields` as a table, with a header or in braces."""
    table = f'sources."{source}"' if "." in source else f"sources.{source}"
    own = re.search(rf"^\s*\[{re.escape(table)}\](.*?)(?=^\s*\[|\Z)", text, re.MULTILINE | re.DOTALL)
    places: dict[str, list[str]] = {}
    for key, value in corrections.items():
        outer, _, inner = key.partition(".")
        place, keys = f"under [{table}]", [outer, inner] if inner else [outer]
        if inner and re.search(rf"^\s*\[{re.escape(table)}\.{outer}\]", text, re.MULTILINE):
            place, keys = f"under [{table}.{outer}]", [inner]
        elif inner and own and re.search(rf"^\s*{outer}\s*=", own[1], re.MULTILINE):
            place, keys = f"within the braces of `{outer}`, {place}", [inner]
        places.setdefault(place, []).append(f"{'.'.join(map(_key, keys))} = {_value(value)}")
    return [line for place, lines in places.items() for line in (f"# {place}", *lines)]


def toml_table(table: str, settings: Mapping[str, Any], group: str = "sources") -> list[str]:
    """Inner tables get dotted keys, so that a line added at the end of the file still belongs to the table."""
    lines = [f"[{group}.{_key(table)}]"]
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            lines += [f"{_key(key)}.{_key(name)} = {_value(inner)}" for name, inner in value.items()]
        else:
            lines.append(f"{_key(key)} = {_value(value)}")
    return lines


def _key(key: str) -> str:
    return key if re.fullmatch(r"[\w-]+", key, re.ASCII) else _value(key)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_key(key)} = {_value(inner)}' for key, inner in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, float):
        return repr(value)  # as it was typed
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
