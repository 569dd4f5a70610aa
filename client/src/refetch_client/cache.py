"""The two caches. They differ only in how they wait."""

import asyncio
import concurrent.futures
import inspect
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from os import getpid
from typing import Any, Self, TypeVar

from .clock import HOST_CLOCK, Clock
from .entries import Entry
from .errors import SubscriptionError
from .lookup import Lookup, add_tags, enclosing_loads
from .reader import Reader
from .relay import Relay
from .store import Store
from .tags import Tag, resource_tag

T = TypeVar("T")


def _checked(tags: Iterable[Tag]) -> tuple[Tag, ...]:
    found = tuple(tags)
    if not all(isinstance(tag, Tag) for tag in found):
        raise TypeError("Give a list of tags, each made by `resource_tag`, `list_tag`, `key_tag` or `source_tag`.")
    return found


def _tagged(name: Hashable, tags: Iterable[Tag]) -> tuple[Hashable, tuple[Tag, ...]]:
    if not (found := _checked(tags)):
        raise ValueError("An entry needs at least one tag, or no change would ever reach it.")
    # With the tags in the key, no caller gets an entry that depends on less than it asked for.
    return (name, frozenset(found)), found


def _reusable(value: T) -> T:
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError("`load` gave a coroutine, which runs only once. Await it in `load`, and use `AsyncCache`.")
    if isinstance(value, Iterator | AsyncIterator):
        raise TypeError(f"`load` gave a {type(value).__name__}, which can be read only once. Return a list instead.")
    return value


class _Base:
    def __init__(
        self,
        url: str,
        subscription: str,
        token: str,
        *,
        max_staleness: float = 300,
        max_age: float = 86400,
        max_entries: int = 10_000,
        load_timeout: float = 30,
        ssl_context: ssl.SSLContext | None = None,
        clock: Clock = HOST_CLOCK,
    ) -> None:
        """`url` is the relay's, and `subscription` is the id of one whose target is `stream`.

        An entry is served if it was loaded, or vouched for by the relay, within `max_staleness` seconds,
        and never once it is `max_age` seconds old. Past `max_entries`, the least recently used one goes.
        Once a load has run for `load_timeout` seconds, those who wait for it start another.
        """
        limits = {"max_staleness": max_staleness, "max_age": max_age, "max_entries": max_entries}
        for name, limit in (limits | {"load_timeout": load_timeout}).items():
            if not (isinstance(limit, int | float) and limit > 0):
                raise ValueError(f"`{name}` must be a number above 0, and not {limit!r}.")
        self._relay = Relay(url, subscription, token, ssl_context)
        self._new_store = partial(Store, clock, max_staleness=max_staleness, max_age=max_age, max_entries=max_entries)
        self._load_timeout = load_timeout
        # By process id. A fork copies a reader's entries, socket and locks but not its thread, so a child uses none.
        self._readers: dict[int, Reader] = {}
        self._closed = False

    @property
    def problem(self) -> str | None:
        """Why this process is not following the stream, or None if it is."""
        reader = self._readers.get(getpid())
        return reader.problem if reader else "The cache is not open."

    def invalidate(self, *tags: Tag) -> None:
        """Drops this process's entries with any of these tags, as after a write of your own."""
        labels = _checked(tags)
        if reader := self._readers.get(getpid()):
            with reader.lock:
                reader.store.invalidate(labels)

    def depends_on(self, *tags: Tag) -> None:
        """Inside a `load`: the value being loaded has these tags too."""
        add_tags(self._reader(), _checked(tags))

    def _find(self, key: Hashable) -> Entry | None:
        """A plain hit. One inside a load needs a `Lookup`, which passes its tags up."""
        reader = self._readers.get(getpid())
        if reader is None or enclosing_loads.get():
            return None
        with reader.lock:
            return reader.store.find(key)

    def _reader(self) -> Reader:
        if self._closed:
            raise RuntimeError("The cache is closed.")
        pid = getpid()
        if reader := self._readers.get(pid):
            return reader
        inherited = {other: reader for other, reader in self._readers.copy().items() if other != pid}
        # A worker that replaces another must go on serving, as that one did, though the token has been rotated.
        forgiving = any(reader.refusal is None for reader in inherited.values())
        new = Reader(self._relay, self._new_store(), load_timeout=self._load_timeout, forgiving=forgiving)
        if (reader := self._readers.setdefault(pid, new)) is new:  # of several threads, one wins
            new.start()
            for other in inherited:
                del self._readers[other]
        return reader

    def _close(self) -> None:
        self._closed = True
        if reader := self._readers.pop(getpid(), None):
            reader.stop()


