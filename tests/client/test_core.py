"""What the scenarios can't state: the relay's own messages, memory, and random runs."""

import math
import random

import pytest

from refetch_client import NotCoveredError, key_tag, list_tag, resource_tag
from refetch_client.coverage import Coverage
from refetch_client.invalidations import Invalidations
from refetch_client.loads import Call, Loads
from refetch_client.store import Store
from refetch_client.stream import Stream
from tests.client.wire import VIEW, event, heartbeat, invalidation, resync

ONE, TWO = resource_tag("shop", "product", "1"), resource_tag("shop", "product", "2")
ORDER = resource_tag("erp", "order", "1")
PRODUCTS, SKU = list_tag("shop", "product"), key_tag("shop", "product", "SKU")


class Core:
    """A store that has had its first event. `relay` is the time by the relay's clock."""

    def __init__(self, **limits):
        self.now, self.skew, self.events = 1000.0, 1_800_000_000, 0
        self.store = Store(lambda: self.now, **{"max_staleness": 60, "max_age": 600, "max_entries": 100} | limits)
        self.loads, self.stream = Loads(self.store, 30), Stream(self.store)
        self.connect()

    @property
    def relay(self):
        return self.now + self.skew

    def connect(self):
        self.stream.connecting()
        self.hear(heartbeat(self.relay, None))

    def hear(self, data):
        self.events += 1
        return all(map(self.stream.receive, event(data, f"p{self.events}").splitlines(True)))

    def ask(self, *tags):
        call = Call(tags, tags, None, lambda: None)
        return self.loads.next_step(call), call

    def load(self, *tags):
        step, call = self.ask(*tags)
        assert step == "load"
        self.loads.finish(call.load, "value")

    def serves(self, *tags):
        return self.store.find(tags) is not None


@pytest.fixture
def core():
    return Core()


@pytest.mark.parametrize("tags", [True, False])
def test_a_change_drops_exactly_the_entries_that_depend_on_it(core, tags):
    entries = [(ONE,), (TWO,), (TWO, ONE), (PRODUCTS,), (ORDER, PRODUCTS), (ORDER,), (SKU,)]
    for entry in entries:
        core.load(*entry)
    core.hear(invalidation(core.relay, "1", tags=tags))
    assert [entry for entry in entries if core.serves(*entry)] == [(TWO,), (ORDER,), (SKU,)]


def test_the_least_recently_used_entry_goes_and_leaves_nothing_behind():
    core = Core(max_entries=10)
    core.load(ONE)
    for number in range(100, 1000):
        core.load(resource_tag("shop", "product", number), PRODUCTS)
        assert core.serves(ONE)
    assert (len(core.store), len(core.store._labelled)) == (10, 12)
    core.hear(resync(core.relay))
    assert core.store._labelled == {}


def test_memory_is_bounded_beside_a_load_that_never_ends():
    core = Core(max_entries=10, max_invalidations=100)
    _, hung = core.ask(ORDER)
    for number in range(1000):
        core.hear(invalidation(core.relay, str(number)))
        core.load(resource_tag("shop", "product", number))
        step, impatient = core.ask(ORDER)
        if step == "load":
            core.loads.fail(impatient.load, None)
        core.loads.close(impatient)
    record = core.store.invalidations
    assert 90 < len(record) == sum(map(len, record._by_label.values())) <= 100
    assert (list(core.loads._running), hung.load.waiters, len(core.store)) == ([hung.load], {}, 10)
    core.loads.finish(hung.load, "old")
    assert (core.serves(ORDER), record._by_label, core.loads._latest) == (False, {}, {})


TYPED = {"resource_types": ["product"], "whole_lists": {"shop": ["product"]}}
BY_ID, BY_KEY = {"resource_ids": ["1"], "whole_lists": {}}, {"resource_keys": ["SKU"], "whole_lists": {}}


@pytest.mark.parametrize(
    ("filter", "passes", "refused", "cause"),
    [
        ({"follows": ["shop"]}, ONE, ORDER, "does not follow the source 'erp'. It follows 'shop'"),
        (TYPED, ONE, ORDER, "`resource_types` leave out 'order'"),
        (TYPED, PRODUCTS, list_tag("shop", "search"), "may belong in the list 'search'"),
        (BY_ID, ONE, TWO, "`resource_ids` leave out '2'"),
        (BY_ID, ONE, PRODUCTS, "may belong in the list"),
        (BY_ID, ONE, SKU, "it has `resource_ids`"),
        (BY_KEY, SKU, key_tag("shop", "product", "other"), "`resource_keys` leave out 'other'"),
        (BY_KEY, SKU, ONE, "it has `resource_keys`"),
    ],
)
def test_what_a_filter_leaves_out_is_dropped_and_refused(core, filter, passes, refused, cause):
    core.load(passes)
    core.load(refused)
    core.store.cover(Coverage.of(VIEW | filter))
    assert (core.serves(passes), core.serves(refused)) == (True, False)
    with pytest.raises(NotCoveredError, match=cause):
        core.load(passes, refused)


def stalest_read(seed):
    """Slow loads, a feed that stops, a buffer that holds events and connections that break, all at random."""
    draw, core = random.Random(seed), Core(max_staleness=20, max_age=10**6)
    tags = [resource_tag("shop", "product", number) for number in range(5)]
    changes = {tag: [] for tag in tags}  # the times. A value is how many there were when its load began
    log, told, fresh_as_of, buffer, loads, stalest, hits = [], 0, None, [], [], 0, 0
    feed_is_up = link_is_up = True
    for _ in range(3000):
        core.now += 0.5
        tag = draw.choice(tags)
        feed_is_up ^= draw.random() < 0.01
        link_is_up ^= draw.random() < 0.01
        if draw.random() < 0.05:
            changes[tag].append(core.now)
            log.append(tag)
        if feed_is_up:
            buffer += [(invalidation(core.relay, log[index].name), index) for index in range(told, len(log))]
            told, fresh_as_of = len(log), core.relay
        buffer.append((heartbeat(core.relay, fresh_as_of), None))
        if draw.random() < 0.005:
            told = min((index for _, index in buffer if index is not None), default=told)
            core.stream.connecting()
            buffer, fresh_as_of = [(heartbeat(core.relay, None), None)], None
        for _ in range(min(len(buffer), 4 * link_is_up)):
            core.hear(buffer.pop(0)[0])
        if loads and draw.random() < 0.2:
            core.loads.finish(*loads.pop(draw.randrange(len(loads))))
        step, call = core.ask(tag)
        if step == "done":
            hits += 1
            stalest = max([stalest, *(core.now - time for time in changes[tag][call.result() :])])
        elif step == "load":
            loads.append((call.load, len(changes[tag])))
    assert hits > 1000
    return stalest


def test_no_read_is_staler_than_max_staleness_unless_overtaken_loads_are_kept(monkeypatch):
    assert 15 < max(map(stalest_read, range(3))) <= 20
    monkeypatch.setattr(Invalidations, "first_of", lambda *_, **__: math.inf)
    assert max(map(stalest_read, range(3))) > 20
