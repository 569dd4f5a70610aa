"""Watches which of a subscription's callbacks are unanswered at the same time."""

import asyncio
import json
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field


@dataclass(eq=False)
class Unanswered:
    transport: asyncio.Transport | None
    source: str
    resources: set  # empty for a resync, a heartbeat or `baseline.ready`
    overtaken: asyncio.Event = field(default_factory=asyncio.Event)  # set once a later callback has been answered

    @property
    def is_awaited(self):
        """A relay that gives up on a callback, or is killed, closes its connection."""
        return self.transport is not None and not self.transport.is_closing()

    async def until_overtaken(self, most_seconds):
        with suppress(TimeoutError):
            await asyncio.wait_for(self.overtaken.wait(), most_seconds)


class Overlaps:
    """Counts a subscription's overlapping callbacks, and reports those that `max_in_flight` does not allow.

    When a subscription moves between replicas, both may have callbacks unanswered. So the limits hold only with
    `one_relay`.
    """

    def __init__(self, name, max_in_flight, checker, one_relay=True):
        self.max_in_flight = max_in_flight
        self._name, self._checker, self._one_relay = name, checker, one_relay
        self._unanswered = []  # oldest first

    @contextmanager
    def answering(self, request, body):
        """The callback is unanswered while the block runs."""
        data = json.loads(body)["data"]
        named = {(data["source"], each["type"], each["id"]) for each in data.get("resources", ())}
        callback = Unanswered(request.transport, data["source"], named)
        if callback.is_awaited and (others := [other for other in self._unanswered if other.is_awaited]):
            self._check(callback, others)
        self._unanswered.append(callback)
        try:
            yield callback
        finally:
            earlier = [other for other in self._unanswered[: self._unanswered.index(callback)] if other.is_awaited]
            self._unanswered.remove(callback)
            if earlier and self.max_in_flight > 1:
                self._checker.counts["answers out of order"] += 1
            for other in earlier:
                other.overtaken.set()

    def _check(self, callback, others):
        if self.max_in_flight > 1:
            self._checker.counts["messages that overlapped"] += 1
        if not self._one_relay:
            return
        if len(others) >= self.max_in_flight:
            self._checker.violation("too_many_in_flight", f"{self._name}: {len(others) + 1} of {self.max_in_flight}")
        if twice := [resource for other in others for resource in other.resources & callback.resources]:
            self._checker.violation("twice_in_flight", f"{self._name}: {twice[:2]}")
        alongside = [other for other in others if other.source == callback.source]
        if alongside and not all(one.resources for one in (callback, *alongside)):
            self._checker.violation("not_alone_in_flight", f"{self._name}: {callback.source}")
