"""The cache's rules, with plain values and a clock that the test moves."""

import json
import random

import pytest

from refetch_client import NotCoveredError, key_tag, list_tag, resource_tag
from refetch_client.coverage import Coverage
from refetch_client.store import Store
from refetch_client.stream import Stream
from tests.client.wire import VIEW, event, heartbeat, invalidation, resync

ONE, TWO = resource_tag("shop", "product", "1"), resource_tag("shop", "product", "2")
ORDER = resource_tag("erp", "order", "1")
PRODUCTS, SKU = list_tag("shop", "product"), key_tag("shop", "product", "SKU")


class Core:
    """A store that has had its first event. `relay` is the time by the relay's clock."""

    def __init__(self, skew=1_800_000_000, connected=True, **limits):
        self.now, self.skew, self.events = 1000.0, skew, 0
        self.store = Store(lambda: self.now, **{"max_staleness": 60, "max_age": 600, "max_entries": 100} | limits)
        self.stream = Stream(self.store)
        if connected:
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

    def beat(self, after, source="shop"):
        self.now += after
        return self.hear(heartbeat(self.relay, self.relay, source))

    def load(self, *tags):
        self.store.keep(self.store.begin(tags, tags), "value")

    def serves(self, *tags):
        return self.store.find(tags) is not None


@pytest.fixture
def core():
    return Core()


@pytest.mark.parametrize("skew", [1_800_000_000, 5, 4_000_000_000])
def test_an_unchanged_entry_is_kept_until_max_age_whatever_the_relays_clock_says(skew):
    core = Core(skew)
    core.load(ONE)
    for _ in range(599):
        assert core.beat(1)
        assert core.serves(ONE)
    core.beat(1)
    assert not core.serves(ONE)


@pytest.mark.parametrize("fresh_as_of", ["silence", "null", "stuck"])
def test_with_the_relay_or_the_feed_down_it_is_a_ttl_cache(core, fresh_as_of):
    core.load(ONE)
    core.beat(100)
    stuck = core.relay
    for second in range(1, 100):
        core.now += 1
        if fresh_as_of != "silence":
            core.hear(heartbeat(core.relay, stuck if fresh_as_of == "stuck" else None))
        assert core.serves(ONE) == (second < 60)
    core.load(ONE)
    core.now += 59
    assert core.serves(ONE)
    core.now += 1
    assert not core.serves(ONE)


def test_age_counts_from_when_the_load_began(core):
    load = core.store.begin((ONE,), (ONE,))
    core.now += 50
    core.store.keep(load, "value")
    assert core.serves(ONE)
    core.now += 10
    assert not core.serves(ONE)


def test_an_overtaken_load_is_neither_joined_nor_kept(core):
    old = core.store.begin("key", (ONE,))
    core.hear(invalidation(core.relay, "2"))
    assert core.store.join("key") is old
    core.hear(invalidation(core.relay, "1"))
    assert core.store.join("key") is None
    new = core.store.begin("key", (ONE,))
    core.store.keep(old, "old")
    assert core.store.find("key") is None
    core.store.keep(new, "new")
    core.store.keep(old, "old")
    assert core.store.find("key").value == "new"


def test_a_load_that_is_too_old_to_serve_is_not_joined(core):
    core.store.begin("key", (ONE,))
    core.now += 60
    assert core.store.join("key") is None


@pytest.mark.parametrize("tags", [True, False])
def test_a_change_drops_exactly_the_entries_that_depend_on_it(core, tags):
    entries = [(ONE,), (TWO,), (TWO, ONE), (PRODUCTS,), (ORDER, PRODUCTS), (ORDER,), (SKU,)]
    for entry in entries:
        core.load(*entry)
    core.hear(invalidation(core.relay, "1", tags=tags))
    assert [entry for entry in entries if core.serves(*entry)] == [(TWO,), (ORDER,), (SKU,)]


def test_a_resync_drops_its_source_and_overtakes_its_loads(core):
    for entry in (ONE,), (ORDER,), (ORDER, PRODUCTS):
        core.load(*entry)
    core.store.begin("key", (TWO,))
    core.hear(resync(core.relay))
    assert (len(core.store), core.serves(ORDER), core.store.join("key")) == (1, True, None)


@pytest.mark.parametrize("keys", [{"key": "SKU"}, {"key": "NEW", "former_key": "SKU"}, {"key": None}])
def test_an_entry_by_key_is_dropped_by_any_change_that_may_be_its_own(core, keys):
    core.load(SKU)
    core.hear(invalidation(core.relay, "9", **keys))
    assert not core.serves(SKU)


