"""The bytes that one stream reader is sent for one change in each source, with 100 sources and with 1,000.

In the trickle, each change is made only when the reader has the one before, so none are sent together. In the burst, a
reader connects from before those changes, and gets them all at once. Both count the events that announce changes, with
their ids. Heartbeats go by time and not by changes, so one round of them is counted apart, with its id.
"""

import json
from collections import Counter
from contextlib import asynccontextmanager

from benchmarks.sink import check
from benchmarks.upstream import random_uuid

FEW, MANY = 100, 1000


class _Reader:
    def __init__(self, response):
        self._lines = response.aiter_lines()
        self.position, self.bytes = None, Counter()  # The bytes are counted by type of message.

    async def next(self):
        size, message = 0, None
        async for line in self._lines:
            size += len(line.encode()) + 1
            if line.startswith("id: "):
                self.position = line.removeprefix("id: ")
            elif line.startswith("data: "):
                message = json.loads(line.removeprefix("data: "))
            elif message:
                break
        check(message and message["type"] != "source.resync", f"the reader got {message}")
        self.bytes[message["type"]] += size
        return message

    async def next_change(self):
        while (message := await self.next())["type"] == "source.heartbeat":
            pass
        return message["data"]["source"], *(resource["id"] for resource in message["data"]["resources"])


@asynccontextmanager
async def _connect(rig, position=None):
    headers = {"Last-Event-ID": position} if position else {}
    async with rig.relay.api.stream("GET", "/v1/subscriptions/fleet/stream", headers=headers) as response:
        check(response.status_code == 200, f"the reader was refused with {response.status_code}")
        yield _Reader(response)


async def _measure(bench, sources):
    changes = [(f"s{number}", random_uuid()) for number in range(sources)]
    async with bench.rig(sources=sources, poll_seconds=3600) as rig:
        # Repeats are tracked as usual, but none falls due during the run.
        body = {"id": "fleet", "target": "stream", "repeat_after_seconds": 3600}
        await rig.relay.call("POST", "/v1/subscriptions", body)
        async with _connect(rig) as trickle:
            await trickle.next()
            start, used = trickle.position, rig.cpu_seconds()
            for source, id in changes:
                body = {"resources": [{"type": "product", "id": id}]}
                await rig.relay.call("POST", f"/v1/sources/{source}/invalidations", body)
                check(await trickle.next_change() == (source, id), "the reader got another change")
            used = rig.cpu_seconds() - used
        async with _connect(rig, start) as burst:
            check({await burst.next_change() for _ in changes} == set(changes), "the reader missed changes")
        async with _connect(rig, burst.position) as quiet:
            for _ in range(sources):
                await quiet.next()
    return {
        "stream_trickle": trickle.bytes["resources.invalidated"] / 1000,
        "stream_burst": burst.bytes["resources.invalidated"] / 1000,
        "stream_heartbeats": quiet.bytes["source.heartbeat"] / 1000,
        "stream_id": len(quiet.position) / 1000,
        "stream_cpu": used,
    }


async def stream_bytes(bench):
    for _ in bench.runs:
        few, many = [await _measure(bench, bench.scaled(sources)) for sources in (FEW, MANY)]
        for name in few:
            bench.compare(name, few[name], many[name])
