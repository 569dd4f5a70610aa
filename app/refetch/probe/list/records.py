"""Finding the records in a reply, which may hold other lists too, or be one document."""

from collections.abc import Callable
from typing import Any

from refetch.config.list import ListConfig
from refetch.core.paths import getter
from refetch.probe import frameworks, guesses
from refetch.probe.list.asking import candidate_names, first_page, try_params
from refetch.probe.list.page_size import LIMIT_NAME
from refetch.probe.sample import Correction, Sample
from refetch.upstream.reply import Reply

_RECORDS = (
    r"\b(data|items|results?|records|docs|documents|content|objects|value|entries|rows|hits|list|(hydra:)?member)$"
)
_BESIDE_RECORDS = r"facet|aggregat|suggest|error|warning|link|include|column|filter|sort|primarykey|message|\bmeta\b"
_ENVELOPE = r"\b(ok|success|status|code|message|error|object|kind|meta|took|version)\b|time|request|@|link"
_PAGING = r"total|count|page|paging|pagination|limit|offset|next|cursor|more"


async def find_records(sample: Sample[ListConfig]) -> None:
    reply = await _readable_page(sample)
    page, config = reply.json, sample.config
    sample.replies = [reply]
    written = getter(config.items_path)(page)
    path = config.fields.items if reply.empty or "fields.items" in sample.fixed else await _best_path(sample, reply)
    is_chosen = config.fields.items != guesses.DEFAULT_ITEMS
    if path is None:
        _take_as_document(sample, page)
    elif getter(path)(page) != written:
        sample.show_keys_of.add("page")
        report = sample.warn if is_chosen and isinstance(written, list) else sample.error
        report(f"The records seem to be at `{path}`, where `fields.items` doesn't look.", {"fields.items": path})
    found = getter(sample.config.items_path)(page)
    sample.is_document = type(found) is dict
    sample.records = [found] if sample.is_document else sample.pages.items(reply)
    if sample.is_document and (not found or 0 in guesses.totals_in(reply, 0).values()) and "id" not in found:
        sample.doubt("The reply may be an empty collection that leaves out its list. Probe again once it has records.")


async def _readable_page(sample: Sample[ListConfig]) -> Reply:
    """An API may refuse a page size, or a parameter that it doesn't know."""

    async def answers() -> bool:
        return not (await first_page(sample)).error

    reply, config = await first_page(sample), sample.config
    if reply.refused and config.limit_param:
        sent = f"{config.limit_param}={config.page_size}"
        candidates: list[Correction] = [*guesses.PAGE_SIZES, {"limit_param": ""}]
        if correction := await sample.first_that_works(candidates, answers):
            sample.error(f"The upstream refuses `{sent}`.", correction)
            reply = await first_page(sample)
    reply.ok()
    return reply


async def _best_path(sample: Sample[ListConfig], reply: Reply) -> str | None:
    """None if the reply is a document. A list that the source's own `fields.items` finds wins any tie."""
    page, config = reply.json, sample.config
    if isinstance(page, list):
        return "@"
    written = getter(config.items_path)(page) if config.fields.items != guesses.DEFAULT_ITEMS else None
    if type(written) is dict and not guesses.names_a_next_page(reply):
        return config.fields.items
    lists = _lists_in(page, config.reads_xml)
    named_by_url = guesses.collection_name(config.endpoint)

    def has_usual_name(path: str) -> bool:
        return guesses.is_named(path.removesuffix(".*"), rf"{_RECORDS}|\b{named_by_url or 'data'}$")

    def rank(path: str) -> tuple[object, ...]:
        is_beside = guesses.is_named(path, _BESIDE_RECORDS) and not guesses.is_named(path, rf"^{named_by_url}$")
        has_ids = guesses.path_of("id", lists[path][:5]) is not None
        return is_beside, not has_usual_name(path), not has_ids, -len(lists[path])

    if isinstance(written, list):
        lists = {path: found for path, found in lists.items() if found != written}
    ranked = sorted(lists, key=rank)
    if isinstance(written, list):
        ranked, lists = [config.fields.items, *ranked], lists | {config.fields.items: written}
    if not ranked:
        return _missing_list(reply, has_usual_name)
    best = ranked[0]
    is_envelope = isinstance(written, list) or config.reads_xml or _is_envelope(reply, ranked, has_usual_name(best))
    if len(ranked) == 1 and is_envelope:
        return best
    return await _shortened_by_a_limit(sample, {path: lists[path] for path in ranked}) or (
        best if is_envelope else None
    )


