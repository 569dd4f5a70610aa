"""Finding the collections of a CMS from its address, by the `[collections]` table of a preset."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, urlsplit

from refetch.config.connection import without_query
from refetch.config.presets import preset_kinds, read_preset
from refetch.config.source import SourceConfig
from refetch.config.values import FieldPath
from refetch.core.fields import Model
from refetch.core.paths import getter
from refetch.probe.recognition import passes
from refetch.upstream.client import Upstream
from refetch.upstream.errors import FeedError
from refetch.upstream.pages import describe
from refetch.upstream.reply import Reply
from refetch.upstream.request import with_query

_MOST_PAGES = 500


class Lookup(Model):
    """A request whose reply gives one setting of a collection's source."""

    path: str  # under the API's root, with {name}
    value: FieldPath


class CollectionIndex(Model):
    """A preset's `[collections]` table. Its paths are under the API's root."""

    product: str
    addresses: dict[str, str]  # each pattern for a whole URL, and the API's root in terms of that pattern's groups
    path: str  # of the list of collections
    reply: FieldPath  # a test of that path's {status, headers, body}, which this CMS passes even when it refuses
    items: FieldPath  # gives a {name, type, kind} for each. The last two are optional
    total: FieldPath = ""  # if set, the list is paged by `offset`
    source: str  # the path of a collection, with {name}
    param: str = ""  # the parameter in `source` that holds the name, if there is one
    example: str  # a name
    needs: str  # the login that the list needs
    note: str  # shown once sources have been made from the list
    advice: str = "Mend that, and try again."  # shown if a collection can't be read
    others: dict[str, str] = {}  # resource types by the name of an endpoint that the list leaves out, and may exist
    lookups: dict[str, Lookup] = {}  # by the name of a preset's option

    def root_of(self, url: str) -> str | None:
        matches = ((re.fullmatch(pattern, url), root) for pattern, root in self.addresses.items())
        return next((match.expand(root) for match, root in matches if match), None)


class Collection(NamedTuple):
    """What one source of a CMS reads."""

    name: str
    url: str
    resource_type: str
    kind: str | None  # None if only its own reply can tell

    def is_read_by(self, source: SourceConfig, params: Mapping[str, str]) -> bool:
        """`params` are those that its new source would have. A source with other filters in its URL doesn't count."""
        wanted = dict(parse_qsl(urlsplit(self.url).query)) | dict(params)
        in_url = dict(parse_qsl(urlsplit(source.url).query))
        same_path = without_query(source.url).rstrip("/") == without_query(self.url).rstrip("/")
        return same_path and in_url.items() <= wanted.items() <= (in_url | dict(source.query)).items()


@dataclass
class ContentSystem:
    """A CMS that was found at an address."""

    kind: str
    index: CollectionIndex
    root: str
    collections: dict[str, Collection] = field(default_factory=dict)
    problem: str | None = None  # why `collections` may lack some

    def named(self, name: str) -> Collection:
        """The name need not be listed, since a login may read a collection that it can't list."""
        return self.collections.get(name) or Collection(name, self.url_of(self.index.source, name), name, None)

    def url_of(self, path: str, name: str) -> str:
        return self.root + path.replace("{name}", quote(name, safe=""))


@cache
def collection_indexes() -> dict[str, CollectionIndex]:
    tables = {kind: read_preset(kind).get("collections") for kind in preset_kinds()}
    return {kind: CollectionIndex.model_validate(table) for kind, table in tables.items() if table}


def candidates(given: Mapping[str, Any]) -> list[ContentSystem]:
    """The systems whose address the given URL could be. Settings that already select one feed rule a system out."""
    return [
        ContentSystem(kind, index, root)
        for kind, index in collection_indexes().items()
        if given.get("kind", kind) == kind and f"params.{index.param}" not in given
        if (root := index.root_of(given["url"]))
    ]


async def identify(systems: Iterable[ContentSystem], upstream: Upstream) -> ContentSystem | None:
    """Returns the first of `systems` that answers as itself, with its collections."""
    for system in systems:
        if (first := await _reply(upstream, system.root + system.index.path)) and passes(system.index.reply, first):
            try:
                await _list(system, first, upstream)
            except FeedError as error:
                system.problem = upstream.explain(error)
            for name, type in system.index.others.items():
                url = system.url_of("/{name}/", name)
                if (reply := await _reply(upstream, url)) and reply.response.is_success and reply.error is None:
                    system.collections[name] = Collection(name, url, type, system.kind)
            return system
    return None


async def looked_up(system: ContentSystem, collection: Collection, upstream: Upstream) -> dict[str, Any]:
    """The collection's options that differ from their defaults. One that can't be read keeps its default."""
    options, found = read_preset(system.kind).get("options", {}), {}
    for name, lookup in system.index.lookups.items():
        reply = await _reply(upstream, system.url_of(lookup.path, collection.name))
        value = getter(lookup.value)(reply.json) if reply else None
        if value not in (None, options[name]["default"]):
            found[name] = value
    return found


async def _reply(upstream: Upstream, url: str) -> Reply | None:
    try:
        return await upstream.get(upstream.resolve(url))
    except FeedError:
        return None  # such as a redirect to another host. If the upstream is down, the probe that follows says so


async def _list(system: ContentSystem, reply: Reply, upstream: Upstream) -> None:
    index, offset = system.index, 0
    for _ in range(_MOST_PAGES):
        items = getter(index.items)(reply.ok())
        if not isinstance(items, list):
            raise FeedError(f"the reply has no list of them. It {describe(reply.json)}")
        for item in items:
            if not isinstance(name := item.get("name"), str):
                raise FeedError("one of them has no name")
            url = system.url_of(index.source, name)
            system.collections[name] = Collection(name, url, item.get("type") or name, item.get("kind") or system.kind)
        offset += len(items)
        total = getter(index.total)(reply.json) if index.total else None
        if not (items and isinstance(total, int) and offset < total):
            return
        reply = await upstream.get(with_query(system.root + index.path, [("offset", str(offset))]))
    raise FeedError(f"their list has more than {_MOST_PAGES} pages")
