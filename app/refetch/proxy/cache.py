"""The proxy's entries. The Python client's rules say what is stored, how long it is served, and who shares a fetch.

The proxy adds one rule. It can't tell when a login is revoked, so it serves an entry only if the upstream has lately
given that very reply, or has lately given its caller a 200. That trust in a caller is an entry in the store too, so it
counts against the limit on memory.

A thread reads the relay's stream, so every use of the store holds that reader's lock.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Collection, Hashable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Literal, cast

from refetch._client.entries import Entry
from refetch._client.errors import NotCoveredError
from refetch._client.loads import Call
from refetch._client.reader import Reader
from refetch._client.relay import Relay
from refetch._client.tags import source_tag
from refetch.proxy import dependencies
from refetch.proxy.headers import CACHE_HEADERS, Key
from refetch.proxy.reply import STORED_STATUSES, Reply
from refetch.proxy.store import ReplyStore

TRUST_SECONDS = 60.0


@dataclass
class Lookup:
    """One request's turn at the cache.

    - `hit`: `reply` was in the cache.
    - `collapsed`: another request has fetched `reply`.
    - `alone`: the request must go upstream by itself, and its reply is not stored.
    - `fetch`: the request must fetch a reply for itself and any others, and pass it to `Cache.finish`.
    """

    call: Call
    role: Literal["hit", "collapsed", "alone", "fetch"] = "hit"
    reply: Reply | None = None
    replaced: Reply | None = None  # What a fetch takes the place of, if no announcement had dropped it.
    watch: Entry | None = None  # This stays in the store until an announcement would have dropped `replaced`.


class Cache:
    def __init__(self, relay: Relay, store: ReplyStore, sources: Sequence[str]) -> None:
        self.store, self.sources = store, sources
        # Each fetch has a time limit of its own, so no waiting request need start another.
        self.reader = Reader(relay, store, load_timeout=math.inf, forgiving=False)
        self.whole_sources = frozenset(map(dependencies.whole_source, sources))
        self._tags = tuple(map(source_tag, sources))
        self._lock, self._loads = self.reader.lock, self.reader.loads

    @property
    def problem(self) -> str | None:
        """Why the relay is not keeping the entries right, or None if it is."""
        if objection := self.store.objection(self._tags):
            return f"Nothing is stored, since the subscription can't keep it right: {objection}. Reload the relay."
        return self.reader.problem

    def find(self, key: Key) -> Reply | None:
        with self._lock:
            entry = self.store.find(key)
            return entry.value if entry and self._is_trusted(entry) else None

    @asynccontextmanager
    async def lookup(self, key: Key, caller: bytes, labels: Collection[Hashable]) -> AsyncIterator[Lookup]:
        """Waits for any fetch that the request can share. `labels` are those of its reply that are known already."""
        woken = asyncio.Event()
        lookup, error = Lookup(Call(key, self._tags, None, woken.set)), None
        try:
            while self._must_wait(lookup, caller, labels):
                await woken.wait()
                woken.clear()
            yield lookup
        except Exception as raised:
            error = raised
            raise
        finally:
            with self._lock:
                load = lookup.call.load
                if lookup.role == "fetch" and load and load.state == "running":
                    self._loads.fail(load, error)
                self._loads.close(lookup.call)
                if lookup.watch:
                    self.store.discard(lookup.watch.key)

    def finish(self, lookup: Lookup, reply: Reply | None, labels: Collection[Hashable]) -> bool:
        """Ends a fetch, and says whether its reply was stored. With no reply, those who wait go upstream alone."""
        load = lookup.call.load
        assert load is not None
        with self._lock:
            load.entry.labels.update(labels)
            if reply is None or reply.status not in STORED_STATUSES:
                load.unstored_reads += 1
            self._loads.finish(load, reply)
            if reply and reply.status == 200 and load.is_stored:
                self._trust(reply.caller, load.entry.began)
        return load.is_stored

    def forget_caller(self, caller: bytes) -> None:
        with self._lock:
            self.store.invalidate([caller])

    def forget_request(self, key: Key) -> None:
        """Drops the reply that this request would have had without `no-cache`, even if that is still being fetched."""
        with self._lock:
            self.store.invalidate([_request_label(key)])

    def clear(self) -> None:
        with self._lock:
            self.store.clear()

    def _must_wait(self, lookup: Lookup, caller: bytes, labels: Collection[Hashable]) -> bool:
        call, store = lookup.call, self.store
        with self._lock:
            held, awaited = store.peek(call.key), call.load
            if held and awaited is None and not self._is_trusted(held):
                store.discard(call.key)
            try:
                step = self._loads.next_step(call)
            except NotCoveredError:
                lookup.role = "alone"
                return False
            if step == "load":
                assert call.load is not None
                lookup.role = "fetch"
                call.load.entry.labels.update([caller, _request_label(cast(Key, call.key)), *labels])
                if held:
                    lookup.replaced, lookup.watch = held.value, self._keep_marker(object(), held.labels, math.inf)
            elif step == "done":
                lookup.reply = call.result()
                lookup.role = "alone" if lookup.reply is None else "collapsed" if awaited else "hit"
            return step == "wait"

    def _is_trusted(self, entry: Entry) -> bool:
        """A 404 shows nothing about a login, since some APIs give it to a revoked one. So it counts only for itself."""
        return self.store.find(entry.value.caller) is not None or self.store.clock() < entry.began + TRUST_SECONDS

    def _trust(self, caller: bytes, asked_at: float) -> None:
        self._keep_marker(caller, [caller], asked_at + TRUST_SECONDS)

    def _keep_marker(self, key: Hashable, labels: Collection[Hashable], expires: float) -> Entry:
        """Stores an entry with no value, whose presence is all that matters."""
        marker = Entry(key, self.store.clock(), expires)
        marker.labels.update(labels)
        self.store.keep(marker)
        return marker


def _request_label(key: Key) -> Hashable:
    """A hash, since a key may be large and the store remembers what it has invalidated. A collision costs one miss."""
    target, *headers = key
    return hash((target, *(header for header in headers if header[0] not in CACHE_HEADERS)))
