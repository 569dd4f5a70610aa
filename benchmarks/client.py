"""The client's cache beside TTL caches: how often each is wrong for as many fetches, and what a hit costs.

One seeded workload goes through each cache, on a simulated clock. A read is stale if the upstream holds a newer version
at that moment. Reads and writes favour the same resources. Each workload's first TTL is the one that makes as many
fetches as the client, to within 2%, and the run lasts at least ten times that TTL. Every cache starts empty and has
room for everything, and a fetch takes no time.

The client is the real `Cache` with its defaults and no socket. It is handed the relay's own messages as stream events,
including the repeat after 60 s, whose fetches are counted. Its stale reads are at most one poll behind, while a TTL
cache's are up to a whole TTL behind. In the busier workload one resource changes every second, so no cache that hears
of it every 5 s can keep up.

A hit's cost is CPU time, from 101 rounds of 1,000 hits that the three caches take in turns. The client's entries are
older than `max_staleness`, so each hit takes its slowest path. Its times include a lock and making the `load` lambda,
and `TTLCache` has neither.
"""

import gc
import random
import statistics
import time
from array import array
from itertools import accumulate
from types import SimpleNamespace
from unittest.mock import patch

from cachetools import TTLCache

from benchmarks.sink import check
from refetch.core.message import messages
from refetch_client import AsyncCache, Cache
from refetch_client.reader import Reader

RESOURCES, READS, POLL_SECONDS, REPEAT_SECONDS = 10_000, 100, 5, 60
WORKLOADS = {"calm": (0.8, 1), "busy": (1, 10)}  # Zipf's exponent, and writes a second
SHORT_TTL = 300

_IDS = [str(number) for number in range(RESOURCES)]
_SOURCE = SimpleNamespace(name="shop", presentation={"lists": {}, "refetch_url": {}})
_EPOCH = 1_800_000_000
_HITS, _ROUNDS = 1000, 101


class Workload:
    """One seeded run of reads and writes. A value is the number of writes that its resource had had."""

    def __init__(self, exponent, rate, seconds):
        draw, weights = random.Random(1), list(accumulate(rank**-exponent for rank in range(1, RESOURCES + 1)))
        self.reads, self.writes, at = array("H"), [], 0
        for _ in range(seconds):
            self.reads.extend(draw.choices(range(RESOURCES), cum_weights=weights, k=READS))
        while (at := at + draw.expovariate(rate)) < seconds:
            self.writes.append((at, *draw.choices(range(RESOURCES), cum_weights=weights)))
        self.now = 0.0

    def run(self, read, poll=None):
        """Returns the fetches and the stale reads of `read(id, load)`. `poll` gets the ids changed since the last."""
        versions, changed, fetches, stale = [0] * RESOURCES, set(), 0, 0
        writes = iter([*self.writes, (float("inf"), None)])
        write_at, written = next(writes)

        def load():
            nonlocal fetches
            fetches += 1
            return versions[resource]

        for count, resource in enumerate(self.reads):
            self.now = count / READS
            while write_at <= self.now:
                versions[written] += 1
                changed.add(_IDS[written])
                write_at, written = next(writes)
            if poll and count % (READS * POLL_SECONDS) == 0:
                poll(changed)
                changed = set()
            stale += read(_IDS[resource], load) != versions[resource]
        return fetches, stale


class _Unplugged(Reader):
    """Everything but the socket: the benchmark hands it the stream's lines."""

    def start(self):
        self.stream.connecting()
        self.hear(messages.heartbeat("shop", None, _EPOCH + self.store.clock()))
        self._succeed()

    def hear(self, body):
        if not all(map(self.stream.receive, [b"id: 1\n", b"data: %s\n" % body.data, b"\n"])):
            self.start()


def _unplugged(kind, **options):
    cache = kind("http://relay.test", "benchmark", "token", max_entries=RESOURCES, **options)
    with patch("refetch_client.cache.Reader", _Unplugged):
        return cache, cache._reader()


