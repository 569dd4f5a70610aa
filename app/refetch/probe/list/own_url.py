"""A record's own URL: finding it, and comparing the record there with the listed one."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlsplit

from refetch.config.connection import without_query
from refetch.config.source import SourceConfig
from refetch.core.paths import getter
from refetch.core.source.changes import as_name
from refetch.feeds.volatile import differing, without
from refetch.probe import by_time, guesses
from refetch.probe.sample import Sample
from refetch.upstream.errors import FeedError, ThrottledError

_SELF_LINK = r"^(@id|url|uri|href|link|resourceuri)$|\bself(link|\.href)?$|\b(detail|api)url$"
_NOT_CONTENT = r"^(meta|links?|href|url|self|permissions)\b"
_NO_SUCH_ID = "no-such-id"
_FIELDS_NAMED = 8
_TYPES_COMPARED = 5


def self_links(record: Any) -> list[str]:
    """The paths of links that may lead to the record itself."""
    leaves = guesses.leaves(record)
    return [
        path for path, leaf in leaves if isinstance(leaf, str) and "/" in leaf and guesses.is_named(path, _SELF_LINK)
    ]


async def find_template(sample: Sample[SourceConfig], id_path: str) -> str | None:
    """A `refetch_url` that gives the sample's first and last records, with this path as their id."""
    first, last = sample.records[0], sample.records[-1]
    for template in dict.fromkeys(_templates(sample, first, id_path)):
        if not (await _fetch(sample, template, first, id_path) and await _fetch(sample, template, last, id_path)):
            continue
        # Some servers answer any path with the list, and a list of one looks like that record.
        if not await _fetch(sample, template.replace("{id}", _NO_SUCH_ID), first, id_path):
            return template
    return None


async def compare_with_own_url(sample: Sample[SourceConfig]) -> None:
    config = sample.config
    template = config.refetch_url.get(config.resource_type) or config.refetch_url.get("*") or sample.own_url
    if sample.is_document or not sample.records or "{ids}" in (template or ""):
        return
    pairs = []
    for listed in _one_of_each_type(sample.records):
        if template and (own := await _fetch(sample, template, listed, config.fields.id)):
            pairs.append((listed, without(own, getattr(config, "ignore", ()))))
    if not pairs:
        sample.notes.append(
            "No record could be read at a URL of its own, so it is unchecked whether the list leaves out fields, "
            f"and whether people fetch records by `{config.fields.id}`."
        )
        return
    sample.passed.append(f"A record can be fetched by its `{config.fields.id}`.")
    lacking = list(dict.fromkeys(path for listed, own in pairs for path in _lacking(listed, own)))
    if not lacking:
        sample.passed.append("The list shows every field that a record has at its own URL.")
        return
    more = f" and {len(lacking) - _FIELDS_NAMED} more" * (len(lacking) > _FIELDS_NAMED)
    found = f"The list leaves out {', '.join(f'`{path}`' for path in lacking[:_FIELDS_NAMED])}{more}"
    advice = "If the API can list them, ask for that in `params`."
    if path := by_time.time_field(sample.records):
        sample.notes.append(f"{found}, so an edit there is only announced if it moves `{path}`. {advice}")
    elif any(not guesses.is_named(path, _NOT_CONTENT) for path in lacking):
        sample.doubt(
            f"{found}, and has no time of the last change, so an edit there is missed. {advice}{_types(sample)}"
        )
    else:
        sample.notes.append(f"{found}, so an edit there alone is not announced. {advice}")


def _one_of_each_type(records: list[Any]) -> list[Any]:
    """Records of different types have different fields."""
    type_of = getter(guesses.path_of("type", records[:1]) or "")
    return list({repr(type_of(record)): record for record in reversed(records)}.values())[:_TYPES_COMPARED]


def _types(sample: Sample[SourceConfig]) -> str:
    path = guesses.path_of("type", sample.records[:1]) or ""
    types = sorted({name for name in map(as_name, sample.values(path)) if name})
    if len(types) < 2:
        return ""
    return (
        " Some APIs list them only when asked for one type. Then add a source for each, "
        f"as with --set params.{guesses.last_key(path)}={types[0]}"
    )


def _lacking(listed: Any, own: Any) -> list[str]:
    """The outermost paths that only the record at its own URL has."""
    if not isinstance(own, dict):
        return []
    known = listed if isinstance(listed, dict) else {}
    inner = [
        f"{key}.{path}" for key in own if isinstance(known.get(key), dict) for path in _lacking(known[key], own[key])
    ]
    return [*(key for key in own if key not in known), *inner]


def _templates(sample: Sample[SourceConfig], record: Any, id_path: str) -> Iterator[str]:
    if (id := as_name(getter(id_path)(record))) is None or "/" in id:
        return
    endpoint = without_query(sample.config.endpoint)
    if endpoint.endswith(".json"):
        yield endpoint.removesuffix(".json") + "/{id}.json"
    elif not sample.config.path:
        yield "{url}/{id}/" if endpoint.endswith("/") else "{url}/{id}"
    for link in map(str, (getter(path)(record) for path in self_links(record))):
        try:  # behind a proxy, a link may name another host. Only its path is used
            url = sample.upstream.resolve(urlsplit(link).path)
        except (FeedError, ValueError):
            continue
        if found := re.fullmatch(rf"(.*/){re.escape(quote(id, safe=''))}(/|\.json)?", url):
            yield f"{found[1]}{{id}}{found[2] or ''}".replace(sample.config.base_url + "/", "{url}/")


async def _fetch(sample: Sample[SourceConfig], template: str, listed: Any, id_path: str) -> dict[str, Any] | None:
    """The record at its own URL. None if that gives an error, another record, or the list again."""
    id = as_name(getter(id_path)(listed)) or ""
    url = template.replace("{url}", sample.config.base_url).replace("{id}", quote(id, safe=""))
    try:
        page = (await sample.upstream.get(sample.upstream.resolve(url))).ok()
    except ThrottledError:
        raise
    except FeedError:
        return None

    def is_that_record(found: dict[str, Any]) -> bool:
        if not isinstance(listed, dict):
            return id in map(as_name, found.values())
        shared = listed.keys() & found.keys()
        differ, same = differing(*({key: one[key] for key in shared} for one in (listed, found)))
        own_id = as_name(getter(id_path)(found))
        return own_id == id if own_id is not None else len(same) > len(differ)

    # Some APIs give a record as a row of values, with no names.
    if isinstance(listed, dict) and any(leaf == [list(listed.values())] for _, leaf in guesses.leaves(page)):
        return listed
    return next(filter(is_that_record, _objects_in(page)), None)


def _objects_in(value: Any, depth: int = 0) -> Iterator[dict[str, Any]]:
    """The reply's objects, outermost first, since the record may be inside an envelope or a list of one."""
    if isinstance(value, list) and len(value) == 1:
        yield from _objects_in(value[0], depth)
    elif isinstance(value, dict) and depth < 3:
        yield value
        for inner in value.values():
            yield from _objects_in(inner, depth + 1)
