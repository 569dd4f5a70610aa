"""Who loads, who waits, and which values are stored. No I/O, no locks and no clock of its own."""

import math
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Literal, NamedTuple

from .entries import Entry
from .errors import CycleError
from .store import Store
from .tags import Tag

Step = Literal["load", "wait", "done"]


class Load:
    """One run of a caller's `load`."""

    def __init__(self, entry: Entry, parent: "Load | None", invalidations_before: int) -> None:
        self.entry, self.parent, self.invalidations_before = entry, parent, invalidations_before
        self.state: Literal["running", "finished", "failed", "cancelled"] = "running"
        self.error: Exception | None = None
        self.is_stored = False
        self.first_invalidation = math.inf  # the number of the first that overtook it, once it has finished
        self.calls: set[Call] = set()  # the nested ones that have not returned
        self.unstored_reads = 0  # its reads that have not given a stored value. It is stored only if there are none
        self.waiters: dict[Call, None] = {}  # in the order in which they joined


class _Joined(NamedTuple):
    """What the store knew when a caller joined a load."""

    at: float
    invalidations: int
    vouched: Mapping[str, float]


class Call:
    """One `get`. `parent` is the load that makes it, and `wake` says that its wait is over."""

    def __init__(self, key: Hashable, tags: tuple[Tag, ...], parent: Load | None, wake: Callable[[], None]) -> None:
        self.key, self.tags, self.parent, self.wake = key, tags, parent, wake
        self.entry: Entry | None = None  # where its value is, or will be
        self.load: Load | None = None  # the one that it runs or waits for. None after a hit
        self.joined: _Joined | None = None
        self.deadline = math.inf  # of its wait
        self.is_answered = False  # it has its value or its own load, and so did not give up waiting

    @property
    def has_stored_value(self) -> bool:
        return self.is_answered and (self.load is None or self.load.is_stored)

    def result(self) -> Any:
        if self.load and self.load.error:
            raise self.load.error
        assert self.entry is not None
        return self.entry.value


