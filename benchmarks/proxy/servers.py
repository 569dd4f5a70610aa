"""The processes of the proxy's scenarios, all on loopback and in front of one `Site`."""

import asyncio
import os
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.proxy.site import serve_site
from benchmarks.sink import check
from tests.support.process import RelayProcess, eventually
from tests.support.servers import PROGRAMS, free_port

POLL_SECONDS, REPEAT_SECONDS, MAX_AGE_SECONDS = 5, 60, 1800  # Refetch's defaults

_ROOT = Path(__file__).parents[2]
_REFETCH = """
[sources.pages]
kind = "timestamp"
url = "http://127.0.0.1:{port}/feed"
resource_type = "page"
paging = "page"
poll_seconds = {poll}
overlap_seconds = {five_minutes}
baseline.every_seconds = 0
"""
_PROXY = """
[proxies.{name}]
sources = ["pages"]
token_env = "TOKEN_{name}"
paths = ["/content"]
max_staleness_seconds = {five_minutes}
max_age_seconds = {max_age}
max_megabytes = {megabytes}
"""
# One process, as the proxy is. The long timeouts are for a clock that is sped up.
_NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections 1024; }}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    proxy_cache_path cache keys_zone=replies:10m inactive=1d use_temp_path=off;
    open_file_cache max=1000;
    keepalive_requests 100000000; keepalive_timeout 1d; keepalive_time 1d; client_header_timeout 1d;
    upstream site {{
        server 127.0.0.1:{upstream};
        keepalive 64; keepalive_requests 100000000; keepalive_timeout 1d; keepalive_time 1d;
    }}
    server {{
        listen 127.0.0.1:{port};
        location / {{
            proxy_pass http://site;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_connect_timeout 1h; proxy_read_timeout 1h;
            proxy_cache replies;
            proxy_cache_key $request_uri$http_authorization;
            proxy_cache_valid 200 {ttl}s;
            proxy_cache_lock on; proxy_cache_lock_age 1h; proxy_cache_lock_timeout 1h;
            proxy_ignore_headers Cache-Control;
        }}
    }}
}}
"""


class Server(NamedTuple):
    url: str
    pid: int


def _program(name):
    find, remedy = PROGRAMS[name]
    check(path := find(), f"{name} is not installed. To get it: {remedy}")
    return path


class Servers:
    def __init__(self, site, folder, relay, speed, stack):
        self.site, self._folder, self._relay, self._speed, self._stack = site, folder, relay, speed, stack

    async def poll(self):
        await self._relay.call("POST", "/v1/sources/pages/poll")

    async def proxy(self, name="site"):
        port = free_port()
        return await self._start([*self._relay.command, "proxy", name, "--port", str(port)], port, self._relay.env)

    async def nginx(self, ttl):
        """Its TTL is in whole seconds, which would be too coarse to divide. So libfaketime speeds up its clock."""
        port, config = free_port(), self._folder / "nginx.conf"
        config.write_text(_NGINX.format(upstream=self.site.port, port=port, ttl=ttl))
        env = {"LD_PRELOAD": _program("faketime"), "FAKETIME": f"+0 x{self._speed}"} if self._speed != 1 else {}
        return await self._start([_program("nginx"), "-p", self._folder, "-c", config, "-e", "stderr"], port, env)

    async def bare_app(self, copied_url):
        port = free_port()
        command = [sys.executable, "-m", "benchmarks.peers.bare_asgi", copied_url, str(port)]
        return await self._start(command, port, self._relay.env)

    async def _start(self, command, port, env):
        log = self._folder / f"{port}.log"
        with log.open("wb") as file:
            process = subprocess.Popen(command, cwd=self._folder, env=env, stdout=file, stderr=file)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)

        async def is_listening():
            check(process.poll() is None, log.read_text()[-3000:])
            try:
                _, writer = await asyncio.open_connection("127.0.0.1", port)
            except ConnectionRefusedError:
                return False
            writer.close()
            return True

        await eventually(is_listening)
        return Server(f"http://127.0.0.1:{port}", process.pid)


@asynccontextmanager
async def servers(*, speed=1, megabytes=None):
    """A site and a relay on SQLite that follows it. `megabytes` gives each proxy's name and `max_megabytes`.

    With a `speed`, every delay of Refetch's is its default divided by that.
    """
    megabytes = megabytes or {"site": 256}
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="refetch-benchmark-")))
        site = await stack.enter_async_context(serve_site())
        delays = {"poll": POLL_SECONDS / speed, "five_minutes": 300 / speed, "max_age": MAX_AGE_SECONDS / speed}
        tables = [_PROXY.format(name=name, megabytes=size, **delays) for name, size in megabytes.items()]
        (folder / "refetch.toml").write_text("".join([_REFETCH.format(port=site.port, **delays), *tables]))
        env = {f"TOKEN_{name}": os.urandom(20).hex() for name in megabytes}
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(_ROOT)]))
        module = ["refetch"] if speed == 1 else ["benchmarks.proxy.sped_up", str(speed)]
        relay = RelayProcess(folder, f"sqlite:///{folder}/refetch.db", command=[sys.executable, "-m", *module], env=env)
        await stack.enter_async_context(relay)
        await eventually(relay.sources_are_ok)
        yield Servers(site, folder, relay, speed, stack)
