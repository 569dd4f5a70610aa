"""A `get` that is not a plain hit. This adds locks, wake-ups and the caller's context to the rules in loads.py."""

from collections.abc import Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from os import getpid
from typing import Any, NamedTuple, Self

from .loads import Call, Load, Step
from .reader import Reader
from .tags import Tag

_LONGEST_WAIT_SECONDS = 86400  # a lock can't wait for infinity


class _Enclosing(NamedTuple):
    reader: Reader
    load: Load
    pid: int  # a fork copies the context, but a child must not take its parent's locks


# The loads, of any cache, that the present code was called from. The innermost is first.
enclosing_loads: ContextVar[tuple[_Enclosing, ...]] = ContextVar("refetch_client.enclosing_loads", default=())


def _running() -> tuple[_Enclosing, ...]:
    """A task that a load started keeps the load's context after the load has ended."""
    return tuple(one for one in enclosing_loads.get() if one.load.state == "running" and one.pid == getpid())


def add_tags(reader: Reader, tags: tuple[Tag, ...]) -> None:
    with reader.lock:
        running = _running()
        if not running or running[0].reader is not reader:
            raise RuntimeError(
                "`depends_on` works only inside one of this cache's loads. "
                "In a thread that the load starts, use `contextvars.copy_context().run`."
            )
        reader.loads.depend(running[0].load, tags)


class Lookup:
    """Use it with `with`, so that the load that made it learns what it read, however it ends."""

    def __init__(self, reader: Reader, key: Hashable, tags: tuple[Tag, ...]) -> None:
        self._reader, self._enclosing = reader, _running()
        parent = next((one.load for one in self._enclosing if one.reader is reader), None)
        self._call = Call(key, tags, parent, self._wake)
        # The load that makes this call, if it is another cache's.
        self._foreign = next((one for one in self._enclosing[:1] if one.reader is not reader), None)
        self.woken: Future[None] = Future()

    def __enter__(self) -> Self:
        with self._reader.lock:
            self._reader.loads.open(self._call)
        if foreign := self._foreign:
            with foreign.reader.lock:
                foreign.load.unstored_reads += 1
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is GeneratorExit:  # see `loading`. The call stays open, so the load that made it is not stored
            return
        with self._reader.lock:
            self._reader.loads.close(self._call)
        if self._foreign:
            self._limit(self._foreign)

    def next_step(self) -> Step:
        with self._reader.lock:
            while self._reader.abandoned:
                self._reader.loads.fail(self._reader.abandoned.popleft(), None)
            step = self._reader.loads.next_step(self._call)
            if step == "wait":
                self.woken = Future()
                self.woken.set_running_or_notify_cancel()  # so that a caller who stops waiting can't cancel it
            return step

    @property
    def seconds_to_wait(self) -> float:
        return min(max(0, self._call.deadline - self._reader.store.clock()), _LONGEST_WAIT_SECONDS)

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Run the caller's `load` inside this, and then call `finish`."""
        load = self._call.load
        assert load is not None
        token = enclosing_loads.set((_Enclosing(self._reader, load, getpid()), *self._enclosing))
        try:
            yield
        except GeneratorExit:
            # The garbage collector closes an abandoned task at any moment, even in a thread that holds the lock.
            self._reader.abandoned.append(load)
            raise
        except BaseException as error:
            with self._reader.lock:
                if load.state == "running":
                    self._reader.loads.fail(load, error if isinstance(error, Exception) else None)
            raise
        finally:
            with suppress(ValueError):  # an abandoned task is closed in some other context
                enclosing_loads.reset(token)

    def finish(self, value: Any) -> None:
        assert self._call.load is not None
        with self._reader.lock:
            self._reader.loads.finish(self._call.load, value)

    def result(self) -> Any:
        return self._call.result()

    def _wake(self) -> None:
        self.woken.set_result(None)

    def _limit(self, outer: _Enclosing) -> None:
        """Another cache may never hear of this value's changes, so it can keep it only until it could be too stale."""
        entry, store = self._call.entry, self._reader.store
        if entry is None:
            return
        with self._reader.lock:
            max_staleness = min(store.max_staleness, outer.reader.store.max_staleness)
            seconds = min(max_staleness - store.staleness(entry), entry.expires - store.clock())
        with outer.reader.lock:
            if outer.load.state == "running":
                outer.load.entry.expire_by(outer.reader.store.clock() + seconds)
                outer.load.unstored_reads -= self._call.has_stored_value
