"""A small database for each schema revision, as SQL. A released revision's dumps are never rewritten."""

import sqlite3
from contextlib import closing
from pathlib import Path

import asyncpg

from tests.support.rig import LISTING, NEKTIR

FOLDER = Path(__file__).parent
SOURCES = {"main": NEKTIR, "customers": LISTING}
TOKEN = "token-of-the-dumped-subscription"


def fill_upstreams(rig):
    """The upstreams before the dumped relay first saw them. It then read the events "a", "b" and "c"."""
    rig.nektir.put_product("old")
    rig.listing.put("x")


async def load(url, revision):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript((FOLDER / f"{revision}.sqlite.sql").read_text())
    else:
        connection = await asyncpg.connect(url)
        await connection.execute((FOLDER / f"{revision}.postgres.sql").read_text())
        await connection.close()


async def run(url, statement, *values):
    """Runs one statement without the relay, which would migrate the database. Its parameters are $1 and so on."""
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection, connection:
            return connection.execute(statement.replace("$", "?"), values).fetchall()
    connection = await asyncpg.connect(url)
    try:
        return await connection.fetch(statement, *values)
    finally:
        await connection.close()