class Loads:
    """A call is opened, asks for its next step until it is told to load or that it is done, and is closed."""

    def __init__(self, store: Store, load_timeout: float) -> None:
        self._store, self._load_timeout = store, load_timeout
        self._running: OrderedDict[Load, None] = OrderedDict()  # the oldest first
        self._latest: dict[Hashable, Load] = {}  # by key, the running load that callers may join

    def open(self, call: Call) -> None:
        if call.parent:
            call.parent.calls.add(call)
            call.parent.unstored_reads += 1

    def next_step(self, call: Call) -> Step:
        """After "wait", ask again once the call is woken or its deadline has come. After "load", end `call.load`."""
        store = self._store
        if call.load and call.joined:
            call.load.waiters.pop(call, None)
            if self._may_share(call.load, call.joined):
                call.is_answered = True
                return "done"
        call.entry = call.load = call.joined = None
        if entry := store.find(call.key):
            call.entry, call.is_answered = entry, True
            return "done"
        store.require_coverage(call.tags)
        if call.parent and call.parent.state == "running":
            call.parent.entry.add_tags(call.tags)  # a change to these overtakes it, even if this call never returns
        load = self._joinable(call.key)
        _refuse_cycle(call, load)
        if load is None:
            call.load = self._begin(call)
            call.entry, call.is_answered = call.load.entry, True
            return "load"
        load.waiters[call] = None
        call.load, call.entry, call.deadline = load, load.entry, load.entry.began + self._load_timeout
        call.joined = _Joined(store.clock(), store.invalidations.count, store.vouched.copy())
        return "wait"

    def close(self, call: Call) -> None:
        """Passes what the call read up to the load that made it."""
        if call.load:
            call.load.waiters.pop(call, None)
        if parent := call.parent:
            parent.calls.discard(call)
            if parent.state == "running" and call.entry:
                parent.entry.inherit(call.entry)
                parent.unstored_reads -= call.has_stored_value

    def depend(self, load: Load, tags: tuple[Tag, ...]) -> None:
        load.unstored_reads += 1  # it stays counted if the tags are refused
        self._store.require_coverage(tags)
        load.unstored_reads -= 1
        load.entry.add_tags(tags)

    def finish(self, load: Load, value: Any) -> None:
        store, entry = self._store, load.entry
        load.state, entry.value = "finished", value
        store.limit_to_coverage(entry)
        load.first_invalidation = store.invalidations.first_of(entry.labels, load.invalidations_before)
        if not load.unstored_reads and self._is_current(load) and not store.find(entry.key):
            store.keep(entry)
            load.is_stored = True
            if later := self._latest.pop(entry.key, None):  # its waiters can have this value instead
                _wake(later)
        self._end(load)

    def fail(self, load: Load, error: Exception | None) -> None:
        """With no error, the load was cancelled, and one of its waiters takes over."""
        load.state, load.error = "cancelled" if error is None else "failed", error
        self._end(load)

    def _begin(self, call: Call) -> Load:
        store, now = self._store, self._store.clock()
        store.discard(call.key)
        entry = Entry(call.key, now, now + store.max_age)
        entry.add_tags(call.tags)
        load = self._latest[call.key] = Load(entry, call.parent, store.invalidations.count)
        self._running[load] = None
        store.running_loads = len(self._running)
        return load

    def _end(self, load: Load) -> None:
        store, load.parent = self._store, None
        if self._latest.get(load.entry.key) is load:
            del self._latest[load.entry.key]
        del self._running[load]
        store.running_loads = len(self._running)
        oldest = next(iter(self._running), None)
        store.invalidations.forget_through(oldest.invalidations_before if oldest else store.invalidations.count)
        _wake(load)

    def _joinable(self, key: Hashable) -> Load | None:
        load = self._latest.get(key)
        is_in_time = load is not None and self._store.clock() < load.entry.began + self._load_timeout
        return load if load and is_in_time and self._is_current(load) else None

    def _is_current(self, load: Load) -> bool:
        """Whether a caller who comes now may have its value, going by the tags that it has so far."""
        store, entry = self._store, load.entry
        store.limit_to_coverage(entry)
        is_overtaken = store.invalidations.first_of(entry.labels, load.invalidations_before) < math.inf
        return not is_overtaken and store.is_fresh(entry, store.clock(), store.vouched)

    def _may_share(self, load: Load, joined: _Joined) -> bool:
        """Whether the caller would have joined, had the load's final tags been known then."""
        if load.state != "finished":
            return load.state == "failed"
        was_overtaken = load.first_invalidation <= joined.invalidations
        return not was_overtaken and self._store.is_fresh(load.entry, joined.at, joined.vouched)


def _wake(load: Load) -> None:
    waiters, load.waiters = load.waiters, {}
    for call in waiters:
        call.wake()


def _refuse_cycle(call: Call, joinable: Load | None) -> None:
    """Raises if the call is for a key that its own callers are loading, or would wait for a load that waits for it."""
    if call.parent is None:
        return
    callers: list[Load] = []
    load: Load | None = call.parent
    while load and load.state == "running":
        callers.insert(0, load)
        if load.entry.key == call.key:
            raise _cycle_error(callers)
        load = load.parent
    paths, seen = [[joinable]] if joinable else [], set[Load]()
    while paths:
        path = paths.pop()
        if path[-1] is call.parent:
            raise _cycle_error(path)
        awaited = {nested.load for nested in path[-1].calls if nested.load and nested.load.state == "running"} - seen
        seen |= awaited
        paths += ([*path, load] for load in awaited)


def _cycle_error(loads: list[Load]) -> CycleError:
    names = " -> ".join(_name(load.entry.key) for load in [*loads, loads[0]])
    return CycleError(f"Each of these loads gets the next, so none could finish: {names}.")


def _name(key: Any) -> str:
    """A key is a resource's source, type and id, or else a name and its tags."""
    return repr(key if len(key) == 3 else key[0])
