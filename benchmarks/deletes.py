"""How long a lone hard delete takes to reach a subscriber, with `baseline.watch_total`.

The record is removed at the worst moment, which is just after the upstream has given its total.
"""

import asyncio
import time
from bisect import bisect_left
from contextlib import asynccontextmanager

from aiohttp import web

from benchmarks.collection import Collection
from tests.support.process import eventually
from tests.support.servers import free_port

RECORDS, POLL_SECONDS, REPLY_SECONDS = 2000, 5, 0.1
# Each source's settings, and the age of its records in seconds. Those of the second are all inside the overlap.
_SOURCES = {"settled": ('paging = "page"\npage_size = 100', 86400), "busy": ("", 10)}


class _Counted(Collection):
    def __init__(self, name, records, age):
        super().__init__()
        self.doomed = f"{name}-{records // 2}"
        self.armed, self.removed_at = False, None
        for number in range(records):
            self.put(f"{name}-{number}", int((time.time() - age) * 1000) - number)

    async def answer(self, request):
        body, total = self.page(request.query), len(self)
        if self.armed and request.query["limit"] == "1" and request.query["updatedSince"].startswith("1970"):
            place = bisect_left(self._order, (self._times.pop(self.doomed), self.doomed))
            del self._order[place], self._rows[place]
            self.armed, self.removed_at = False, time.monotonic()
        await asyncio.sleep(REPLY_SECONDS)
        return web.Response(body=body, content_type="application/json", headers={"X-Total-Count": str(total)})


@asynccontextmanager
async def _serving(collections):
    app, port = web.Application(), free_port()
    app.add_routes(web.get(f"/{name}", collection.answer) for name, collection in collections.items())
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        yield f"http://127.0.0.1:{port}"
    finally:
        await runner.cleanup()


async def hard_delete(bench):
    for _ in bench.runs:
        collections = {name: _Counted(name, RECORDS, age) for name, (_, age) in _SOURCES.items()}
        async with _serving(collections) as url:
            config = "".join(
                f'[sources.{name}]\nkind = "timestamp"\nurl = "{url}/{name}"\nresource_type = "product"\n'
                f"poll_seconds = {POLL_SECONDS}\nbaseline.watch_total = true\n{settings}\n"
                for name, (settings, _) in _SOURCES.items()
            )
            async with bench.rig(sources=0, more=config) as rig:
                bench.record(hard_delete=await _longest_delay(rig, collections))


async def _longest_delay(rig, collections):
    async def have_baselines():
        return all(source["checked_at"] for source in (await rig.relay.call("GET", "/v1/sources"))["data"])

    await eventually(have_baselines)
    [subscriber] = await rig.subscribe(1)
    for collection in collections.values():
        collection.armed = True
    await rig.sink.delivered([subscriber], [f"product/{one.doomed}" for one in collections.values()])
    return max(rig.sink.arrivals[subscriber][f"product/{one.doomed}"] - one.removed_at for one in collections.values())
