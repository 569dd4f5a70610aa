"""Pull delivery. Any replica can serve a pull, since a save fails if the subscription's row has changed meanwhile."""

import asyncio
import time

from refetch.clock import Clock
from refetch.core.errors import ConflictError, ForbiddenError
from refetch.core.subscription.progress import Attempt, Message, for_heartbeats
from refetch.delivery.compose.composer import NEVER, Composer
from refetch.delivery.push.attempt_log import record_attempts
from refetch.loops import wait
from refetch.store.db.database import Database
from refetch.store.source.source_cache import SourceCache
from refetch.store.subscription import subscriptions
from refetch.store.subscription.progress import ProgressWriter
from refetch.store.subscription.subscriptions import StoredSubscription

_RECHECK_SECONDS = 5.0  # in case a notification was lost


class Pulls:
    """Hands messages to subscribers that ask for them, and takes their acknowledgements."""

    def __init__(
        self, database: Database, source_cache: SourceCache, writer: ProgressWriter, composer: Composer, clock: Clock
    ) -> None:
        self._database, self._source_cache, self._writer = database, source_cache, writer
        self._composer, self._clock = composer, clock
        self._news = asyncio.Event()
        self._closing = False
        database.on("subscriptions", self.wake)

    def wake(self) -> None:
        self._news.set()
        self._news = asyncio.Event()

    def close(self) -> None:
        self._closing = True
        self.wake()

    async def next(self, id: str, seconds: float, token_hash: str | None) -> Message | None:
        """The stored message, or a new one. None if there is nothing to say within `seconds`."""
        deadline = time.monotonic() + seconds
        await self._source_cache.run_once()
        while True:
            news, due_at = self._news, NEVER
            stored = await self._load(id)
            if token_hash not in (None, stored.token_hash):
                raise ForbiddenError("This token has been replaced.")
            progress = stored.progress
            if progress.mode == "active":
                before, now = progress.copy(), self._clock()
                await self._composer.supersede(stored.subscription, progress)
                if not progress.window:
                    progress.end_future_waits(now)
                    subscription = for_heartbeats(stored.subscription, progress, now)
                    due_at = await self._composer.compose(subscription, progress, room=1)
                if not progress.window and time.monotonic() >= deadline:
                    progress.note_freshness(self._source_cache.sources)
                if before != progress and not await self._writer.save(progress):
                    continue
                if progress.window:
                    return progress.window[0]
            if due_at <= self._clock():
                continue
            if (remaining := deadline - time.monotonic()) <= 0 or self._closing:
                return None
            await wait(news, min(remaining, due_at - self._clock(), _RECHECK_SECONDS))

    async def acknowledge(self, id: str, key: str) -> bool:
        """False if that message is not the current one: acknowledged already, or discarded by a replay."""
        while True:
            stored = await self._load(id)
            window = stored.progress.window
            if not window or window[0].key != key:
                return False
            attempts = [Attempt(key, window[0].body.type, window[0].body.resources, self._clock(), 0.0, None, None)]
            changes = stored.progress.settle(attempts)
            if await self._writer.save(stored.progress, attempts):
                record_attempts(stored.subscription, attempts, changes)
                return True

    async def _load(self, id: str) -> StoredSubscription:
        stored = await subscriptions.get(self._database, id)
        if stored.subscription.style.handover != "pulled":
            raise ConflictError(f'"{id}" is not pulled. To pull, set its `target` to "pull".')
        return stored
