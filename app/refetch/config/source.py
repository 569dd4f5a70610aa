"""A `[sources.NAME]` table, after its kind's preset has been laid under it."""

import re
from datetime import date
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from refetch.core.changes import digest
from refetch.core.fields import HeaderName, HeaderValue, HttpUrl, Model, Name, ResourceType, check_http_url
from refetch.core.paths import getter
from refetch.core.times import TimeFormat, parse_time


def _compiles(path: str) -> str:
    getter(path)
    return path


def _is_variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("must be the name of an environment variable, such as ERP_KEY, and not its value")
    return name


FieldPath = Annotated[str, AfterValidator(_compiles)]
Variable = Annotated[str, AfterValidator(_is_variable)]
Reply = Annotated[str, Field(pattern=r"^[45]\d\d( \S+)?$")]  # a status, and perhaps an error code


class Fields(Model):
    """Where things are. The first group is read from a page, the second from each of its records."""

    items: FieldPath
    next_cursor: FieldPath = ""
    next_url: FieldPath = ""
    has_more: FieldPath = ""
    checkpoint: FieldPath = ""
    error_code: FieldPath = "error.code || code"

    id: FieldPath
    type: FieldPath = ""
    key: FieldPath = ""
    deleted: FieldPath = ""
    updated_at: FieldPath = ""
    event_id: FieldPath = ""
    times: FieldPath = ""


class Also(Model):
    """Another resource that a record announces, if the record names it."""

    type: ResourceType
    id: FieldPath
    key: FieldPath = ""


class Errors(Model):
    """The replies that mean a token is no longer good."""

    cursor_expired: list[Reply] = []
    checkpoint_expired: list[Reply] = []
    checkpoint_invalid: list[Reply] = []


class ResetCheck(Model):
    """Where to find the feed's head, for upstreams that accept a checkpoint from before they were reset."""

    url: str
    head: FieldPath


class ParamRule(Model):
    pattern: str = ".+"
    means: str = "text"
    needs: str | None = None
    excludes: str | None = None


class OAuth(Model):
    token_url: HttpUrl
    client_id_env: Variable
    client_secret_env: Variable
    credentials_in: Literal["header", "body"] = "header"
    scope: str | None = None
    params: dict[str, str] = {}


class Webhook(Model):
    signature_header: HeaderName | None = None  # an HMAC of the body; otherwise Standard Webhooks
    event: FieldPath = "type"
    id: FieldPath = "data.id"
    events: list[str] = ["*"]
    deleted_events: list[str] = ["*deleted"]


class ExportFile(Model):
    type: ResourceType
    id: FieldPath
    key: FieldPath = ""
    deletes: bool = True  # whether leaving the file means that the resource is gone
    filters: dict[str, Literal["type", "id", "key"]] = {}  # which of the stream's `params` narrow what


class Export(Model):
    path: str
    schema_version: int
    files: dict[Name, ExportFile]


class Baseline(Model):
    every_seconds: float = Field(0, ge=0)
    keep_rows: bool = False
    ignore_prefixes: list[str] = []
    export: Export | None = None


