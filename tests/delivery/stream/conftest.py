import pytest

from tests.support.reader import Reader


@pytest.fixture
async def connect():
    readers = []

    async def connect(rig, *, opened=True, **options):
        readers.append(reader := Reader(rig, **options))
        if opened:
            assert (await reader.next())["type"] == "source.heartbeat"
        return reader

    yield connect
    for reader in readers:
        await reader.close()
