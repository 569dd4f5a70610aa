"""One upstream's habits, and the source that a careful user would write for it."""

from dataclasses import dataclass
from random import Random

TYPE = "customer"
PATTERN = "%d/%m/%Y %H:%M:%S"
NEW_YORK = "America/New_York"
NEW_YORK_GOES_BACK = 1_825_567_200  # 2027-11-07T06:00:00Z


@dataclass(frozen=True, kw_only=True)
class Draw:
    kind = "timestamp"
    past_end_status = 400

    seed: int
    poll_seconds: float

    paging: str
    cursor: str  # "stable" names the last record. "offset" and "page" count, whatever they look like
    says_more: str  # "flag", "total", "null" or "absent" for no next page, "when full", "until empty" or "nothing"
    refuses_past_end: bool
    page_size: int  # as served
    asked_size: int  # as configured, which may be more
    promises_cursors: bool
    cap: int | None  # results past this many are refused

    order: str  # "oldest", "newest" or "id"
    declared: bool
    # "id", "write" (as a heap would have them), "shuffled" on each request, or "by depth": in an order that depends on
    # offset + limit, as PostgreSQL's top-N sort gives them
    ties: str
    inclusive: bool
    filter_rounds: str | None  # to a whole second, "down" or to the "nearest", though it accepts a fraction
    shows_twice: bool  # now and then, a page holds a record's last version beside its present one

    front: str | None  # a "cache" that sends Age, a "hidden cache" that doesn't, or a "replica" for half the requests
    lag: float  # how old what they show can be

    time_format: str
    digits: int  # of a second, as shown
    stored_digits: int  # as sorted and filtered
    filter_digits: int  # as accepted
    zone: str
    naive: bool  # writes local times with no offset, and drops any that it is sent
    clocks_go_back: bool
    skew: float
    has_date: bool
    overlap: float
    lateness: float  # the longest that a commit takes

    volatile: bool
    ignored: bool
    quota: str | None  # how it tells of its limit
    quota_requests: int
    quota_seconds: int

    deletes: tuple[str, ...]
    baselines: bool
    log: bool
    event_ids: bool
    history: float | None
    refuses_old: bool

    stock: int
    meddling: float  # the chance of a write straight after a reply

    @property
    def numbered(self):
        return self.paging in ("page", "offset")

    @property
    def compared_digits(self):
        """The digits of a second by which a request can tell times apart."""
        return 0 if self.filter_rounds else self.filter_digits

    @property
    def ties_move(self):
        return self.ties in ("shuffled", "by depth")

    @property
    def ties_repeat_their_disorder(self):
        """Asking again gives the same pages, so what they leave out of a tie can't be had."""
        return self.ties == "by depth" or (self.ties == "shuffled" and self.front == "hidden cache")

    @property
    def hidden_lag(self):
        return 0 if self.front == "cache" else self.lag

    def excuses(self, error):
        """Whether a source may fail with this error: too many records lie ahead, by a fast clock with no Date."""
        unreadable = self.cap or self.ties_move
        return bool(unreadable) and self.skew > 0 and not self.has_date and "dated ahead" in (error or "")

    def source(self, url):
        source = {
            "kind": "timestamp",
            "url": url,
            "resource_type": TYPE,
            "poll_seconds": self.poll_seconds,
            "paging": self.paging,
            "page_size": self.asked_size,
            "overlap_seconds": self.overlap,
            "time_format": self.time_format,
        }
        fields = {}
        if self.paging == "url":
            fields["next_url"] = "next"
        if self.event_ids:
            fields["event_id"] = "event"
        optional = {
            "fields": fields,
            "order": self.declared and not self.numbered and "oldest_first",
            "stable_cursors": self.promises_cursors,
            "time_zone": self.naive and self.zone != "UTC" and self.zone,
            "ignore": self.ignored and ["links.signed"],
            "history_seconds": self.history,
            "errors": self.refuses_old and {"checkpoint_expired": ["410"]},
            "max_requests_per_minute": self.quota == "documented" and self.quota_requests * 60 // self.quota_seconds,
            "baseline": not (self.baselines or self.log) and {"every_seconds": 0},
            "params": "soft" in self.deletes and {"includeDeleted": True},
        }
        if self.time_format == "rfc3339":
            source["time_precision"] = self.filter_digits
        return source | {name: value for name, value in optional.items() if value}


