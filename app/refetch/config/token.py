"""The settings of a feed whose position is a token that the upstream issues."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from refetch.config.connection import Call
from refetch.config.source import SourceConfig
from refetch.config.values import FieldPath
from refetch.core.fields import Model
from refetch.core.placeholders import CHECKPOINT, LIMIT, TIME


class ResetCheck(Model):
    """Where to find the feed's head, for upstreams that accept a checkpoint from before they were reset."""

    url: str | None = None  # unset: the start request is sent again
    head: FieldPath


class StartRequest(Call):
    """The request that gets the first checkpoint. With no `path`, it is merged into the source's own request."""

    path: str | None = None
    checkpoint: FieldPath = ""  # the checkpoint's path in the reply. If unset, the reply is the feed's first page
    time_format: str = "rfc3339"  # the format of {time}, which here is the present less `seconds_back`
    seconds_back: float = Field(0, ge=0, le=86400)

    @model_validator(mode="after")
    def _has_no_position(self) -> Self:
        if unknown := self.placeholders - {TIME, LIMIT}:
            raise ValueError(f"{min(unknown)} has no value before the first request")
        return self

    def over(self, call: Call) -> Self:
        body = None if call.body is None and self.body is None else {**(call.body or {}), **(self.body or {})}
        method = self.method if "method" in self.model_fields_set else call.method
        return self.model_copy(update={"method": method, "params": call.params | self.params, "body": body})


class StreamConfig(Model):
    """Settings for a feed that is one long-lived reply. Each of its messages is read as a page."""

    format: Literal["json_lines", "sse"]
    quiet_seconds: float = Field(1, ge=0.01, le=60)  # a pause this long shows that the backlog has been sent
    between_polls: bool = True
    envelope: bool = False  # each server-sent event is read as {"event": its name, "data": its data}

    @model_validator(mode="after")
    def _has_names(self) -> Self:
        if self.envelope and self.format != "sse":
            raise ValueError('`envelope` needs `format = "sse"`, since only server-sent events have names')
        return self


class TokenConfig(SourceConfig):
    checkpoint_param: str = "checkpoint"
    start_tokens: dict[str, str] = {}  # what to send for each value of `start`
    ends_at: Literal["checkpoint", "empty_page", "short_page"] = "checkpoint"
    reset_check: ResetCheck | None = None
    start_request: StartRequest | None = None
    checkpoint_is_url: bool = False
    checkpoint_with_cursor: bool = False  # send the checkpoint with later pages too, beside the cursor
    empty_keeps_checkpoint: bool = False  # an empty page may lack a checkpoint, and the last one then stays
    checkpoint_overlap: int = Field(0, ge=0, le=10**6)
    history_seconds: float | None = Field(None, ge=1)  # for a feed that accepts a checkpoint older than its history
    resync_when: FieldPath = ""  # a test for a record whose change also affects resources that the feed won't list
    long_poll: dict[str, str] = {}  # the parameters that make the upstream wait for a change before it answers
    stream: StreamConfig | None = None

    @field_validator("long_poll", mode="before")
    @classmethod
    def _can_be_turned_off(cls, params: object) -> object:
        return {} if params is False else params  # an empty table would be merged with the preset's

    @model_validator(mode="after")
    def _fits_tokens(self) -> Self:
        if not self.checkpoint_is_url:
            self.require_position()
        elif self.slots.keys() & {CHECKPOINT}:
            raise ValueError("a checkpoint that is a URL is followed, and not sent. Remove {checkpoint}")
        if self.checkpoint_overlap and not self.fields.event_id:
            raise ValueError("`checkpoint_overlap` needs `fields.event_id`, to tell which entries are new")
        if self.checkpoint_overlap and (self.stream or self.checkpoint_is_url):
            raise ValueError("`checkpoint_overlap` only works with pages, and a checkpoint that is a number")
        if self.checkpoint_is_url and (self.stream or self.long_poll):
            raise ValueError("a checkpoint that is a URL can't be used with `stream` or `long_poll`")
        if self.stream and self.long_poll:
            raise ValueError("keep only one of `stream` and `long_poll`")
        if self.stream and self.start_request and not self.start_request.checkpoint:
            raise ValueError("a stream's start request needs `start_request.checkpoint`")
        if not self.fields.checkpoint and not (self.stream and self.stream.format == "sse"):
            raise ValueError("`fields.checkpoint` can only be empty for server-sent events")
        if self.reset_check and self.reset_check.url is None and not self.start_request:
            raise ValueError("`reset_check` needs a `url`, or a `start_request` to send")
        if self.numbered:
            raise ValueError(f'paging = "{self.paging}" only works with a feed that is read by time')
        if self.start != "now" and self.start not in self.start_tokens:
            raise ValueError(f'this feed can\'t start at "{self.start}"; remove `start`')
        if self.baseline.watch_total:
            raise ValueError("a token feed's pages count changes, and not records; remove `baseline.watch_total`")
        if self.baseline.every_seconds and not (self.baseline.export or self.baseline.index):
            raise ValueError(f"kind {self.kind} has no export to take a baseline from; remove `baseline`")
        if self.baseline.every_seconds and self.baseline.index and not self._index_names_alike:
            raise ValueError(
                "with this `fields.id` or `fields.type`, the feed and its listing name a record differently, "
                "so a baseline would announce live resources as deleted. Set `baseline.every_seconds = 0`"
            )
        return self

    @property
    def position_slot(self) -> tuple[str, str]:
        return CHECKPOINT, "checkpoint_param"

    @property
    def pages_can_be_sampled(self) -> bool:
        """Whether the page just read can be asked for again with another size."""
        return not (self.checkpoint_is_url or self.start_request)

    @property
    def _index_names_alike(self) -> bool:
        index = self.baseline.index
        return index is not None and index.id == self.fields.id and not self.fields.type

    @property
    def has_baselines(self) -> bool:
        if self.baseline.every_seconds is not None:
            return self.baseline.every_seconds > 0
        # An index lists every record, so a baseline would announce those that the feed's filter leaves out.
        filtered = bool(self.only) or "filter" in self.params or "filter=" in self.url
        return self.baseline.export is not None or (self._index_names_alike and not filtered)
