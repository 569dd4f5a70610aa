"""Every figure, in the table's order, with its target. A bound may depend on the medians of other figures."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks import distant, lists, repeats, sources
from benchmarks.client import SHORT_TTL, WORKLOADS
from benchmarks.descriptors import HANGING, OPEN_FILES
from benchmarks.frugality import PAGE_SIZE, POLL_SECONDS, QUOTA, QUOTA_RATE, QUOTA_RECORDS, RATES
from benchmarks.proxy.memory import LOADS
from benchmarks.proxy.replicas import CHANGES, REPLICAS
from benchmarks.proxy.staleness import EDIT_MINUTES
from benchmarks.throughput import BATCHED_EVENTS, CELERY_EVENTS, SUBSCRIBERS, UNBATCHED_EVENTS


class Figure(NamedTuple):
    label: str
    unit: str
    relation: str = ""
    bound: Callable | None = None
    reason: str = ""


def _near(name, margin):
    return "≤", lambda median: max(2 * median(name), median(name) + margin), f"twice the row above, or {margin} ms more"


def _requests(name, feed, rate, factor):
    key, allowed = f"{name}_{rate}", factor * (2 * 60 / POLL_SECONDS + 5 * rate * 60 / PAGE_SIZE)
    reason = f"{2 * factor} a poll, and {5 * factor} for each page of news"
    target = ("≤", lambda _: allowed, reason) if factor else ()
    return {
        key: Figure(f"{feed}, {rate} changes a second", "requests/min", *target),
        f"{key}_delay": Figure("Its longest time from change to callback", "s"),
        f"{key}_stale": Figure("Its oldest `fresh_as_of`", "s"),
        f"{key}_plain": Figure("A plain poller on that feed", "requests/min"),
        f"{key}_plain_delay": Figure("The plain poller's longest time to find a change", "s"),
    }


def _by_sources(name, label, unit, *, has_target=True):
    target = ("≤", lambda _: 12) if has_target else ()
    return {
        f"{name}_base": Figure(label.format("100"), unit),
        name: Figure(label.format("1,000"), unit),
        f"{name}_ratio": Figure("1,000 sources against 100", "times", *target),
    }


def _quota(name, how):
    work = f"Listing {QUOTA_RECORDS:,} records at {QUOTA_RATE} changes a second, under {QUOTA} requests a minute"
    return {
        f"quota_{name}_baseline": Figure(f"{work}, {how}", "min"),
        f"quota_{name}_requests": Figure("Requests meanwhile", "requests/min"),
        f"quota_{name}_refused": Figure("Of those, answered with 429", "in all"),
        f"quota_{name}_delay": Figure(
            "Longest time from change to callback", "s", "≤", lambda _: 65, "a minute and a poll"
        ),
        f"quota_{name}_stale": Figure("Oldest `fresh_as_of`", "s"),
    }


def _staleness(name, *target):
    exponent, rate = WORKLOADS[name]
    return {
        f"{name}_seconds": Figure(f"Zipf {exponent}, writes at {rate} a second: the run's length", "s"),
        f"{name}_fetches": Figure("The client's fetches", "in all"),
        f"{name}_stale": Figure("The client's stale reads", "%"),
        f"{name}_ttl": Figure("The TTL that makes as many fetches", "s"),
        f"{name}_ttl_fetches": Figure("That TTL cache's fetches", "in all"),
        f"{name}_ttl_stale": Figure("That TTL cache's stale reads", "%"),
        f"{name}_lead": Figure("Its stale reads against the client's", "times", *target),
        f"{name}_short_fetches": Figure(f"Fetches with a TTL of {SHORT_TTL} s", "in all"),
        f"{name}_short_stale": Figure(f"Stale reads with a TTL of {SHORT_TTL} s", "%"),
    }


def _proxy_staleness(workload, *target):
    name = f"proxy_{workload}"
    as_many = "≥", lambda median: 0.98 * median(f"{name}_requests"), "Refetch's, to within 2%"
    return {
        f"{name}_reads": Figure(f"Reads of a site with an edit every {EDIT_MINUTES[workload]} minutes", "in all"),
        f"{name}_late": Figure("How late they were sent, p99", "s", "≤", lambda _: 1, "or the machine was too busy"),
        f"{name}_requests": Figure("Upstream requests of the proxy and the relay", "in all"),
        f"{name}_polls": Figure("Of those, the relay's", "in all"),
        f"{name}_stale": Figure("The proxy's stale reads", "in all"),
        f"{name}_ttl": Figure("nginx's TTL", "s"),
        f"{name}_nginx_requests": Figure("nginx's upstream requests", "in all", *as_many),
        f"{name}_nginx_stale": Figure("nginx's stale reads", "in all"),
        f"{name}_lead": Figure("Against the proxy's", "times", *target),
    }


def _proxy_hits(name, label):
    return {
        f"proxy_{name}_rate": Figure(label, "requests/s"),
        f"proxy_{name}_cpu": Figure("Its CPU time for each", "µs"),
    }


def _proxy_memory(name, load):
    sizes = f"{load.least_kb:,}" + f" to {load.most_kb:,}" * (load.most_kb != load.least_kb)
    replies = f"replies of {sizes} KiB, {load.at_once} at once, {'with a' if load.has_login else 'with no'} login"
    return {
        f"proxy_memory_{name}": Figure(
            f"Its growth with {replies}", "MiB", "≤", lambda _: load.megabytes, "its setting"
        ),
        f"proxy_stored_{name}": Figure("Of their bytes, those that it stored", "%"),
    }


def _listing(name, label):
    small = f"list_{name}_small"
    twelvefold = "≤", lambda median: 12 * median(small), "12 times the row above"
    return {
        small: Figure(f"{label}, {lists.SMALL:,} records", "s"),
        f"list_{name}_large": Figure(f"The same with {lists.LARGE:,}", "s", *twelvefold),
    }


def _listing_memory(database, margin, reason):
    small = f"list_memory_{database}_small"
    return {
        small: Figure(f"Peak memory, listing {lists.SMALL:,} records", "MB"),
        f"list_memory_{database}_large": Figure(
            f"The same with {lists.LARGE:,}", "MB", "≤", lambda median: median(small) + margin, reason
        ),
    }


_LISTS = {
    "list_bytes_plain": Figure(f"A quiet listing of {lists.SMALL:,} records, both ways and with headers", "kB"),
    "list_bytes": Figure(
        "The same with ETags", "kB", "<", lambda median: median("list_bytes_plain") / 10, "a tenth of the row above"
    ),
    "list_resume_writes": Figure("Its writes of the source's row: the time and the resume point", "in all"),
    "list_writes": Figure("Other rows that it writes", "in all", "≤", lambda _: 0),
    **_listing("first", "A list's first listing"),
    **_listing("first_cpu", "The relay's CPU for a first listing"),
    **_listing("quiet", "A quiet listing with no ETags"),
    **_listing("quiet_cpu", "The relay's CPU for a quiet listing"),
    **_listing_memory("sqlite", 67, "the row above, and SQLite's two page caches of 32 MiB"),
    **_listing_memory("postgres", 10, "the row above, and 10 MB"),
}
_HIT = "≤", lambda median: 3 * median("hit_ttl"), "3 times cachetools"


def _listening(name, server):
    return {
        f"{name}_polled": Figure(f"Write to callback, {server} polled every 5 s, mean", "ms"),
        f"{name}_heard": Figure(
            "The same, listening", "ms", "<", lambda median: median(f"{name}_polled") / 10, "a tenth of the row above"
        ),
        f"{name}_heard_longest": Figure("The longest of those", "ms"),
    }


def _cpu(name):
    return {
        f"{name}_cpu": Figure("Its CPU time, with any database server's", "s"),
        f"{name}_server": Figure("Of that, the server's", "s"),
    }


def _rate(name, label, *target):
    return {name: Figure(label, "invalidations/s", *target), **_cpu(name)}


def _distant(suffix, work, *, has_target=True):
    ours, theirs, replicas = (f"distant_{who}{suffix}" for who in ("relay", "pgqueuer", "two_replicas"))
    target = ("≥", lambda median: 0.9 * median(theirs), "0.9 of PgQueuer") if has_target else ()
    label = f"{SUBSCRIBERS} distant subscribers, {distant.IN_FLIGHT} in flight each, {work}"
    return {
        **_rate(ours, label, *target),
        **_rate(theirs, f"PgQueuer: {label}"),
        **_rate(replicas, f"Two replicas: {label}"),
        **_rate(f"distant_aiohttp{suffix}", f"aiohttp alone: {label}"),
        **{f"{name}_syncs": Figure("Its slow syncs", "in all") for name in (ours, theirs, replicas)},
    }


def _repeats(name, sender):
    changes = f"{repeats.BURSTS * repeats.BURST:,} skewed changes"
    return {
        f"skewed_{name}": Figure(f"{sender}: {changes} to {SUBSCRIBERS} subscribers, from the first to caught up", "s"),
        f"skewed_{name}_callbacks": Figure("Callbacks", "in all"),
        f"skewed_{name}_refetches": Figure("Re-fetches that they ask for", "in all"),
        **_cpu(f"skewed_{name}"),
        f"outage_{name}": Figure(
            f"{sender}: {changes} to 1 subscriber, down for {repeats.DOWN_SECONDS} s, from its return to caught up",
            "s",
        ),
        f"outage_{name}_refused": Figure("Failed attempts", "in all"),
        f"outage_{name}_callbacks": Figure("Callbacks", "in all"),
        f"outage_{name}_refetches": Figure("Re-fetches that they ask for", "in all"),
    }


def _pair(name, first, second, unit, most):
    return {
        f"{name}_base": Figure(first, unit),
        name: Figure(second, unit),
        f"{name}_ratio": Figure("Against the row before it", "times", "≤", lambda _: most),
    }


def _interest(name, how):
    among = "The same for 1 of 100,000 subscriptions"
    return {
        **_pair(
            f"{name}_cpu", f"CPU, with the database's, for a change to a lone subscription {how}", among, "ms", 1.5
        ),
        **_pair(f"{name}_delay", f"Poll to callback for a lone subscription {how}, median", among, "ms", 1.5),
    }


def _idle(name, path):
    return _pair(f"idle_{name}", f"`{path}` with 1,000 idle subscriptions", "The same with 100,000", "ms", 2)


def _behind(name, what):
    first = f"{what} with 200 declared subscriptions behind 2,000 changes"
    return _pair(f"behind_{name}", first, "The same behind 200,000", "ms", 2)


_BATCHED = f"{BATCHED_EVENTS:,} events to {SUBSCRIBERS} subscribers, batches of 100"
_UNBATCHED = f"{UNBATCHED_EVENTS:,} events to {SUBSCRIBERS} subscribers, batches of 1"
FIGURES = {
    **_distant("_batched", f"{distant.BATCHED_EVENTS:,} events in batches of 100"),
    **_distant("", f"{distant.UNBATCHED_EVENTS:,} events in batches of 1"),
    **_distant("_uneven", f"{distant.UNEVEN_EVENTS:,} events in batches of 1, uneven delays", has_target=False),
    "distant_relay_sweep": Figure(f"A sweep of {distant.SWEEP_EVENTS} messages to each distant subscriber", "ms"),
    "distant_pgqueuer_sweep": Figure(f"PgQueuer: {distant.SWEEP_EVENTS} messages to each distant subscriber", "ms"),
    **_rate("fanout", _BATCHED, "≥", lambda median: median("pgqueuer_batched"), "PgQueuer"),
    **_rate("two_replicas_batched", f"Two replicas: {_BATCHED}"),
    **_rate("serial_batched", f"One in flight: {_BATCHED}"),
    **_rate("pgqueuer_batched", f"PgQueuer: {_BATCHED}"),
    **_rate("celery_batched", f"Celery: {_BATCHED}"),
    **_rate("aiohttp_batched", f"aiohttp alone: {_BATCHED}"),
    **_rate("unbatched", _UNBATCHED, "≥", lambda median: 1.3 * median("pgqueuer"), "1.3 times PgQueuer"),
    **_rate("two_replicas", f"Two replicas: {_UNBATCHED}"),
    **_rate("serial", f"One in flight: {_UNBATCHED}"),
    **_rate("pgqueuer", f"PgQueuer: {_UNBATCHED}"),
    **_rate("celery", f"Celery: only {CELERY_EVENTS} events to {SUBSCRIBERS} subscribers, batches of 1"),
    **_rate("aiohttp", f"aiohttp alone: {_UNBATCHED}"),
    **_repeats("relay", "Refetch"),
    **_repeats("pgqueuer", "PgQueuer"),
    **_repeats("celery", "Celery"),
    "ingest": Figure("Ingest, 1 paused subscription", "events/s", "≥", lambda _: 15_000),
    "ingest_paused": Figure(
        "Ingest, 1,000 paused subscriptions", "events/s",
        "≥", lambda median: 0.9 * median("ingest"), "0.9 of the row above",
    ),
    "ingest_large": Figure("Ingest as the outbox reaches 2 million rows", "events/s"),
    "latency": Figure("Poll to callback, 100 subscribers, p99", "ms", "<", lambda _: 100),
    **_listening("etcd", "etcd"),
    **_listening("pouchdb", "PouchDB"),
    "healthy_alone": Figure("10 healthy subscribers alone, p99", "ms"),
    "healthy": Figure("The same while 200 others hang", "ms", *_near("healthy_alone", 50)),
    "short_early": Figure(
        f"1 healthy subscriber as {HANGING:,} begin to hang, with {OPEN_FILES:,} descriptors: its longest wait", "ms",
        "≤", lambda _: 15_000, "one timeout",
    ),
    "short_later": Figure("The same after the first timeout", "ms", "≤", lambda _: 1000),
    "short_probes": Figure("Health probes meanwhile", "in all"),
    "short_failed_probes": Figure("Of those, failed", "in all", "≤", lambda _: 0),
    "few_in_small": Figure("10 changes in an outbox of 2,000 rows", "ms"),
    "few_in_large": Figure(
        "10 changes in an outbox of 2 million rows", "ms",
        "≤", lambda median: 2 * median("few_in_small"), "twice the row above",
    ),
    "drain_short": Figure("Draining a backlog of 100,000", "s"),
    "drain_long": Figure(
        "Draining a backlog of 1 million", "s",
        "≤", lambda median: 12 * median("drain_short"), "12 times the row above",
    ),
    "drain_memory": Figure("Peak memory in that drain", "MB", "<", lambda _: 250),
    **_behind("status", "`/v1/status`"),
    **_behind("metrics", "`/metrics`"),
    **_behind("listing", "The listing"),
    **_behind("trace", "A trace"),
    "adopt": Figure("First start with 100,000 subscriptions that it has never seen, until it is quiet", "s"),
    "adopt_memory": Figure("Peak memory in that start", "MB"),
    "idle_cpu": Figure("100,000 idle subscriptions: the relay's CPU", "% of a core", "<", lambda _: 5),
    "idle_server": Figure("100,000 idle subscriptions: the server's CPU", "% of a core"),
    "idle_memory": Figure("100,000 idle subscriptions: peak memory", "MB", "<", lambda _: 600),
    **_idle("status", "/v1/status"),
    **_idle("metrics", "/metrics"),
    **_interest("awake", "that is awake"),
    **_interest("parked", "parked"),
    "wake": Figure("One change to all of 10,000 idle subscriptions", "s"),
    "wake_memory": Figure("Peak memory after that change", "MB"),
    "sources_grouped": Figure("Bare aiohttp, in groups like the relay's", "% of a core"),
    "sources_even": Figure("Bare aiohttp, evenly spaced", "% of a core"),
    "sources_cpu": Figure(
        "1,000 quiet sources, polled every 5 s", "% of a core",
        "≤", lambda median: 2.5 * median("sources_even"), "2.5 times bare aiohttp",
    ),
    "sources_server": Figure("PostgreSQL meanwhile", "% of a core"),
    "sources_late": Figure("How late the latest poll was", "ms", "≤", lambda _: 1000 * sources.TOLERANCE_SECONDS),
    "sources_memory": Figure("Peak memory with those sources", "MB", "<", lambda _: 400),
    "sources_first_start": Figure("First start, until all are polled", "s"),
    "sources_start": Figure("Restart, until all are polled", "s"),
    "killed": Figure("Work resumes after one of 3 replicas is killed", "s", "≤", lambda _: 15),
    "frozen": Figure("Work resumes after one of 3 replicas is frozen", "s", "≤", lambda _: 15),
    "moved_by_source": Figure("Leases that move when a source is added to 60", "in all", "≤", lambda _: 0),
    "moved_by_removal": Figure("When that source is removed", "in all", "≤", lambda _: 0),
    "moved_by_replica": Figure("When a replica joins 3", "in all", "≤", lambda _: 15, "its share"),
    "moved_by_leaving": Figure("When that replica stops", "in all", "≤", lambda _: 15, "its share"),
    "import_small": Figure("Baseline of 200,000 rows: import, import again and reconcile", "s"),
    "import_large": Figure(
        "The same with 2 million rows", "s", "≤", lambda median: 12 * median("import_small"), "12 times the row above"
    ),
    "import_first": Figure("Of that, the first import", "s"),
    "export_size": Figure("Size of that export", "MB"),
    "import_memory": Figure("Peak memory in those imports", "MB", "<", lambda _: 300),
    "import_idle_latency": Figure("Poll to callback with no import, 10 subscribers, p99", "ms"),
    "import_latency": Figure("The same during those imports", "ms", *_near("import_idle_latency", 100)),
    "import_poll_gap": Figure("Longest gap between polls in those imports, set to 200 ms", "ms"),
    "hard_delete": Figure("A lone hard delete among 2,000 records to callback, 5 s polls", "s", "≤", lambda _: 25),
    "stalled_none": Figure("Peak memory with no client", "MB"),
    "stalled_posts": Figure("With 300 unfinished 1 MiB POSTs and no key", "MB"),
    "stalled_webhooks": Figure("With 300 unfinished 1 MiB webhooks", "MB"),
    "stalled_downloads": Figure("With 200 stalled baseline downloads", "MB"),
    "stalled_gzip": Figure("The same, compressed", "MB"),
    "stream_redis": Figure("Redis pub/sub: one message to 5,000 subscribers", "ms"),
    "stream": Figure(
        "One change to 5,000 stream readers", "ms", "≤", lambda median: 6 * median("stream_redis"), "6 times Redis"
    ),
    "stream_slowest": Figure("The slowest of 21 such changes", "ms"),
    "stream_writes": Figure("Rows written to deliver those changes", "in all", "≤", lambda _: 0),
    "stream_memory": Figure("Peak memory with 5,000 readers", "MB", "<", lambda _: 400),
    "stream_joining": Figure("The relay's CPU while they connect", "s"),
    "stream_unstalled": Figure("One change to 500 readers", "ms"),
    "stream_stalled": Figure("The same beside 100 that have stopped reading", "ms", *_near("stream_unstalled", 10)),
    "stream_stalled_memory": Figure("Growth of peak memory as those 100 miss 50,000 changes", "MB"),
}  # fmt: skip
for _name, _feed, _factor in (
    ("ordered", "`oldest_first`, milliseconds", 1),
    ("seconds", "`oldest_first`, whole seconds", 0),
    ("unordered", "No declared order, milliseconds", 2),
):
    for _rate in RATES:
        FIGURES |= _requests(_name, _feed, _rate, _factor)
FIGURES |= _quota("declared", "with `max_requests_per_minute`") | _quota("refused", "with only the upstream's 429s")
FIGURES |= _LISTS
FIGURES |= _by_sources("stream_trickle", "One change in each of {} sources, one at a time, to a stream reader", "kB")
FIGURES |= _by_sources("stream_burst", "The changes of {} sources, all at once", "kB")
FIGURES |= _by_sources("stream_heartbeats", "One round of heartbeats for {} sources, with its id", "kB")
FIGURES |= _by_sources("stream_id", "One id for {} sources", "kB", has_target=False)
FIGURES |= _by_sources("stream_cpu", "The relay's CPU to store and send {} changes singly", "s", has_target=False)
FIGURES |= _staleness("calm", "≥", lambda _: 20) | _staleness("busy")
FIGURES |= {
    "hit_ttl": Figure("A hit in `cachetools.TTLCache`", "ns"),
    "hit_sync": Figure("A hit in the client's `Cache`", "ns", *_HIT),
    "hit_async": Figure("A hit in the client's `AsyncCache`", "ns", *_HIT),
    "hit_lru_get": Figure("A hit in `lru-cache`, by `get`, which is not awaited", "ns"),
    "hit_lru_fetch": Figure("The same by `await fetch`, which would load on a miss", "ns"),
    "hit_js": Figure(
        "A hit in the TypeScript client", "ns", "≤", lambda median: 3 * median("hit_lru_fetch"), "3 times the row above"
    ),
}
FIGURES |= _proxy_staleness("calm", "≥", lambda _: 20) | _proxy_staleness("busy")
FIGURES |= {
    "proxy_replicas": Figure(
        f"Upstream requests as {REPLICAS} replicas re-fetch a change, most of {CHANGES}", "in all", "≤", lambda _: 1
    ),
    **_proxy_hits("hit", "Hits in the proxy"),
    **_proxy_hits("bare", "A bare app on the same server"),
    **_proxy_hits("nginx", "Hits in nginx"),
    "proxy_rate_share": Figure("The proxy's rate against the bare app's", "%", "≥", lambda _: 80),
    "proxy_cpu_share": Figure("The same for each second of CPU time", "%", "≥", lambda _: 80),
    "proxy_memory_idle": Figure("An idle proxy's memory", "MiB"),
}
for _name, _load in LOADS.items():
    FIGURES |= _proxy_memory(_name, _load)

# What `--against` compares. Less is better in each.
WORK = {
    "token": "Ingest of 100,000 events, token feed",
    "timestamp": "Ingest of 100,000 records, timestamp feed",
    "import": "Baseline of 2 million rows: import, import again and reconcile",
    "batched": f"One in flight: {_BATCHED}",
    "unbatched": f"One in flight: {_UNBATCHED}",
}
MEASURES = {"seconds": "Wall time, s", "cpu": "The relay's CPU, s", "memory": "Peak memory, MB"}
