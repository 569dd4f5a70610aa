"""Presets: the default settings of each `kind` of source, which a source's own settings override."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qsl

from refetch.config.connection import LOGIN_SETTINGS
from refetch.config.webhook import PROOFS, SIGNATURE_DETAILS
from refetch.core.errors import SetupError
from refetch.core.paths import getter, is_true

_PRESETS = files("refetch.config") / "kinds"
_OPTION = re.compile(r"\$\{(\w+)\}")
_Value = str | list[str]
_Options = Mapping[str, _Value]


@cache
def preset_kinds() -> list[str]:
    names = (file.name.removesuffix(".toml") for file in _PRESETS.iterdir())
    return sorted(name for name in names if not name.startswith("_"))


def read_preset(name: str) -> dict[str, Any]:
    preset = tomllib.loads((_PRESETS / f"{name}.toml").read_text(encoding="utf-8"))
    base = read_preset(preset.pop("extends")) if "extends" in preset else {}
    base.pop("recognise", None)  # or two kinds would claim one URL
    return _merge(base, preset)


def over_preset(table: Mapping[str, Any], place: str) -> dict[str, Any]:
    preset = read_preset(table["kind"])
    for table_for_probes in ("recognise", "siblings", "collections"):
        preset.pop(table_for_probes, None)
    with_login, options = preset.pop("with_login", {}), preset.pop("options", {})
    if any(table.get(setting) for setting in LOGIN_SETTINGS):
        preset = _merge(preset, with_login)
    _drop_unused_auth(preset, table)
    request = _request_of(table)
    for refusal in preset.pop("refusals", ()):
        if is_true(getter(refusal["when"])(request)):
            raise SetupError(f"{place}: {refusal['reason']}")
    values: dict[str, _Value] = {}
    for name, option in options.items():
        values[name] = _option(name, option, table, request | values, place)
    own = {key: value for key, value in table.items() if key not in options}
    return _merge(_with_options(preset, values), own)


def _request_of(table: Mapping[str, Any]) -> dict[str, Any]:
    """What a preset's `refusals` and derived options can test: the `url` up to its query, and the source's own `query`.

    A refusal is for a request that the upstream would answer, but in a way that hides changes.
    """
    url, _, query = str(table.get("url", "")).partition("#")[0].partition("?")
    params = dict(parse_qsl(query))
    for setting in "default_params", "params":
        params |= table[setting] if isinstance(table.get(setting), dict) else {}
    return {"url": url, "query": params}


def _drop_unused_auth(preset: dict[str, Any], table: Mapping[str, Any]) -> None:
    """Drops the preset's settings for any way of logging in or verifying webhooks that the source doesn't use."""
    oauth, webhook = table.get("oauth"), table.get("webhook")
    if not isinstance(oauth, dict):
        preset.pop("oauth", None)
    elif "refresh_token_env" in oauth:  # a refresh token keeps its original scope, and servers refuse another
        preset.get("oauth", {}).pop("scope", None)
    if isinstance(webhook, dict) and any(name in webhook and name not in preset.get("webhook", ()) for name in PROOFS):
        for name in (*PROOFS, *SIGNATURE_DETAILS):
            preset.get("webhook", {}).pop(name, None)


def _option(
    name: str, option: Mapping[str, Any], table: Mapping[str, Any], known: Mapping[str, Any], place: str
) -> _Value:
    """Returns the value of an option, which is a setting that only this kind has.

    Its `pattern` stops a value from breaking out of the query that it is put in. `derived` computes the value from
    earlier options and the request. If an option has both, a source may override the derived value.
    """
    if "derived" in option and not ("pattern" in option and name in table):
        return str(getter(option["derived"])(known))
    value = table.get(name, option.get("default"))
    if value is None:
        raise SetupError(f"{place}.{name}: is required by kind {table['kind']}. Set it to {option['means']}")

    def fits(text: object) -> bool:
        return isinstance(text, str) and re.fullmatch(option["pattern"], text) is not None

    if option.get("list"):
        if not (isinstance(value, list) and all(map(fits, value))):
            raise SetupError(f"{place}.{name}: must be {option['means']}")
        return value
    if not fits(value):
        raise SetupError(f"{place}.{name}: must be {option['means']}, in quotes")
    return str(value)


def _with_options(value: Any, options: _Options) -> Any:
    """A preset writes `${name}` where an option goes. A key whose whole value is an empty option is left out.

    An option that is a list is written as one item of a list, and its own items take that place.
    """
    if isinstance(value, dict):
        filled = {key: _with_options(inner, options) for key, inner in value.items()}
        return {key: inner for key, inner in filled.items() if inner != "" or value[key] == ""}
    if isinstance(value, list):
        return [item for inner in value for item in _as_items(inner, options)]
    return _OPTION.sub(lambda found: str(options[found[1]]), value) if isinstance(value, str) else value


def _as_items(value: Any, options: _Options) -> list[Any]:
    found = _OPTION.fullmatch(value) if isinstance(value, str) else None
    option = options[found[1]] if found else None
    return option if isinstance(option, list) else [_with_options(value, options)]


def _merge(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for key, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merge(merged[key], value) if both_tables else value
    return merged
