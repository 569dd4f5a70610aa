from tests.net.egress.conftest import pytest_asyncio_loop_factories  # noqa: F401
