"""The settings of a source that lists its whole collection on each poll."""

import re
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from refetch.config.source import SourceConfig
from refetch.core.source.changes import digest

_NESTED_ELEMENTS = re.compile(r"(.+)\.(\w+)", re.ASCII)


class ListConfig(SourceConfig):
    format: Literal["json", "xml"] = "json"
    overlap_seconds: float = Field(300, ge=0, le=30 * 86400)  # how long a change may take to show in every reply
    stable_cursors: bool = False
    inclusive_cursors: bool = False  # each page starts with the last resource of the one before, with all of its rows
    first_cursor: str | None = None  # sent for the first page, by an API that always needs a cursor
    ignore: list[str] = []
    latest_only: bool = False  # the one page holds only the latest records, newest first, as an Atom feed does

    @model_validator(mode="before")
    @classmethod
    def _asks_one_page_for_no_size(cls, table: Any) -> Any:
        return {"limit_param": "", **table} if table.get("paging") == "none" else table

    @model_validator(mode="after")
    def _fits_lists(self) -> Self:
        self.require_position()
        if self.start != "now":
            raise ValueError("a list shows only the present; remove `start`")
        if self.stable_cursors and self.numbered:
            raise ValueError(f'paging = "{self.paging}" has no cursors; remove `stable_cursors`')
        if self.inclusive_cursors and not self.stable_cursors:
            raise ValueError("`inclusive_cursors` needs `stable_cursors`")
        if self.latest_only and self.paging != "none":
            raise ValueError('`latest_only` needs `paging = "none"`')
        if self.baseline.every_seconds and not self.baseline.keep_rows:
            raise ValueError(
                "each poll already lists everything, so a baseline is only of use to subscribers that download it. "
                "Set `baseline.keep_rows`, or remove `baseline.every_seconds`"
            )
        return self

    @property
    def reads_xml(self) -> bool:
        return self.format == "xml"

    @property
    def items_path(self) -> str:
        """XML has no lists. An element that comes once, or not at all, must still be read as a list of records."""
        nested = _NESTED_ELEMENTS.fullmatch(self.fields.items) if self.reads_xml else None
        return f"{nested[1]}.[{nested[2]}][]" if nested else self.fields.items

    @property
    def has_baselines(self) -> bool:
        return self.baseline.keep_rows and self.baseline.every_seconds != 0

    @property
    def polls_list_everything(self) -> bool:
        return True

    @property
    def identity(self) -> str:
        return digest([super().identity, self.fields.items])
