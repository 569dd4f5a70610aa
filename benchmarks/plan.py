"""Every scenario, and how it is run."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

from benchmarks import (
    backlog,
    baseline,
    client,
    client_js,
    crowd,
    deletes,
    descriptors,
    distant,
    frugality,
    ingest,
    latency,
    listening,
    lists,
    repeats,
    replicas,
    size,
    sources,
    stalls,
    stream_bytes,
    streams,
    throughput,
    turns,
)
from benchmarks.proxy import hits as proxy_hits
from benchmarks.proxy import memory as proxy_memory
from benchmarks.proxy import replicas as proxy_replicas
from benchmarks.proxy import staleness as proxy_staleness

BOTH = "sqlite", "postgres"


class Scenario(NamedTuple):
    """A `virtual` one reads no real clock, so it runs in the background, on the CPU that `patient` ones leave.

    Those measure memory, or waits of seconds. A `timed` one has the machine to itself.
    """

    name: str
    work: Callable
    databases: Sequence[str | None] = BOTH  # None for work that no choice of the relay's database affects
    runs: int = 1  # unless --runs is given
    pace: Literal["timed", "patient", "virtual"] = "timed"
    has_pgqueuer: bool = False
    has_slow_syncs: bool = False
    part: str = ""
    takes_turns: bool = False  # its runs alternate with those of the others that do, so a slow minute hits them all


def _virtual(name, work, *parts):
    part = ", ".join(map(str, parts))
    return Scenario(name, partial(_with_parts, work, parts), [None], pace="virtual", part=part)


def _with_parts(work, parts, bench):
    return work(bench, *parts)


SCENARIOS = [
    Scenario("distant", distant.distant, [None, *BOTH], 3, has_pgqueuer=True, has_slow_syncs=True, takes_turns=True),
    Scenario("fanout", throughput.fanout, [None, *BOTH], 3, has_pgqueuer=True, takes_turns=True),
    Scenario("unbatched", throughput.unbatched, [None, *BOTH], 3, has_pgqueuer=True, takes_turns=True),
    Scenario("two_replicas", throughput.two_replicas, ["postgres"], runs=3, takes_turns=True),
    Scenario(
        "two_replicas", distant.two_replicas, ["postgres"], 3, has_slow_syncs=True, part="distant", takes_turns=True
    ),
    Scenario("limits", throughput.limits, [None], runs=3, takes_turns=True),
    Scenario("limits", distant.limits, [None], runs=3, part="distant", takes_turns=True),
    Scenario("serial", throughput.serial),
    Scenario("celery", throughput.celery, [None]),
    Scenario("skewed", repeats.skewed, [None, *BOTH], has_pgqueuer=True),
    Scenario("ingest", ingest.ingest, runs=3),
    Scenario("latency", latency.latency),
    Scenario("hanging", latency.hanging),
    Scenario("descriptors", descriptors.descriptors),
    Scenario("listening", listening.listening),
    Scenario("outbox", size.outbox),
    Scenario("backlog", backlog.backlog),
    # These two share a database that takes long to fill, so either name runs both.
    Scenario("idle", crowd.crowd),
    Scenario("interest", crowd.crowd),
    Scenario("wake", crowd.wake),
    Scenario("sources", sources.quiet, runs=3),
    Scenario("baseline", baseline.baseline),
    Scenario("lists", lists.lists),
    Scenario("streams", streams.streams),
    Scenario("stream-bytes", stream_bytes.stream_bytes),
    Scenario("hits", client.hits, [None], runs=3),
    Scenario("hits", client_js.hits, [None], runs=3, part="TypeScript"),
    *(
        Scenario("proxy-staleness", partial(proxy_staleness.staleness, workload=name), [None], part=name)
        for name in proxy_staleness.EDIT_MINUTES
    ),
    Scenario("proxy-replicas", proxy_replicas.replicas, [None]),
    Scenario("proxy-hits", proxy_hits.hits, [None]),
    Scenario("proxy-memory", proxy_memory.memory, [None]),
    Scenario("outage", repeats.outage, [None, *BOTH], pace="patient", has_pgqueuer=True),
    Scenario("replicas", replicas.replicas, ["postgres"], pace="patient"),
    Scenario("leases", replicas.leases, pace="patient"),
    Scenario("deletes", deletes.hard_delete, pace="patient"),
    Scenario("stalls", stalls.stalls, pace="patient"),
    # The longest first, so that the cores finish together.
    _virtual("staleness", client.staleness),
    *(_virtual("quota", frugality.quota, name) for name in frugality.QUOTAS),
    *(
        _virtual("requests", frugality.requests, name, rate)
        for rate in reversed(frugality.RATES)
        for name in frugality.FEEDS
    ),
]
TURNS = [
    Scenario("ingest", turns.ingest, runs=3),
    Scenario("baseline", turns.baseline, runs=3),
    Scenario("serial", turns.serial, runs=3),
]
