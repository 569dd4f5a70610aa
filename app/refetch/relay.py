"""One replica: its parts, wired together, started and stopped."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import httpx
import structlog
from aiohttp.abc import AbstractResolver

from refetch import telemetry
from refetch.clock import HOST_CLOCK, Clock
from refetch.config.file import Config
from refetch.config.settings import Settings
from refetch.core.source.state import DELETING
from refetch.definitions import Definitions, Differences, prepare
from refetch.delivery.compose.composer import Composer
from refetch.delivery.control import SubscriptionControl
from refetch.delivery.pull import Pulls
from refetch.delivery.push.dispatcher import Dispatcher
from refetch.delivery.push.owned_subscriptions import OwnedSubscriptions
from refetch.delivery.push.sender import Sender
from refetch.delivery.stream.streams import Streams
from refetch.ingest.source_workers import OwnedSources
from refetch.ingest.webhooks.inbound import InboundWebhook
from refetch.loops import cancel, run_forever
from refetch.net.descriptors import raise_open_file_limit
from refetch.net.egress.client import Egress
from refetch.net.pools import Pools
from refetch.store import deletion
from refetch.store.changes import retention
from refetch.store.cluster import leases
from refetch.store.db.database import UNAVAILABLE, Database, starting
from refetch.store.db.migrate import open_database
from refetch.store.source import logins, source_definitions
from refetch.store.source.source_cache import SourceCache
from refetch.store.subscription import subscriptions
from refetch.store.subscription.progress import ProgressWriter

log = structlog.get_logger()

_HEARTBEAT_SECONDS = 1.0
_GRACE_SECONDS = 4.0
_DELETING_SECONDS = 10.0  # How long one deleted source is worked on, before the next has its turn.


class Relay:
    """Builds and holds the parts of one replica. `open_relay` makes one, and `start` runs its loops."""

    def __init__(
        self,
        definitions: Definitions,
        clock: Clock,
        database: Database,
        pools: Pools,
        egress: Egress,
        transport: httpx.AsyncBaseTransport | None,
    ) -> None:
        self._definitions, self.clock, self.database = definitions, clock, database
        self.pools, self._egress, self._transport = pools, egress, transport
        sender = Sender(egress, clock)
        self.read_files: Callable[[], tuple[Settings, Config]] = lambda: (self.settings, self.config)
        # Reloads and lease balancing both start and stop workers, so they must not overlap.
        self._workers_lock = asyncio.Lock()
        self.source_cache = SourceCache(database)
        self._writer = ProgressWriter(database, self.config.retention.attempts_per_subscription)
        composer = Composer(database, self.source_cache, clock, self.settings.url)
        self._leases = leases.Leases(database)
        self.owned_sources = OwnedSources(database, self.source_cache, pools.imports)
        self.dispatcher = Dispatcher(database, self.source_cache, self._writer, composer, sender, clock)
        self.owned_subscriptions = OwnedSubscriptions(database, self.source_cache, self.dispatcher, clock)
        self.pulls = Pulls(database, self.source_cache, self._writer, composer, clock)
        self.streams = Streams(database, self.source_cache, composer, clock)
        self.control = SubscriptionControl(database, self._writer, sender, clock)
        self.dispatcher.listeners.append(self.pulls.wake)
        self.source_cache.listeners.append(self._forget_deleted_sources)
        self.stopping = False
        self._half_stored = False  # a reload failed, so the database may hold parts of either config
        self._tasks: list[asyncio.Task[object]] = []

    @property
    def settings(self) -> Settings:
        return self._definitions.settings

    @property
    def config(self) -> Config:
        return self._definitions.config

    @property
    def webhooks(self) -> Mapping[str, InboundWebhook]:
        return self._definitions.webhooks

    @property
    def alive(self) -> bool:
        tasks = [
            *self._tasks,
            *(task for source_workers in self.owned_sources.workers.values() for task in source_workers.tasks),
        ]
        return self.stopping or not any(task.done() for task in tasks)

    async def heartbeat(self) -> float:
        await self._leases.heartbeat(
            self._definitions.identities, self.streams.connected_readers(), self.pools.shortages()
        )
        return _HEARTBEAT_SECONDS

    async def balance_sources(self) -> float:
        """Takes this replica's share of the sources, and starts or stops their workers to match."""
        async with self._workers_lock:
            await self.owned_sources.match_leases(await self._leases.balance(), self._definitions.upstreams)
        return _HEARTBEAT_SECONDS

    async def balance(self) -> None:
        """Takes this replica's share of all the work."""
        await self.balance_sources()
        await self.owned_subscriptions.balance()

    async def store_definitions(self, source_names: Iterable[str], subscription_ids: Iterable[str]) -> None:
        declared = self._definitions.declared
        await self._define_sources(source_names)
        for id in await subscriptions.declared_ids(self.database):
            if id not in declared:
                await self.control.undeclare(id)
        for id in subscription_ids:
            await self.control.declare(id, *declared[id])
        await self.source_cache.run_once()
        await self.heartbeat()

    async def _define_sources(self, names: Iterable[str]) -> None:
        configs = [self.config.sources[name] for name in names]
        await source_definitions.define(self.database, configs, self._definitions.stored_logins)

    async def finish_deletions(self) -> float:
        """Removes the rows that deleted sources have left, and then adds again any that this replica's config has."""
        finished = [
            await deletion.carry_on(self.database, name, _DELETING_SECONDS)
            for name, tombstone in self.source_cache.tombstones.items()
            if tombstone.identity == DELETING
        ]
        if names := self.source_cache.tombstones.keys() & self.config.sources.keys():
            async with self._workers_lock:
                await self._define_sources(names & self.config.sources.keys())  # A reload may have come first.
        return _HEARTBEAT_SECONDS if all(finished) else 0

    def _forget_deleted_sources(self) -> None:
        for name in self.source_cache.deleted:
            telemetry.forget_source(name)

    async def reload(self) -> tuple[Differences, Differences]:
        """Returns how the sources and the subscriptions differ. After a SetupError, nothing has changed."""
        async with self._workers_lock:
            old, (settings, config) = self._definitions, self.read_files()
            settings.require_api_key()
            checker = Sender(self._egress.allowing(settings.allow_networks), self.clock)
            new = await prepare(settings, config, self.clock, self._transport, self.pools.upstreams, checker, old)
            source_diff = Differences.between(old.upstreams, new.upstreams)
            subscription_diff = Differences.between(old.declared, new.declared)
            # Changed sources stop first, so that no page read under the old settings is stored under the new.
            kept = {
                name: source_workers.lease.fence
                for name, source_workers in self.owned_sources.workers.items()
                if name not in source_diff.changed
            }
            await self.owned_sources.match_leases(kept, new.upstreams)
            names = [*config.sources] if self._half_stored else [*source_diff.added, *source_diff.changed]
            ids = [*new.declared] if self._half_stored else [*subscription_diff.added, *subscription_diff.changed]
            self._definitions = new
            try:
                await self.store_definitions(names, ids)
            except BaseException:
                self._definitions, self._half_stored = old, True
                await new.close(keeping=old)
                raise
            self._half_stored = False
            self._egress.policy.allowed = settings.allow_networks
            self._writer.attempts_kept = config.retention.attempts_per_subscription
        await old.close(keeping=new)  # outside the lock, since it may wait minutes for a refresh token's reply
        await self.balance()
        log.info("reloaded", sources=source_diff._asdict(), subscriptions=subscription_diff._asdict())
        return source_diff, subscription_diff

    async def close(self) -> None:
        await self._definitions.close()

    async def prune(self) -> float:
        await retention.prune(self.database, self.config.retention, self.clock())
        await logins.prune(self.database, set(self._definitions.stored_logins.values()), self.clock())
        return min(30.0, self.config.retention.outbox_seconds / 4)

    def start(self) -> None:
        self.owned_sources.running = self.dispatcher.running = True
        edited = asyncio.Event()
        self.database.on("subscriptions", edited.set)
        loops = [
            run_forever("heartbeat", self.heartbeat),
            run_forever("leases", self.balance_sources, edited, rest=3),
            run_forever("subscriptions", self.owned_subscriptions.run_once, self.owned_subscriptions.edited, rest=3),
            run_forever("unparked", self.owned_subscriptions.adopt, self.owned_subscriptions.unparked),
            run_forever("parking", self.owned_subscriptions.park_candidates, self.owned_subscriptions.offered, rest=1),
            run_forever("source cache", self.source_cache.run_once, self.source_cache.wake),
            run_forever("streams", self.streams.run_once, self.streams.edited, rest=3),
            run_forever("pruner", self.prune),
            run_forever("deletions", self.finish_deletions),
        ]
        if self.database.postgres:
            loops.append(run_forever("listener", self.database.listen))
        self._tasks = [asyncio.create_task(loop) for loop in loops]

    async def stop(self) -> None:
        """Shuts down gracefully.

        A crash is safe too: this only avoids duplicate messages and a wait for leases to expire.
        """
        if self.stopping:
            return
        self.stopping = True
        self.pulls.close()
        self.streams.close()
        await cancel(*self._tasks)
        await asyncio.gather(self.owned_sources.stop(), self.dispatcher.stop(_GRACE_SECONDS))
        await self._writer.close()
        with suppress(*UNAVAILABLE):
            async with asyncio.timeout(1):
                await leases.leave(self.database)


@asynccontextmanager
async def open_relay(
    settings: Settings,
    config: Config,
    clock: Clock = HOST_CLOCK,
    transport: httpx.AsyncBaseTransport | None = None,
    resolver: AbstractResolver | None = None,
    open_files: int | None = None,
) -> AsyncIterator[Relay]:
    """A relay with its database migrated and its definitions stored, but its workers not yet started.

    It keeps within `open_files` descriptors, or else within the most that the process may have.
    """
    pools = Pools(open_files or raise_open_file_limit())
    async with AsyncExitStack() as stack:
        egress = Egress(settings.allow_networks, settings.callback_proxy, pools.callbacks, clock, resolver)
        stack.push_async_callback(egress.close)
        definitions = await prepare(settings, config, clock, transport, pools.upstreams, Sender(egress, clock))
        stack.push_async_callback(definitions.close)
        database = await open_database(settings.database_url, settings.encryption_keys, settings.environment)
        stack.push_async_callback(database.close)
        relay = Relay(definitions, clock, database, pools, egress, transport)
        stack.push_async_callback(relay.close)
        with starting():
            await relay.store_definitions(config.sources, definitions.declared)
        stack.push_async_callback(relay.stop)
        yield relay