def draw(seed, real_time=False):
    """In real time, every wait is short enough to sit through."""
    random = Random(f"upstream {seed}")
    poll = 1 if real_time else 5
    paging = _paging(random)
    times = _times(random, poll, real_time)
    log = random.random() < 0.25
    event_ids = log and random.random() < 0.6
    history = None
    if log and (not event_ids or random.random() < 0.5):
        history = (
            86400
            if times["clocks_go_back"]
            else times["overlap"] + random.choice([20, 60] if real_time else [120, 300])
        )
        history += 0 if times["has_date"] else max(times["skew"], 0)  # or it would refuse the reader's present
    volatile = random.random() < 0.3
    capped = random.random() < 0.2 and not times["clocks_go_back"]
    flaws = _flaws(Random(f"flaws {seed}"), paging, times, log, real_time)
    # With no Date, a reset that is stated as a time on a fast clock asks for a long wait, and the relay must obey.
    quotas = [
        "429",
        "retry-after",
        "ratelimit",
        "documented",
        "403" if times["has_date"] or times["skew"] < 20 else "429",
    ]
    listable = paging["ties"] != "by depth" and (paging["declared"] or not (capped or paging["ties"] == "shuffled"))
    return Draw(
        seed=seed,
        poll_seconds=poll,
        **paging,
        **times,
        **flaws,
        cap=paging["page_size"] * random.choice([4, 8]) if capped else None,
        volatile=volatile,
        # In a log with no event ids, nothing but the content tells a new event from an old one.
        # Behind a cache, such a field seems to hold still.
        ignored=volatile and (random.random() < 0.5 or (log and not event_ids) or "cache" in str(flaws["front"])),
        quota=random.choice([None] * 8 + quotas),
        quota_requests=random.choice([8, 12] if real_time else [10, 30]),
        quota_seconds=1 if real_time else 20,
        deletes=("soft",) if log else random.choice([(), ("soft",), ("hard",), ("soft", "hard"), ("soft", "hard")]),
        # Where a listing can hardly succeed, only the virtual clock has the time to watch it fail.
        baselines=not log and (listable or not real_time),
        log=log,
        event_ids=event_ids,
        history=history,
        refuses_old=history is not None and random.random() < 0.4,
        stock=paging["page_size"] * random.choice([0, 2, 5]) + random.randrange(3),
        meddling=random.choice([0.05, 0.15, 0.3] if real_time else [0.05, 0.2, 0.5]),
    )


def _flaws(random, paging, times, log, real_time):
    """Also makes room in `paging` and `times` for what it draws."""
    if paging["ties"] in ("write", "shuffled") and random.random() < 0.25:
        paging["ties"] = "by depth"
    front, lag = random.choice([None] * 4 + ["cache", "hidden cache", "replica"]), 0
    if front == "cache":
        lag = random.choice([1, 2.5] if real_time else [3, 12])
    elif front:  # the overlap has to cover it, along with the longest commit
        lag = 0.9 if real_time else 3
        times["lateness"] = min(times["lateness"], times["overlap"] - 1.05 - lag)
    return {
        "front": front,
        "lag": lag,
        "filter_rounds": random.choice([None] * 4 + ["down", "nearest"]) if times["filter_digits"] else None,
        "shows_twice": not log and random.random() < 0.15,
    }


def _paging(random):
    paging = random.choice(["cursor", "url", "link", "header", "page", "offset"])
    size = random.choice([3, 5, 10])
    if numbered := paging in ("page", "offset"):
        cursor, order, declared = paging, "oldest", True
        says_more = random.choice(["flag", "total", "nothing"])
    else:
        cursor = random.choice(["stable", "offset", "page"])
        order = random.choice(["oldest", "oldest", "newest", "id"])
        declared = order == "oldest" and random.random() < 0.5
        says_more = random.choice(["flag", "null", "absent", "when full", "until empty"])
    return {
        "paging": paging,
        "cursor": cursor,
        "says_more": says_more,
        "refuses_past_end": numbered and says_more == "total" and random.random() < 0.5,
        "page_size": size,
        "asked_size": size if random.random() < 0.75 else 4 * size,
        "promises_cursors": cursor == "stable" and random.random() < 0.5,
        "order": order,
        "declared": declared,
        "ties": "id" if cursor == "stable" or order == "id" else random.choice(["id", "id", "write", "shuffled"]),
        "inclusive": random.random() < 0.5,
    }


def _times(random, poll, real_time):
    time_format = random.choice(["rfc3339"] * 4 + ["epoch_seconds", "epoch_milliseconds", PATTERN])
    digits = {"rfc3339": random.choice([0, 0, 3, 6]), "epoch_milliseconds": 3}.get(time_format, 0)
    naive = time_format == PATTERN or (time_format == "rfc3339" and random.random() < 0.4)
    zone = random.choice(["UTC", NEW_YORK, "Asia/Kolkata"])
    has_date = random.random() < 0.6
    overlap = random.choice([2, 3] if real_time else [5, 20, 60])
    return {
        "time_format": time_format,
        "digits": digits,
        "stored_digits": digits if random.random() < 0.8 else 6,
        "filter_digits": random.choice([digits, digits, max(digits - 3, 0)]) if time_format == "rfc3339" else digits,
        "zone": zone,
        "naive": naive,
        "clocks_go_back": naive and zone == NEW_YORK and not real_time and random.random() < 0.4,
        "skew": random.choice([0, 0, 0, -600, -3 * poll - 0.3, 3 * poll + 0.3, 600]),
        "has_date": has_date,
        "overlap": overlap,
        # A time that is cut to whole seconds makes a write look up to a second later than it is.
        "lateness": random.choice([0, overlap - 1.05, overlap - 1.05]),
    }
