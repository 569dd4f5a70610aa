"""Are caches fresh, how fresh, and if not, why? Every reply, command and metric that says so gets it from here.

An age that is not known is infinite, so that it fails every test of freshness.
"""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import Literal, NamedTuple, get_args

from refetch.core.source.state import Source
from refetch.core.status.shortage import Shortage
from refetch.core.subscription.position import Position
from refetch.core.subscription.progress import SKEW_SECONDS, State
from refetch.core.times import rfc3339

Level = Literal["fresh", "idle", "behind", "stale"]
Subject = Literal["relay", "source", "subscription"]
# Troubles are listed in this order: first the relay's own, which may cause the rest, and then the worst first.
Trouble = Literal[
    "unwritable",
    "short_of_connections",
    "failing",
    "disabled",
    "no_source",
    "late",
    "resync_held",
    "starting",
    "paused",
    "baseline_failing",
]
# These are part of normal running while they stay within the time that is allowed, so they raise no alarm.
Delay = Literal["catching_up", "waiting"]

_RANKS: dict[Trouble | None, int] = {trouble: rank for rank, trouble in enumerate((*get_args(Trouble), None))}
_STALE: tuple[Trouble, ...] = ("unwritable", "failing", "disabled", "no_source")  # waiting won't mend these
_MOST_REASONS = 10
_LONG_BACKLOG = 100  # more changes than one message holds by default
_DELAY_HEADLINES: dict[Delay, str] = {"catching_up": "Catching up", "waiting": "Waiting to poll"}


class Lag(NamedTuple):
    """How far behind something is, and how far it may be."""

    seconds: float
    allowed: float

    @classmethod
    def of(cls, seconds: float, interval: float) -> "Lag":
        """Allows one and a half poll intervals, plus 15 s for a poll and 15 s for a delivery."""
        return cls(seconds, 1.5 * interval + 30)

    @property
    def lateness(self) -> float:
        return self.seconds / self.allowed


class Coverage(NamedTuple):
    """How a subscription's positions compare with its sources."""

    staleness: float  # Every change older than this many seconds has been acknowledged.
    lag: Lag  # The worst lag among its sources. It is 0 for a source that the subscription has caught up with.
    backlog: int  # Changes above its positions, before merging and filtering. A pending resync counts as at least one.
    lacks_source: bool  # It follows no configured source, or names a source that is not configured.
    catching_up: bool = False  # it is working through a backlog that takes several messages


class SubscriptionHealth(NamedTuple):
    """What the status needs to know about one subscription."""

    id: str
    declared: bool
    state: State
    delivered: int
    last_error: str | None
    trouble: Trouble | None
    coverage: Coverage
    readers: int | None = None  # None unless it is a stream. A stream is judged by its slowest reader.
    # How many subscriptions this stands for. Parked (idle) ones are as fresh as their sources, so they share one entry.
    members: int = 1


class Finding(NamedTuple):
    """One reason why caches can't be called fresh."""

    about: Subject
    name: str | None
    trouble: Trouble
    level: Level
    text: str  # follows the name, to make a sentence
    cause: str | None


class Notice(NamedTuple):
    """A delay that is still within what is allowed."""

    about: Subject
    name: str
    delay: Delay
    text: str  # follows the name, to make a sentence


class Verdict(NamedTuple):
    """The overall answer to whether caches are fresh, with the reasons."""

    level: Level
    headline: str
    staleness: float
    findings: list[Finding]  # the worst
    troubles: Counter[tuple[Subject, Trouble]]  # Counts every trouble, including those left out of `findings`.
    notices: list[Notice]  # the first few

    @property
    def is_healthy(self) -> bool:
        return not self.troubles


def age(time: float | None, now: float) -> float:
    """Seconds since `time`. Infinite if it is unknown, or in the future, which means that the clock has gone back."""
    return math.inf if time is None or time > now + SKEW_SECONDS else max(0.0, now - time)


def source_lag(source: Source, now: float) -> Lag:
    return Lag.of(age(source.fresh.as_of, now), source.fresh.interval)


def source_trouble(source: Source, now: float) -> Trouble | None:
    if source.state != "ok":
        return source.state
    if source.gap.held:
        return "resync_held"
    if source_lag(source, now).lateness > 1:
        return "late"
    return "baseline_failing" if source.baseline.error else None


