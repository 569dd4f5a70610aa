"""Asking for the fields and the records that a list leaves out by default."""

from collections.abc import Sequence
from typing import Any

from refetch.config.list import ListConfig
from refetch.probe import frameworks, guesses
from refetch.probe.list.asking import read_again, records_in, try_params
from refetch.probe.sample import Sample, as_correction

_NO_SUCH_VALUE = "no-such-value"


async def ask_for_more_fields(sample: Sample[ListConfig]) -> None:
    for params in frameworks.extra_params("more_fields") if sample.can_add_params else ():
        if not sample.config.param_names.isdisjoint(params):
            continue
        reply = await try_params(sample, params)
        records = records_in(sample, reply)
        if sample.records:
            works = len(records) == len(sample.records) and _paths(records) > _paths(sample.records)
        else:
            works = reply is not None and await try_params(sample, dict.fromkeys(params, _NO_SUCH_VALUE)) is None
        if works:
            sample.warn("The list shows more fields when it is asked to.", as_correction(params))
            await read_again(sample)


async def ask_for_more_records(sample: Sample[ListConfig]) -> None:
    """A list that hides closed records, or other locales, would never show them change."""
    if not (sample.records and isinstance(sample.records[0], dict) and sample.can_add_params):
        return
    for field, values in (entry for one in frameworks.frameworks() for entry in one.more_records.items()):
        if field in sample.records[0] and field not in sample.config.param_names:
            for value in values:
                if await _turns_off_a_filter(sample, field, value):
                    message = f"The upstream lists records of every `{field}` only when it is asked to."
                    sample.warn(message, as_correction({field: value}))
                    await read_again(sample)
                    break


async def _turns_off_a_filter(sample: Sample[ListConfig], field: str, value: str) -> bool:
    """The hidden records may be on a later page, or may not exist yet.

    So it is enough that no record is lost, and that the upstream treats a made-up value differently.
    """
    records = records_in(sample, await try_params(sample, {field: value}))
    if len(records) < len(sample.records):
        return False
    made_up = records_in(sample, await try_params(sample, {field: _NO_SUCH_VALUE}))
    return len(made_up) < len(records) or _values(records, field) > _values(made_up, field)


def _values(records: Sequence[Any], field: str) -> set[str]:
    return {repr(record.get(field)) for record in records if isinstance(record, dict)}


def _paths(records: Sequence[Any]) -> set[str]:
    """The names of the records' fields, at any depth."""
    paths = {path for record in records if isinstance(record, dict) for path, _ in guesses.leaves(record)}
    return {".".join(path.split(".")[:depth]) for path in paths for depth in range(1, path.count(".") + 2)}
