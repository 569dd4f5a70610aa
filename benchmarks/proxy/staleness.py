"""How often the proxy and nginx's `proxy_cache` are wrong, for as many upstream requests.

A site has 300 pages and 20 lists. One service reads them 10 times a second, by Zipf's law with an exponent of 1. Edits
come at random times, favour the same pages, and each changes a page and its list. Each read goes to both caches at the
same moment. It is stale if the upstream held a newer version when it was sent. Both caches start empty.

Refetch has its defaults and no routes, so each edit drops every entry, and so does its repeat. Its requests include the
relay's polls. nginx's TTL comes from a model of both caches, and a figure shows how near the real counts were.

Time runs 60 times as fast: the reads, the edits, nginx's clock, and Refetch's poll, overlap, repeat, trust in a caller,
`max_staleness_seconds` and `max_age_seconds`. The processes are no faster, so each millisecond that an announcement
takes counts as 60 against Refetch. So this needs a quiet machine, and a figure shows how late the reads were sent.
"""

import asyncio
import math
import random
import statistics
import time
from bisect import bisect
from collections import Counter

import aiohttp

from benchmarks.proxy.servers import MAX_AGE_SECONDS, POLL_SECONDS, REPEAT_SECONDS, servers
from benchmarks.proxy.site import CALLER_HEADERS, LISTS, PAGES, list_path, page_path

SPEED, READS_PER_SECOND, EDITS = 60, 10, 10
EDIT_MINUTES = {"calm": 10, "busy": 2}  # the mean time between edits


def _workload(edit_count, seconds):
    """The reads as (time, path), and the edits as (time, page), each in order."""
    draw = random.Random(1)
    paths = [*map(page_path, range(PAGES)), *map(list_path, range(LISTS))]
    draw.shuffle(paths)
    weights = {path: 1 / rank for rank, path in enumerate(paths, 1)}

    def at_random_times(chosen):
        return sorted((draw.uniform(0, seconds), one) for one in chosen)

    edits = at_random_times(draw.choices(range(PAGES), [weights[page_path(n)] for n in range(PAGES)], k=edit_count))
    return at_random_times(draw.choices(paths, list(weights.values()), k=seconds * READS_PER_SECOND)), edits


def _modelled_fetches(reads, ttl, drops=()):
    """Of a cache that keeps an entry for `ttl`, and is emptied at each of the times in `drops`."""
    expiries, fetches, drops = {}, 0, [*sorted(drops), math.inf]
    for at, path in reads:
        if at >= expiries.get(path, 0):
            expiries[path] = min(at + ttl, drops[bisect(drops, at)])
            fetches += 1
    return fetches


def _matching_ttl(reads, edits, seconds):
    """The longest TTL that should make at least as many requests as Refetch."""
    drops = [at + POLL_SECONDS / 2 + delay for at, _ in edits for delay in (0, REPEAT_SECONDS)]
    requests = _modelled_fetches(reads, MAX_AGE_SECONDS, drops) + seconds / POLL_SECONDS
    return max(1, bisect(range(1, seconds), -requests, key=lambda ttl: -_modelled_fetches(reads, ttl)))


async def _play(site, caches, reads, edits):
    """Returns the number of stale reads by cache, and how late each read or edit was, in the workload's seconds."""
    stale, delays = Counter(), []

    async def read(name, path, current):
        async with session.get(caches[name].url + path, headers={"User-Agent": name}) as response:
            version = (await response.json())["version"]
        stale[name] += version < current

    async with aiohttp.ClientSession(headers=CALLER_HEADERS, raise_for_status=True) as session:
        async with asyncio.TaskGroup() as tasks:
            began = time.monotonic()
            for at, what in sorted([*reads, *edits], key=lambda event: event[0]):
                await asyncio.sleep(began + at / SPEED - time.monotonic())
                delays.append((time.monotonic() - began) * SPEED - at)
                if isinstance(what, int):
                    site.edit(what)
                else:
                    for name in caches:
                        tasks.create_task(read(name, what, site.versions[what]))
        return stale, delays


async def staleness(bench, workload):
    edit_count = bench.scaled(EDITS)
    seconds = edit_count * EDIT_MINUTES[workload] * 60
    reads, edits = _workload(edit_count, seconds)
    ttl = _matching_ttl(reads, edits, seconds)
    for _ in bench.runs:
        async with servers(speed=SPEED) as started:
            site, caches = started.site, {"proxy": await started.proxy(), "nginx": await started.nginx(ttl)}
            site.polls = 0
            stale, delays = await _play(site, caches, reads, edits)
            figures = {
                "reads": len(reads),
                "late": statistics.quantiles(delays, n=100)[-1],
                "requests": site.fetches["proxy"] + site.polls,
                "polls": site.polls,
                "stale": stale["proxy"],
                "ttl": ttl,
                "nginx_requests": site.fetches["nginx"],
                "nginx_stale": stale["nginx"],
                "lead": stale["nginx"] / max(1, stale["proxy"]),
            }
        bench.record(**{f"proxy_{workload}_{name}": value for name, value in figures.items()})
