"""Every change that the feed shows is followed by a callback that covers it, whatever happens in between."""

import asyncio
import itertools
import random
from collections import Counter

import httpx
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.errors import Flaky
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from starlette.responses import Response

from refetch.core.times import rfc3339
from refetch.delivery.compose import batches
from tests.campaign.checker import Checker
from tests.campaign.overlaps import Overlaps
from tests.campaign.sabotage import skip_unanswered
from tests.support.rig import NEKTIR, NO_BASELINE, Rig, seconds
from tests.support.unkind.draw import draw
from tests.support.unkind.upstream import Unkind

pytestmark = pytest.mark.timeout(300)

SOURCES = ["main", "drawn"]
MAX_IN_FLIGHT = st.sampled_from([3, 1, 2, 8])
_OVERTAKING_SECONDS = 0.02


class Promise(RuleBasedStateMachine):
    """The clock moves before each publication, so a message's timestamp says what it can cover."""

    def __init__(self, runner, databases):
        super().__init__()
        random.seed(0)
        self.run, self.databases = runner.run, databases
        self.rig = self.run(Rig(self.run(databases.create())).__aenter__())
        self.rig.subscriber.hook = self.receive
        self.rig.mock.route(host="unkind.test").mock(side_effect=self.serve)
        self.checker, self.upstream_hook = Checker(), None
        self.busy_for = 0  # requests. Writes between them bring more requests, so there must be an end
        self.answer, self.serial, self.resyncs_allowed = "ok", 0, set()
        self.resyncs_heard = set()
        self.is_slow, self.fails_singly = itertools.cycle([True, False, False]), False

    async def serve(self, request):
        if self.upstream_hook and await self.upstream_hook(request):
            return httpx.Response(503)
        self.rig.clock.advance(0.01)
        self.drawn.busy, self.busy_for = self.busy_for > 0, self.busy_for - 1
        status, headers, body = self.drawn.answer(str(request.url))
        self.rig.clock.advance(0.01)
        return httpx.Response(status, headers=headers, content=body)

    async def receive(self, call, request):
        """Where batches may overlap, every third waits for a later answer. With `fails_singly`, only those fail."""
        answer = self.answer
        with self.overlaps.answering(request, call.body) as callback:
            if self.overlaps.max_in_flight > 1 and call.ids and next(self.is_slow):
                await callback.until_overtaken(_OVERTAKING_SECONDS)
                self.checker.counts["overtaken failures"] += callback.overtaken.is_set() and answer != "ok"
            elif self.overlaps.max_in_flight > 1 and self.fails_singly:
                answer = "ok"
            return self.reply(answer, call, request)

    def reply(self, answer, call, request):
        if answer == "fail":
            return 500
        if answer == "too large" and len(call.ids) > 1:
            return 413
        if (gap := (call.data["source"], call.data.get("reason"))) in self.resyncs_allowed:
            self.checker.allow(*gap, at=0)
        if call.data.get("repeat"):  # It would hide the loss of the first announcement, so it covers nothing here.
            self.checker.counts["repeats"] += 1
            if call.type == "source.resync" and gap not in self.resyncs_heard | self.resyncs_allowed:
                self.checker.violation("needless_resync", f"a repeat of {gap}")
        else:
            self.resyncs_heard.add(gap)
            self.checker.received("sub", call.key, call.body, self.rig.clock())
        if answer == "lost":
            request.transport.close()
        return 200

    @initialize(
        max_batch=st.integers(1, 4),
        max_in_flight=MAX_IN_FLIGHT,
        repeat_seconds=st.sampled_from([0, 0, 30]),
        seed=st.integers(0, 10_000),
    )
    def start(self, max_batch, max_in_flight, repeat_seconds, seed):
        self.overlaps = Overlaps("sub", max_in_flight, self.checker)
        drawn = draw(seed)
        self.checker.add_source("main", {"sub": {}})
        self.checker.add_source("drawn", {"sub": {}}, hidden_lag=drawn.hidden_lag)
        self.drawn = Unkind("drawn", drawn, self.rig.clock, self.checker)
        sources = {
            "main": NEKTIR | NO_BASELINE | {"page_size": 2},
            "drawn": self.drawn.draw.source("https://unkind.test"),
        }
        self.run(self.rig.start(sources=sources, retention={"outbox_seconds": 5000}, poll=False))
        fields = {"max_batch": max_batch, "max_in_flight": max_in_flight, "repeat_after_seconds": repeat_seconds}
        self.run(self.rig.subscribe(**fields, heartbeat_seconds=100))
        for name in SOURCES:
            self.checker.gap(name, "source_started", self.rig.clock())
        self.settle()

    @rule(ids=st.lists(st.sampled_from([*"abc", None, None]), min_size=1, max_size=7))
    def publish(self, ids):
        """None is a resource that changes only once, since a later change would hide its loss."""
        self.rig.clock.advance(1)
        for id in ids:
            self.serial += 1
            self.rig.publish(id := id or f"once{self.serial}")
            self.checker.published("main", "product", id, self.rig.clock())
        self.rig.clock.advance(0.01)

    @rule(count=st.integers(1, 7), bulk=st.booleans())
    def write(self, count, bulk):
        self.rig.clock.advance(1)
        self.busy_for = 12
        if bulk:
            self.drawn.collection.burst(pages=count / 3)
        for _ in range(0 if bulk else count):
            self.drawn.collection.write()
        self.rig.clock.advance(0.01)

    @rule()
    def list_the_collection(self):
        if self.drawn.draw.baselines and self.run(self.rig.import_baseline("drawn", force=True))["generation"]:
            self.drawn.collection.listed()

    @rule(after_pages=st.integers(0, 3), trouble=st.sampled_from([None, "503", "cursor", "delivery"]))
    def poll(self, after_pages, trouble):
        def troubling(simulator):
            pages = iter(range(1000))

            async def hook(_):
                if next(pages) != after_pages:
                    return None
                if trouble == "cursor":
                    simulator.expire_cursors()
                elif trouble == "delivery":
                    await self.rig.deliver(most=1)
                return Response(status_code=503) if trouble == "503" else None

            return hook

        self.rig.nektir.hook, self.upstream_hook = troubling(self.rig.nektir), troubling(self.drawn)
        self.run(self.rig.poll())
        self.rig.nektir.hook = self.upstream_hook = None

    @rule(
        answer=st.sampled_from(["ok", "ok", "fail", "lost", "too large"]),
        most=st.integers(1, 3),
        wait=st.sampled_from([0, 5, 61]),
        singly=st.booleans(),
    )
    def deliver(self, answer, most, wait, singly=False):
        """It may leave messages unanswered, for the next rules to meet."""
        self.answer, self.fails_singly = answer, singly
        self.rig.clock.advance(wait)
        self.run(self.rig.deliver(most))
        self.answer = "ok"
        self.fresh_as_of()
        assert not self.checker.violations, self.report()

    @rule(source=st.sampled_from(SOURCES))
    def republish_during_a_sweep(self, source):
        for _ in range(2):
            self.publish([*"abc", None, *"def"]) if source == "main" else self.write(7, bulk=False)
            self.poll(0, None)
            self.deliver("ok", 1, 0)

    @rule(answer=st.sampled_from(["fail", "lost", "too large"]))
    def fail_one_message_of_a_sweep(self, answer):
        self.publish([None] * 10)
        self.poll(0, None)
        self.deliver(answer, 10, 61, singly=True)

    @rule(max_in_flight=MAX_IN_FLIGHT)
    def change_max_in_flight(self, max_in_flight):
        """Messages that were sent under a larger limit may still arrive, until the worker has run."""
        self.overlaps.max_in_flight = max(self.overlaps.max_in_flight, max_in_flight)
        self.run(self.rig.call("PATCH", "/v1/subscriptions/sub", {"max_in_flight": max_in_flight}))
        self.deliver("ok", 1, 0)
        self.overlaps.max_in_flight = max_in_flight

    @rule()
    def restart(self):
        self.run(self.rig.start(poll=False))

    @rule(action=st.sampled_from(["repeat", "resume", "resize", "replay", "prune"]))
    def meddle(self, action):
        if action == "repeat":
            self.rig.nektir.repeat(2)
        elif action == "resume":
            self.run(self.rig.act("pause"))
            self.run(self.rig.act("resume"))
        elif action == "resize":
            self.run(self.rig.call("PATCH", "/v1/subscriptions/sub", {"max_batch": 1 + self.serial % 4}))
        elif action == "replay":
            self.resyncs_allowed |= {(name, "source_started") for name in SOURCES}
            self.run(self.rig.act("replay", {"since": rfc3339(self.rig.clock() - 2)}))
        else:
            self.run(self.rig.relay.prune())

    @rule(gap=st.sampled_from(["checkpoint_expired", "checkpoint_invalid", "retention"]), settle_first=st.booleans())
    def cause_gap(self, gap, settle_first):
        if settle_first:  # a resync would hide an earlier loss
            self.settle()
        if gap == "retention":
            self.resyncs_allowed |= {(name, gap) for name in SOURCES}
            self.rig.clock.advance(6000)
            self.run(self.rig.relay.prune())
        else:
            self.resyncs_allowed.add(("main", gap))
            self.rig.nektir.expire_checkpoints() if gap == "checkpoint_expired" else self.rig.nektir.rotate_secret()

    def fresh_as_of(self):
        """What the API says of the subscription, which is a claim like any message's."""
        fresh = seconds(self.run(self.rig.subscription())["fresh_as_of"]) or 0
        for name in SOURCES:
            self.checker.claim("sub", name, fresh, self.rig.clock())
        return fresh

    def settle(self):
        self.busy_for, now = 0, self.rig.clock()
        for polls in range(200):
            self.run(self.rig.news(after=5 if polls else 62))  # at first, longer than any backoff
            if self.fresh_as_of() > now + self.drawn.draw.hidden_lag:
                break
        else:
            self.checker.violation("stalled", self.run(self.rig.call("GET", "/v1/sources")))
        self.checker.quiet_point()
        assert not self.checker.violations, self.report()

    def report(self):
        return "\n".join([self.drawn.dump(), *self.checker.examples])

    def teardown(self):
        try:
            if hasattr(self.rig, "relay"):
                self.settle()
        finally:
            self.run(self.rig.__aexit__())  # which fails if a key had two bodies
            self.run(self.databases.drop_all())


