"""A relay and its proxies in front of a real upstream, and a check of all that is read through them.

The bound that is checked is the proxy's promise in its strictest form. A proxy serves an entry until the last
`fresh_as_of` that it heard is `max_staleness_seconds` old. That is 300 s by default, which a short test could never
exceed. But the promise rests on this: a reply shows every change from before that `fresh_as_of`. The proxy gives its
age as `refetch_proxy_staleness_seconds`. So that metric is read before the requests, and is their bound.
"""

import asyncio
import itertools
import math
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

import tomlkit

from tests.end_to_end.http_clients import Reply
from tests.support.process import RelayProcess, eventually
from tests.support.proxy_process import ProxyProcess

QUICK_POLLS = {"poll_seconds": 0.5, "max_requests_per_minute": 10_000}
_PAUSE_SECONDS = 0.1


def table(*sources, token_env="PROXY_TOKEN", **settings):
    """With no settings, it is three lines long."""
    return {"sources": list(sources), "token_env": token_env, **settings}


@asynccontextmanager
async def deployed(folder, sources, tables, names, env, command=(sys.executable, "-m", "refetch")):
    """Yields a proxy for each of `names`. Only the relay gets `env`, which has the sources' logins."""
    (folder / "refetch.toml").write_text(tomlkit.dumps({"sources": sources, "proxies": tables}))
    tokens = {one["token_env"]: f"the-token-of-the-proxy-{name}-in-the-tests" for name, one in tables.items()}
    async with AsyncExitStack() as stack:
        relay = RelayProcess(folder, f"sqlite:///{folder}/refetch.db", command=command, env=env | tokens)
        await stack.enter_async_context(relay)
        await eventually(relay.sources_are_ok)
        proxies = [ProxyProcess(folder, name, relay.url, tokens, command=command) for name in names]
        yield [await stack.enter_async_context(proxy) for proxy in proxies]


class State(NamedTuple):
    """What the upstream answered, by target, after an edit that ran from `began` to `ended`."""

    began: float
    ended: float
    replies: dict


class Read(NamedTuple):
    reader: tuple  # a client, a proxy and a target
    fresh_as_of: float  # as the proxy had heard it before the read
    ended: float
    reply: Reply


class Readers:
    """Each client reads each target through each proxy, over and over, while the upstream is edited."""

    def __init__(self, clients, proxies, upstream, targets, authorization):
        self._clients, self._proxies, self._upstream = clients, proxies, upstream
        self._targets, self._authorization = targets, authorization
        self._states, self._reads = [], []

    @asynccontextmanager
    async def reading(self):
        """Every read is checked as the block ends."""
        await self._note_state(-math.inf)
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._keep_reading(client)) for client in self._clients]
            await self._all_hit()
            yield
            for task in tasks:
                task.cancel()
        for read in self._reads:
            self._check(read)

    async def edit(self, *edits):
        """Makes the edits one after another, and waits until all have had a hit that must show the last.

        Without that wait, the next change would drop a reply that this one had wrongly left.
        """
        for edit in edits:
            began = time.monotonic()
            await asyncio.to_thread(edit)
            await self._note_state(began)
            assert self._states[-1].replies != self._states[-2].replies, "the edit shows in no reply"
        await self._all_hit()

    async def _note_state(self, began):
        ended, client = time.monotonic(), self._clients[0]
        replies = {target: await client.get(self._upstream + target, self._authorization) for target in self._targets}
        self._states.append(State(began, ended, {target: reply.content for target, reply in replies.items()}))

    async def _keep_reading(self, client):
        for proxy in itertools.cycle(self._proxies):
            asked_at = time.monotonic()
            fresh_as_of = asked_at - max(await proxy.metric("staleness_seconds"))
            for target in self._targets:
                reply = await client.get(proxy.url + target, self._authorization)
                self._reads.append(Read((client, proxy, target), fresh_as_of, time.monotonic(), reply))
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _all_hit(self):
        async def every_reader_has_had_a_hit():
            since = self._states[-1].ended
            hit = {read.reader for read in self._reads if read.reply.is_hit and read.fresh_as_of > since}
            return hit == set(itertools.product(self._clients, self._proxies, self._targets))

        await eventually(every_reader_has_had_a_hit)

    def _check(self, read):
        client, _, target = read.reader
        states = [state for state in self._states if state.began < read.ended]
        owed = max(sum(state.ended < read.fresh_as_of for state in states) - 1, 0)
        replies = [state.replies[target] for state in states]
        if read.reply.content not in replies[owed:]:
            # An edit may take several writes, so a reply that was fetched during one can match no state.
            is_from_an_edit = owed < len(states) - 1 and read.reply.content not in replies
            assert is_from_an_edit, f"{client.name} read a stale {target} after edit {owed}: {read.reply}"
            assert read.reply.status in (200, 404), read.reply


async def first_hit(client, url, authorization):
    async def hit():
        reply = await client.get(url, authorization)
        return reply.is_hit and reply

    return await eventually(hit)


async def assert_private(clients, proxies, upstream, target, secret, owner, others):
    """Only `owner` sees `secret`, although it is in the cache. The others get what the upstream gives them."""
    for other in others:
        expected = await clients[0].get(upstream + target, other)
        assert secret not in expected.text
        for client, proxy in itertools.product(clients, proxies):
            assert secret in (await first_hit(client, proxy.url + target, owner)).text
            assert (await client.get(proxy.url + target, other)).content == expected.content
