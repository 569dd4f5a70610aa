"""The verdict, against a ledger of what each subscription is really owed."""

import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refetch.core.message.messages import Body
from refetch.core.source.state import Source
from refetch.core.status.verdict import SubscriptionHealth, judge, measure, subscription_trouble
from refetch.core.subscription.position import Position, Sweep
from refetch.core.subscription.progress import Attempt, Message, Progress, state_of

INTERVALS = {"quick": 1, "slow": 300}
FOLLOWED = {"all": None, "of_quick": {"quick"}, "of_slow": {"slow"}}
UNITS = {"s": 1, "min": 60, "h": 3600, "d": 86400}


class World:
    """Each method is something that can happen to one source, and perhaps to one subscription."""

    def __init__(self, coalesce_seconds=0):
        self.now, self.coalesce_seconds = 1_000_000.0, coalesce_seconds
        self.sources = {name: Source(name, "", True, {}) for name in INTERVALS}
        self.unread = {name: [] for name in INTERVALS}  # when each change was made upstream
        self.stored = {name: {} for name in INTERVALS}  # the same, by sequence number
        self.progress = {id: Progress(id, 0) for id in FOLLOWED}
        self.acknowledged = {(id, name): 0 for id, names in FOLLOWED.items() for name in names or INTERVALS}
        for name, source in self.sources.items():
            source.fresh.interval = INTERVALS[name]
            self.poll(name)

    def change(self, name, _id=None):
        self.unread[name].append(self.now)

    def read_a_page(self, name, _id=None):
        if self.unread[name]:
            self.sources[name].head += 1
            self.stored[name][self.sources[name].head] = self.unread[name].pop()

    def poll(self, name, _id=None):
        while self.unread[name]:
            self.read_a_page(name)
        self.sources[name].mark_fresh(self.now, None)

    def lose_history(self, name, _id=None):
        source = self.sources[name]
        source.note_gap("checkpoint_expired", self.now)
        self.stored[name].setdefault(source.head + bool(source.gap.held), self.now)

    def remove(self, name, _id=None):
        self.sources[name].configured = False

    def compose(self, name, id):
        progress, source = self.progress[id], self.sources[name]
        position = progress.position(name)
        if (id, name) in self.acknowledged and not progress.window and source.head > position.seq:
            sweep = Sweep(source.head, source.fresh.as_of)
            position = progress.positions[name] = position._replace(sweep=sweep, fresh_as_of=position.freshness(source))
            progress.window = [Message("key", Body("resources.invalidated", b"", 1), name, position.after_batch(None))]

    def answer(self, _name, id, error=None):
        progress = self.progress[id]
        if progress.window and progress.mode == "active":
            (message,) = progress.window
            progress.settle([Attempt("key", "", 1, self.now, 0, 500 if error else 204, error)])
            if error is None:
                self.acknowledged[id, message.source] = message.then.seq

    def refuse(self, name, id):
        self.answer(name, id, "answered 500")

    def deliver(self, name, id):
        self.compose(name, id)
        self.answer(name, id)

    def pause(self, _name, id):
        self.progress[id].stop("paused", self.sources)

    def resume(self, _name, id):
        self.progress[id].resume()

    def replay(self, name, id):
        if (id, name) in self.acknowledged:
            self.acknowledged[id, name] //= 2
            self.progress[id].replay(name, self.acknowledged[id, name], from_baseline=False)

    def longest_owed(self):
        times = [self.now]
        for (_, name), seq in self.acknowledged.items():
            times += [time for number, time in self.stored[name].items() if number > seq]
            times += self.unread[name] if self.sources[name].configured else []
        return self.now - min(times)

    def verdict(self):
        healths = []
        for id, progress in self.progress.items():
            state = state_of(progress.mode, progress.failures)
            reach = measure(FOLLOWED[id], self.coalesce_seconds, progress.positions, self.sources, self.now)
            trouble = subscription_trouble(state, reach)
            healths.append(SubscriptionHealth(id, False, state, 0, progress.last_error, trouble, reach))
        return judge(self.sources, healths, None, self.now)

    def troubles(self):
        return {finding.name: finding.trouble for finding in self.verdict().findings}


