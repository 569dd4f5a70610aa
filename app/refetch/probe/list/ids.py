"""Finding the id that people fetch a record by."""

import re
from itertools import combinations
from typing import Any

from refetch.config.list import ListConfig
from refetch.core.paths import getter
from refetch.core.source.changes import as_name
from refetch.probe import frameworks, guesses
from refetch.probe.list import own_url
from refetch.probe.sample import Sample

_MOST_TRIED = 6
_ANY_USUAL_ID = "documentId || id || _id || uuid || pk || key || slug || url"
_LAST_SEGMENT = "([^/?]+)/?(?:[?]|$)"
# Patterns for an id's path, best first. A link to the record itself comes before a name, which an edit can change.
_ID_NAMES = (
    *(r"^(id|@id|@|\[0\])$", r"^(uuid|guid|uid|pk)$", r"^sys\.id$|^metadata\.uid$"),
    r"^extract\(",
    *(r"^\w*id$", r"^\w*(key|sku|slug|code|number|handle)$", r"\bid$", r"name$"),
)


async def find_id(sample: Sample[ListConfig], tune: bool) -> None:
    config, records = sample.config, sample.records
    if not records:
        usual = {"fields.id": _ANY_USUAL_ID} if tune and "fields.id" not in sample.fixed else {}
        if usual:
            sample.warn("There is no record to find the id in.", usual)
        return
    written = config.fields.id
    is_usable = any(as_name(value) for value in sample.values(written))
    if is_usable and config.refetch_url and _stable_id(records[0]) in (None, written):
        return
    candidates = [written] if "fields.id" in sample.fixed else _candidates(records, written, config.endpoint)
    path, template = await _fetchable(sample, candidates) or (None, None)
    if path is None:
        stable = None if "fields.id" in sample.fixed else _stable_id(records[0])
        path = stable or (written if is_usable else _unique(records, candidates))
    if path is None:
        sample.show_keys_of.add("record")
        sample.error("No field tells the records apart. Set `fields.id` to the path of one that does.")
    elif path != written and not is_usable:
        sample.show_keys_of.add("record")
        sample.error(f"`fields.id` finds nothing usable. It seems to be at `{path}`.", {"fields.id": path})
    elif path != written:
        sample.warn(f"Records are fetched by `{path}`, and not by `{written}`.", {"fields.id": path})
    sample.own_url = template
    if template and tune and not config.refetch_url:
        sample.warn("Each record has a URL of its own.", {"refetch_url": template})


def _stable_id(record: Any) -> str | None:
    known = (framework.stable_id for framework in frameworks.frameworks() if framework.stable_id)
    return next((keys[0] for keys in known if isinstance(record, dict) and record.keys() >= set(keys)), None)


def _names(records: list[Any], path: str) -> list[str | None]:
    return [as_name(value) for value in map(getter(path), records)]


def _tells_apart(records: list[Any], path: str) -> bool:
    names = _names(records, path)
    return None not in names and len(set(names)) == len(names)


def _rank(path: str) -> int:
    return next((rank for rank, name in enumerate(_ID_NAMES) if guesses.is_named(path, name)), len(_ID_NAMES))


def _is_named_after(path: str, url: str) -> bool:
    """As `product_id` is after `/products`. In a few records, a `category_id` can be unique too, by chance."""
    singular = re.sub(r"(ies|es|s)$", "", guesses.collection_name(url))
    return bool(singular) and guesses.is_named(path, rf"^{singular}(y|e|ie)?(id|uuid|key)$")


def _candidates(records: list[Any], written: str, url: str) -> list[str]:
    """The paths that could be the id, the likeliest first."""
    first = records[0]
    leaves = (
        {f"[{n}]": value for n, value in enumerate(first)} if isinstance(first, list) else dict(guesses.leaves(first))
    )
    paths = [path for path, leaf in leaves.items() if not (isinstance(leaf, str) and guesses.is_written_time(leaf))]
    ends = [f"extract({path}, '{_LAST_SEGMENT}')" for path in own_url.self_links(first)]
    unique = [path for path in [*paths, *ends] if _tells_apart(records, path)]
    unique.sort(key=lambda path: (_rank(path), not _is_named_after(path, url)))
    known = [path for path in (_stable_id(first), written) if path and None not in _names(records, path)]
    return list(dict.fromkeys([*known, *unique]))


async def _fetchable(sample: Sample[ListConfig], candidates: list[str]) -> tuple[str, str] | None:
    """The first candidate that leads to the record's own URL, and the template of that URL."""
    for path in candidates[:_MOST_TRIED] if sample.config.method == "GET" else ():
        if template := await own_url.find_template(sample, path):
            return path, template
    return None


def _unique(records: list[Any], candidates: list[str]) -> str | None:
    """For records that can't be fetched. Rows of a join table are told apart by two ids together."""
    if candidates and _rank(candidates[0]) < len(_ID_NAMES):
        whole_link = re.fullmatch(r"extract\((.+), '.*'\)", candidates[0])
        return whole_link[1] if whole_link else candidates[0]
    parts = [path for path, _ in guesses.leaves(records[0]) if _rank(path) < len(_ID_NAMES)][:_MOST_TRIED]
    pairs = [f"join(':', [to_string({one}), to_string({other})])" for one, other in combinations(parts, 2)]
    return next((path for path in [*pairs, *candidates] if _tells_apart(records, path)), None)
