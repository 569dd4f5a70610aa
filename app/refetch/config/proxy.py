"""A `[proxies.NAME]` table, and what a caching proxy takes from the settings of its sources."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from refetch.config.source import SourceConfig
from refetch.config.values import FieldPath, Variable
from refetch.core.fields import HeaderName, HttpUrl, Model, Name
from refetch.core.spelling import suggest
from refetch.core.url_paths import ANY_SEGMENT, Segments, is_under, segments

DEFAULT_MAX_STALENESS_SECONDS, LONGEST_MAX_STALENESS_SECONDS = 300, 86400
_DEFAULT_PORTS = {"http": 80, "https": 443}


class RouteConfig(Model):
    path: str
    depends_on: dict[Name, FieldPath] = Field(min_length=1)  # by source, where a reply has that source's ids


class ProxyConfig(Model):
    sources: list[Name] = Field(min_length=1, max_length=1000)
    token_env: Variable
    upstream: HttpUrl | None = None
    paths: list[str] | None = Field(None, min_length=1)
    routes: list[RouteConfig] = []
    read_posts: list[str] = []
    ignore_headers: list[HeaderName] = []
    max_staleness_seconds: float = Field(DEFAULT_MAX_STALENESS_SECONDS, ge=0.1, le=LONGEST_MAX_STALENESS_SECONDS)
    max_age_seconds: float = Field(1800, ge=0.1, le=365 * 86400)
    max_megabytes: float = Field(256, ge=1, le=1_000_000)
    timeout_seconds: float = Field(60, ge=0.01, le=3600)  # for which the upstream may be silent

    @field_validator("upstream")
    @classmethod
    def _is_an_origin(cls, url: str | None) -> str | None:
        parts = urlsplit(url or "")
        if parts.username is not None:
            raise ValueError("holds a login. The proxy has none of its own, and passes on each caller's")
        if parts.path.strip("/") or parts.query or parts.fragment:
            raise ValueError("must have no path or query, as in https://api.example.com. Callers send the whole path")
        return url


class UrlPath(NamedTuple):
    text: str  # as the config has it
    segments: Segments


class Route(NamedTuple):
    path: UrlPath
    depends_on: Mapping[str, str]


@dataclass(frozen=True)
class Proxied:
    """The API that a proxy stands in front of, and how its paths are treated."""

    origin: str
    ca_file: str | None
    paths: Sequence[UrlPath]  # replies are stored for these, and for all beneath them
    feeds: frozenset[Segments]  # but never for these
    routes: Sequence[Route]
    read_posts: Sequence[Segments]
    path_params: frozenset[str]
    login_headers: frozenset[str]  # in lower case
    takes_login_in_query: bool

    @classmethod
    def of(cls, table: ProxyConfig, all_sources: Mapping[str, SourceConfig]) -> Self:
        """Raises a ValueError that starts with the name of the setting to change."""
        for name in table.sources:
            if name not in all_sources:
                raise ValueError(f'sources: there is no source "{name}". {suggest(name, list(all_sources))}')
        sources = [all_sources[name] for name in table.sources]
        origins = sorted({origin_of(source.url) for source in sources})
        if len(origins) > 1 and not (table.upstream and table.paths):
            raise ValueError(
                f"sources: they are at {' and '.join(origins[:2])}, and a proxy talks to one origin. "
                "Give each a proxy of its own, or set `upstream` and `paths`"
            )
        origin = origin_of(table.upstream) if table.upstream else origins[0]
        at_origin = [source for source in sources if origin_of(source.url) == origin] or sources
        path_params = frozenset(source.path_param for source in at_origin if source.path_param)
        paths = _prefixes("paths", table.paths or map(_collection, sources), path_params)
        own_origins = {origin_of(source.url) for source in at_origin} | {origin}
        logs = [one for one in all_sources.values() if _is_log(one) and origin_of(one.url) in own_origins]
        feeds = (segments(_target(source.endpoint), path_params) for source in logs)
        login_headers = frozenset(name.lower() for source in at_origin for name in _login_headers(source))
        for name in table.ignore_headers:
            if name.lower() in login_headers | {"cookie"}:
                raise ValueError(f"ignore_headers: {name} holds a login, so callers would get each other's replies")
        return cls(
            origin=origin,
            ca_file=next((source.ca_file for source in at_origin if source.ca_file), None),
            paths=paths,
            feeds=frozenset(feed for feed in feeds if feed is not None),
            routes=[_route(route, table.sources, paths, path_params) for route in table.routes],
            read_posts=[path.segments for path in _patterns("read_posts", table.read_posts, path_params)],
            path_params=path_params,
            login_headers=login_headers,
            takes_login_in_query=any(source.params_env for source in at_origin),
        )


def origin_of(url: str) -> str:
    parts = urlsplit(url)
    host = parts.netloc.lower().removesuffix(f":{_DEFAULT_PORTS[parts.scheme]}")
    return f"{parts.scheme}://{host}"


def collection_path(source: SourceConfig) -> str | None:
    """The path of the records that a source follows.

    None if its `url` is an API's base, a site's root, a log of changes, or an endpoint that takes a query as its body.
    """
    is_collection = not (source.path or _is_log(source) or source.body is not None)
    has_records_beneath = source.refetch_url.get("*") == "{url}/{id}"
    path = _target(source.collection_url)
    return path if path != "/" and (is_collection or has_records_beneath) else None


def _collection(source: SourceConfig) -> str:
    if (path := collection_path(source)) is None:
        raise ValueError(
            f'paths: is required, since the `url` of the source "{source.name}" is not a collection. '
            'List the paths whose changes the sources announce, as in paths = ["/v1/customers"]'
        )
    return path


def _is_log(source: SourceConfig) -> bool:
    """Whether its feed lists changes and not records. Such a reply goes out of date with no change to announce."""
    return source.engine == "token" or bool(source.fields.event_id)


def _login_headers(source: SourceConfig) -> list[str]:
    token_header = source.oauth and source.oauth.token_header
    return ["authorization", *source.headers_env, *([token_header] if token_header else [])]


def _target(url: str) -> str:
    parts = urlsplit(url)
    return (parts.path or "/") + (f"?{parts.query}" if parts.query else "")


def _patterns(setting: str, texts: Iterable[str], path_params: frozenset[str]) -> list[UrlPath]:
    paths = []
    for text in texts:
        if not text.startswith("/"):
            raise ValueError(f'{setting}: "{text}" must start with "/", and have no host')
        query = text.partition("?")[2]
        if "#" in text or (query and ("&" in query or query.partition("=")[0] not in path_params)):
            raise ValueError(f'{setting}: "{text}" must be a path alone. It applies with any query')
        if (parts := segments(text, path_params)) is None:
            raise ValueError(f'{setting}: "{text}" has a `.` or `..` segment')
        if any(part != ANY_SEGMENT and (ANY_SEGMENT in part or part[0] in "{:") for part in parts):
            raise ValueError(f'{setting}: "{text}" has a wildcard that would match nothing. Only `*` alone is one')
        paths.append(UrlPath(text, parts))
    return paths


def _prefixes(setting: str, texts: Iterable[str], path_params: frozenset[str]) -> list[UrlPath]:
    paths = _patterns(setting, texts, path_params)
    for path in paths:
        if ANY_SEGMENT in path.segments:
            raise ValueError(f'{setting}: "{path.text}" takes no `*`. A path stands for all that is beneath it too')
    return paths


def _route(route: RouteConfig, sources: Sequence[str], paths: Sequence[UrlPath], path_params: frozenset[str]) -> Route:
    (path,) = _patterns("routes", [route.path], path_params)
    if path.segments[-1:] != (ANY_SEGMENT,):  # A list, such as /customers/*/orders, can gain ids that no reply gave.
        raise ValueError(f'routes: "{path.text}" must end in `/*`, where the id of one resource goes')
    if not any(is_under(path.segments, stored.segments) for stored in paths):
        stored = ", ".join(one.text for one in paths)
        raise ValueError(f'routes: "{path.text}" is not under the paths that are stored, which are {stored}')
    for name in route.depends_on:
        if name not in sources:
            raise ValueError(f'routes: "{name}" is not one of this proxy\'s sources. {suggest(name, list(sources))}')
    return Route(path, route.depends_on)
