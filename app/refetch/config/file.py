"""Reading `refetch.toml`, and saying what is wrong with it."""

import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from refetch.config import plugins
from refetch.config.list import ListConfig
from refetch.config.numbers import TypedFloat
from refetch.config.presets import over_preset, preset_kinds
from refetch.config.proxy import Proxied, ProxyConfig
from refetch.config.settings import MIN_KEY_LENGTH, Settings
from refetch.config.source import SourceConfig
from refetch.config.timestamp import TimestampConfig
from refetch.config.token import TokenConfig
from refetch.config.values import Variable
from refetch.core.errors import SetupError
from refetch.core.fields import NAME_PATTERN, Model, Name, check_header_value
from refetch.core.message.signing import secret_bytes
from refetch.core.security.redaction import MASK
from refetch.core.spelling import keys_at, suggest
from refetch.core.subscription.spec import MAX_URL, CustomHeader, Spec
from refetch.targets import target_of

M = TypeVar("M", bound=BaseModel)
_DAY = 86400
_ENGINES: dict[str, type[SourceConfig]] = {"timestamp": TimestampConfig, "token": TokenConfig, "list": ListConfig}


class Declared(Spec):
    """A `[subscriptions.ID]` table."""

    url_env: Variable | None = None
    secret_env: Variable | None = None
    token_env: Variable | None = None
    headers_env: dict[CustomHeader, Variable] = Field({})

    @model_validator(mode="after")
    def _fits_target(self) -> Self:
        if self.url_env is None:  # otherwise it is checked once the variable is read
            target_of(self).check(self)
        elif self.url is not None:
            raise ValueError("takes either `url` or `url_env`, and not both")
        if self.url is not None and urlsplit(self.url).password:
            raise ValueError("`url` holds a password, and secrets are not written here. Name a variable in `url_env`")
        if target_of(self).signs and self.secret_env is None:
            raise ValueError("needs `secret_env`, the variable that holds its whsec_ signing secret")
        return self

    def resolve(self, settings: Settings, place: str) -> tuple[Spec, str | None, str | None]:
        """Returns the settings, the signing secret and the subscription's token, read from their variables."""
        headers = {
            name: settings.secret(var, f"{place}.headers_env", _check_header) for name, var in self.headers_env.items()
        }
        values = self.model_dump(include=set(Spec.model_fields)) | {"headers": self.headers | headers}
        secret = self.secret_env and settings.secret(self.secret_env, f"{place}.secret_env", secret_bytes)
        token = self.token_env and settings.secret(self.token_env, f"{place}.token_env", check_token)
        if self.url_env is None:
            return Spec.model_validate(values), secret, token
        spec = Spec.model_validate(values | {"url": settings.secret(self.url_env, f"{place}.url_env", _check_url)})
        try:
            target_of(spec).check(spec)
        except ValueError as error:
            raise SetupError(f"{place}: with the URL in {self.url_env}, {error}") from None
        return spec, secret, token


def _check_url(url: str) -> None:
    if len(url) > MAX_URL or not url.isprintable():
        raise ValueError(f"must be at most {MAX_URL:,} printable characters")
    _check_unmasked(url)


def _check_header(value: str) -> None:
    _check_unmasked(check_header_value(value))


def _check_unmasked(value: str) -> None:
    if MASK in value:
        raise ValueError(f"holds {MASK}, which is how replies mask a value; set the real one")


def check_token(token: str) -> None:
    if len(check_header_value(token)) < MIN_KEY_LENGTH:
        raise ValueError(f"must have {MIN_KEY_LENGTH} characters or more")


class Retention(Model):
    outbox_seconds: float = Field(30 * _DAY, ge=1)
    attempts_seconds: float = Field(7 * _DAY, ge=1)
    attempts_per_subscription: int = Field(1000, ge=1, le=1_000_000)


