"""What a stored reply depends on, as labels. An announcement drops every entry that has one of its labels."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import orjson

from refetch.config.proxy import Route
from refetch.core.paths import getter
from refetch.core.source.changes import as_name
from refetch.core.url_paths import ANY_SEGMENT, Segments


def whole_source(source: str) -> Hashable:
    """The label of every change to a source. The source's tag won't do, since only a resync names that."""
    return (source,)


def resource(source: str, id: str) -> Hashable:
    """The label of a change to the resource with this id, whatever its type."""
    return source, "id", id


def announced(source: str, ids: Iterable[str]) -> list[Hashable]:
    return [whole_source(source), *(resource(source, id) for id in ids)]


def narrowed(sources: Sequence[str], route: Route, path: Segments, body: bytes) -> set[Hashable]:
    """The labels of a reply of 200 whose path matches a route."""
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError:
        document = None
    ids = {source: _ids(getter(field)(document)) for source, field in route.depends_on.items()}
    asked_for = {part for part, wanted in zip(path, route.path.segments, strict=True) if wanted == ANY_SEGMENT}
    if not asked_for <= set[str]().union(*ids.values()):
        ids = {}  # A path such as /customers/latest may come to name a resource that this reply does not.
    return {
        label
        for source in sources
        for label in [resource(source, id) for id in ids.get(source, ())] or [whole_source(source)]
    }


def _ids(found: Any) -> set[str]:
    """Nothing, unless all that was found is ids."""
    names = [as_name(value) for value in (found if isinstance(found, list) else [found])]
    return set() if None in names else set(filter(None, names))