class Cache(_Base):
    """A cache for threads. It connects on `with`, or else at the first `get` in each process."""

    def __enter__(self) -> Self:
        self._closed = False
        try:
            self._ready()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._close()

    def get(self, source: str, type: str, id: str | int, *, load: Callable[[], T]) -> T:
        """One resource. `load` reads it from the upstream, and is called only if no usable copy is held."""
        key = source, type, id
        entry = self._find(key)
        value: T = entry.value if entry else self._load(key, (resource_tag(source, type, id),), load)
        return value

    def get_tagged(self, name: Hashable, tags: Iterable[Tag], *, load: Callable[[], T]) -> T:
        """Anything that is made from several resources or lists. A change to any of `tags` drops it."""
        key, tags = _tagged(name, tags)
        entry = self._find(key)
        value: T = entry.value if entry else self._load(key, tags, load)
        return value

    def _ready(self) -> None:
        reader = self._reader()
        if seconds := reader.patience():
            concurrent.futures.wait([reader.tried], seconds)
        if refusal := reader.refusal:
            raise SubscriptionError(refusal)

    def _load(self, key: Hashable, tags: tuple[Tag, ...], load: Callable[[], Any]) -> Any:
        with Lookup(self._reader(), key, tags) as lookup:
            self._ready()
            while (step := lookup.next_step()) == "wait":
                concurrent.futures.wait([lookup.woken], lookup.seconds_to_wait)
            if step == "load":
                with lookup.loading():
                    value = _reusable(load())
                    if inspect.isawaitable(value):
                        raise TypeError("`load` returned an awaitable. Use `AsyncCache` for that.")
                    lookup.finish(value)
            return lookup.result()


class AsyncCache(_Base):
    """A cache for asyncio. It connects on `async with`, or else at the first `get` in each process."""

    async def __aenter__(self) -> Self:
        self._closed = False
        try:
            await self._ready()
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await asyncio.to_thread(self._close)

    async def get(self, source: str, type: str, id: str | int, *, load: Callable[[], Awaitable[T]]) -> T:
        """One resource. `load` reads it from the upstream, and is called only if no usable copy is held."""
        key = source, type, id
        entry = self._find(key)
        value: T = entry.value if entry else await self._load(key, (resource_tag(source, type, id),), load)
        return value

    async def get_tagged(self, name: Hashable, tags: Iterable[Tag], *, load: Callable[[], Awaitable[T]]) -> T:
        """Anything that is made from several resources or lists. A change to any of `tags` drops it."""
        key, tags = _tagged(name, tags)
        entry = self._find(key)
        value: T = entry.value if entry else await self._load(key, tags, load)
        return value

    async def _ready(self) -> None:
        reader = self._reader()
        if seconds := reader.patience():
            await asyncio.wait([asyncio.wrap_future(reader.tried)], timeout=seconds)
        if refusal := reader.refusal:
            raise SubscriptionError(refusal)

    async def _load(self, key: Hashable, tags: tuple[Tag, ...], load: Callable[[], Awaitable[Any]]) -> Any:
        with Lookup(self._reader(), key, tags) as lookup:
            await self._ready()
            while (step := lookup.next_step()) == "wait":
                with suppress(TimeoutError):
                    async with asyncio.timeout(lookup.seconds_to_wait):
                        await asyncio.wrap_future(lookup.woken)
            if step == "load":
                with lookup.loading():
                    lookup.finish(_reusable(await load()))
            return lookup.result()
