"""Running the delivery workers of the subscriptions that this replica owns. A worker with nothing to do has no task."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from refetch.clock import Clock
from refetch.delivery.compose.composer import NEVER, Composer
from refetch.delivery.push.sender import Sender
from refetch.delivery.push.worker import NOW, DeliveryWorker
from refetch.loops import cancel, log_and_back_off
from refetch.store.db.database import Database
from refetch.store.source.source_cache import SourceCache
from refetch.store.subscription import subscriptions
from refetch.store.subscription.progress import ProgressWriter
from refetch.store.subscription.subscriptions import StoredSubscription

_LOAD_BATCH = 200


class Dispatcher:
    """Starts and stops delivery workers, and wakes them when a source changes or a timer is due."""

    def __init__(
        self,
        database: Database,
        source_cache: SourceCache,
        writer: ProgressWriter,
        composer: Composer,
        sender: Sender,
        clock: Clock,
    ) -> None:
        self._database, self._source_cache, self._writer = database, source_cache, writer
        self._composer, self._sender, self._clock = composer, sender, clock
        self.workers: dict[str, DeliveryWorker] = {}
        self.running = False  # until set, workers only move when their `run_once` is called
        self.listeners: list[Callable[[], None]] = []  # Called when a source has something new to deliver.
        self._tasks: dict[DeliveryWorker, asyncio.Task[None]] = {}
        self._timers: dict[DeliveryWorker, asyncio.TimerHandle] = {}
        self._woken: set[DeliveryWorker] = set()  # woken while running, so each runs once more
        # Workers whose filters left out the latest changes, and which are waiting to be parked. Further changes don't
        # wake them until `OwnedSubscriptions` has tried, or on a busy feed they would never be idle for long enough.
        self.parking_candidates: set[DeliveryWorker] = set()
        # Offers a subscription for parking. Returns True if that will be tried.
        self.offer: Callable[[StoredSubscription], bool] = lambda _: False
        self._last_seen: dict[str, tuple[Any, ...]] = {}
        # Sources that are holding changes back. Time alone can release those, with no write to the source.
        self._holding_back: set[str] = set()
        source_cache.listeners.append(self._wake_for_changes)

    async def match_leases(self, fences: Mapping[str, int]) -> None:
        """Makes the workers match the leases in `fences`: starts new ones, reloads edited ones and stops the rest."""
        self.release([id for id in self.workers if id not in fences])
        workers = self.workers
        await self.load(
            [
                id
                for id, fence in fences.items()
                if id not in workers or workers[id].stale or workers[id].stored.progress.fence != fence
            ]
        )

    async def load(self, ids: Sequence[str]) -> None:
        """Makes these subscriptions' workers reload from the database, and starts workers for those that have none."""
        for worker in filter(None, map(self.workers.get, ids)):
            worker.stale = True
            worker.stop_waiting()
            self._wake(worker)
        new = [id for id in dict.fromkeys(ids) if id not in self.workers]
        for start in range(0, len(new), _LOAD_BATCH):
            for stored in await subscriptions.get_many(self._database, new[start : start + _LOAD_BATCH]):
                if stored.owner == self._database.replica:
                    worker = DeliveryWorker(
                        stored, self._database, self._writer, self._composer, self._sender, self._clock
                    )
                    self.workers[stored.subscription.id] = worker
                    self._wake(worker)

    def release(self, ids: Iterable[str]) -> None:
        for id in ids:
            if worker := self.workers.pop(id, None):
                self._retire(worker)

    def idle_workers(self) -> list[DeliveryWorker]:
        """The workers that are not running, and whose state in memory matches the database."""
        return [worker for worker in self.workers.values() if not (worker.stale or worker in self._tasks)]

    def wake_candidates(self, workers: Iterable[DeliveryWorker]) -> None:
        """Wakes those of the workers that were offered for parking but were not parked."""
        for worker in self.parking_candidates.intersection(workers):
            self._wake(worker)

    async def stop(self, grace_seconds: float) -> None:
        """Waits briefly for answers.

        An unanswered message stays stored, and is resent with the same idempotency key.
        """
        self.running = False
        for worker in self.workers.values():
            self._retire(worker)
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=grace_seconds)
        await cancel(*self._tasks.values(), *(task for worker in self.workers.values() for task in worker.requests))

    def _wake_for_changes(self) -> None:
        now, changed_sources = self._clock(), []
        names, self._holding_back = self._holding_back | self._source_cache.changed.keys(), set()
        for name in self._source_cache.deleted:
            names.discard(name)
            self._last_seen.pop(name, None)
            self._composer.batches.forget()
        for name in names:
            source = self._source_cache.sources[name]
            state = source.sweep_head(now), source.resync_below, source.baseline.generation, source.configured
            if state != self._last_seen.get(name):
                self._last_seen[name] = state
                changed_sources.append(name)
            if source.hold.since is not None:
                self._holding_back.add(name)
        if not changed_sources:
            if not self._tasks:
                self._composer.batches.forget()
            return
        for worker in self.workers.values():
            if worker in self._tasks or (
                worker not in self.parking_candidates and any(map(worker.listens_to, changed_sources))
            ):
                self._wake(worker)
        for listener in self.listeners:
            listener()

    def _wake(self, worker: DeliveryWorker) -> None:
        self.parking_candidates.discard(worker)
        if worker in self._tasks:
            self._woken.add(worker)
            worker.wake()
        elif self.running:
            self._stop_timer(worker)
            self._tasks[worker] = asyncio.create_task(self._drive(worker))

    def _retire(self, worker: DeliveryWorker) -> None:
        worker.finishing = True
        worker.stop_waiting()
        self.parking_candidates.discard(worker)
        self._stop_timer(worker)

    def _stop_timer(self, worker: DeliveryWorker) -> None:
        if timer := self._timers.pop(worker, None):
            timer.cancel()

    async def _drive(self, worker: DeliveryWorker) -> None:
        failures = 0
        try:
            swept_at = worker.stored.progress.swept_at
            while True:
                self._woken.discard(worker)
                started = self._clock()
                try:
                    due_at, failures = await worker.run_once(), 0
                except Exception as error:
                    failures += 1
                    due_at = self._clock() + log_and_back_off(
                        f"worker {worker.stored.subscription.id}", error, failures
                    )
                if worker.finishing:
                    return
                if due_at == NOW:
                    continue
                # Offer it for parking only after a new pass over the outbox, so that one which can't be parked is not
                # offered for ever.
                before, swept_at = swept_at, worker.stored.progress.swept_at
                if swept_at != before and not worker.stale and self.offer(worker.stored):
                    self.parking_candidates.add(worker)
                    return
                if worker not in self._woken:
                    break
            if due_at != NEVER:
                # The clock may have gone back since `due_at` was worked out. Looking too early does no harm.
                delay = max(due_at - max(started, self._clock()), 0.001)
                self._timers[worker] = asyncio.get_running_loop().call_later(delay, self._wake, worker)
        finally:
            self._woken.discard(worker)
            del self._tasks[worker]
