"""Delivering one subscription's messages, up to `max_in_flight` at a time."""

import asyncio
from collections.abc import Collection

from refetch.clock import Clock, jumped_back
from refetch.core.subscription.progress import Attempt, Message, for_heartbeats
from refetch.delivery.compose.composer import NEVER, Composer
from refetch.delivery.push.attempt_log import record_attempts
from refetch.delivery.push.in_flight import InFlight
from refetch.delivery.push.sender import Sender
from refetch.loops import cancel, wait
from refetch.net.slots import SLOW_SECONDS, UNTRIED_SECONDS, Slot
from refetch.store.db.database import Database
from refetch.store.subscription import subscriptions
from refetch.store.subscription.progress import ProgressWriter
from refetch.store.subscription.subscriptions import StoredSubscription

NOW = 0.0  # As a due time, this means that a stored message may be sent at once, or is waiting for its answer.
# These are multiples of `max_in_flight`.
_UNACCEPTED = 4  # More messages are stored than may be in flight, so that the next needn't wait for a commit.
_WINDOW = 12  # The window also holds those that were accepted after its oldest, which bounds what a slow answer costs.


class DeliveryWorker:
    """Composes, stores and sends one subscription's messages, and retries those that fail."""

    def __init__(
        self,
        stored: StoredSubscription,
        database: Database,
        writer: ProgressWriter,
        composer: Composer,
        sender: Sender,
        clock: Clock,
    ) -> None:
        self._database, self._writer, self._composer = database, writer, composer
        self._slots, self._clock = sender.slots, clock
        self.stored = stored
        self.stale = False  # memory may differ from the database, so read it again before acting
        self.finishing = False  # record the answers in flight, and start nothing more
        # A subscriber that was failing before this worker began may well be hanging.
        self._in_flight = InFlight(sender, clock, SLOW_SECONDS if stored.progress.failures else UNTRIED_SECONDS)
        if rate := stored.subscription.spec.max_per_second:  # Continue the previous worker's wait for the rate limit.
            since = max(0.0, clock() - stored.progress.spoke_at)
            self._in_flight.rate_limited_until = clock.steady() + 1 / rate - since
        self._unsaved = list[Attempt]()  # answers that are applied in memory, until they are committed
        self._due_at = NEVER  # when more can be composed or sent, unless an answer or a change comes first
        self._clock_offset = clock() - clock.steady()  # This changes only when the clock jumps.
        self._awaited_slot: Slot | None = None

    @property
    def requests(self) -> Collection[asyncio.Task[None]]:
        return self._in_flight.tasks

    def wake(self) -> None:
        """Tells a worker that is waiting for answers that there may be more to compose."""
        if self._room() > 0:
            self._in_flight.news.set()

    def stop_waiting(self) -> None:
        """Makes it act on `stale` or `finishing` at once, even in a wait for a connection, which can be long."""
        self._in_flight.ready.clear()
        self._in_flight.news.set()
        if self._awaited_slot is not None:
            self._awaited_slot.release()

    def listens_to(self, source: str) -> bool:
        """Whether a change in this source gives it something to do. While it waits to retry a message, none does."""
        subscription, progress = self.stored.subscription, self.stored.progress
        waiting = progress.failures and progress.window
        sent = progress.mode == "active" and subscription.style.handover == "sent"
        return sent and not waiting and subscription.spec.follows(source)

    async def run_once(self) -> float:
        """Sends what it can, and records the next answers. Returns when to run again, or NEVER until something changes.

        This is a time on the clock, whereas the `run_once` of a worker in `run_forever` returns seconds to wait.
        """
        in_flight = self._in_flight
        try:
            is_prepared = (in_flight.ready or in_flight.is_busy) and not (self.stale or self.finishing)
            if not is_prepared and (due_at := await self._prepare()) != NOW:
                return due_at
            if self.stored.subscription.style.max_in_flight == 1 and not in_flight.is_busy:
                await in_flight.send_next(self.stored.subscription)
            else:
                in_flight.start(self.stored.subscription)
            if in_flight.ready and not in_flight.is_busy:
                await self._start_when_slot_is_free()
            if in_flight.is_busy:
                await self._wait_for_news()
            return await self._prepare()
        except BaseException as error:
            self.stale = True
            in_flight.ready.clear()
            if not isinstance(error, Exception):
                await cancel(*in_flight.tasks)
            raise

    async def _start_when_slot_is_free(self) -> None:
        """Only a subscription's first request waits for a slot. In a shortage, each makes do with fewer."""
        in_flight = self._in_flight
        in_flight.ready.clear()  # An edit or a takeover may come meanwhile, so the messages must be saved again.
        slot = self._awaited_slot = self._slots.request(in_flight.expected_seconds)
        try:
            await slot.wait()
            self._awaited_slot = None
            await self._prepare()
            if slot.held:
                in_flight.start(self.stored.subscription, slot)
        finally:
            self._awaited_slot = None
            if not in_flight.tasks:
                slot.release()

    async def _wait_for_news(self) -> None:
        """While no further request could start, only an answer matters, whatever falls due."""
        in_flight, seconds = self._in_flight, self._due_at - self._clock()
        if seconds == NEVER or in_flight.ready or len(in_flight.tasks) >= self.stored.subscription.style.max_in_flight:
            await in_flight.news.wait()
        else:
            await wait(in_flight.news, max(seconds, 0.001))

    async def _prepare(self) -> float:
        """Commits the answers that have come together with the next messages, which are then ready to be sent."""
        in_flight = self._in_flight
        while True:
            if self.stale or self.finishing or in_flight.has_failure:
                await in_flight.drain()
            if answers := in_flight.collect():
                self._unsaved += answers
                record_attempts(self.stored.subscription, answers, self.stored.progress.settle(answers))
            if self.stale and not await self._reload():
                return NEVER
            progress = self.stored.progress
            before = (list(progress.window), dict(progress.positions))
            sendable = await self._compose()

            changed = self._unsaved or before != (progress.window, progress.positions)
            # Save before every attempt, even a retry. The save fails after an edit or a takeover, so an outdated
            # message is not sent.
            unchecked = sendable and not in_flight.ready
            if (changed or unchecked) and not await self._writer.save(progress, self._unsaved):
                self.stale = True
                continue
            self._unsaved = []
            if self.stale or (self.finishing and (sendable or in_flight.is_busy)):
                continue
            in_flight.offer(sendable)
            return NOW if in_flight.ready or in_flight.is_busy else self._due_at

    async def _compose(self) -> list[Message]:
        """Fills the window, and returns those of its messages that may be sent now."""
        subscription, progress, in_flight = self.stored.subscription, self.stored.progress, self._in_flight
        now, steady = self._clock(), self._clock.steady()
        if back := jumped_back(self._clock_offset, now - steady):
            progress.set_back(back)
        self._clock_offset = now - steady
        progress.end_future_waits(now)  # in case the clock jumped back before this worker started

        self._due_at = max(progress.retry_at, now + (in_flight.rate_limited_until - steady))
        if progress.mode != "active" or subscription.style.handover != "sent" or self.finishing:
            self._due_at = NEVER
        if self._due_at > now:
            return []
        if progress.failures and not (in_flight.ready or in_flight.is_busy):
            await self._composer.supersede(subscription, progress)
        if rate := subscription.spec.max_per_second:  # A message is then ready only while it can be sent at once.
            in_flight.ready.clear()
        self._due_at = await self._composer.compose(for_heartbeats(subscription, progress, now), progress, self._room())
        sendable = [message for message in progress.sendable() if message.key not in in_flight.keys]
        if not (rate and sendable):
            return sendable
        self._due_at = now + 1 / rate
        return sendable[:1] if len(in_flight.tasks) < subscription.style.max_in_flight else []

    def _room(self) -> int:
        """How many messages may be added to the window."""
        subscription, progress = self.stored.subscription, self.stored.progress
        most = subscription.style.max_in_flight
        if most == 1 or progress.failures:
            return 1 - len(progress.window)
        unaccepted = sum(message.accepted_at is None for message in progress.window)
        # A message that waits for the rate limit could have merged more changes, so none is composed ahead.
        wanted = min(most, len(self._in_flight.keys) + 1) if subscription.spec.max_per_second else _UNACCEPTED * most
        return min(wanted - unaccepted, _WINDOW * most - len(progress.window))

    async def _reload(self) -> bool:
        self.stale = False
        found = await subscriptions.get_many(self._database, [self.stored.subscription.id])
        if not found or found[0].owner != self._database.replica:
            self.stale, self._unsaved = True, []
            return False
        if found[0].subscription.spec != self.stored.subscription.spec:
            self._in_flight.rate_limited_until, self._in_flight.expected_seconds = 0.0, UNTRIED_SECONDS
        old, new, self.stored = self.stored.progress, found[0].progress, found[0]
        # An acknowledgement still counts after an edit that kept the message. A failure doesn't, since the edit may
        # have fixed its cause. Nor does one that is counted already, by a commit whose outcome was lost.
        keeps_failures = new.fence == old.fence and new.failures != old.failures
        new.settle([answer for answer in self._unsaved if keeps_failures or answer.error is None])
        return True
