"""Sharing the subscriptions that are not parked between replicas. `leases.py` says how a lease is kept."""

from typing import NamedTuple

from sqlalchemy import ColumnElement, func, select, update

from refetch.core.balancing import even_shares
from refetch.store.cluster.fences import new_fence
from refetch.store.db.database import Database
from refetch.store.db.tables import progress, replicas
from refetch.store.subscription.subscription_join import IS_NOT_PARKED

_MOST_TAKEN = 5000  # The most that move at a time, so that idle ones are parked before more are loaded.
_LIVE = select(replicas.c.id).order_by(replicas.c.id)
_OWNERS = (
    select(progress.c.owner, func.count(), func.sum(progress.c.fence)).where(IS_NOT_PARKED).group_by(progress.c.owner)
)


class Share(NamedTuple):
    """The outcome of one round of balancing, for this replica."""

    fingerprint: tuple[int, int]  # Changes whenever the result of `held()` would.
    incomplete: bool = False  # there is more to take
    surplus: bool = False  # it still holds too many


async def held(database: Database) -> dict[str, int]:
    """This replica's subscriptions, with their fences."""
    mine = select(progress.c.subscription_id, progress.c.fence).where(
        IS_NOT_PARKED, progress.c.owner == database.replica
    )
    return {row.subscription_id: row.fence for row in await database.read(mine)}


async def balance(database: Database, insist: bool) -> Share:
    """Takes subscriptions that have no owner, up to an even share, and releases those above that share.

    Releasing one with a message in flight makes its callback go out twice, so that is done only with `insist`.
    """
    me, live = database.replica, (await database.read(_LIVE)).scalars().all()
    owners = {owner: (count, int(fences)) for owner, count, fences in await database.read(_OWNERS)}
    total = sum(count for count, _ in owners.values())
    count, fences = owners.get(me, (0, 0))
    counts = {replica: owners.get(replica, (0, 0))[0] for replica in live}
    wanted = even_shares(counts, total)[me] - count if me in live else 0
    if wanted == 0 or (wanted > 0 and owners.keys() <= set(live)):
        return Share((count, fences))

    in_flight = progress.c.message.is_not(None) & (progress.c.failures == 0)
    movable: ColumnElement[bool]
    if wanted > 0:
        movable = progress.c.owner.is_(None) | progress.c.owner.not_in(select(replicas.c.id))
    elif insist:
        movable = progress.c.owner == me
    else:
        movable = (progress.c.owner == me) & ~in_flight
    chosen = (
        select(progress.c.subscription_id)
        .where(IS_NOT_PARKED, movable)
        .order_by(progress.c.message.is_(None) if wanted > 0 else in_flight)
        .limit(min(abs(wanted), _MOST_TAKEN))
        .with_for_update(skip_locked=True)
        .cte("chosen")
        .prefix_with("MATERIALIZED")  # evaluated again, it would choose more than the limit
    )
    fence = new_fence()
    statement = update(progress).where(progress.c.subscription_id.in_(select(chosen.c.subscription_id)))
    statement = statement.values(owner=me if wanted > 0 else None, fence=fence).returning(progress.c.subscription_id)
    async with database.write() as connection:
        moved = len((await connection.execute(statement)).all())
        if moved and wanted < 0:
            await database.notify(connection, "subscriptions")
    return Share((-1, fence) if moved else (count, fences), incomplete=moved == _MOST_TAKEN, surplus=moved < -wanted)