class Config(Model):
    sources: dict[Name, SourceConfig] = {}
    subscriptions: dict[Name, Declared] = {}
    proxies: dict[Name, ProxyConfig] = {}
    retention: Retention = Retention()

    @property
    def declared(self) -> list[tuple[str, str, Declared]]:
        """Every subscription that the file declares: the kind of table that does so, its id and its settings."""
        found = [("subscriptions", id, table) for id, table in self.subscriptions.items()]
        for name, proxy in self.proxies.items():
            stream = Declared(target="stream", sources=proxy.sources, token_env=proxy.token_env, description="A proxy")
            found.append(("proxies", name, stream))
        return found

    @model_validator(mode="after")
    def _names_known_sources(self) -> Self:
        for id, declared in self.subscriptions.items():
            for name in declared.sources or ():
                if name not in self.sources:
                    hint = suggest(name, list(self.sources))
                    raise ValueError(f'subscriptions.{id}.sources: there is no source "{name}". {hint}')
        return self

    @model_validator(mode="after")
    def _proxies_fit(self) -> Self:
        for name, proxy in self.proxies.items():
            if name in self.subscriptions:
                raise ValueError(f"proxies.{name}: declares its own subscription, so remove [subscriptions.{name}]")
            try:
                Proxied.of(proxy, self.sources)
            except ValueError as error:
                raise ValueError(f"proxies.{name}.{error}") from None
        return self


def load_config(path: Path) -> Config:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"), parse_float=TypedFloat)
    except FileNotFoundError:
        raise SetupError(f"{path}: no such file. Run `refetch init` to write one, or pass --config") from None
    except OSError as error:
        raise SetupError(f"{path}: can't be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path}: is not UTF-8. Save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        hint = "Text needs straight quotes. Pasted text may hold curly ones, no-break spaces or a ``` fence"
        raise SetupError(f"{path}: is not valid TOML: {error}. {hint}") from None
    return parse_config(document, str(path))


def parse_config(document: Mapping[str, Any], file: str = "refetch.toml") -> Config:
    sources, problems = document.get("sources", {}), list[str]()

    def validated(model: type[M], table: Mapping[str, Any], *place: str) -> M | None:
        try:
            return model.model_validate(table)
        except ValidationError as error:
            problems.extend(f"{file}: {_explain(model, detail, place)}" for detail in error.errors())
            return None

    if isinstance(sources, dict):
        tables = {name: _over_preset(name, table, f"{file}: sources.{name}") for name, table in sources.items()}
        sources = {name: validated(_model(table), table, "sources", name) for name, table in tables.items()}
    if problems or (config := validated(Config, {**document, "sources": sources})) is None:
        raise SetupError("\n".join(problems))
    return config


def _over_preset(name: str, table: object, place: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise SetupError(f"{place}: each source is a table of its own. Start it with [sources.NAME]")
    kinds = sorted({*preset_kinds(), *plugins.installed()})
    if "kind" not in table:
        misspelt = "".join(f" (is `{key}` misspelt?)" for key in get_close_matches("kind", list(table), 1))
        raise SetupError(f"{place}.kind: is required{misspelt}. Choose from: {', '.join(kinds)}")
    if table["kind"] not in kinds:
        raise SetupError(f"{place}.kind: there is no such kind. {suggest(str(table['kind']), kinds)}")
    for key in table.keys() & {"name", "engine"}:
        raise SetupError(f"{place}.{key}: unknown key. The table's name and its `kind` say this")
    settings = over_preset(table, place) if table["kind"] in preset_kinds() else {**table, "engine": plugins.ENGINE}
    return {"resource_type": name, **settings, "name": name}


def _model(table: Mapping[str, Any]) -> type[SourceConfig]:
    return _ENGINES.get(table["engine"]) or plugins.feed_class(table["kind"]).Config


def _explain(model: type[BaseModel], detail: ErrorDetails, place: tuple[str, ...]) -> str:
    path = [str(part) for part in detail["loc"] if part != "[key]"]
    text = detail["msg"].removeprefix("Value error, ")
    if detail["type"] == "extra_forbidden":
        known = keys_at(model, path[:-1])
        text = f"unknown key. {suggest(path[-1], known)}"
        if f"{path[-1]}_env" in known:
            text = f"secrets are not written here. Name a variable in `{path[-1]}_env`"
    elif detail["type"] == "missing":
        text = "is required"
    elif detail["type"] == "string_type":
        text = "must be text, in quotes"
    elif detail["type"] in ("model_type", "dict_type"):
        text = 'must be a table, as in { name = "value" }'
    elif NAME_PATTERN in text:
        text = "must be up to 64 letters, digits, `_`, `-` and `.`, starting with a letter or digit"
    return f"{'.'.join([*place, *path])}: {text}" if place or path else text
