"""Reading and writing times. An upstream's are whole nanoseconds, since a float would round them."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Literal

TimeFormat = Literal["rfc3339", "epoch_seconds", "epoch_milliseconds"]

SECOND = 10**9
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST = 2**63 - 1  # what a database integer holds: the year 2262
_FRACTION = re.compile(r"[.,](\d+)", re.ASCII)
_NUMBER = re.compile(r"\d{1,19}(\.\d+)?", re.ASCII)


def parse_time(value: object, time_format: TimeFormat = "rfc3339") -> int | None:
    """Nanoseconds since the epoch, or None if unreadable. A time with no zone is in UTC."""
    text = str(value).strip()
    if _NUMBER.fullmatch(text):
        if time_format == "rfc3339":
            return None
        return min(int(Decimal(text) * unit(time_format, 0)), _LATEST)
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        return None
    seconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(seconds=1)
    fraction = _FRACTION.search(text)
    nanoseconds = int(fraction[1][:9].ljust(9, "0")) if fraction else 0
    return max(0, min(seconds * SECOND + nanoseconds, _LATEST))


def unit(time_format: TimeFormat, precision: int) -> int:
    """The smallest step, in nanoseconds, that a format can write."""
    if time_format == "rfc3339":
        return int(10 ** (9 - precision))
    return SECOND if time_format == "epoch_seconds" else SECOND // 1000


def format_time(nanoseconds: int, time_format: TimeFormat = "rfc3339", precision: int = 3) -> str:
    """Always rounds down: a position rounded up would step over changes."""
    if time_format != "rfc3339":
        return str(nanoseconds // unit(time_format, precision))
    seconds, rest = divmod(nanoseconds, SECOND)
    fraction = f".{rest:09d}"[: precision + 1] if precision else ""
    return f"{_EPOCH + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%S}{fraction}Z"


def to_nanoseconds(seconds: float) -> int:
    return round(seconds * 10**6) * 1000


def rfc3339(seconds: float | None) -> str | None:
    """One of the relay's own times, as its messages and replies show it."""
    return None if seconds is None else format_time(to_nanoseconds(seconds))
