"""How far apart a list source's polls are. Times are by the steady clock."""

import math

_DEFAULT_REQUESTS_PER_MINUTE = 60


class Spacing:
    """A poll reads its pages as fast as it can. The next then waits, so that requests keep to an average rate."""

    def __init__(self, requests_per_minute: int | None) -> None:
        self._seconds_per_request = 60 / (requests_per_minute or _DEFAULT_REQUESTS_PER_MINUTE)
        self._start: tuple[float, int] | None = None  # of the poll in progress: the time, and the requests until then
        self.interval, self.next_poll_at = 0.0, -math.inf

    def begin(self, now: float, requests: int) -> None:
        """A poll that a rate limit has held up goes on, and doesn't begin again."""
        self._start = self._start or (now, requests)

    def end(self, requests: int) -> None:
        assert self._start is not None
        (began_at, requests_before), self._start = self._start, None
        self.interval = (requests - requests_before) * self._seconds_per_request
        self.next_poll_at = began_at + self.interval
