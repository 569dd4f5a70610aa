"""The bodies that subscribers get."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import quote

import orjson

from refetch.core.message.tags import tag
from refetch.core.source.former_keys import KeyHistory
from refetch.core.source.state import Reason, Source
from refetch.core.subscription.spec import BatchFormat, Filter, Purge
from refetch.core.times import rfc3339

_MAX_URL_IDS = 4000  # characters of ids in one re-fetch URL; servers commonly refuse a line over 8 kB


class Row(NamedTuple):
    """A resource, as the outbox holds it."""

    first_seq: int
    type: str
    id: str
    key: str | None
    former_key: str | None
    deleted: bool
    times: str
    key_history: str | None = None  # see `KeyHistory`


@dataclass(frozen=True)
class Body:
    """A message's type and JSON bytes, with the number of resources that it names."""

    type: str
    data: bytes
    resources: int = 0

    @cached_property
    def compressed(self) -> bytes:
        """The body as the database stores it. It is compressed once for all the subscriptions that share it."""
        return zlib.compress(self.data, 1)

    @cached_property
    def tags(self) -> list[str]:
        return list(orjson.loads(self.data)["data"].get("tags", ()))


def _body(type: str, now: float, data: Mapping[str, Any], resources: int = 0) -> Body:
    return Body(type, orjson.dumps({"type": type, "timestamp": rfc3339(now), "data": data}), resources)


def invalidation(
    source: Source, rows: Sequence[Row], fresh_as_of: float | None, tags: bool, now: float, repeat: bool = False
) -> Body:
    ids_by_type: dict[str, list[str]] = {}
    for row in rows:
        ids_by_type.setdefault(row.type, []).append(row.id)
    data: dict[str, Any] = {
        "source": source.name,
        "resources": [
            {"type": type, "id": id, "key": key, "deleted": deleted, "times": orjson.Fragment(times)}
            | ({} if former_key is None else _former_fields(KeyHistory.read(former_key, history)))
            for _, type, id, key, former_key, deleted, times, history in rows
        ],
        "lists": list(dict.fromkeys(name for type in ids_by_type for name in _lists(source, type))),
        "refetch": [link for type, ids in ids_by_type.items() for link in _refetch_links(source, type, ids)],
        "fresh_as_of": rfc3339(fresh_as_of),
    }
    if tags:
        data["tags"] = list(dict.fromkeys(name for row in rows for name in _tags(source, row)))
    if repeat:
        data["repeat"] = True
    return _body("resources.invalidated", now, data, len(rows))


def resync(source: Source, reason: Reason, batch_format: BatchFormat, now: float, repeat: bool = False) -> Body:
    data: dict[str, Any] = {"source": source.name, "reason": reason}
    if repeat:
        data["repeat"] = True
    if batch_format.types and (types := source.presentation.get("resource_types")):
        data["resource_types"] = types
    if batch_format.tags:
        data["tags"] = [tag(source.name)]
    return _body("source.resync", now, data)


def without_freshness(body: Body) -> Body:
    message = orjson.loads(body.data)
    if message["data"].get("fresh_as_of") is None:
        return body
    message["data"]["fresh_as_of"] = None
    return Body(body.type, orjson.dumps(message), body.resources)


def heartbeat(source: str, fresh_as_of: float | None, now: float) -> Body:
    return _body("source.heartbeat", now, {"source": source, "fresh_as_of": rfc3339(fresh_as_of)})


def baseline_ready(source: str, generation: str, files: list[dict[str, Any]], now: float) -> Body:
    return _body("baseline.ready", now, {"source": source, "generation": generation, "files": files})


def subscription_test(subscription_id: str, now: float) -> Body:
    return _body("subscription.test", now, {"subscription": subscription_id})


def baseline_files(relay_url: str, source: str, generation: str, counts: Mapping[str, int]) -> list[dict[str, Any]]:
    base = f"{relay_url}/v1/sources/{source}/baseline/{generation}"
    return [{"resource": name, "url": f"{base}/{name}", "record_count": count} for name, count in counts.items()]


def purgeable(source: Source, rows: Sequence[Row], purge: Purge) -> int:
    """How many of these rows fit in one purge request. Always at least one."""
    taken: set[str] = set()
    length = 0
    for count, row in enumerate(rows):
        new = set(_tags(source, row)) - taken
        taken |= new
        length += sum(map(len, new))
        if not purge.fits(len(taken), length):
            return max(count, 1)
    return len(rows)


def whole_lists(source: Source, filter: Filter) -> list[str]:
    """The names of the lists for which this filter passes every change. Only for a filter that is set."""
    if filter.types is None or filter.ids is not None or filter.keys is not None:
        return []
    left_out = source.presentation["lists"].keys() - filter.types
    included = {name for type in filter.types for name in _lists(source, type)}
    return sorted(included.difference(*(_lists(source, type) for type in left_out)))


def _lists(source: Source, type: str) -> Sequence[str]:
    names: Sequence[str] = source.presentation["lists"].get(type, (type,))
    return names


def _former_fields(former: KeyHistory) -> dict[str, Any]:
    last, *earlier = former.keys
    fields = {"former_key": last, "earlier_keys": earlier, "keys_missing": bool(former.dropped)}
    return {name: value for name, value in fields.items() if value}


def _former_tags(source: Source, row: Row) -> list[str]:
    """The tags of a resource's former keys. If some were dropped, the source's tag, which every entry has, is added."""
    former = KeyHistory.read(row.former_key, row.key_history)
    return [tag(source.name, row.type, "key", key) for key in former.keys] + [tag(source.name)] * bool(former.dropped)


def _tags(source: Source, row: Row) -> list[str]:
    return [
        tag(source.name, row.type, "id", row.id),
        *(() if row.key is None else (tag(source.name, row.type, "key", row.key),)),
        *(() if row.former_key is None else _former_tags(source, row)),
        *(tag(source.name, "list", name) for name in _lists(source, row.type)),
    ]


def _refetch_links(source: Source, type: str, ids: list[str]) -> list[dict[str, Any]]:
    templates = source.presentation["refetch_url"]
    template = templates.get(type) or templates.get("*")
    if template is None:
        return []
    template = template.replace("{type}", quote(type, safe=""))
    ids_per_url = source.presentation["refetch_batch"] if "{ids}" in template else 1
    links: list[dict[str, Any]] = []
    escaped = [quote(id, safe="") for id in ids]
    ids_per_url = max(1, min(ids_per_url, _MAX_URL_IDS // max(map(len, escaped))))
    for start in range(0, len(ids), ids_per_url):
        joined = ",".join(escaped[start : start + ids_per_url])
        url = template.replace("{ids}", joined).replace("{id}", joined)
        links.append({"type": type, "ids": ids[start : start + ids_per_url], "url": url})
    return links
