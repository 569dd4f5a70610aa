import os
import random
import uuid
from contextlib import AsyncExitStack

import asyncpg
import pytest

from refetch.store.db.migrate import open_database
from tests.support import servers
from tests.support.rig import Rig


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)


@pytest.fixture(scope="session")
def postgres_server():
    """The URL of a server on which tests may create databases."""
    if url := os.environ.get("REFETCH_TEST_POSTGRES_URL"):
        yield url
    else:
        with servers.Postgres() as postgres:
            yield postgres.url


class Databases:
    """Empty databases of one kind. PostgreSQL's are dropped afterwards."""

    def __init__(self, folder, server=None):
        self._folder, self._server, self._names = folder, server, []

    async def create(self, migrated=False):
        name = f"refetch_test_{uuid.uuid4().hex}"
        if self._server is None:
            url = f"sqlite:///{self._folder / name}.db"
        else:
            await self._execute(f"CREATE DATABASE {name}")
            self._names.append(name)
            url = f"{self._server.rpartition('/')[0]}/{name}"
        if migrated:
            await (await open_database(url)).close()
        return url

    async def drop_all(self):
        while self._names:
            await self._execute(f"DROP DATABASE {self._names.pop()} WITH (FORCE)")

    async def _execute(self, statement):
        connection = await asyncpg.connect(self._server)
        try:
            await connection.execute(statement)
        finally:
            await connection.close()


@pytest.fixture(params=["sqlite", "postgres"])
def databases(request, tmp_path):
    return Databases(tmp_path, request.getfixturevalue("postgres_server") if request.param == "postgres" else None)


@pytest.fixture
async def database_url(databases):
    """An empty database: the test runs once on each kind."""
    yield await databases.create()
    await databases.drop_all()


@pytest.fixture
async def postgres_url(postgres_server, tmp_path):
    databases = Databases(tmp_path, postgres_server)
    yield await databases.create()
    await databases.drop_all()


@pytest.fixture
async def rigs():
    """Opens rigs on given database URLs, and closes them afterwards."""
    async with AsyncExitStack() as stack:
        yield lambda url, **options: stack.enter_async_context(Rig(url, **options))


@pytest.fixture
async def rig(database_url):
    """For what depends on SQL: runs on both databases."""
    async with Rig(database_url) as rig:
        yield rig


@pytest.fixture
async def lite(tmp_path):
    """For what doesn't: runs on SQLite alone."""
    async with Rig(f"sqlite:///{tmp_path}/refetch.db") as rig:
        yield rig


SLOW_FILES = {"test_campaign.py", "test_demo.py", "test_drawn_upstreams.py", "test_promise.py"}


def pytest_itemcollected(item):
    # Of the tests that run on both databases, the quick suite has the PostgreSQL half only for tests/store.
    is_on_postgres = hasattr(item, "callspec") and item.callspec.params.get("databases") == "postgres"
    is_second_run = is_on_postgres and not item.nodeid.startswith("tests/store/")
    if is_second_run or item.path.parent.name == "end_to_end" or item.path.name in SLOW_FILES:
        item.add_marker(pytest.mark.slow)