def measure(
    names: Collection[str] | None,
    coalesce_seconds: float,
    positions: Mapping[str, Position],
    sources: Mapping[str, Source],
    now: float,
) -> Coverage:
    """Compares a subscription's positions with its sources, each against its own poll interval.

    `names` are the sources that the subscription follows, or None for all.
    """
    staleness, backlog, configured, lags, catching_up = 0.0, 0, 0, list[Lag](), False
    for name in sources if names is None else set(names):
        if (source := sources.get(name)) is None:
            continue
        position = positions.get(name) or Position()
        # One resync stands for all the changes from before the source was last started anew.
        needs_resync = position.resync is not None or position.seq < source.started_seq
        owed = max(source.head - max(position.seq, source.started_seq), int(needs_resync))
        if not (source.configured or owed):  # Changes from a removed source are still delivered.
            continue
        as_of = position.freshness(source)
        seconds, keeping_up = age(as_of, now), source.configured and as_of == source.fresh.as_of
        lags.append(Lag.of(0.0 if keeping_up else seconds, source.fresh.interval + coalesce_seconds))
        catching_up |= _is_catching_up(position, owed, lags[-1], coalesce_seconds, now)
        staleness, backlog, configured = max(staleness, seconds), backlog + owed, configured + source.configured
    lag = max(lags, key=lambda lag: (lag.lateness, -lag.allowed), default=Lag.of(0.0, coalesce_seconds))
    lacks_source = configured < (1 if names is None else len(set(names)))
    return Coverage(math.inf if lacks_source else staleness, lag, backlog, lacks_source, catching_up)


def _is_catching_up(position: Position, owed: int, lag: Lag, coalesce_seconds: float, now: float) -> bool:
    if lag.lateness > 1 and age(position.spoke_at, now) > lag.allowed:  # it is late, and acknowledges nothing
        return False
    if position.sweep is None:  # changes that wait for `coalesce_seconds` to pass are not due yet
        return owed > _LONG_BACKLOG and age(position.swept_at, now) >= coalesce_seconds
    return owed > (0 if position.sweep.after else _LONG_BACKLOG)


def is_catching_up(state: State, coverage: Coverage) -> bool:
    return state == "active" and coverage.catching_up


def subscription_trouble(state: State, coverage: Coverage) -> Trouble | None:
    if state in ("failing", "disabled"):
        return state
    if coverage.lacks_source:
        return "no_source"
    if state == "paused" and coverage.backlog:  # A pause does no harm until there is a backlog.
        return "paused"
    return "late" if coverage.lag.lateness > 1 else None


def worst_sources(sources: Mapping[str, Source], now: float) -> list[Source]:
    """The configured sources, worst first. Healthy ones are sorted by name, so that their order is stable."""

    def rank(source: Source) -> tuple[int, float, str]:
        trouble = source_trouble(source, now)
        return _RANKS[trouble], -source_lag(source, now).lateness if trouble else 0, source.name

    return sorted((source for source in sources.values() if source.configured), key=rank)


def least_healthy(subscription_healths: Sequence[SubscriptionHealth], most: int) -> list[SubscriptionHealth]:
    def rank(one: SubscriptionHealth) -> tuple[int, bool, float, str]:
        keeping_up = one.state == "active" and not one.coverage.catching_up
        return _RANKS[one.trouble], keeping_up, -one.coverage.lag.lateness, one.id

    return heapq.nsmallest(most, subscription_healths, key=rank)


def judge(
    sources: Mapping[str, Source],
    subscription_healths: Sequence[SubscriptionHealth],
    write_failure: str | None,
    now: float,
    shortages: Sequence[Shortage] = (),
) -> Verdict:
    configured, troubled = worst_sources(sources, now), [one for one in subscription_healths if one.trouble]
    findings = [finding for source in configured if (finding := _about_source(source, now))]
    if write_failure:
        findings.append(_finding("relay", None, "unwritable", "can't write to its database", write_failure))
    findings += map(_about_shortage, shortages)
    troubles = Counter((finding.about, finding.trouble) for finding in findings)
    troubles.update(("subscription", one.trouble) for one in troubled if one.trouble)
    findings += map(_about_subscription, least_healthy(troubled, _MOST_REASONS))
    findings.sort(key=lambda finding: _RANKS[finding.trouble])

    ages = (
        *(source_lag(source, now).seconds for source in configured),
        *(one.coverage.staleness for one in subscription_healths),
    )
    staleness = max(ages, default=0.0)
    notices = [*islice(_notices(configured, subscription_healths, now), _MOST_REASONS)]
    level: Level
    if findings:
        level = "stale" if any(finding.level == "stale" for finding in findings) else "behind"
        headline = f"Some caches may be {level}"
    elif not subscription_healths:
        level, headline = "idle", "No subscribers yet" if configured else "No sources yet"
    elif all(one.readers == 0 for one in subscription_healths):
        level, headline = "idle", "No stream has a reader"
    else:
        level, headline = "fresh", f"Caches are fresh to within {_span(staleness)}"
        if notices:
            headline = f"{_DELAY_HEADLINES[notices[0].delay]}. {headline}"
    return Verdict(level, headline, staleness, findings[:_MOST_REASONS], troubles, notices)


