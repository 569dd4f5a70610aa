"""Keeping leases, and sharing sources between replicas.

Each source and subscription has an owner and a fence. A takeover changes the fence, and a worker's every write names
the fence that it was given, so safety never depends on clocks or on how long a replica slept.
"""

from collections.abc import Mapping

from sqlalchemy import ColumnElement, delete, func, select, update

from refetch.core.audience import Audience
from refetch.store import audiences, dialect, parking
from refetch.store.database import Database
from refetch.store.fences import new_fence
from refetch.store.tables import replicas, sources


async def heartbeat(database: Database, identities: Mapping[str, str], readers: Mapping[str, Audience]) -> None:
    """Keeps all of this replica's leases, and ends those of replicas that are gone."""
    now = dialect.database_now(database.postgres)
    statement = dialect.insert(database.postgres, replicas)
    statement = statement.values(
        id=database.replica, seen_at=now, identities=dict(identities), audiences=audiences.to_column(readers)
    )
    news = {"seen_at": now, "identities": statement.excluded.identities, "audiences": statement.excluded.audiences}
    async with database.write() as connection:
        await connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_=news))
    gone = (replicas.c.id != database.replica) & dialect.replica_is_gone(database.postgres, database.pooled)
    for replica in (await database.read(select(replicas.c.id).where(gone))).scalars():
        async with database.write("subscriptions") as connection:
            await dialect.disconnect(database.postgres, connection, replica)
            await connection.execute(delete(replicas).where(replicas.c.id == replica, gone))


async def leave(database: Database) -> None:
    async with database.write("subscriptions") as connection:
        await connection.execute(delete(replicas).where(replicas.c.id == database.replica))


async def count_replicas(database: Database) -> int:
    return int((await database.read(select(func.count()).select_from(replicas))).scalar_one())


async def balance(database: Database) -> dict[str, int]:
    """Takes this replica's share of the sources, and lets go of the rest. Returns the fences of those it holds."""
    rows = await database.read(select(replicas.c.id, replicas.c.identities).order_by(replicas.c.id))
    live: dict[str, dict[str, str]] = {row.id: row.identities for row in rows}
    return await _balance_sources(database, live) if database.replica in live else {}


_SOURCES = select(*sources.c["name", "identity", "configured", "last_error", "owner", "fence"]).order_by(sources.c.name)
_UNPOLLED = "no running replica has the stored definition of this source. Restart one with the config that you want"


def _if_unchanged(name: str, fence: int) -> ColumnElement[bool]:
    """Never waits for the row: the next look at the leases tries again."""
    free = select(sources.c.name).where(sources.c.name == name, sources.c.fence == fence)
    return sources.c.name.in_(free.with_for_update(skip_locked=True))


async def _balance_sources(database: Database, live: Mapping[str, Mapping[str, str]]) -> dict[str, int]:
    """Every replica works out the same assignment, among the replicas whose definition is the stored one."""
    me, load, held = database.replica, dict.fromkeys(live, 0), {}
    for name, identity, configured, error, owner, fence in await database.read(_SOURCES):
        able = [id for id, identities in live.items() if identities.get(name) == identity]
        wanted = any(name in identities for identities in live.values())
        if wanted != configured or (wanted and not able and error != _UNPOLLED):
            news = {"configured": wanted} | ({"last_error": _UNPOLLED} if wanted and not able else {})
            async with database.write("sources") as connection:
                changed = await connection.execute(update(sources).where(_if_unchanged(name, fence)), news)
                if changed.rowcount and wanted != configured:
                    await parking.unpark_followers(database, connection, name)
        chosen = min(able, key=load.__getitem__, default=None)
        if chosen is not None:
            load[chosen] += 1
        if owner == me and chosen == me:
            held[name] = fence
        elif owner == me or (chosen == me and owner not in live):
            statement = update(sources).where(_if_unchanged(name, fence))
            fence = new_fence()
            async with database.write("subscriptions") as connection:
                moved = await connection.execute(statement.values(owner=me if chosen == me else None, fence=fence))
            if moved.rowcount and chosen == me:
                held[name] = fence
    return held
