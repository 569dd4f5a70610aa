"""One subscription's requests in flight.

Its worker hands over messages that are committed, and collects the answers. In between, each answer frees a place for
the next of those messages, with no wait for the database.
"""

import asyncio
from collections import deque
from collections.abc import Iterable
from functools import partial

from refetch.clock import Clock
from refetch.core.subscription.progress import Attempt, Message
from refetch.core.subscription.spec import Subscription
from refetch.delivery.push.sender import Sender
from refetch.net.slots import Slot


class InFlight:
    def __init__(self, sender: Sender, clock: Clock, expected_seconds: float) -> None:
        self._sender, self._clock = sender, clock
        self.ready = deque[Message]()  # committed, and not yet sent
        self.keys = set[str]()  # of the messages that were sent, until their answers are collected
        self.tasks = set[asyncio.Task[None]]()  # Each has one request in flight.
        self.has_failure = False  # If so, nothing more is sent until the answers are collected.
        self.news = asyncio.Event()  # set when the worker should collect the answers
        self.expected_seconds = expected_seconds  # how long the last attempt took
        self.rate_limited_until = 0.0  # by the steady clock
        self._answers = dict[str, Attempt | None]()  # None if the target has done only part of the work
        self._error: Exception | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self.keys)

    def offer(self, messages: Iterable[Message]) -> None:
        """Replaces the messages that are ready, leaving out those that were sent meanwhile."""
        self.ready.clear()
        if not self.has_failure:
            self.ready.extend(message for message in messages if message.key not in self.keys)

    def start(self, subscription: Subscription, slot: Slot | None = None) -> None:
        """Sends as many ready messages as may be in flight, and have a connection slot at once."""
        while self.ready and len(self.tasks) < subscription.style.max_in_flight:
            if (slot := slot or self._sender.slots.request_if_free(self.expected_seconds)) is None:
                return
            task = asyncio.create_task(self._send_ready(subscription, self._take(subscription), slot))
            task.add_done_callback(partial(self._end, slot))
            self.tasks.add(task)
            slot = None

    async def send_next(self, subscription: Subscription) -> None:
        """Sends the next ready message if a slot is free, and waits for its answer. This saves the cost of a task."""
        if self.ready and (slot := self._sender.slots.request_if_free(self.expected_seconds)):
            await self._send_ready(subscription, self._take(subscription), slot)

    def collect(self) -> list[Attempt]:
        """The answers that have come. After a failure, call `drain` first."""
        answers, self._answers = self._answers, {}
        self.keys.difference_update(answers)
        self.has_failure = False
        self.news.clear()
        return [answer for answer in answers.values() if answer is not None]

    async def drain(self) -> None:
        """Sends nothing more, and waits for the answers. Raises any error that ended a request with none."""
        self.ready.clear()
        if self.tasks:
            await asyncio.wait(self.tasks)
        self.keys.intersection_update(self._answers)  # A cancelled request has no answer.
        error, self._error = self._error, None
        if error is not None:
            raise error

    def _take(self, subscription: Subscription) -> Message:
        message = self.ready.popleft()
        self.keys.add(message.key)
        if rate := subscription.spec.max_per_second:
            self.rate_limited_until = self._clock.steady() + 1 / rate
        return message

    async def _send_ready(self, subscription: Subscription, message: Message, slot: Slot | None) -> None:
        """Sends this message, and then one ready message after another for as long as a slot is free."""
        try:
            while slot is not None:
                with slot:
                    self._note(message, await self._sender.send(subscription, message.key, message.body, slot))
                slot = self._sender.slots.request_if_free(self.expected_seconds) if self.ready else None
                if slot is not None:
                    message = self._take(subscription)
                # Until few messages are left, answers gather, so that they and the next messages share a commit.
                if len(self.ready) <= subscription.style.max_in_flight // 2:
                    self.news.set()
        except Exception as error:
            self._answers[message.key], self._error, self.has_failure = None, error, True
            self.ready.clear()
        finally:
            self.tasks.discard(asyncio.current_task())
            self.news.set()

    def _end(self, slot: Slot, task: asyncio.Task[None]) -> None:
        """Cleans up after a task that was cancelled, which may have been before it began."""
        if task.cancelled():
            slot.release()
            self.tasks.discard(task)
            self.has_failure = True
            self.ready.clear()
            self.news.set()

    def _note(self, message: Message, answer: Attempt | None) -> None:
        self._answers[message.key] = answer
        if answer is None:
            self.rate_limited_until = 0.0  # The limit is on messages, and this one isn't over.
            return
        # A retry of a slow request must not pass for a quick one because a sibling answered after it.
        self.expected_seconds = max(answer.duration, self.expected_seconds) if self.has_failure else answer.duration
        if answer.error is not None:
            self.has_failure = True
            self.ready.clear()
