"""A proxy's Prometheus metrics. Their labels come from the config, and never from a request."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal, get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from refetch.proxy.cache import Cache

RequestOutcome = Literal["hit", "collapsed", "miss", "passed", "error"]
AuditOutcome = Literal["same", "announced", "volatile", "skipped", "unannounced"]


class Metrics(Collector):
    def __init__(self, cache: Cache, patterns: Iterable[str]) -> None:
        self._cache = cache
        # Plain numbers, since the library's counters take a lock, and a hit has no time for that.
        self.requests: dict[RequestOutcome, int] = dict.fromkeys(get_args(RequestOutcome), 0)
        self.upstream_requests = 0
        # An alert on a rise needs the zero before it.
        self._audits = Counter[tuple[str, AuditOutcome]]({(pattern, "unannounced"): 0 for pattern in patterns})

    def audited(self, pattern: str, outcome: AuditOutcome) -> None:
        self._audits[pattern, outcome] += 1

    def as_text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        cache, store = self._cache, self._cache.store
        requests = CounterMetricFamily("refetch_proxy_requests", "Callers' requests, by outcome.", labels=["outcome"])
        for outcome, count in self.requests.items():
            requests.add_metric([outcome], count)
        audits = CounterMetricFamily(
            "refetch_proxy_audits", "Replies compared with the entries that they replaced.", labels=["path", "outcome"]
        )
        for labels, count in self._audits.items():
            audits.add_metric(labels, count)
        staleness = GaugeMetricFamily(
            "refetch_proxy_staleness_seconds", "The age of the last `fresh_as_of` that was heard.", labels=["source"]
        )
        for source in cache.sources:
            staleness.add_metric([source], store.clock() - store.vouched.get(source, -math.inf))
        yield from (requests, audits, staleness)
        yield CounterMetricFamily(
            "refetch_proxy_upstream_requests", "Requests to the upstream.", self.upstream_requests
        )
        yield GaugeMetricFamily("refetch_proxy_stored_bytes", "The memory that entries take.", store.used_bytes)
        yield GaugeMetricFamily("refetch_proxy_following", "1 while the relay's stream is followed.", not cache.problem)