def _is_envelope(reply: Reply, lists: list[str], has_usual_name: bool) -> bool:
    """A document with a list in it, such as an order with its `items`, has an id or other content of its own."""
    beside = {path: leaf for path, leaf in guesses.leaves(reply.json) if not isinstance(leaf, list)}
    if guesses.names_a_next_page(reply):
        return True
    if beside.keys() & {"id", "data.id"}:
        return False
    if lists[0].endswith("*"):  # the fields of keyed records would be taken for content beside the list
        outside = (path for path in beside if not path.startswith(lists[0].removesuffix("*")))
        beside = {path: beside[path] for path in outside}
    has_paging = any(guesses.is_named(path, _PAGING) and not isinstance(leaf, str) for path, leaf in beside.items())
    has_no_content = len(lists) == 1 and all(guesses.is_named(path, _ENVELOPE) for path in beside)
    return has_usual_name or has_paging or has_no_content


def _missing_list(reply: Reply, has_usual_name: Callable[[str], bool]) -> str | None:
    """For an empty collection, some APIs write null for the list, and HAL leaves it out."""
    leaves = dict(guesses.leaves(reply.json))
    if not all(
        path == "@" or guesses.is_named(path, f"{_ENVELOPE}|{_PAGING}") or not leaf for path, leaf in leaves.items()
    ):
        return None
    if path := next((path for path, leaf in leaves.items() if leaf is None and has_usual_name(path)), None):
        return f"{path} || `[]`"
    is_empty_hal = "_links" in (reply.json or ()) and 0 in guesses.totals_in(reply, 0).values()
    return "_embedded.*[] || `[]`" if is_empty_hal else None


def _lists_in(page: Any, is_xml: bool) -> dict[str, list[Any]]:
    """By path. An object whose keys are its records' ids counts as a list, and the lists inside those don't."""
    lists = {path: leaf for path, leaf in guesses.leaves(page) if isinstance(leaf, list)}
    for key, value in [("", page), *page.items()] if isinstance(page, dict) and not is_xml else ():
        is_keyed_by_id = isinstance(value, dict) and all(
            isinstance(record, dict) and id in map(str, record.values()) for id, record in value.items()
        )
        if value and is_keyed_by_id:
            prefix = f"{guesses.as_step(key)}." if key else ""
            lists = {path: found for path, found in lists.items() if not path.startswith(prefix)}
            lists[f"{prefix}*"] = list(value.values())
    return lists


async def _shortened_by_a_limit(sample: Sample[ListConfig], lists: dict[str, list[Any]]) -> str | None:
    """The list of records is the one whose length a page size controls."""
    lengths = {path: len(found) for path, found in lists.items() if len(found) > 1}
    own = [sample.config.limit_param] if sample.config.limit_param else []
    names = [*own, *candidate_names(sample, frameworks.names("limit"), LIMIT_NAME)]
    for name in dict.fromkeys(names) if lengths and sample.config.body is None else ():
        reply = await (try_params(sample, {}, limit=1) if name in own else try_params(sample, {name: 1}))
        for path in lengths if reply else ():
            if reply and isinstance(found := getter(path)(reply.json), list) and len(found) == 1:
                return path
    return None


def _take_as_document(sample: Sample[ListConfig], page: Any) -> None:
    if (
        not isinstance(page, dict)
        or page.get("error")
        or page.get("errors")
        or False in map(page.get, ("ok", "success"))
    ):
        sample.show_keys_of.add("page")
        sample.error("The reply has no list of records, and looks like an error. Check `url` and credentials.")
    else:
        sample.show_keys_of.add("record")
        sample.error("The reply is one document, and not a list.", {"fields.items": "@", "paging": "none"})