def _notices(
    sources: Sequence[Source], subscription_healths: Sequence[SubscriptionHealth], now: float
) -> Iterator[Notice]:
    """Sources and subscriptions with a trouble are left out, since their findings already explain the delay."""
    for source in sources:
        if (left := source.reading.wait_left(now)) and not source_trouble(source, now):
            text = f"is waiting for a rate limit or its budget, until {rfc3339(now + left)} ({_span(left)} from now)"
            yield Notice("source", source.name, "waiting", text)
    catching_up = [one for one in subscription_healths if is_catching_up(one.state, one.coverage) and not one.trouble]
    for one in least_healthy(catching_up, _MOST_REASONS):
        yield Notice("subscription", one.id, "catching_up", "is catching up")


def _finding(about: Subject, name: str | None, trouble: Trouble, text: str, cause: str | None) -> Finding:
    return Finding(about, name, trouble, "stale" if trouble in _STALE else "behind", text, cause)


def _about_shortage(shortage: Shortage) -> Finding:
    count = f"{shortage.requests:,}"
    if shortage.pool == "incoming":
        text = f"has no connection to spare for its clients, and has refused {count} of their requests"
    else:
        work = "callbacks" if shortage.pool == "callbacks" else "requests to upstreams"
        text = f"has too few connections for {work}, with {count} waiting for up to {_span(shortage.longest_wait)}"
    cause = f"its limit on open files is {shortage.open_files:,}. Raise the hard limit, or add a replica"
    return _finding("relay", None, "short_of_connections", text, cause)


def _about_source(source: Source, now: float) -> Finding | None:
    if (trouble := source_trouble(source, now)) is None:
        return None
    lag, left = source_lag(source, now), source.reading.wait_left(now)
    cause = f"a rate limit holds up its next poll for {_span(left)}" if left else None
    if trouble == "failing":
        text, cause = "can't be read", source.reading.error
    elif trouble == "starting":
        text = "has not been read to its end yet"
    elif trouble == "resync_held":
        text, cause = "has lost history again, and waits to send the next resync", source.gap.held
    elif trouble == "baseline_failing":
        text, cause = "can't take a baseline, so what its feed leaves out goes unnoticed", source.baseline.error
    else:
        text = _behind(lag, "was last read before the clock went back")
    return _finding("source", source.name, trouble, text, cause)


def _about_subscription(one: SubscriptionHealth) -> Finding:
    assert one.trouble is not None
    if one.trouble == "late":
        text = _behind(one.coverage.lag, "has yet to catch up")
        if one.coverage.catching_up:
            text = "is catching up" if math.isinf(one.coverage.lag.seconds) else f"is catching up, but {text}"
        text = ("has a reader that " if one.readers else "") + text
    elif one.trouble == "no_source":
        text = "will get nothing from a source that is not in the config"
    else:
        text = "is paused, and changes are waiting" if one.trouble == "paused" else f"is {one.trouble}"
    return _finding("subscription", one.id, one.trouble, text, one.last_error)


def _behind(lag: Lag, unknown: str) -> str:
    if math.isinf(lag.seconds):
        return unknown
    return f"is up to {_span(lag.seconds)} behind, and {_span(lag.allowed, math.floor)} is allowed"


def _span(seconds: float, rounded: Callable[[float], int] = math.ceil) -> str:
    """Formats a duration. Round an age up and an allowance down, so that the sentence stays true."""
    units = ((86400, "d"), (3600, "h"), (60, "min"))
    size, unit = next(((size, unit) for size, unit in units if seconds >= 3 * size), (1, "s"))
    return f"{max(1, rounded(seconds / size))} {unit}"
