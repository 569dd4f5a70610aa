"""Running a poller and an importer for each source whose lease this replica owns."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping

from refetch.core.source.state import Source
from refetch.feeds.engines import open_feed
from refetch.ingest.baseline.importer import Importer
from refetch.ingest.poller import Poller
from refetch.loops import cancel, run_forever
from refetch.store.db.database import Database
from refetch.store.source.listed import ListedResources
from refetch.store.source.logins import Logins
from refetch.store.source.polls import Polls
from refetch.store.source.source_cache import SourceCache
from refetch.store.source.sources import Lease, LeaseLostError
from refetch.upstream.client import Upstream

_STAGGER_SECONDS = 0.005  # the spacing of the first polls of sources that start together
# Polls fall due on the ticks of a shared clock, since several in a row take far less CPU time than each would after a
# sleep of its own. A tick is at most this long, and `poll_seconds` is a whole number of them, and at least this many.
_LONGEST_TICK_SECONDS, _FEWEST_TICKS = 0.2, 25
# uvloop's timers can fire over a millisecond early, and a poller that wakes with nothing due reads its source again.
_TIMER_MARGIN_SECONDS = 0.002
# How long a group commit of empty polls waits for more: so much for each owned source, and at most this long.
_GATHERING_SECONDS, _LONGEST_GATHERING = 0.0005, 0.5


class SourceWorkers:
    """The poller and the importer of one source, for as long as its lease lasts."""

    def __init__(
        self, database: Database, polls: Polls, upstream: Upstream, lease: Lease, import_files: asyncio.Semaphore
    ) -> None:
        self.lease, self.upstream = lease, upstream
        upstream.keep_tokens_in(Logins(database))
        feed = open_feed(upstream.config, upstream, ListedResources(database, lease.source))
        self.poller = Poller(database, polls, feed, upstream, lease)
        self.importer = None
        if upstream.config.has_baselines:
            self.importer = Importer(database, feed, upstream, lease, self.poller.catch_up, import_files)
        self.wake_poller, self.wake_importer = asyncio.Event(), asyncio.Event()
        self.tasks: list[asyncio.Task[object]] = []

    def resume_wait(self, source: Source) -> None:
        """Keeps to a rate limit's wait that began before a restart or a takeover, unless the credentials changed."""
        reading, clock = source.reading, self.upstream.clock
        if reading.waiting_until is not None and reading.login == self.upstream.login:
            self.upstream.quota.resume_wait(reading.waiting_until - clock(), clock.steady())

    def start(self, delay: float) -> None:
        async def poll_and_listen() -> float:
            seconds = await self.poller.listen(await self.poller.run_once(), self.wake_poller)
            return seconds and seconds + _TIMER_MARGIN_SECONDS

        poll_seconds = self.upstream.config.poll_seconds
        self.poller.tick_seconds = poll_seconds / max(math.ceil(poll_seconds / _LONGEST_TICK_SECONDS), _FEWEST_TICKS)
        self._start("poller", poll_and_listen, self.wake_poller, delay)
        if self.importer is not None:
            self._start("importer", self.importer.run_once, self.wake_importer, delay)

    async def stop(self) -> None:
        await cancel(*self.tasks)
        if self.importer is not None and all(task.done() for task in self.tasks):
            await self.importer.close()

    def _start(self, role: str, run_once: Callable[[], Awaitable[float]], wake: asyncio.Event, delay: float) -> None:
        async def run_unless_lease_lost() -> float:
            try:
                return await run_once()
            except LeaseLostError:
                return 60  # another replica has taken over, and the next check of the leases cancels this task

        async def work() -> None:
            await asyncio.sleep(delay)
            await run_forever(f"{role} {self.lease.source}", run_unless_lease_lost, wake)

        self.tasks.append(asyncio.create_task(work()))


class OwnedSources:
    """Starts and stops the workers of the sources whose leases this replica owns."""

    def __init__(self, database: Database, source_cache: SourceCache, import_files: asyncio.Semaphore) -> None:
        self._database, self._source_cache, self._import_files = database, source_cache, import_files
        self._polls = Polls(database)
        self.workers: dict[str, SourceWorkers] = {}
        self.running = False  # until this is set, no tasks start, and a worker runs only when its `run_once` is called
        source_cache.listeners.append(self._wake)

    async def match_leases(self, fences: Mapping[str, int], upstreams: Mapping[str, Upstream]) -> None:
        """Matches the workers to the leases in `fences`. A source whose settings were reloaded gets new workers."""
        lost = [
            name
            for name, workers in self.workers.items()
            if workers.lease.fence != fences.get(name) or workers.upstream is not upstreams.get(name)
        ]
        await asyncio.gather(*(self.workers.pop(name).stop() for name in lost))
        for name, fence in fences.items():
            if name in upstreams and name not in self.workers:
                lease = Lease(name, fence)
                workers = self.workers[name] = SourceWorkers(
                    self._database, self._polls, upstreams[name], lease, self._import_files
                )
                if name in self._source_cache.sources:
                    workers.resume_wait(self._source_cache.sources[name])
        if self.running:
            self._polls.set_gathering(self._gathering_seconds())
            for index, workers in enumerate([workers for workers in self.workers.values() if not workers.tasks]):
                workers.start(index * _STAGGER_SECONDS % workers.upstream.config.poll_seconds)

    async def stop(self) -> None:
        self.running = False
        await self.match_leases({}, {})
        await self._polls.close()

    def _gathering_seconds(self) -> float:
        """A source can't poll while its last poll waits to be committed, so the wait is well below every interval."""
        tenths = [workers.upstream.config.poll_seconds / 10 for workers in self.workers.values()]
        return min(_GATHERING_SECONDS * len(self.workers), _LONGEST_GATHERING, *tenths)

    def _wake(self) -> None:
        for name, source in self._source_cache.changed.items():
            if (workers := self.workers.get(name)) is None:
                continue
            workers.poller.last_seen_version = source.version
            if workers.poller.poll_requests not in (None, source.reading.poll_requests):
                workers.wake_poller.set()
            if workers.importer is not None and workers.importer.is_due(source):
                workers.wake_importer.set()
