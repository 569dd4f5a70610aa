"""Creating, reading and editing subscriptions."""

from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, fields
from typing import Any

from sqlalchemy import delete, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from refetch.core.errors import ConflictError, NotFoundError
from refetch.core.subscription.position import History, Position
from refetch.core.subscription.progress import Progress
from refetch.core.subscription.spec import Spec, Subscription
from refetch.store.cluster.fences import new_fence
from refetch.store.db import dialect
from refetch.store.db.database import Database
from refetch.store.db.secrets import conceal, reveal, reveal_spec
from refetch.store.db.tables import attempts, progress, subscriptions
from refetch.store.source import sources
from refetch.store.subscription import parking
from refetch.store.subscription.progress import from_row, to_row
from refetch.store.subscription.subscription_join import JOINED, in_id_order
from refetch.targets import target_of

_FIELDS = [field.name for field in fields(Subscription) if field.name != "style"]
_WITHOUT_BODY = select(subscriptions, *(column for column in progress.c if column.name != "body")).select_from(JOINED)
_WHOLE = _WITHOUT_BODY.add_columns(progress.c.body)
_SPECS = select(*subscriptions.c["id", "spec", "encrypted"])


@dataclass
class StoredSubscription:
    """A subscription as it was read from the database, with its progress and the replica that owns it."""

    subscription: Subscription
    progress: Progress
    owner: str | None
    token_hash: str | None
    parked: bool = False  # If so, it is up to date with its sources, whatever its positions say.


def _stored(database: Database, row: Mapping[Any, Any]) -> StoredSubscription:
    row = reveal(row, database.keyring)
    values = {name: row[name] for name in _FIELDS}
    values["spec"] = spec = Spec.model_validate(row["spec"])
    values["style"] = target_of(spec).style(spec)
    return StoredSubscription(
        Subscription(**values), from_row(row), row["owner"], row["token_hash"], row["parked_until"] is not None
    )


def _values(database: Database, subscription: Subscription) -> dict[str, Any]:
    spec = subscription.spec
    row = {name: getattr(subscription, name) for name in _FIELDS} | {
        "spec": spec.model_dump(exclude_defaults=True),
        "sources": spec.sources and ",".join(spec.sources),
        "coalesce_seconds": spec.coalesce_seconds,
        "streamed": subscription.is_stream,
    }
    return conceal(row, database.keyring)


def _missing(id: str) -> NotFoundError:
    return NotFoundError(f'There is no subscription "{id}".')


async def create(database: Database, subscription: Subscription, token_hash: str | None) -> None:
    """Stores a new subscription, positioned after the latest change of each source that it follows."""
    async with database.write("subscriptions") as connection:
        statement = dialect.insert(database.postgres, subscriptions).on_conflict_do_nothing(index_elements=["id"])
        row = {**_values(database, subscription), "token_hash": token_hash}
        if not (await connection.execute(statement, row)).rowcount:
            raise ConflictError(f'The id "{subscription.id}" is in use. Choose another, or leave it out.')
        positions = {
            name: Position(seq=source.head, fresh_as_of=source.fresh.as_of, history=History(start=source.head))
            for name, source in (await sources.get_all(database, connection)).items()
            if subscription.spec.follows(name)
        }
        await connection.execute(insert(progress), to_row(Progress(subscription.id, new_fence(), positions=positions)))


async def get(database: Database, id: str) -> StoredSubscription:
    found = await get_many(database, [id])
    if not found:
        raise _missing(id)
    return found[0]


async def get_many(database: Database, ids: Collection[str], *, bodies: bool = True) -> list[StoredSubscription]:
    query = (_WHOLE if bodies else _WITHOUT_BODY).where(subscriptions.c.id.in_(ids))
    return [_stored(database, row) for row in (await database.read(query)).mappings()]


async def page(database: Database, after: str | None, limit: int) -> list[StoredSubscription]:
    query = _WITHOUT_BODY.where(subscriptions.c.id > (after or "")).order_by(subscriptions.c.id).limit(limit)
    return [_stored(database, row) for row in (await database.read(query)).mappings()]


async def search(
    database: Database, words: Collection[str], mask_url: Callable[[str], str], after: str | None, limit: int
) -> list[str]:
    """The ids of those with every word in their id, description or masked URL.

    Matching what the mask hides would let a caller guess a credential, one character at a time.
    """
    # This matches in Python, because a stored URL may be encrypted, and SQLite folds the case of ASCII only.
    words, found = {word.casefold() for word in words}, list[str]()
    async for id, spec, encrypted in in_id_order(database, _SPECS, after or ""):
        url = mask_url(reveal_spec(spec, encrypted, database.keyring)["url"]) if spec.get("url") else ""
        text = f"{id} {spec.get('description', '')} {url}".casefold()
        if all(word in text for word in words):
            found.append(id)
            if len(found) == limit:
                break
    return found


async def first_ids(database: Database, limit: int) -> list[str]:
    return list((await database.read(select(subscriptions.c.id).order_by(subscriptions.c.id).limit(limit))).scalars())


async def fences(database: Database, ids: Collection[str]) -> dict[str, int]:
    """Each subscription's fence. Every edit changes it, so comparing fences detects edits."""
    query = select(*progress.c["subscription_id", "fence"]).where(progress.c.subscription_id.in_(ids))
    return {row.subscription_id: row.fence for row in await database.read(query)}


async def declared_ids(database: Database) -> list[str]:
    return list((await database.read(select(subscriptions.c.id).where(subscriptions.c.declared))).scalars())


async def id_for_token(database: Database, token_hash: str) -> str | None:
    query = select(subscriptions.c.id).where(subscriptions.c.token_hash == token_hash)
    return (await database.read(query)).scalar()


async def set_token(connection: AsyncConnection, id: str, token_hash: str | None) -> None:
    if token_hash is not None:  # it may have moved here from another declared subscription
        taken = update(subscriptions).where(subscriptions.c.token_hash == token_hash)
        await connection.execute(taken.values(token_hash=None))
    await connection.execute(update(subscriptions).where(subscriptions.c.id == id).values(token_hash=token_hash))


@asynccontextmanager
async def edit(database: Database, id: str) -> AsyncIterator[tuple[AsyncConnection, StoredSubscription]]:
    """Saves what the block changed under a new fence, so that its worker's next write is refused."""
    async with database.write("subscriptions") as connection:
        stored = await _lock(database, connection, id)
        before = stored.subscription
        yield connection, stored
        if stored.subscription != before:
            statement = update(subscriptions).where(subscriptions.c.id == id)
            await connection.execute(statement, _values(database, stored.subscription))
        stored.progress.fence = new_fence()
        await connection.execute(update(progress).where(progress.c.subscription_id == id), to_row(stored.progress))


async def remove(database: Database, id: str) -> None:
    async with database.write("subscriptions") as connection:
        (await _lock(database, connection, id)).subscription.require_editable()
        await connection.execute(delete(progress).where(progress.c.subscription_id == id))
        await connection.execute(delete(attempts).where(attempts.c.subscription_id == id))
        await connection.execute(delete(subscriptions).where(subscriptions.c.id == id))


async def _lock(database: Database, connection: AsyncConnection, id: str) -> StoredSubscription:
    await parking.withdraw(database, connection, id)
    # Locked first and read second: a join that had to wait would see the other table as it was before.
    await connection.execute(select(progress.c.step).where(progress.c.subscription_id == id).with_for_update())
    row = (await connection.execute(_WHOLE.where(subscriptions.c.id == id))).mappings().first()
    if row is None:
        raise _missing(id)
    return _stored(database, row)
