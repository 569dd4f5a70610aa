"""Every change that the feed shows is followed by a callback that covers it, whatever happens in between."""

import asyncio
import json
import random

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from starlette.responses import Response

from refetch.core.times import rfc3339
from refetch.delivery import batches
from tests.support.rig import LISTING, NEKTIR, NO_BASELINE, Rig, seconds

SOURCES = {"main": NEKTIR | NO_BASELINE | {"page_size": 2}, "erp": LISTING | NO_BASELINE | {"page_size": 2}}


class Promise(RuleBasedStateMachine):
    """The clock moves before each publication, so a message's timestamp says what it can cover."""

    def __init__(self, runner, databases):
        super().__init__()
        random.seed(0)
        self.run, self.databases = runner.run, databases
        self.rig = self.run(Rig(self.run(databases.create())).__aenter__())
        self.rig.subscriber.hook = self.receive
        self.uncovered = []  # (source, id, time)
        self.answer, self.faults, self.serial, self.resyncs_allowed = "ok", [], 0, set()

    async def receive(self, call, request):
        if self.answer == "fail":
            return 500
        if self.answer == "too large" and len(call.ids) > 1:
            return 413
        source, composed_at = call.data["source"], seconds(json.loads(call.body)["timestamp"])
        resync = call.type == "source.resync"
        if resync and (source, call.data["reason"]) not in self.resyncs_allowed:
            self.faults.append(f"a resync without a gap: {call.data}")
        self.uncovered = [
            (name, id, time)
            for name, id, time in self.uncovered
            if not (name == source and time <= composed_at and (resync or id in call.ids))
        ]
        fresh = seconds(call.data.get("fresh_as_of")) or 0
        if early := [change for change in self.uncovered if change[0] == source and change[2] <= fresh]:
            self.faults.append(f"fresh as of {fresh}, without {early}")
        if self.answer == "lost":
            request.transport.close()
        return 200

    @initialize(max_batch=st.integers(1, 4))
    def start(self, max_batch):
        self.run(self.rig.start(sources=SOURCES, retention={"outbox_seconds": 5000}))
        self.run(self.rig.subscribe(max_batch=max_batch, heartbeat_seconds=100))

    @rule(
        source=st.sampled_from(list(SOURCES)),
        ids=st.lists(st.sampled_from([*"abc", None, None]), min_size=1, max_size=7),
    )
    def publish(self, source, ids):
        """None is a resource that changes only once, since a later change would hide its loss."""
        self.rig.clock.advance(1)
        for id in ids:
            self.serial += 1
            id = id or f"once{self.serial}"
            self.rig.publish(id) if source == "main" else self.rig.listing.put(id, serial=self.serial)
            self.uncovered.append((source, id, self.rig.clock()))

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

        for simulator in self.rig.nektir, self.rig.listing:
            simulator.hook = troubling(simulator)
        self.run(self.rig.poll())
        self.rig.nektir.hook = self.rig.listing.hook = None

    @rule(
        answer=st.sampled_from(["ok", "ok", "fail", "lost", "too large"]),
        most=st.integers(1, 3),
        wait=st.sampled_from([0, 5, 61]),
    )
    def deliver(self, answer, most, wait):
        self.answer = answer
        self.rig.clock.advance(wait)
        self.run(self.rig.deliver(most))
        self.answer = "ok"
        fresh = seconds(self.run(self.rig.subscription())["fresh_as_of"]) or 0
        assert [change for change in self.uncovered if change[2] <= fresh] == []
        assert self.faults == []

    @rule(source=st.sampled_from(list(SOURCES)))
    def republish_during_a_sweep(self, source):
        for _ in range(2):
            self.publish(source, [*"abc", None, *"def"])
            self.poll(0, None)
            self.deliver("ok", 1, 0)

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

    def settle(self):
        for _ in range(3):
            self.run(self.rig.news(after=62))
        assert (self.uncovered, self.faults) == ([], [])

    def teardown(self):
        try:
            if hasattr(self.rig, "relay"):
                self.settle()
        finally:
            self.run(self.rig.__aexit__())  # which fails if a key had two bodies
            self.run(self.databases.drop_all())


def test_every_change_is_covered_and_no_key_has_two_bodies(databases, monkeypatch):
    monkeypatch.setattr(batches, "_CHUNK_ROWS", 1)  # or one early read would serve the whole sweep
    options = settings(
        max_examples=20,
        stateful_step_count=30,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    with asyncio.Runner() as runner:
        run_state_machine_as_test(lambda: Promise(runner, databases), settings=options)
