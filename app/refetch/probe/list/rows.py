"""Paging by id, for a list that has several rows for one resource, such as one for each locale.

A numbered page can end between two of those rows. A page that starts at an id always has all the rows of that id.
"""

from refetch.config.list import ListConfig
from refetch.core.source.changes import as_name
from refetch.probe import frameworks, guesses
from refetch.probe.list.asking import identities, records_in, try_params
from refetch.probe.sample import Sample


async def page_by_id(sample: Sample[ListConfig]) -> None:
    """The list must already be sorted by id."""
    config, field = sample.config, guesses.bare_name(sample.config.fields.id)
    ids = [as_name(value) for value in sample.values(config.fields.id)]
    has_rows = len(set(ids)) < len(ids) or "locale" in config.param_names
    is_sorted = field is not None and field in str(config.params)
    if not (ids and has_rows and is_sorted and config.numbered and (last := ids[-1])):
        return
    expected = identities(sample, sample.records)[ids.index(last) :]

    for name in frameworks.filters_from_id(field or ""):
        from_last = identities(sample, records_in(sample, await try_params(sample, {name: last})))
        after_last = identities(sample, records_in(sample, await try_params(sample, {name: last + "0"})))
        correction = {
            "paging": "cursor",
            "cursor_param": name,
            "stable_cursors": True,
            "inclusive_cursors": True,
            "fields.next_cursor": f"{config.fields.items} | [-1].{config.fields.id}",
            # The last page is the one that has only the resource that it starts with.
            "fields.has_more": f"{config.fields.items} | [0].{config.fields.id} != [-1].{config.fields.id}",
        }
        if from_last[: len(expected)] == expected and expected[0] not in after_last and sample.allows(correction):
            sample.warn("A resource can have several rows, which paging by id keeps together.", correction)
            return
