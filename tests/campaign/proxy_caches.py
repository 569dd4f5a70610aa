"""Real `refetch proxy` processes in front of the origin, read over HTTP."""

import asyncio
import sys
from contextlib import asynccontextmanager
from functools import partial
from urllib.parse import quote

import aiohttp
import tomlkit
from aiohttp import web

from tests.campaign import proxy_sabotage
from tests.campaign.caches import ReadersCache
from tests.campaign.subscribers import SOURCES
from tests.campaign.traps import serve
from tests.support.proxy_process import HIT, ProxyProcess

# By the cache's name. With no route, a change to any source drops every reply.
ROUTES = {
    "proxy": [],
    "proxy with route": [{"path": "/items/*", "depends_on": dict.fromkeys(SOURCES, "id")}],
}
# A proxy with no route can hit only between two announcements, so its share depends on the faults.
_LEAST_SHARE_OF_HITS = 0.1
_HEALTH_SECONDS = 0.25


async def _answer(origin, name, request):
    """The time of the read is in a header, so that the audit finds two replies of one version equal."""
    item = origin.by_id[request.path.removeprefix("/items/")]
    version, read_at = await origin.load(item, name)
    return web.json_response({"id": item.id, "version": version}, headers={"Read-At": str(read_at)})


@asynccontextmanager
async def through_proxy(name, stage, origin, relay_url, subscription, token, *, max_staleness, sabotage):
    """Every change is announced, so it is also a violation if the proxy's audit reports one that was not."""
    checker, is_following = stage.checker, True

    async def read(item):
        async with session.get(f"{proxy.url}/items/{quote(item.id, safe='')}") as response:
            version = (await response.json())["version"]
        checker.counts[f"{name}: hits"] += response.headers["Cache-Status"] == HIT
        return version, float(response.headers["Read-At"])

    async def watch_health():
        nonlocal is_following
        while True:
            await asyncio.sleep(_HEALTH_SECONDS)
            is_following = await proxy.is_following()

    async with serve(partial(_answer, origin, name)) as upstream:
        table = {"sources": list(SOURCES), "token_env": "TOKEN", "upstream": upstream, "paths": ["/items"]}
        table |= {"routes": ROUTES[name], "max_staleness_seconds": max_staleness}
        (folder := stage.folder / name).mkdir()
        (folder / "refetch.toml").write_text(stage.config + tomlkit.dumps({"proxies": {subscription: table}}))
        launcher = [proxy_sabotage.__file__, sabotage] if sabotage in proxy_sabotage.SABOTAGES else ["-m", "refetch"]
        command = [sys.executable, *launcher]
        async with (
            ProxyProcess(folder, subscription, relay_url, {"TOKEN": token}, command=command) as proxy,
            aiohttp.ClientSession(raise_for_status=True) as session,
            asyncio.TaskGroup() as group,
        ):
            watcher = group.create_task(watch_health())
            yield ReadersCache(name, read, max_staleness, lambda: is_following)
            watcher.cancel()
            checker.counts[f"{name}: audited"] = await proxy.audits()
            if reports := await proxy.audits(outcome="unannounced"):
                checker.violation(f"audit_report, {name}", f"{reports} changes were called unannounced")


def require_hits(checker):
    """A proxy that stored nothing would never be stale."""
    for name in ROUTES:
        hits, reads = checker.counts[f"{name}: hits"], checker.counts[f"{name}: reads"]
        if hits <= _LEAST_SHARE_OF_HITS * reads:
            checker.violation(f"few_hits, {name}", f"{hits} of {reads} reads")
