import pytest

from tests.proxy.site import Site


@pytest.fixture
async def site():
    async with Site() as site:
        yield site
