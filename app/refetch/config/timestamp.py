"""The settings of a feed whose position is a time."""

from datetime import UTC
from functools import cache
from typing import Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AwareDatetime, Field, field_validator, model_validator

from refetch.config.paginators import NumberedPaginator
from refetch.config.source import SourceConfig
from refetch.core.placeholders import TIME
from refetch.core.source.changes import digest
from refetch.core.times import EPOCH_UNITS, SECOND, TimeStyle

# 2024-10-17 15:47:53. No two of its parts are equal, and it is past noon, so a wrong directive reads back wrong.
_SAMPLE = 1_729_180_073 * SECOND
_SETTLE_MARGIN = 5  # seconds, for clocks that differ


class TimestampConfig(SourceConfig):
    since_param: str = "updatedSince"
    since_template: str = "{time}"
    time_format: str = "rfc3339"
    time_precision: int = Field(3, ge=0, le=9)
    time_zone: str | None = None
    overlap_seconds: float = Field(300, ge=0, le=30 * 86400)
    settle_seconds: float = Field(0, ge=0)  # edits this close together can leave a record looking the same
    earliest_time: AwareDatetime | None = None  # sent in place of any earlier time
    order: Literal["oldest_first"] | None = None
    stable_cursors: bool = False
    first_cursor: str | None = None  # sent for the first page, by an API that always needs a cursor
    ignore: list[str] = []
    history_seconds: float | None = Field(None, ge=1)

    @field_validator("since_template")
    @classmethod
    def _holds_time(cls, template: str) -> str:
        if "{time}" not in template:
            raise ValueError('must hold {time}, as in ">={time}"')
        return template

    @field_validator("time_format")
    @classmethod
    def _writes_times(cls, format: str) -> str:
        style = TimeStyle(format)
        sample = _SAMPLE - _SAMPLE % style.unit
        if format not in ("rfc3339", *EPOCH_UNITS) and ("%" not in format or style.read(style.write(sample)) != sample):
            raise ValueError(
                'must be "rfc3339", "epoch_seconds", "epoch_milliseconds", '
                'or a strftime pattern with a whole date, such as "%Y-%m-%d %H:%M:%S"'
            )
        return format

    @field_validator("time_zone")
    @classmethod
    def _is_a_zone(cls, zone: str) -> str:
        if zone not in available_timezones():
            raise ValueError('must be an IANA zone, such as "America/New_York"')
        return zone

    @model_validator(mode="after")
    def _fits_times(self) -> Self:
        self.require_position()
        if self.is_event_log and self.baseline.every_seconds:
            raise ValueError(
                "`fields.event_id` or `history_seconds` makes this an event log, whose old rows age out, "
                "so a baseline would announce live resources as deleted. Set `baseline.every_seconds = 0`"
            )
        if self.settle_seconds and self.overlap_seconds < self.settle_seconds + _SETTLE_MARGIN:
            raise ValueError(
                f"`overlap_seconds` must be {_SETTLE_MARGIN} more than `settle_seconds`, "
                "or a record would not be read again once it has settled"
            )
        if self.stable_cursors and self.numbered:
            raise ValueError(f'paging = "{self.paging}" has no cursors; remove `stable_cursors`')
        return self

    @property
    def position_slot(self) -> tuple[str, str]:
        return TIME, "since_param"

    def number_after(self, token: str | None, page_length: int) -> str:
        """For numbered pages. The first page's token is None."""
        paginator = self.paginator
        assert isinstance(paginator, NumberedPaginator)
        return str(paginator.number_after(paginator.first_number if token is None else int(token), page_length))

    @property
    def is_event_log(self) -> bool:
        return bool(self.fields.event_id or self.history_seconds)

    @property
    def oldest_first(self) -> bool:
        return self.order == "oldest_first" or self.numbered

    @property
    def has_baselines(self) -> bool:
        return self.baseline.every_seconds != 0 and not self.is_event_log

    @property
    def time_style(self) -> TimeStyle:
        return _time_style(self.time_format, self.time_precision, self.time_zone)

    @property
    def identity(self) -> str:
        """Includes the time zone, because a stored time means another moment in another zone."""
        return digest([super().identity, self.time_zone]) if self.time_zone else super().identity


@cache
def _time_style(format: str, precision: int, zone: str | None) -> TimeStyle:
    """Cached, since every poll asks for it several times."""
    return TimeStyle(format, precision, ZoneInfo(zone) if zone else UTC)
