"""A real `refetch serve` process on loopback."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx

from tests.support.rig import API_KEY, bearer
from tests.support.servers import free_port


async def eventually(check, seconds=60, every=0.05):
    """Awaits `check()` until it returns something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (result := await check()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{check.__name__} did not hold within {seconds} s")
        await asyncio.sleep(every)
    return result


def clean_environment():
    return {name: value for name, value in os.environ.items() if not name.startswith("REFETCH_")}


class RelayProcess:
    """Runs in `folder`, which holds its refetch.toml and gets its log. A restart keeps the port."""

    def __init__(self, folder, database_url, *, command=(sys.executable, "-m", "refetch"), env=None):
        self.folder, self.command, self.port = Path(folder), list(command), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = self.folder / f"relay-{self.port}.log"
        self.env = clean_environment() | {
            "REFETCH_API_KEY": API_KEY,
            "REFETCH_DATABASE_URL": database_url,
            "REFETCH_ALLOW_NETWORKS": "127.0.0.0/8",
            "REFETCH_URL": self.url,
            **(env or {}),
        }
        self.api = httpx.AsyncClient(
            base_url=self.url,
            headers=bearer(API_KEY),
            timeout=30,
            trust_env=False,
            limits=httpx.Limits(keepalive_expiry=2),  # At httpx's usual 5 s, the relay may close it as we send.
        )
        self.process = None

    async def __aenter__(self):
        try:
            await self.start()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_):
        self.kill()
        await self.api.aclose()

    async def start(self):
        with self.log.open("ab") as log:
            arguments = [*self.command, "serve", "--port", str(self.port)]
            self.process = subprocess.Popen(arguments, cwd=self.folder, env=self.env, stdout=log, stderr=log)

        async def is_ready():
            assert self.process.poll() is None, self.log.read_text()[-3000:]
            try:
                return (await self.api.get("/readyz")).status_code == 200
            except httpx.TransportError:
                return False

        await eventually(is_ready)

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    async def terminate(self):
        """Sends SIGTERM, and returns the exit status."""
        self.process.send_signal(signal.SIGTERM)
        return await asyncio.to_thread(self.process.wait)

    async def call(self, method, path, body=None):
        response = await self.api.request(method, path, json=body)
        assert response.is_success, response.text
        return response.json() if response.content else None

    async def sources_are_ok(self):
        return all(source["state"] == "ok" for source in (await self.call("GET", "/v1/sources"))["data"])
