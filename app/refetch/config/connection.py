"""Where a source's requests go, and what is sent with each."""

import re
from typing import Any, Literal, Self
from urllib.parse import parse_qsl, urlsplit

from pydantic import Field, ValidationInfo, field_validator, model_validator

from refetch.config.login import OAuth
from refetch.config.numbers import as_json, as_text
from refetch.config.values import HeaderText, Text, Variable
from refetch.core.fields import HeaderName, HttpUrl, Model
from refetch.core.placeholders import used_in

_AUTHORIZATIONS = ("bearer_token_env", "bearer_token_file", "basic_auth_env", "oauth")
LOGIN_SETTINGS = (*_AUTHORIZATIONS, "headers_env", "params_env", "body_env")


class ParamRule(Model):
    """A preset's rule for the values that one of a source's `params` may have."""

    pattern: str = ".+"
    means: str = "text"
    single: bool = False  # a list of values is refused
    needs: str | None = None
    excludes: str | None = None


class Call(Model):
    """A request's method, parameters and body, with placeholders where the position goes."""

    method: Literal["GET", "POST"] = "GET"
    params: dict[str, Any] = {}
    body: dict[str, Any] | None = None

    @field_validator("params")
    @classmethod
    def _are_plain(cls, params: dict[str, Any]) -> dict[str, Any]:
        for name, value in params.items():
            if not all(isinstance(item, str | int | float) for item in _as_list(value)):
                raise ValueError(f"`{name}` must be text, a number, true, false or a list of these")
        return params

    @field_validator("body")
    @classmethod
    def _is_json(cls, body: dict[str, Any] | None) -> dict[str, Any] | None:
        try:
            as_json(body)
        except (TypeError, ValueError):
            raise ValueError("must be JSON, which has no dates, inf or nan. Put such a value in quotes") from None
        return body

    @model_validator(mode="after")
    def _has_a_method_for_its_body(self) -> Self:
        if self.body is not None and self.method != "POST":
            raise ValueError('a `body` needs `method = "POST"`')
        return self

    @property
    def placeholders(self) -> frozenset[str]:
        return frozenset([*used_in(dict(self.query), "params"), *used_in(self.body, "body")])

    @property
    def query(self) -> list[tuple[str, str]]:
        """`params` as sent. A list is comma-separated."""
        return [(name, ",".join(str(as_text(item)) for item in _as_list(value))) for name, value in self.params.items()]


class ConnectionConfig(Call):
    url: HttpUrl
    path: str = ""
    path_param: str = ""  # a parameter of `url` that holds the path, where a server can't route by path
    rewrite_links: dict[HttpUrl, HttpUrl] = {}  # maps a prefix of the upstream's links to its replacement
    # These go with every request that lacks them, to links too. They are no part of the source's identity.
    default_params: dict[str, Text] = {}
    param_rules: dict[str, ParamRule] | None = None
    max_requests_per_minute: int | None = Field(None, ge=2, le=1_000_000)
    timeout_seconds: float = Field(15, ge=0.01, le=600)  # for one request

    headers: dict[HeaderName, HeaderText] = {}
    headers_env: dict[HeaderName, Variable] = {}
    params_env: dict[str, Variable] = {}
    body_env: dict[str, Variable] = {}  # keyed by the field's dotted path in `body`
    bearer_token_env: Variable | None = None
    bearer_token_file: str | None = Field(None, min_length=1)
    basic_auth_env: Variable | None = None
    oauth: OAuth | None = None
    ca_file: str | None = None

    @field_validator("url")
    @classmethod
    def _holds_no_login(cls, url: str) -> str:
        if urlsplit(url).username is not None:
            raise ValueError("holds a login. Put user:password in a variable, and name it in `basic_auth_env`")
        return url

    @field_validator("oauth", mode="before")
    @classmethod
    def _finds_its_token_url(cls, oauth: Any, info: ValidationInfo) -> Any:
        """Resolves a `token_url` that is only a path against the origin of `url`."""
        path = oauth.get("token_url") if isinstance(oauth, dict) else None
        if not (isinstance(path, str) and path.startswith("/") and not path.startswith("//")):
            return oauth
        if "url" not in info.data:  # `url` failed validation, and that is the error to show
            return None
        url = urlsplit(info.data["url"])
        return oauth | {"token_url": f"{url.scheme}://{url.netloc}{path}"}

    @model_validator(mode="after")
    def _can_be_sent(self) -> Self:
        if sum(getattr(self, setting) is not None for setting in _AUTHORIZATIONS) > 1:
            raise ValueError("keep only one of `bearer_token_env`, `bearer_token_file`, `basic_auth_env` and `oauth`")
        if self.body_env and self.body is None:
            raise ValueError("`body_env` needs a `body`, which may be empty")
        if any(urlsplit(right)[:2] != urlsplit(self.url)[:2] for right in self.rewrite_links.values()):
            raise ValueError("`rewrite_links` must lead to the origin of `url`, where alone credentials are sent")
        if self.param_rules is not None:
            _check_params(self.params, self.param_rules)
        return self

    @property
    def base_url(self) -> str:
        """`url` without its query, and without `path` if it was written out."""
        return without_query(self.url).rstrip("/").removesuffix(self.path)

    @property
    def endpoint(self) -> str:
        parts = urlsplit(self.url)._replace(fragment="")
        if not self.path:
            return parts.geturl()  # as written: some servers need a trailing slash, and others redirect it
        return urlsplit(self.base_url + self.path)._replace(query=parts.query).geturl()

    @property
    def param_names(self) -> set[str]:
        """The names of the query parameters in `params` and `url`."""
        return {*self.params, *dict(parse_qsl(urlsplit(self.url).query, keep_blank_values=True))}

    @property
    def default_query(self) -> dict[str, str]:
        """`default_params`, but with the source's own value where `params` or `url` has one."""
        own = dict([*parse_qsl(urlsplit(self.url).query, keep_blank_values=True), *self.query])
        return {name: own.get(name, value) for name, value in self.default_params.items()}

    @property
    def varying_headers(self) -> dict[str, str]:
        return {name: value for name, value in self.headers.items() if any(used_in(value, name))}

    @property
    def fixed_headers(self) -> dict[str, str]:
        return {name: value for name, value in self.headers.items() if name not in self.varying_headers}

    def rewritten(self, link: str) -> str:
        for wrong, right in self.rewrite_links.items():
            rest = link.removeprefix(wrong.rstrip("/"))
            if rest != link and rest[:1] in ("", "/", "?"):
                return right.rstrip("/") + rest
        return link


def without_query(url: str) -> str:
    return urlsplit(url)._replace(query="", fragment="").geturl()


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _check_params(params: dict[str, Any], rules: dict[str, ParamRule]) -> None:
    for name, value in params.items():
        rule = rules.get(name)
        if rule is None:
            raise ValueError(f"params.{name}: this feed has no such filter. It has {', '.join(rules)}")
        if rule.single and len(_as_list(value)) != 1:
            raise ValueError(f"params.{name}: takes one value, and not a list. Use a source for each")
        if not all(isinstance(item, str) and re.fullmatch(rule.pattern, item) for item in _as_list(value)):
            raise ValueError(f"params.{name}: must be {rule.means}, in quotes")
        if rule.needs is not None and rule.needs not in params:
            raise ValueError(f"params.{name}: needs params.{rule.needs} as well")
        if rule.excludes in params:
            raise ValueError(f"params.{name}: can't be combined with params.{rule.excludes}; keep one")