def _through_client(workload):
    workload.now, repeats = 0.0, {}
    cache, reader = _unplugged(Cache, clock=lambda: workload.now)

    def poll(changed):
        due = {id for id, at in repeats.items() if at <= workload.now}
        for id in due:
            del repeats[id]
        repeats.update(dict.fromkeys(changed, workload.now + REPEAT_SECONDS))
        rows = [messages.Row(0, "product", id, None, None, False, "{}") for id in changed | due]
        now = _EPOCH + workload.now
        reader.hear(messages.invalidation(_SOURCE, rows, now, True, now))

    return workload.run(lambda id, load: cache.get("shop", "product", id, load=load), poll)


def _through_ttl_cache(workload, ttl):
    cache = TTLCache(RESOURCES, ttl, timer=lambda: workload.now)

    def read(id, load):
        try:
            return cache[id]
        except KeyError:
            value = cache[id] = load()
            return value

    return workload.run(read)


def _ttl_for(exponent, fetches, seconds):
    """The TTL that is expected to make this many fetches. A resource's are one TTL, and a wait for a read, apart."""
    total = sum(rank**-exponent for rank in range(1, RESOURCES + 1))
    waits = [total * rank**exponent / READS for rank in range(1, RESOURCES + 1)]
    short, long = 1, seconds
    while long - short > 1:
        ttl = (short + long) // 2
        expected = sum(seconds / (ttl + wait) + (ttl / (ttl + wait)) ** 2 / 2 for wait in waits)
        short, long = (ttl, long) if expected > fetches else (short, ttl)
    return short


async def staleness(bench):
    gc.enable()  # nothing here is timed
    for name, (exponent, rate) in WORKLOADS.items():
        seconds, ttl = 0, 100
        while seconds < bench.scaled(10 * ttl):  # the TTL depends on the length, through the cold start
            seconds = max(2000, bench.scaled(11 * ttl))
            workload = Workload(exponent, rate, seconds)
            fetches, stale = _through_client(workload)
            ttl = _ttl_for(exponent, fetches, seconds)
        ttl_fetches, ttl_stale = _through_ttl_cache(workload, ttl)
        check(bench.scale < 1 or abs(ttl_fetches / fetches - 1) < 0.02, f"{ttl_fetches} fetches against {fetches}")
        short_fetches, short_stale = _through_ttl_cache(workload, SHORT_TTL)
        percent = 100 / len(workload.reads)
        figures = {
            "seconds": seconds,
            "ttl": ttl,
            "fetches": fetches,
            "ttl_fetches": ttl_fetches,
            "short_fetches": short_fetches,
            "stale": stale * percent,
            "ttl_stale": ttl_stale * percent,
            "short_stale": short_stale * percent,
            "lead": ttl_stale / stale,
        }
        bench.record(**{f"{name}_{figure}": value for figure, value in figures.items()})


async def hits(bench):
    """The dearest hit: entries are older than `max_staleness`, so each is served on the relay's word."""
    ids, plain = random.Random(1).sample(_IDS, _HITS), TTLCache(RESOURCES, 86400)
    (cache, reader), (async_cache, async_reader) = _unplugged(Cache), _unplugged(AsyncCache)

    async def load():
        return True

    for id in _IDS:
        plain[id] = cache.get("shop", "product", id, load=lambda: True)
        await async_cache.get("shop", "product", id, load=load)
    for one in reader, async_reader:
        for entry in one.store._kept.values():
            entry.read_at["shop"] -= 3600
        now = _EPOCH + one.store.clock()
        one.hear(messages.heartbeat("shop", now, now))

    def missed():
        check(False, "a hit was a miss")

    async def ttl_hits():
        for id in ids:
            plain[id]

    async def sync_hits():
        for id in ids:
            cache.get("shop", "product", id, load=lambda: missed())

    async def async_hits():
        for id in ids:
            await async_cache.get("shop", "product", id, load=lambda: missed())

    for _ in bench.runs:
        times = {"hit_ttl": (ttl_hits, []), "hit_sync": (sync_hits, []), "hit_async": (async_hits, [])}
        for _ in range(_ROUNDS):  # in turns, so that all three meet the same machine
            for work, taken in times.values():
                began = time.thread_time_ns()
                await work()
                taken.append((time.thread_time_ns() - began) / _HITS)
        bench.record(**{name: statistics.median(taken) for name, (_, taken) in times.items()})
