"""The errors that end a poll or a snapshot early."""

TOO_DEEP = "JSON that is nested deeper than the limit of a few hundred levels"


class FeedError(Exception):
    """Reading failed, and the position is unchanged. The message names the cause, and any setting to check."""

    def __init__(self, message: str, *, transient: bool = False, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.transient = transient  # the same request may work later, so its cursor is worth keeping
        self.retry_after = retry_after


class ThrottledError(FeedError):
    """A rate limit or the request budget requires a wait. It is not a failure, and reading resumes afterwards."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message, transient=True, retry_after=seconds)
        self.seconds = seconds


class ExpiredSnapshotError(FeedError):
    """A snapshot went away while it was read, and a new one can be asked for at once."""


class TooLargeError(FeedError):
    """A snapshot has more than `baseline.max_records` records, so retrying would not help."""

    def __init__(self, what: str, limit: int) -> None:
        super().__init__(
            f"{what} has more than the limit of {limit:,} records. Raise `baseline.max_records`, or set "
            "`baseline.every_seconds = 0`. It is not tried again until the limit changes or a baseline is requested"
        )
