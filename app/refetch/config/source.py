"""The settings that every `[sources.NAME]` table has, after its kind's preset has supplied the defaults."""

import json
from abc import abstractmethod
from datetime import date
from typing import Annotated, Any, Self
from urllib.parse import parse_qsl, quote, urlsplit

from pydantic import Field, field_validator, model_validator

from refetch.config.baseline import BaselineConfig
from refetch.config.connection import ConnectionConfig, without_query
from refetch.config.layout import Layout
from refetch.config.values import Variable
from refetch.config.webhook import WebhookConfig
from refetch.core.fields import Model, Name, ResourceType, check_http_url
from refetch.core.placeholders import CURSOR, LIMIT, used_in
from refetch.core.source.changes import digest
from refetch.core.source.total import POLLS_PER_TOTAL
from refetch.core.times import parse_time


class Presentation(Model):
    """What subscribers are told beside the ids."""

    refetch_url: dict[str, str] = {}
    refetch_batch: int = Field(25, ge=1, le=1000)
    lists: dict[ResourceType, Annotated[list[ResourceType], Field(max_length=16)]] = {}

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


class SourceConfig(ConnectionConfig, Layout, Presentation):
    name: Name
    kind: str
    engine: str
    poll_seconds: float = Field(5, ge=0.01, le=86400)
    start: str = "now"
    webhook_secret_env: Variable | None = None
    webhook: WebhookConfig = WebhookConfig()
    baseline: BaselineConfig = BaselineConfig()

    @field_validator("start", mode="before")
    @classmethod
    def _is_a_start(cls, start: object) -> str:
        text = start.isoformat() if isinstance(start, date) else str(start)
        if text not in ("now", "beginning") and parse_time(text) is None:
            raise ValueError('must be "now", "beginning" or a time such as "2026-01-31T00:00:00Z"')
        return text

    @model_validator(mode="before")
    @classmethod
    def _limits_only_where_asked(cls, table: Any) -> Any:
        """With a `body`, the page size is sent only if `{limit}` or `limit_param` says where.

        An API that takes a body would not look for the usual `limit` in the URL.
        """
        has_limit = LIMIT in json.dumps([table.get(part) for part in ("params", "body", "headers")], default=str)
        if has_limit or (table.get("body") is not None and "limit_param" not in table):
            return {**table, "limit_param": (table.get("limit_param") or "limit") if has_limit else ""}
        return table

    @model_validator(mode="after")
    def _pages_unless_listed(self) -> Self:
        if self.paging == "none" and not self.polls_list_everything:
            raise ValueError('paging = "none" only works with a `list` source, since a backlog of changes needs pages')
        return self

    @property
    def polls_list_everything(self) -> bool:
        """Whether each poll sees every record, and so needs no baseline to find what has gone."""
        return False

    @property
    def watches_total(self) -> bool:
        return self.baseline.watch_total and self.has_baselines and not self.polls_list_everything

    @property
    def requests_per_poll(self) -> float:
        """The average for polls that find nothing."""
        return 1 + self.watches_total / POLLS_PER_TOTAL

    @property
    def reads_xml(self) -> bool:
        return False

    @property
    def position_slot(self) -> tuple[str, str] | None:
        """The position's placeholder, and the setting that names the parameter to use if the placeholder is absent."""
        return None

    @property
    def is_generic(self) -> bool:
        """Whether the kind is a plain one, such as "list", and not a vendor's preset, for which nothing is guessed."""
        return self.kind == self.engine

    @property
    def slots(self) -> dict[str, str]:
        """Each placeholder that is used, and the parameter whose value it takes."""
        paged_by = self.paginator.param_setting
        settings = dict([(CURSOR, paged_by), (LIMIT, "limit_param"), *filter(None, [self.position_slot])])
        used = self.placeholders | set(used_in(self.headers, "headers"))
        if unknown := used - settings.keys():
            raise ValueError(f"{min(unknown)} has no value in a feed of this kind. It has {', '.join(settings)}")
        return {token: getattr(self, setting) for token, setting in settings.items() if token in used}

    def require_position(self) -> None:
        slots = self.slots
        if self.position_slot is not None:
            token, setting = self.position_slot
            in_url = getattr(self, setting) and (self.body is None or setting in self.model_fields_set)
            if token not in slots and not in_url:
                raise ValueError(
                    f"the position is never sent, so every poll would read the same. "
                    f"Put {token} in `body`, `params` or `headers`, or set `{setting}`"
                )

    @property
    @abstractmethod
    def has_baselines(self) -> bool: ...

    @property
    def identity(self) -> str:
        """A hash of the settings that decide which resources the source follows.

        It is stored, so a new setting may be added to it only if it is left out when unset.
        """
        params = sorted((name, sorted(value.split(","))) for name, value in self.query)
        naming = [self.fields.id, self.fields.type or self.resource_type, [[a.type, a.id] for a in self.also]]
        added = {name: value for name in ("body", "only") if (value := getattr(self, name))}
        parts = [self.kind, self.base_url, self.path, urlsplit(self.url).query, params, naming]
        return digest([*parts, added] if added else parts)

    @property
    def collection_url(self) -> str:
        """What `{url}` stands for in `refetch_url`: `base_url`, with the parameter that holds the path if any does."""
        path = dict(parse_qsl(urlsplit(self.url).query)).get(self.path_param)
        return f"{without_query(self.url)}?{self.path_param}={quote(path.rstrip('/'))}" if path else self.base_url

    @property
    def presentation(self) -> dict[str, Any]:
        templates = {type: text.replace("{url}", self.collection_url) for type, text in self.refetch_url.items()}
        shown = {"refetch_url": templates, "refetch_batch": self.refetch_batch, "lists": self.lists}
        types_are_fixed = not (self.fields.type or self.webhook.type)
        return shown | {"resource_types": self.resource_types, "types_are_fixed": types_are_fixed}

    @property
    def resource_types(self) -> list[str] | None:
        """The types that the source can announce, or None if each record names its own and no export lists them."""
        if not self.fields.type:
            own = [self.resource_type]
        elif self.baseline.export is not None:
            own = [file.type for file in self.baseline.export.files.values()]
        else:
            return None
        return sorted({*own, *(also.type for also in self.also)})
