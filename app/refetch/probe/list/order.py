"""Asking for the records in order of id, so that none moves between pages while they are read."""

import re
from collections.abc import Callable
from typing import Any

from refetch.config.list import ListConfig
from refetch.core.paths import getter
from refetch.probe import frameworks, guesses
from refetch.probe.frameworks import NO_SUCH_FIELD, Sort
from refetch.probe.list.asking import read_again, records_in, try_params
from refetch.probe.sample import Sample, as_correction

# Databases differ in how they compare text.
_COLLATIONS: tuple[Callable[[Any], Any], ...] = (
    lambda id: int(id) if re.fullmatch(r"-?[0-9]{1,30}", str(id)) else 0,
    str,
    lambda id: str(id).casefold(),
    lambda id: re.sub(r"[\W_]", "", str(id).casefold()),
)


async def find_sort(sample: Sample[ListConfig]) -> None:
    """Records often look sorted anyway, so a guess counts only if it can also reverse their order.

    With too few records for that, the upstream must take the id as the field, and refuse a made-up one.
    """
    config = sample.config
    field = guesses.bare_name(config.fields.id) or "id"
    sorts = frameworks.sorts()
    is_given = any(not config.param_names.isdisjoint(sort.params(field)) for sort in sorts)
    if is_given or not sample.can_add_params:
        return
    can_show_an_order = len(set(map(repr, sample.values(config.fields.id)))) > 1

    async def ids_by(sort: Sort, by: list[str], descending: bool) -> list[Any]:
        reply = await try_params(sample, sort.params(*by, descending=descending))
        return list(map(getter(config.fields.id), records_in(sample, reply)))

    async def is_understood(sort: Sort, *by: str) -> bool:
        for descending in True, False:
            reply = await try_params(sample, sort.params(*by, descending=descending))
            if reply is None or len(records_in(sample, reply)) != len(sample.records):
                return False
        return await try_params(sample, sort.params(NO_SUCH_FIELD)) is None

    async def works(sort: Sort, *by: str) -> bool:
        if not can_show_an_order:
            return await is_understood(sort, *by)
        # A few records in no fixed order can look sorted by chance, so they are asked for several times.
        for descending in (True, False) * (1 if len(sample.records) > 5 else 6):
            ids = await ids_by(sort, list(by), descending)
            if len(ids) < len(sample.records) or not _is_ascending(ids[::-1] if descending else ids):
                return False
        return True

    for sort in sorts:
        if await works(sort, field):
            # The rows of one resource, such as its locales, need a fixed order too.
            has_rows = field != "id" and None not in sample.values("id") and sort.takes_several_fields
            by = [field, "id"] if has_rows and await works(sort, field, "id") else [field]
            sample.warn(f"The upstream sorts by `{field}` when asked.", as_correction(sort.params(*by)))
            await read_again(sample)
            return


def _is_ascending(ids: list[Any]) -> bool:
    orders = ([key(id) for id in ids] for key in _COLLATIONS)
    return any(keys == sorted(keys) and keys[0] != keys[-1] for keys in orders)
