import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.campaign.checker import Checker
from tests.campaign.overlaps import Overlaps
from tests.campaign.test_checker import message


def request(is_closing=False):
    return SimpleNamespace(transport=SimpleNamespace(is_closing=lambda: is_closing))


@pytest.mark.parametrize(
    ("ids", "given_up", "one_relay", "violations"),
    [
        ("ab", "", True, {}),
        ("abc", "", True, {"too_many_in_flight": 1}),
        ("aa", "", True, {"twice_in_flight": 1}),
        ("abc", "a", True, {}),
        ("aaa", "", False, {}),
    ],
)
def test_what_may_be_unanswered_together(ids, given_up, one_relay, violations):
    overlaps = Overlaps("cache", 2, checker := Checker(), one_relay)
    with ExitStack() as stack:
        for id in ids:
            stack.enter_context(overlaps.answering(request(id in given_up), message(1, id)))
    assert checker.violations == violations
    assert checker.counts["messages that overlapped"] == checker.counts["answers out of order"] > 0


@pytest.mark.parametrize(("source", "violations"), [("main", {"not_alone_in_flight": 1}), ("other", {})])
@pytest.mark.parametrize("order", [1, -1])
def test_a_message_that_names_no_resource_overlaps_none_of_its_source(source, order, violations):
    change = {"source": "main", "resources": [{"type": "product", "id": "a"}]}
    overlaps = Overlaps("cache", 2, checker := Checker())
    with ExitStack() as stack:
        for data in [change, {"source": source}][::order]:
            stack.enter_context(overlaps.answering(request(), json.dumps({"data": data})))
    assert checker.violations == violations


def test_callbacks_that_follow_each_other_do_not_overlap():
    overlaps = Overlaps("cache", 2, checker := Checker())
    for _ in range(3):
        with overlaps.answering(request(), message(1, "a")):
            pass
    assert (checker.violations, checker.counts) == ({}, {})