def explore(databases, monkeypatch, machines):
    """Adds each example's machine to `machines`."""

    def new_machine():
        machines.append(Promise(runner, databases))
        return machines[-1]

    monkeypatch.setattr(batches, "_CHUNK_ROWS", 1)  # or one early read would serve the whole sweep
    options = settings(
        max_examples=12,
        stateful_step_count=30,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],  # shrinking would outlast the timeout, and leave no report
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    with asyncio.Runner() as runner:
        run_state_machine_as_test(new_machine, settings=options)


def test_every_change_is_covered_and_no_key_has_two_bodies(databases, monkeypatch):
    explore(databases, monkeypatch, machines := [])
    counts = sum((machine.checker.counts for machine in machines), Counter())
    assert counts.keys() >= {"messages that overlapped", "answers out of order", "overtaken failures", "repeats"}


@pytest.mark.parametrize("databases", ["sqlite"], indirect=True)
def test_a_position_that_moves_past_an_unanswered_message_is_caught(databases, monkeypatch):
    skip_unanswered(monkeypatch.setattr)
    # Answers race each other, so Hypothesis may not see the same failure when it runs the example again.
    with pytest.raises((AssertionError, Flaky)):
        explore(databases, monkeypatch, machines := [])
    assert {"uncovered", "early_freshness"} & {kind for machine in machines for kind in machine.checker.violations}