def test_no_freshness_applies_to_a_key_since_a_rename_may_not_name_it(core):
    core.load(SKU)
    core.beat(60)
    assert not core.serves(SKU)


def test_an_entry_of_two_sources_needs_both_to_be_fresh(core):
    core.load(ONE, ORDER)
    core.beat(100)
    assert not core.serves(ONE, ORDER)
    core.beat(0, "erp")
    assert core.serves(ONE, ORDER)


def test_what_was_loaded_before_the_first_event_never_counts_as_fresh():
    core = Core(connected=False)
    core.load(ONE)
    load = core.store.begin((TWO,), (TWO,))
    assert core.serves(ONE)
    core.connect()
    core.store.keep(load, "value")
    assert len(core.store) == 0


def test_entries_outlive_a_connection_and_half_an_event_counts_for_nothing(core):
    core.load(ONE)
    for line in event(heartbeat(core.relay, None), "unfinished").splitlines(True)[:-1]:
        core.stream.receive(line)
    assert core.stream.position == "p1"
    core.connect()
    assert (core.stream.position, core.serves(ONE)) == ("p2", True)


def test_an_unreadable_event_loses_the_position_and_an_unknown_one_does_not(core):
    core.load(ONE)
    core.hear(json.dumps(json.loads(heartbeat(core.relay, None)) | {"type": "from.the.future"}).encode())
    assert (core.stream.position, core.serves(ONE)) == ("p2", True)
    with pytest.raises(ValueError, match="not a Refetch message"):
        core.hear(invalidation(core.relay, "1")[:-9])
    assert core.stream.position is None
    core.connect()
    assert not core.serves(ONE)


@pytest.mark.parametrize("first", [True, False])
def test_an_event_that_sat_in_a_buffer_is_only_fresh_as_of_when_it_was_sent(core, first):
    core.load(ONE)
    core.now += 100
    if first:
        core.stream.connecting()
    sent = heartbeat(core.relay, core.relay)
    core.now += 59
    core.hear(sent)
    assert core.serves(ONE)
    core.now += 1
    assert not core.serves(ONE)


def test_a_relays_clock_that_jumps_ahead_proves_no_freshness_on_that_connection(core):
    core.load(ONE)
    core.skew += 3600
    assert not core.beat(100)
    assert not core.serves(ONE)
    core.connect()
    assert core.beat(1)
    assert core.serves(ONE)


def test_a_relays_clock_that_is_set_back_is_measured_again(core):
    core.load(ONE)
    core.skew -= 3600
    assert not core.beat(100)
    core.connect()
    assert core.beat(1)
    assert core.serves(ONE)


def test_a_fresh_as_of_from_a_clock_that_ran_ahead_does_not_go_on_counting(core):
    core.load(ONE)
    ahead = core.relay + 200
    for second in range(1, 300):
        core.now += 1
        core.hear(heartbeat(core.relay, ahead))
        assert core.serves(ONE) == (second < 61)


def test_the_offset_is_measured_again_each_hour(core):
    assert core.beat(3599)
    assert not core.beat(1)


def test_the_least_recently_used_entry_goes_and_leaves_nothing_behind():
    core = Core(max_entries=10)
    core.load(ONE)
    for number in range(100, 1000):
        core.load(resource_tag("shop", "product", number), PRODUCTS)
        assert core.serves(ONE)
    assert (len(core.store), len(core.store._labelled)) == (10, 12)
    core.hear(resync(core.relay))
    assert core.store._labelled == {}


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


def test_a_source_that_the_relay_gains_is_covered_once_it_is_heard_of(core):
    core.store.cover(Coverage.of(VIEW | {"follows": ["shop"]}))
    core.beat(1, "erp")
    core.load(ORDER)
    assert core.serves(ORDER)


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
            core.store.keep(*loads.pop(draw.randrange(len(loads))))
        if entry := core.store.find(tag):
            hits += 1
            stalest = max([stalest, *(core.now - time for time in changes[tag][entry.value :])])
        elif not core.store.join(tag):
            loads.append((core.store.begin(tag, (tag,)), len(changes[tag])))
    assert hits > 1000
    return stalest


def test_no_read_is_staler_than_max_staleness_unless_overtaken_loads_are_kept(monkeypatch):
    assert 15 < max(map(stalest_read, range(3))) <= 20
    monkeypatch.setattr(Store, "overtake", lambda self, load: None)
    assert max(map(stalest_read, range(3))) > 20
