"""The tokens that came in a source's webhook handshakes, kept for a short time so that any replica can show them.

A source's tokens are one row of `logins`, where they are encrypted as refresh tokens are. No config names that row,
and its `unnamed_since` is the time of its newest token.
"""

import json
from typing import Any, NamedTuple

from sqlalchemy import Row, delete, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from refetch.core.security.keyring import Keyring
from refetch.store.db import dialect
from refetch.store.db.database import Database
from refetch.store.db.secrets import conceal_tokens, reveal_tokens
from refetch.store.db.tables import logins

KEPT_SECONDS = 3600
MAX_TOKENS = 20
_PREFIX = "verification-tokens:"


class ReceivedToken(NamedTuple):
    token: str
    received_at: float


async def add(database: Database, source: str, token: str, now: float) -> None:
    """Stores a token, and drops the oldest if there are too many.

    Refusing the newest instead would let a few false tokens keep the real one out for an hour.
    """
    id, c = _PREFIX + source, logins.c
    row = update(logins).where(c.id == id)
    async with database.write() as connection:
        create = dialect.insert(database.postgres, logins).on_conflict_do_nothing()
        await connection.execute(create.values(id=id, ticket=0, stored_ticket=0))
        stored = (await connection.execute(row.values(unnamed_since=now).returning(c.tokens, c.encrypted))).first()
        earlier = _unexpired(stored, database.keyring, now)
        tokens = [ReceivedToken(token, now), *(one for one in earlier if one.token != token)][:MAX_TOKENS]
        await connection.execute(row.values(conceal_tokens(json.dumps(tokens), database.keyring)))


async def newest_first(database: Database, source: str, now: float) -> list[ReceivedToken]:
    c = logins.c
    stored = (await database.read(select(c.tokens, c.encrypted).where(c.id == _PREFIX + source))).first()
    return _unexpired(stored, database.keyring, now)


async def forget(connection: AsyncConnection, source: str) -> None:
    await connection.execute(delete(logins).where(logins.c.id == _PREFIX + source))


async def prune(database: Database, now: float) -> None:
    c = logins.c
    expired = c.id.startswith(_PREFIX) & (c.unnamed_since < now - KEPT_SECONDS)
    if (await database.read(select(c.id).where(expired).limit(1))).first():
        async with database.write() as connection:
            await connection.execute(delete(logins).where(expired))


def _unexpired(row: Row[Any, Any] | None, keyring: Keyring, now: float) -> list[ReceivedToken]:
    text = None if row is None else reveal_tokens(row.tokens, row.encrypted, keyring)
    return [ReceivedToken(token, at) for token, at in json.loads(text or "[]") if now - at <= KEPT_SECONDS]
