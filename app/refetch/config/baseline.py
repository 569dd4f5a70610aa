"""A `[sources.NAME.baseline]` table."""

from typing import Literal

from pydantic import Field

from refetch.config.values import FieldPath
from refetch.core.fields import Model, Name, ResourceType


class ExportFile(Model):
    """How to read the rows of one file in an export."""

    type: ResourceType
    id: FieldPath
    key: FieldPath = ""
    deletes: bool = True  # whether a resource that is no longer in the file has been deleted
    # For each of the source's `params`, the part of a resource that it filters on.
    filters: dict[str, Literal["type", "id", "key"]] = {}


class Export(Model):
    """A bulk export: the path of its manifest, and the files to read."""

    path: str
    schema_version: int
    files: dict[Name, ExportFile]


class Index(Model):
    """An endpoint that lists every id in order, from a given one on."""

    path: str
    items: FieldPath
    id: FieldPath
    version: FieldPath
    from_param: str  # the parameter for the id to start from. The id is sent as JSON, and the page includes it
    row_params: dict[str, str] = {}  # extra parameters that add the records, for `keep_rows` and `also`


class BaselineConfig(Model):
    # If unset, it is derived from the number of requests that a listing takes.
    every_seconds: float | None = Field(None, ge=0)
    watch_total: bool = False  # start a baseline when the collection's total falls
    keep_rows: bool = False
    deletes: bool = True  # whether a resource that is no longer listed has been deleted
    max_records: int = Field(2_000_000, ge=1, le=10**9)
    ignore_prefixes: list[str] = []
    export: Export | None = None
    index: Index | None = None
