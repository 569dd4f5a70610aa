"""Where things are in an upstream's replies, and how one page leads to the next."""

from typing import Self

from pydantic import Field, field_validator, model_validator

from refetch.config.paginators import PAGINATORS, NumberedPaginator, Paginator
from refetch.config.rules import Errors
from refetch.config.values import FieldPath
from refetch.core.fields import HeaderName, Model, ResourceType

_NUMBERED = {name for name, paginator in PAGINATORS.items() if issubclass(paginator, NumberedPaginator)}


class Fields(Model):
    """Paths to values in a reply. The first group is read from a page, the second from each of its records."""

    items: FieldPath
    next_cursor: FieldPath = ""
    next_url: FieldPath = ""
    has_more: FieldPath = ""
    total: FieldPath = ""  # how many records all the pages hold, where `total_header` doesn't say
    checkpoint: FieldPath = ""
    error_code: FieldPath = "error.code || code"

    id: FieldPath
    type: FieldPath = ""
    key: FieldPath = ""
    deleted: FieldPath = ""
    updated_at: FieldPath = ""
    event_id: FieldPath = ""
    version: FieldPath = ""  # must equal what `baseline.index.version` finds for the same state of the resource
    times: FieldPath = ""


class Also(Model):
    """Other resources that a record announces, if it names any. `id` finds one id or a list of them."""

    type: ResourceType
    id: FieldPath
    key: FieldPath = ""  # for a list of ids, a list of the same length
    remember: bool = True  # whether the resource's next change announces them too, even if it no longer names them


class Layout(Model):
    """The settings that say how to read an upstream's records, errors and pages."""

    resource_type: ResourceType
    fields: Fields
    only: FieldPath = ""  # a test that a record must pass to be announced
    also: list[Also] = []
    errors: Errors = Errors()
    paging: str = "cursor"
    page_size: int = Field(100, ge=1, le=100_000)
    limit_param: str = "limit"
    cursor_param: str = "cursor"
    next_header: HeaderName = "Next-Page"
    page_param: str = "page"
    first_page: int = Field(1, ge=0)
    offset_param: str = "offset"
    total_header: HeaderName = "X-Total-Count"

    @field_validator("paging")
    @classmethod
    def _is_a_paginator(cls, paging: str) -> str:
        if paging not in PAGINATORS:
            raise ValueError("must be one of " + ", ".join(f'"{name}"' for name in PAGINATORS))
        return paging

    @model_validator(mode="after")
    def _leads_on(self) -> Self:
        if self.paging == "url" and not self.fields.next_url:
            raise ValueError('paging = "url" needs `fields.next_url`, the path of the next page\'s URL')
        return self

    @property
    def items_path(self) -> str:
        return self.fields.items

    @property
    def remembers_relations(self) -> bool:
        return any(also.remember for also in self.also)

    @property
    def paginator(self) -> Paginator:
        return PAGINATORS[self.paging](self)

    @property
    def numbered(self) -> bool:
        return self.paging in _NUMBERED
