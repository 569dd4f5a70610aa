"""The `[proxies.NAME]` table that would put a caching proxy in front of sources that have just been added."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from refetch.config.file import Config
from refetch.config.proxy import (
    DEFAULT_MAX_STALENESS_SECONDS,
    LONGEST_MAX_STALENESS_SECONDS,
    Proxied,
    ProxyConfig,
    collection_path,
    origin_of,
)
from refetch.probe.toml import toml_table

_POLLS_WITHIN_MAX_STALENESS = 3


class ProxyTable(NamedTuple):
    name: str
    settings: dict[str, Any]
    upstream: str
    exists: bool  # The file has this table, and these settings are to replace it.
    needs_paths: bool  # Only the user can say which paths the sources keep right.

    @property
    def lines(self) -> list[str]:
        return toml_table(self.name, self.settings, "proxies")

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {"toml": self.lines}


def proxy_table(config: Config, name: str, added: Sequence[str]) -> ProxyTable:
    """`config` has the `added` sources, which share an origin.

    A service has one base URL for an API, so a proxy that is already in front of that origin is given them.
    """
    origin = origin_of(config.sources[added[0]].url)
    at_origin = (one for one, table in config.proxies.items() if Proxied.of(table, config.sources).origin == origin)
    if existing := next(at_origin, None):
        name, settings = existing, config.proxies[existing].model_dump(exclude_unset=True)
    else:
        name = _free_name(config, name)
        settings = {"sources": [], "token_env": _token_variable(name)}
    settings["sources"] += added

    # With less, entries would expire between polls although nothing had changed. A user's own limit is a promise.
    longest_poll = max(config.sources[source].poll_seconds for source in settings["sources"])
    if (staleness := _POLLS_WITHIN_MAX_STALENESS * longest_poll) > DEFAULT_MAX_STALENESS_SECONDS:
        settings.setdefault("max_staleness_seconds", min(math.ceil(staleness), LONGEST_MAX_STALENESS_SECONDS))

    collections = [collection_path(config.sources[source]) for source in added]
    stored = settings.get("paths", [])
    if stored:
        settings["paths"] = list(dict.fromkeys([*stored, *filter(None, collections)]))
    if not (is_valid := _is_valid(settings, config)):
        # A new table gets an empty list, which the config refuses until it is filled in.
        paths = Proxied.of(config.proxies[existing], config.sources).paths if existing else []
        settings["paths"] = [path.text for path in paths]
    return ProxyTable(name, settings, origin, existing is not None, needs_paths=None in collections or not is_valid)


def _is_valid(settings: dict[str, Any], config: Config) -> bool:
    try:
        Proxied.of(ProxyConfig.model_validate(settings), config.sources)
    except ValueError:
        return False
    return True


def _free_name(config: Config, name: str) -> str:
    """A proxy declares a subscription with its own name, so no other subscription may have that."""
    taken = {id for _, id, _ in config.declared}
    names = itertools.chain([name], (f"{name[:50]}-{number}" for number in itertools.count(2)))
    return next(one for one in names if one not in taken)


def _token_variable(name: str) -> str:
    """A variable's name has no punctuation, and can't start with a digit."""
    return re.sub(r"\W|^(?=\d)", "_", f"{name.upper()}_PROXY_TOKEN")