class SourceConfig(Model):
    name: Name
    kind: str
    engine: Literal["token", "timestamp"]
    url: HttpUrl
    path: str = ""
    params: dict[str, Any] = {}
    param_rules: dict[str, ParamRule] | None = None
    poll_seconds: float = Field(5, ge=0.01, le=86400)
    resource_type: ResourceType
    start: str = "now"

    headers: dict[HeaderName, HeaderValue] = {}
    headers_env: dict[HeaderName, Variable] = {}
    params_env: dict[str, Variable] = {}
    bearer_token_env: Variable | None = None
    basic_auth_env: Variable | None = None
    oauth: OAuth | None = None
    ca_file: str | None = None

    fields: Fields
    also: list[Also] = []
    errors: Errors = Errors()
    paging: Literal["cursor", "url", "link", "header", "page", "offset"] = "cursor"
    page_size: int = Field(100, ge=1, le=100_000)
    limit_param: str = "limit"
    cursor_param: str = "cursor"
    next_header: HeaderName = "Next-Page"
    page_param: str = "page"
    first_page: int = Field(1, ge=0)
    offset_param: str = "offset"

    checkpoint_param: str = "checkpoint"
    start_tokens: dict[str, str] = {}  # what to send for each value of `start`
    ends_at: Literal["checkpoint", "empty_page", "short_page"] = "checkpoint"
    reset_check: ResetCheck | None = None

    since_param: str = "updatedSince"
    since_template: str = "{time}"
    time_format: TimeFormat = "rfc3339"
    time_precision: int = Field(3, ge=0, le=9)
    overlap_seconds: float = Field(300, ge=0, le=30 * 86400)

    refetch_url: dict[str, str] = {}
    refetch_batch: int = Field(25, ge=1, le=1000)
    lists: dict[ResourceType, Annotated[list[ResourceType], Field(max_length=16)]] = {}
    webhook_secret_env: Variable | None = None
    webhook: Webhook = Webhook()
    baseline: Baseline = Baseline()

    @field_validator("url")
    @classmethod
    def _holds_no_login(cls, url: str) -> str:
        if urlsplit(url).username is not None:
            raise ValueError("holds a login. Put user:password in a variable, and name it in `basic_auth_env`")
        return url

    @field_validator("params")
    @classmethod
    def _are_plain(cls, params: dict[str, Any]) -> dict[str, Any]:
        for name, value in params.items():
            if not all(isinstance(item, str | int | float) for item in _as_list(value)):
                raise ValueError(f"`{name}` must be text, a number, true, false or a list of these")
        return params

    @field_validator("start", mode="before")
    @classmethod
    def _is_a_start(cls, start: object) -> str:
        text = start.isoformat() if isinstance(start, date) else str(start)
        if text not in ("now", "beginning") and parse_time(text) is None:
            raise ValueError('must be "now", "beginning" or a time such as "2026-01-31T00:00:00Z"')
        return text

    @field_validator("since_template")
    @classmethod
    def _holds_time(cls, template: str) -> str:
        if "{time}" not in template:
            raise ValueError('must hold {time}, as in ">={time}"')
        return template

    @field_validator("refetch_url", mode="before")
    @classmethod
    def _by_type(cls, templates: object) -> object:
        return {"*": templates} if isinstance(templates, str) else templates

    @field_validator("refetch_url")
    @classmethod
    def _hold_ids(cls, templates: dict[str, str]) -> dict[str, str]:
        for template in templates.values():
            check_http_url(template.replace("{url}", "https://example.com"))
            if "{id}" not in template and "{ids}" not in template:
                raise ValueError("must hold {id}, or {ids} for a batch")
        return templates

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if sum(login is not None for login in (self.bearer_token_env, self.basic_auth_env, self.oauth)) > 1:
            raise ValueError("keep only one of `bearer_token_env`, `basic_auth_env` and `oauth`")
        if self.paging == "url" and not self.fields.next_url:
            raise ValueError('paging = "url" needs `fields.next_url`, the path of the next page\'s URL')
        if self.engine == "token":
            if self.paging in ("page", "offset"):
                raise ValueError(f'paging = "{self.paging}" only works with a feed that is read by time')
            if self.start != "now" and self.start not in self.start_tokens:
                raise ValueError(f'this feed can\'t start at "{self.start}"; remove `start`')
            if self.baseline.every_seconds and self.baseline.export is None:
                raise ValueError(f"kind {self.kind} has no export to take a baseline from; remove `baseline`")
        if self.param_rules is not None:
            _check_params(self.params, self.param_rules)
        return self

    @property
    def base_url(self) -> str:
        """`url` without its query, and without `path` if it was written out."""
        bare = urlsplit(self.url)._replace(query="", fragment="").geturl()
        return bare.rstrip("/").removesuffix(self.path)

    @property
    def endpoint(self) -> str:
        parts = urlsplit(self.url)._replace(fragment="")
        if not self.path:
            return parts.geturl()  # as written: some servers need a trailing slash, and others redirect it
        return urlsplit(self.base_url + self.path)._replace(query=parts.query).geturl()

    @property
    def query(self) -> list[tuple[str, str]]:
        """`params` as sent. A list is comma-separated."""
        return [
            (
                name,
                ",".join(str(item).lower() if type(item) is bool else str(item) for item in _as_list(value)),
            )
            for name, value in self.params.items()
        ]

    @property
    def identity(self) -> str:
        """Stored, so what goes into it may only grow by settings that are left out when unset."""
        params = sorted((name, sorted(value.split(","))) for name, value in self.query)
        naming = [self.fields.id, self.fields.type or self.resource_type, [[a.type, a.id] for a in self.also]]
        return digest([self.kind, self.base_url, self.path, urlsplit(self.url).query, params, naming])

    @property
    def presentation(self) -> dict[str, Any]:
        templates = {type: text.replace("{url}", self.base_url) for type, text in self.refetch_url.items()}
        return {"refetch_url": templates, "refetch_batch": self.refetch_batch, "lists": self.lists}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _check_params(params: dict[str, Any], rules: dict[str, ParamRule]) -> None:
    for name, value in params.items():
        rule = rules.get(name)
        if rule is None:
            raise ValueError(f"params.{name}: this feed has no such filter. It has {', '.join(rules)}")
        if not all(isinstance(item, str) and re.fullmatch(rule.pattern, item) for item in _as_list(value)):
            raise ValueError(f"params.{name}: must be {rule.means}, in quotes")
        if rule.needs is not None and rule.needs not in params:
            raise ValueError(f"params.{name}: needs params.{rule.needs} as well")
        if rule.excludes in params:
            raise ValueError(f"params.{name}: can't be combined with params.{rule.excludes}; keep one")
