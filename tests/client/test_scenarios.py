"""Runs client/scenarios, whose README gives the format, against the client's core."""

import json
from datetime import UTC, datetime

import pytest

from refetch_client import CycleError, NotCoveredError, key_tag, list_tag, resource_tag, source_tag
from refetch_client.coverage import Coverage
from refetch_client.loads import Call, Loads
from refetch_client.store import Store
from refetch_client.stream import Stream
from tests.client.wire import VIEW
from tests.support.docs import ROOT

SCENARIOS = [
    pytest.param(scenario, id=f"{path.stem}: {scenario['name']}")
    for path in sorted((ROOT / "client/scenarios").glob("*.json"))
    for scenario in json.loads(path.read_text())
]
OPTIONS = {"max_staleness": 60, "max_age": 600, "max_entries": 100, "load_timeout": 30, "max_invalidations": 1000}
TAGS = {"source": source_tag, "resource": resource_tag, "key": key_tag, "list": list_tag}
ABSENT = object()


class LoadError(Exception):
    pass


ERRORS = {"load": LoadError, "not_covered": NotCoveredError, "cycle": CycleError}


def as_tags(tags):
    return tuple(TAGS[kind](*names) for kind, *names in tags)


def check_error(found, error, mentions=()):
    assert isinstance(found, ERRORS[error])
    assert [text for text in mentions if text not in str(found)] == []


class Runner:
    """Each `do_` method is a step, so an unknown step or field is an error."""

    def __init__(self, load_timeout, **limits):
        self.now, self.relay_now = 1000, 1_800_000_000
        self.store = Store(lambda: self.now, **limits)
        self.loads, self.stream = Loads(self.store, load_timeout), Stream(self.store)
        self.calls, self.states, self.woken = {}, {}, set()

    def run(self, do, expect=None, **fields):
        getattr(self, f"do_{do}")(**fields)
        for caller, call in self.calls.items():
            if self.states[caller] == "joins" and (caller in self.woken or call.deadline <= self.now):
                self.woken.discard(caller)
                self.proceed(caller, "result")
        for caller, state in (expect or {}).items():
            if isinstance(state, dict) and "error" in state:
                check_error(self.states[caller], **state)
            else:
                assert self.states[caller] == state, caller

    def proceed(self, caller, outcome):
        try:
            step = self.loads.next_step(self.calls[caller])
        except (NotCoveredError, CycleError) as error:
            self.states[caller] = error
            self.loads.close(self.calls[caller])
            return
        if step == "done":
            self.answer(caller, outcome)
        else:
            self.states[caller] = {"load": "loads", "wait": "joins"}[step]

    def answer(self, caller, outcome):
        try:
            self.states[caller] = {outcome: self.calls[caller].result()}
        except LoadError as error:
            self.states[caller] = error
        self.loads.close(self.calls[caller])

    def load_of(self, caller):
        assert self.states[caller] == "loads"
        return self.calls[caller].load

    def time(self, ago):
        return None if ago is None else datetime.fromtimestamp(self.relay_now - ago, UTC).isoformat()

    def send(self, type, data, source="shop", sent_ago=0, id="p", id_length=0, reconnects=None):
        message = {"type": type, "timestamp": self.time(sent_ago), "data": {"source": source, **data}}
        self.do_lines([f"id: {'x' * id_length or id}", f"data: {json.dumps(message)}", ""], reconnects)

    def do_advance(self, seconds):
        self.now += seconds
        self.relay_now += seconds

    def do_step_relay_clock(self, seconds):
        self.relay_now += seconds

    def do_connect(self, subscription=None, sends=ABSENT):
        self.stream.connecting()
        assert sends in (ABSENT, self.stream.position)
        self.store.cover(Coverage.of(VIEW | (subscription or {})))

    def do_heartbeat(self, fresh_ago=None, **event):
        self.send("source.heartbeat", {"fresh_as_of": self.time(fresh_ago)}, **event)

    def do_change(self, resources, lists=None, fresh_ago=None, **event):
        data = {
            "resources": [{"key": "K", "deleted": False, "times": {}} | one for one in resources],
            "lists": [one["type"] for one in resources] if lists is None else lists,
            "refetch": [],
            "fresh_as_of": self.time(fresh_ago),
        }
        self.send("resources.invalidated", data, **event)

    def do_resync(self, **event):
        self.send("source.resync", {"reason": "manual"}, **event)

    def do_lines(self, lines, reconnects=None):
        try:
            goes_on = all(self.stream.receive(f"{line}\n".encode()) for line in lines)
        except ValueError:
            goes_on = False
        assert reconnects in (None, not goes_on)

    def do_get(self, caller, resource=None, name=None, tags=None, inside=None):
        tags = (resource_tag(*resource),) if resource else as_tags(tags)
        key = tuple(resource) if resource else (name, frozenset(tags))
        assert caller not in self.calls
        self.calls[caller] = Call(key, tags, inside and self.load_of(inside), lambda: self.woken.add(caller))
        self.loads.open(self.calls[caller])
        self.proceed(caller, "hit")

    def do_depends_on(self, caller, tags, raises=None):
        try:
            self.loads.depend(self.load_of(caller), as_tags(tags))
        except NotCoveredError as error:
            check_error(error, **raises)
        else:
            assert raises is None

    def do_finish(self, caller, value):
        self.loads.finish(self.load_of(caller), value)
        self.answer(caller, "result")

    def do_fail(self, caller):
        self.loads.fail(self.load_of(caller), LoadError())
        self.answer(caller, "result")

    def do_invalidate(self, tags):
        self.store.invalidate(as_tags(tags))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(scenario):
    runner = Runner(**OPTIONS | scenario.get("options", {}))
    for number, step in enumerate(scenario["steps"], 1):
        print(number, step)  # shown if it fails
        runner.run(**step)
