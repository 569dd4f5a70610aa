"""One source's request budget. Times are from a steady clock.

Three lanes share it: "news" for polls, "overlap" for reading recent changes again and for listening between polls, and
"listing" for baselines. The last two are background work, which gives way to polls.
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, get_args

from refetch.core.backoff import MAX_RETRY_AFTER, parse_retry_after, retry_delay

Lane = Literal["news", "overlap", "listing"]

_MINUTE = 60.0
_BACKGROUND_SHARE = 0.2  # reserved for the background lanes while they have work, so that they always finish
_LEARNT_SECONDS = 600
_LEAST_LEARNT = 20
# Some pages take a second request to confirm, so a lane waits until it has room for two. With room for only one, it
# would send the first request again for ever.
_MIN_FREE_REQUESTS = 2


class Allowance(NamedTuple):
    """How many requests an upstream's rate-limit headers say are left, and the seconds until that resets."""

    remaining: float
    seconds: float


def allowance(headers: Mapping[str, str], now: float) -> Allowance | None:
    """`now` is the upstream's own time. A reset is written as seconds from now, or as a moment."""
    for prefix in "x-ratelimit", "ratelimit", "x-rate-limit":
        try:
            remaining, reset = float(headers[f"{prefix}-remaining"]), headers[f"{prefix}-reset"]
        except (KeyError, ValueError):
            continue
        if reset.replace(".", "", 1).isdecimal() and float(reset) > 10**9:
            reset = str(float(reset) / (1000 if float(reset) > 10**12 else 1) - now)
        if (seconds := parse_retry_after(reset, now)) is not None and math.isfinite(remaining):
            return Allowance(remaining, seconds)
    return None


