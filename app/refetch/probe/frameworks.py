"""The candidates in `frameworks.toml`. Nothing here is trusted until a check on real replies has accepted it."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import Any, Literal, NamedTuple

from refetch.core.fields import Model

NO_SUCH_FIELD = "no_such_field"  # what shows that a sort is not obeyed whatever it names

Params = dict[str, str]
NameList = Literal["limit", "page", "offset", "cursor", "after_id", "deleted_records"]


class Framework(Model):
    """One table of the file. In it, `{field}` stands for the name of a record's field."""

    # The names of parameters.
    limit: list[str] = []
    page: list[str] = []
    offset: list[str] = []
    cursor: list[str] = []
    after_id: list[str] = []  # takes the id of the previous page's last record
    from_id: list[str] = []  # takes an id, and leaves out the records that sort before it
    deleted_records: list[str] = []  # shows them when it is true

    since: list[dict[str, str]] = []  # a timestamp source's settings, by dotted name
    sort: list[dict[str, str | tuple[str, str]]] = []  # parameters. A pair is for ascending, and for descending
    total: list[Params] = []  # ask for the number of records
    more_fields: list[Params] = []  # ask for fields that a list leaves out
    more_records: dict[str, list[str]] = {}  # by field, the values that turn off a default filter on it
    stable_id: list[str] = []  # in records that have all these fields, the first one outlasts `id`


class Sort(NamedTuple):
    """One way to ask for an order."""

    form: dict[str, str | tuple[str, str]]

    def params(self, *fields: str, descending: bool = False) -> Params:
        texts = {name: text if isinstance(text, str) else text[descending] for name, text in self.form.items()}
        return {
            _naming(name, fields[0]): ",".join(dict.fromkeys(_naming(text, field) for field in fields))
            for name, text in texts.items()
        }

    @property
    def takes_several_fields(self) -> bool:
        return [text[0] for text in self.form.values()] in (["{field}"], ["{field}:asc"])


@cache
def frameworks() -> list[Framework]:
    tables = tomllib.loads((files("refetch.probe") / "frameworks.toml").read_text(encoding="utf-8"))
    return [Framework.model_validate(table) for table in tables.values()]


def names(purpose: NameList) -> list[str]:
    return _all(purpose)


def is_only_for_paging(name: str) -> bool:
    """Not so `size` or `start`, which may be filters."""
    is_known = name in (*names("limit"), *names("page"), *names("offset"))
    return is_known and re.search("(?i)page|limit|offset|skip|top|results", name) is not None


def extra_params(purpose: Literal["total", "more_fields"]) -> list[Params]:
    return _all(purpose)


def sorts() -> list[Sort]:
    return list(map(Sort, _all("sort")))


def filters_from_id(field: str) -> list[str]:
    return [_naming(name, field) for name in _all("from_id")]


def time_filters(field: str | None) -> list[dict[str, str]]:
    """With no `field`, only the filters that don't name one."""
    usable = (settings for settings in _all("since") if field or "{field}" not in str(settings))
    return [{key: _naming(value, field or "") for key, value in settings.items()} for settings in usable]


def _all(key: str) -> list[Any]:
    entries = [entry for framework in frameworks() for entry in getattr(framework, key)]
    return [entry for place, entry in enumerate(entries) if entry not in entries[:place]]


def _naming(text: str, field: str) -> str:
    return text.replace("{field}", field)
