"""The one failure of reading an upstream."""


class FeedError(Exception):
    """The message names the cause, and the setting to look at if there is one. The position stays."""

    def __init__(self, message: str, *, transient: bool = False, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.transient = transient  # the same request may work later, so its cursor is worth keeping
        self.retry_after = retry_after
