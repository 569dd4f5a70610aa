import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from refetch import main
from tests.cli.terminal import Terminal


@pytest.fixture
def terminal(tmp_path):
    return Terminal(tmp_path)


@asynccontextmanager
async def _serving(app):
    with main.listen(0) as listener:
        server = main.Server(app)
        serving = asyncio.create_task(server.serve([listener]))
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        await serving


@pytest.fixture
async def serve():
    """Serves an ASGI app on loopback until the test ends, and gives its URL."""
    async with AsyncExitStack() as stack:
        yield lambda app: stack.enter_async_context(_serving(app))
