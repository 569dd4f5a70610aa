"""Keeping leases, and sharing sources between replicas.

Each source and subscription has an owner and a fence. A takeover changes the fence, and a worker's every write names
the fence that it was given, so safety never depends on clocks or on how long a replica slept.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence

from sqlalchemy import bindparam, delete, func, select, update

from refetch.core.balancing import Placement, assign
from refetch.core.status.shortage import Shortage
from refetch.core.subscription.stream_readers import StreamReaders
from refetch.store.cluster import stream_readers
from refetch.store.cluster.fences import new_fence
from refetch.store.db import dialect
from refetch.store.db.database import Database
from refetch.store.db.tables import IS_NOT_TOMBSTONE, replicas, sources
from refetch.store.source.sources import Lease, lock_available
from refetch.store.subscription import parking

_UNPOLLED = "no running replica has the stored definition of this source. Restart one with the config that you want"
_MOST_MOVED = 2000
_REPLICAS = select(replicas.c.id, replicas.c.identities).order_by(replicas.c.id)
_SOURCES = (
    select(*sources.c["name", "identity", "configured", "last_error", "owner", "fence"])
    .where(IS_NOT_TOMBSTONE)
    .order_by(sources.c.name)
)
# This changes whenever the assignment of sources might, since a new owner or identity comes with a new fence.
_FINGERPRINT = select(
    func.sum(sources.c.fence),
    func.sum(sources.c.fence).filter(sources.c.configured),
    func.sum(sources.c.fence).filter(sources.c.last_error == _UNPOLLED),
)
_UPDATE = update(sources).where(sources.c.name.in_(bindparam("_names", expanding=True)))

_Identities = Mapping[str, Mapping[str, str]]  # By running replica, the identity of each source in its config.


class Leases:
    """One replica's leases. While nothing changes, it only renews its heartbeat and checks a fingerprint."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._heartbeat_lock = asyncio.Lock()  # so that older identities never replace newer ones
        self._stored: Mapping[str, str] | None = None  # the identities in this replica's row
        # The replicas and fingerprint at the last `balance`, if that found nothing to change.
        self._settled: object = None
        self._held: Mapping[str, int] = {}

    async def heartbeat(
        self, identities: Mapping[str, str], readers: Mapping[str, StreamReaders], shortages: Sequence[Shortage]
    ) -> None:
        """Keeps all of this replica's leases, and ends those of replicas that are gone."""
        database = self._database
        values = {
            "seen_at": dialect.database_now(database.postgres),
            "audiences": stream_readers.to_column(readers),
            "shortages": [shortage._asdict() for shortage in shortages],
        }
        async with self._heartbeat_lock:
            stored, self._stored = self._stored, None
            async with database.write(reserved=True) as connection:
                renewal = update(replicas).where(replicas.c.id == database.replica).values(values)
                if stored != identities or not (await connection.execute(renewal)).rowcount:
                    values["identities"] = dict(identities)
                    statement = dialect.insert(database.postgres, replicas).values(id=database.replica, **values)
                    await connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_=values))
            self._stored = identities
        gone = (replicas.c.id != database.replica) & dialect.replica_is_gone(database.postgres, database.pooled)
        for replica in (await database.read(select(replicas.c.id).where(gone))).scalars():
            async with database.write("subscriptions", reserved=True) as connection:
                await dialect.disconnect(database.postgres, connection, replica)
                await connection.execute(delete(replicas).where(replicas.c.id == replica, gone))

    async def balance(self) -> Mapping[str, int]:
        """Shares the sources evenly between the replicas. Returns the fences of those that this one holds."""
        live = {row.id: row.identities for row in await self._database.read(_REPLICAS)}
        if self._database.replica not in live:
            return {}
        observed = live, (await self._database.read(_FINGERPRINT)).one()
        if observed != self._settled:
            self._settled = None
            self._held, settled = await _share(self._database, live)
            self._settled = observed if settled else None
        return self._held


async def leave(database: Database) -> None:
    async with database.write("subscriptions") as connection:
        await connection.execute(delete(replicas).where(replicas.c.id == database.replica))


async def count_replicas(database: Database) -> int:
    return int((await database.read(select(func.count()).select_from(replicas))).scalar_one())


async def shortages(database: Database) -> list[Shortage]:
    """Those of all replicas, as of each one's last heartbeat."""
    columns = (await database.read(select(replicas.c.shortages))).scalars()
    return [Shortage(**fields) for column in columns for fields in column or ()]


async def _share(database: Database, live: _Identities) -> tuple[dict[str, int], bool]:
    """Hands sources to the replicas that should have them. Whichever replica comes first does that for all.

    A source goes only to a replica whose config has its stored identity. A row that is locked is left for the next
    call. Returns the fences of the sources that this replica holds, and whether there was nothing to change.
    """
    placements, fences, marked = dict[str, Placement](), dict[str, int](), False
    for name, identity, configured, error, owner, fence in await database.read(_SOURCES):
        eligible = tuple(id for id, identities in live.items() if identities.get(name) == identity)
        wanted = any(name in identities for identities in live.values())
        if wanted != configured or (wanted and not eligible and error != _UNPOLLED):
            values = {"configured": wanted} | ({"last_error": _UNPOLLED} if wanted and not eligible else {})
            marked = True
            async with database.write("sources") as connection:
                if Lease(name, fence) in await lock_available(database, connection, [name]):
                    await connection.execute(_UPDATE, {"_names": [name], **values})
                    if wanted != configured:
                        await parking.unpark_followers(database, connection, name)
        placements[name], fences[name] = Placement(owner, eligible), fence
    owners = assign(placements)
    moves = [(name, owners.get(name)) for name, (owner, _) in placements.items() if owners.get(name) != owner]
    moved = await _move(database, moves[:_MOST_MOVED], live, fences) if moves else {}
    held = {
        name: moved.get(name, fences[name])
        for name, (owner, _) in placements.items()
        if owners.get(name) == database.replica and (owner == database.replica or name in moved)
    }
    return held, not (moves or marked)


async def _move(
    database: Database, moves: Sequence[tuple[str, str | None]], live: _Identities, fences: Mapping[str, int]
) -> dict[str, int]:
    """Gives each source to its new owner, unless its row is locked. Returns the new fences of those that it moved.

    The moves were worked out from `live` and `fences`, and none is made if those are out of date. One replica at a time
    checks that and moves, so that two never make up for the same imbalance.
    """
    fence, by_owner = new_fence(), defaultdict[str | None, list[str]](list)
    async with database.write("subscriptions") as connection:
        if not await dialect.try_lock(database.postgres, connection, "leases"):
            return {}
        live_now = {row.id: row.identities for row in await connection.execute(_REPLICAS)}
        fences_now = {row.name: row.fence for row in await connection.execute(_SOURCES)}
        if (live_now, fences_now) != (live, fences):
            return {}
        free = await lock_available(database, connection, [name for name, _ in moves])
        for name, owner in moves:
            if Lease(name, fences[name]) in free:
                by_owner[owner].append(name)
        for owner, names in by_owner.items():
            await connection.execute(_UPDATE, {"_names": names, "owner": owner, "fence": fence})
    return {name: fence for names in by_owner.values() for name in names}
