import asyncio
from types import SimpleNamespace

import pytest

from tests.proxy.site import Site


@pytest.fixture
async def site(monkeypatch):
    # uvicorn sleeps twice for 0.1 s as it stops, which is longer than most of these tests take.
    hurried = SimpleNamespace(**vars(asyncio) | {"sleep": lambda seconds: asyncio.sleep(seconds / 10)})
    monkeypatch.setattr("uvicorn.server.asyncio", hurried)
    async with Site() as site:
        yield site
