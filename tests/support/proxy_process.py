"""A real `refetch proxy` process on loopback."""

import subprocess
import sys
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.process import clean_environment, eventually
from tests.support.servers import free_port

HIT = "refetch; hit"  # the `Cache-Status` of a reply from the cache


class ProxyProcess:
    """Runs in `folder`, which holds its refetch.toml and gets its log. `env` gives it its token."""

    def __init__(self, folder, name, relay_url, env, *, command=(sys.executable, "-m", "refetch")):
        port = free_port()
        self.url, self.log = f"http://127.0.0.1:{port}", Path(folder, f"proxy-{port}.log")
        self._folder, self._arguments = folder, [*command, "proxy", name, "--port", str(port)]
        self._env = clean_environment() | {"REFETCH_URL": relay_url, **env}

    async def __aenter__(self):
        async def is_ready():
            assert self._process.poll() is None, self.log.read_text()[-3000:]
            try:
                return await self.is_following()
            except httpx.TransportError:
                return False

        with self.log.open("ab") as log:
            self._process = subprocess.Popen(self._arguments, cwd=self._folder, env=self._env, stdout=log, stderr=log)
        self._own_routes = httpx.AsyncClient(base_url=f"{self.url}/_refetch/", timeout=30, trust_env=False)
        try:
            await eventually(is_ready)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_):
        self._process.kill()
        self._process.wait()
        await self._own_routes.aclose()

    async def is_following(self):
        return (await self._own_routes.get("healthz")).json()["status"] == "ok"

    async def metric(self, name, **labels):
        """The values of `refetch_proxy_NAME` that have these labels."""
        families = text_string_to_metric_families((await self._own_routes.get("metrics")).text)
        samples = (sample for family in families for sample in family.samples)
        return [
            sample.value
            for sample in samples
            if sample.name == f"refetch_proxy_{name}" and labels.items() <= sample.labels.items()
        ]

    async def audits(self, **labels):
        return int(sum(await self.metric("audits_total", **labels)))
