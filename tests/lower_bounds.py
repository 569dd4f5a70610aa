"""The relay, on the oldest dependencies that it claims to work with. Only scripts/test-lower-bounds runs this."""

import asyncio
import os
import subprocess
import sys
import tomllib
import venv
from datetime import UTC, datetime

import pytest
from aiohttp import web
from packaging.requirements import Requirement

from tests.support.docs import ROOT
from tests.support.process import RelayProcess, eventually
from tests.support.subscriber import SECRET, Subscriber, serving

pytestmark = pytest.mark.timeout(600)  # the first test waits for pip

CONFIG = """
[sources.main]
kind = "timestamp"
url = "http://127.0.0.1:{port}/customers"
resource_type = "customer"
time_zone = "Europe/Paris"
poll_seconds = 0.2
baseline.every_seconds = 0
"""


def lowest_versions():
    for line in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
        requirement = Requirement(line)
        bounds = [clause.version for clause in requirement.specifier if clause.operator == ">="]
        assert len(bounds) == 1, f"{line} needs one lower bound"
        yield f"{requirement.name}=={bounds[0]}"


@pytest.fixture(scope="module")
def refetch(tmp_path_factory):
    """The command. What the dependencies bring with them is the newest that they allow, as a user would get."""
    folder = tmp_path_factory.mktemp("lowest")
    venv.create(folder / "venv", symlinks=True)
    (folder / "lowest.txt").write_text("\n".join(lowest_versions()))
    pip = [sys.executable, "-m", "pip", "--python", folder / "venv/bin/python", "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "--no-compile", "-c", folder / "lowest.txt", ROOT], check=True)
    return folder / "venv/bin/refetch"


async def test_a_polled_change_reaches_a_subscriber_by_its_host_name(refetch, database_url, tmp_path):
    customers = {}

    async def list_customers(request):
        since = datetime.fromisoformat(request.query.get("updatedSince", "1970-01-01T00:00:00Z"))
        found = [{"id": id, "updatedAt": at.isoformat()} for id, at in customers.items() if at >= since]
        return web.json_response({"data": found})

    env = {
        "REFETCH_ALLOW_NETWORKS": "127.0.0.0/8,::1/128",
        "REFETCH_ENCRYPTION_KEY": os.urandom(32).hex(),
        "PYTHONTZPATH": "",  # so that zones come from tzdata
    }
    async with serving(list_customers) as port, Subscriber() as subscriber:
        (tmp_path / "refetch.toml").write_text(CONFIG.format(port=port))
        async with RelayProcess(tmp_path, database_url, command=[refetch], env=env) as relay:
            await eventually(relay.sources_are_ok, seconds=30)
            url = f"http://localhost:{subscriber.port}/hook"
            await relay.call("POST", "/v1/subscriptions", {"id": "sub", "url": url, "secret": SECRET})
            customers["42"] = datetime.now(UTC)

            async def was_told():
                return [call for call in subscriber.calls if call.ids == ["42"]]

            assert (await eventually(was_told, seconds=30))[0].signed_with(SECRET)
            for path in "/", "/docs", "/openapi.json", "/metrics":
                assert (await relay.api.get(path)).status_code == 200, path
            status = await asyncio.to_thread(subprocess.check_output, [refetch, "status"], cwd=tmp_path, env=relay.env)
            assert b"main" in status
            assert await relay.terminate() == 0
            assert "Traceback" not in relay.log.read_text()


def test_the_proxy_can_be_imported(refetch):
    subprocess.run([refetch.with_name("python"), "-I", "-c", "import refetch.proxy.serve"], check=True)