class Quota:
    """Decides when each lane may send, from the configured limit and from what the upstream's replies say."""

    def __init__(self, per_minute: int | None, poll_seconds: float, requests_per_poll: float = 1) -> None:
        self._limit, self._poll_seconds = per_minute or math.inf, poll_seconds
        self._requests_per_poll = requests_per_poll  # on average, while there is no news
        self._sent: dict[Lane, deque[float]] = {lane: deque() for lane in get_args(Lane)}
        self._wanted_at: dict[Lane, float] = {}
        self._blocked_until = self._reset_at = self._learnt_until = -math.inf
        self._remaining = self._granted = 0.0  # by the upstream's headers, until `_reset_at`
        self._learnt = math.inf  # how many requests a minute succeeded before the last rate-limit reply
        self._counted_until = -math.inf
        self.throttles = 0  # in a row
        self.requests = 0
        self._waited = 0.0  # the seconds in which any lane had to wait, up to `_counted_until`

    def poll_interval(self, now: float) -> float:
        """The seconds between polls. It exceeds `poll_seconds` if that pace would use up the budget early."""
        by_limit = _MINUTE / self._limit / (1 - _BACKGROUND_SHARE)
        by_headers = (self._reset_at - now) / (max(self._remaining, 0) / self._requests_per_poll + 1)
        return max(self._poll_seconds, by_limit * self._requests_per_poll, by_headers)

    def wait(self, lane: Lane, now: float) -> float:
        """Seconds until this lane may send. At 0, the request is counted as sent."""
        for sent in self._sent.values():
            while sent and sent[0] <= now - _MINUTE:
                sent.popleft()
        self._wanted_at[lane] = now
        until = max(self._blocked_until, self._by_headers(lane, now), self._by_count(lane, now))
        if until > now:
            self._count_wait(now, until)
            return until - now
        self.spend(lane, now)
        return 0.0

    def spend(self, lane: Lane, now: float) -> None:
        """Counts a request, whether or not there is room for it."""
        self._sent[lane].append(now)
        self._remaining -= 1
        self.requests += 1

    def resume_wait(self, seconds: float, now: float) -> None:
        """Continues a wait that began before a restart or on another replica, where it was already counted."""
        self._blocked_until = max(self._blocked_until, now + min(seconds, MAX_RETRY_AFTER + 1))
        self._counted_until = max(self._counted_until, self._blocked_until)

    def waited_by(self, time: float) -> float:
        """Seconds in which some reading was held up, from the start until `time`, which is now or later."""
        return self._waited - max(0.0, self._counted_until - time)

    def blocked_for(self, now: float) -> float:
        return max(0.0, self._blocked_until - now)

    def answered(self, left: Allowance | None, pause: float | None, throttled: bool, now: float) -> None:
        """Records a reply. `pause` is how long it asked us to wait before the next request."""
        if left is not None:
            self._granted = max(left.remaining, self._granted if now < self._reset_at else 0)
            self._remaining, self._reset_at = left.remaining, now + left.seconds
            if left.remaining <= 0:
                pause = max(pause or 0, left.seconds)
        self.throttles = self.throttles + 1 if throttled else 0
        if throttled:
            pause = retry_delay(1 if pause else self.throttles, pause)
            # This pause delays polls, so limit the background lanes for a while. A shorter one probably comes from a
            # limit per second, and says nothing of the limit per minute.
            if pause > max(self._poll_seconds, 5):
                self._learnt = max(_LEAST_LEARNT, sum(map(len, self._sent.values())) - 1)
                self._learnt_until = now + pause + _LEARNT_SECONDS
        if pause:
            self._blocked_until = max(self._blocked_until, now + min(pause, MAX_RETRY_AFTER + 1))
            self._count_wait(now, self._blocked_until)

    def _count_wait(self, now: float, until: float) -> None:
        """Time in which several lanes wait counts once."""
        self._waited += max(0.0, until - max(now, self._counted_until))
        self._counted_until = max(self._counted_until, until)

    def _news_per_minute(self) -> float:
        return max(1.2 * len(self._sent["news"]), _MINUTE / self._poll_seconds)

    def _by_headers(self, lane: Lane, now: float) -> float:
        if lane == "news" or now >= self._reset_at:
            return now
        needed = self._news_per_minute() * (self._reset_at - now) / _MINUTE
        return now if self._remaining > min(needed, (1 - _BACKGROUND_SHARE) * self._granted) else self._reset_at

    def _by_count(self, lane: Lane, now: float) -> float:
        if self._limit == math.inf and (lane == "news" or now >= self._learnt_until):
            return now
        waiting = sum(other != "news" and now - at < 2 * _MINUTE for other, at in self._wanted_at.items())
        bounds: list[tuple[Sequence[Lane], float]] = [(get_args(Lane), self._limit)]
        if lane == "news":
            bounds.append(([lane], self._limit * (1 - _BACKGROUND_SHARE) if waiting else self._limit))
        else:
            limit = min(self._limit, self._learnt if now < self._learnt_until else math.inf)
            shared = max(limit - self._kept_for_news(now), limit * _BACKGROUND_SHARE)
            bounds += [(["overlap", "listing"], max(shared, _MIN_FREE_REQUESTS * waiting)), ([lane], shared / waiting)]
        return max(self._room_at(lanes, max(most, _MIN_FREE_REQUESTS)) for lanes, most in bounds)

    def _kept_for_news(self, now: float) -> float:
        """The requests to reserve for polls, which must go on while a burst of their own still counts against them."""
        sent = self._sent["news"]
        coming = math.ceil((sent[0] + _MINUTE - now) / self._poll_seconds) if sent else 0
        return max(self._news_per_minute(), len(sent) + coming)

    def _room_at(self, lanes: Sequence[Lane], most: float) -> float:
        """When enough of the last minute's requests will have aged out."""
        if sum(len(self._sent[lane]) for lane in lanes) < most:
            return -math.inf
        sent = sorted(at for lane in lanes for at in self._sent[lane])
        return sent[len(sent) - math.ceil(most) + _MIN_FREE_REQUESTS - 1] + _MINUTE