USUAL = ["change", "read_a_page", "poll", "poll", "compose", "answer", "deliver", "deliver", "resume"]
EVENTS = st.tuples(
    st.sampled_from([0, 0, 0.3, 1, 7, 25, 200]),
    st.sampled_from(4 * USUAL + ["lose_history", "remove", "refuse", "pause", "replay"]),
    st.sampled_from(list(INTERVALS)),
    st.sampled_from(list(FOLLOWED)),
    st.booleans(),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(EVENTS, min_size=20, max_size=40), st.sampled_from([0, 60]))
def test_it_is_never_fresh_while_a_change_is_owed_for_longer_than_it_states(events, coalesce_seconds):
    world = World(coalesce_seconds)
    for wait, event, name, id, polled in events:
        world.now += wait
        if polled:  # or most worlds would never be fresh again
            world.poll("quick")
        getattr(world, event)(name, id)
        verdict = world.verdict()
        assert world.longest_owed() <= verdict.staleness
        if verdict.level == "fresh":
            amount, unit = re.fullmatch(r"Caches are fresh to within (\d+) (\w+)", verdict.headline).groups()
            assert world.longest_owed() <= int(amount) * UNITS[unit]


def test_each_source_of_a_subscription_is_held_to_its_own_interval():
    world = World()
    for name in INTERVALS:
        world.change(name)
        world.poll(name)
    world.now += 100
    world.poll("quick")
    assert world.troubles() == {"all": "late", "of_quick": "late"}
    world.deliver("quick", "all")
    world.deliver("quick", "of_quick")
    assert world.verdict().headline == "Caches are fresh to within 100 s"


def test_one_that_is_barely_late_is_shown_as_further_behind_than_is_allowed():
    world = World()
    world.now += 31.6
    assert [finding.text for finding in world.verdict().findings] == ["is up to 32 s behind, and 31 s is allowed"]


def test_a_late_source_is_named_and_not_those_that_keep_up_with_it():
    world = World()
    world.now += 65
    world.sources["quick"].reading.waiting_until = world.now + 20
    [finding] = world.verdict().findings
    assert (finding.name, finding.text) == ("quick", "is up to 65 s behind, and 31 s is allowed")
    assert finding.cause == "a rate limit holds up its next poll for 20 s"


def test_a_time_in_the_future_proves_no_freshness():
    world = World()
    world.change("slow")
    world.poll("slow")
    world.now -= 3600
    assert world.troubles() == {"quick": "late", "slow": "late"}
    for name in INTERVALS:
        world.poll(name)
    assert (world.troubles(), world.verdict().staleness) == ({"all": "late", "of_slow": "late"}, math.inf)


def test_a_held_resync_and_a_failing_baseline_are_reasons_at_once():
    world = World()
    world.sources["quick"].gap.held = "incomplete_read"
    world.sources["slow"].baseline.error = "the upstream answered 500"
    found = [(finding.trouble, finding.cause) for finding in world.verdict().findings]
    assert found == [("resync_held", "incomplete_read"), ("baseline_failing", "the upstream answered 500")]


def test_what_a_removed_source_left_behind_is_still_owed():
    world = World()
    world.change("quick")
    world.poll("quick")
    world.remove("quick")
    world.now += 60
    assert world.troubles() == {"of_quick": "no_source", "all": "late"}
    world.deliver("quick", "all")
    assert world.troubles() == {"of_quick": "no_source"}


def test_a_resync_owed_after_an_edit_leaves_freshness_unknown():
    world = World()
    world.progress["all"].positions["slow"] = Position(resync="subscription_changed")
    assert (world.troubles(), world.verdict().staleness) == ({"all": "late"}, math.inf)


@pytest.mark.parametrize(("has_sources", "headline"), [(True, "No subscribers yet"), (False, "No sources yet")])
def test_with_nobody_to_tell_it_is_idle_and_well(has_sources, headline):
    world = World()
    verdict = judge(world.sources if has_sources else {}, [], None, world.now)
    assert (verdict.level, verdict.headline, verdict.is_healthy) == ("idle", headline, True)
