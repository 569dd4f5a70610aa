import json
from datetime import UTC, datetime

import pytest

from tests.campaign.checker import Checker
from tests.campaign.soak import compare_thirds


def stamp(second):
    return second and datetime.fromtimestamp(second, UTC).isoformat()


def message(composed, *ids, type="resources.invalidated", fresh=None, reason=None, deleted=False):
    resources = [{"type": "product", "id": id, "deleted": deleted} for id in ids]
    data = {"source": "shop", "resources": resources, "fresh_as_of": stamp(fresh), "reason": reason}
    return json.dumps({"type": type, "timestamp": stamp(composed), "data": data}).encode()


def resync(composed, reason="checkpoint_expired"):
    return message(composed, type="source.resync", reason=reason)


@pytest.fixture
def checker():
    """Owes `cache` one change, of `a` at second 10. The other two subscribers' filters leave it out."""
    checker = Checker(["shop"], {"cache": {}, "stores": {"resource_types": ["store"]}, "far": {"sources": ["erp"]}})
    checker.published("shop", "product", "a", 10)
    return checker


def verdict(checker):
    checker.quiet_point()
    return dict(checker.violations)


def test_a_later_message_covers_a_change_and_may_be_repeated(checker):
    for at in 12, 13:
        checker.received("cache", "k", message(12, "a", fresh=11), at)
    assert verdict(checker) == {}


@pytest.mark.parametrize(
    ("body", "at", "handled"),
    [(message(11, "b"), 11, True), (message(9, "a"), 11, True), (message(11, "a"), 9, True), (message(11, "a"), 11, 0)],
    ids=["another resource", "composed before", "arrived before", "not handled"],
)
def test_what_does_not_cover_a_change(checker, body, at, handled):
    checker.received("cache", "k", body, at, handled=handled)
    assert verdict(checker) == {"uncovered": 1}


def test_a_retry_covers_nothing_newer_even_under_a_new_timestamp(checker):
    checker.received("cache", "k", message(11, "a"), 11, handled=False)
    checker.published("shop", "product", "a", 12)
    checker.received("cache", "k", message(13, "a"), 13)
    assert verdict(checker) == {"uncovered": 1, "two_bodies": 1}


@pytest.mark.parametrize("type", ["resources.invalidated", "source.heartbeat"])
def test_freshness_claimed_past_an_untold_change_is_early_even_if_it_is_told_later(checker, type):
    checker.received("cache", "k1", message(12, type=type, fresh=9), 12)
    checker.received("cache", "k2", message(12, type=type, fresh=11), 12)
    checker.received("cache", "k3", message(13, "a"), 13)
    assert verdict(checker) == {"early_freshness": 1}


def test_a_gap_excuses_one_later_resync_with_its_reason_which_covers_only_the_past(checker):
    checker.gap("shop", "checkpoint_expired", 11)
    checker.received("cache", "early", resync(9), 12)
    checker.received("cache", "other", resync(12, "retention"), 12)
    for key in "right", "right", "second":
        checker.received("cache", key, resync(13), 13)
    checker.published("shop", "product", "b", 14)
    # `stores` follows the source too, and was never told of the gap.
    assert verdict(checker) == {"needless_resync": 3, "uncovered": 1, "silent_gap": 1}


def test_steady_growth_is_not_level_and_a_plateau_is():
    assert compare_thirds([10, 20, 30, 40, 50, 60]) == (35, 55, False)
    assert compare_thirds([10, 30, 50, 52, 53, 51]) == (51, 52, True)


@pytest.fixture
def deleting():
    """`cache` has been told of `a`, in a source whose resources can be deleted."""
    checker = Checker()
    checker.add_source("shop", {"cache": {}})
    checker.published("shop", "product", "a", 10)
    checker.received("cache", "first", message(11, "a"), 11)
    return checker


def test_a_live_resource_may_not_be_called_deleted(deleting):
    deleting.received("cache", "k", message(12, "a", deleted=True), 12)
    assert verdict(deleting) == {"false_delete": 1}


@pytest.mark.parametrize(("deleted", "expected"), [(False, {}), (True, {"false_delete": 1})])
def test_a_delete_may_be_told_after_the_restore_but_not_as_the_last_word(deleting, deleted, expected):
    deleting.published("shop", "product", "a", 12, deleted=True)
    deleting.published("shop", "product", "a", 13)
    deleting.received("cache", "k1", message(14, "a", deleted=True), 14)
    deleting.received("cache", "k2", message(15, "a", deleted=deleted), 15)
    assert verdict(deleting) == expected


@pytest.mark.parametrize(("deleted", "expected"), [(True, {}), (False, {"missed_delete": 1})])
def test_a_hard_delete_is_owed_by_a_baseline_to_whoever_holds_the_resource(deleting, deleted, expected):
    for id in "a", "unread":
        deleting.published("shop", "product", id, 12)
        deleting.vanished("shop", "product", id, 13)
    assert verdict(deleting) == {}
    deleting.received("cache", "k", message(14, "a", deleted=deleted), 14)
    deleting.baseline_point("shop")
    assert verdict(deleting) == expected


def test_a_hard_delete_in_a_list_is_owed_before_freshness_passes_it(deleting):
    deleting.left_list("shop", "product", "a", 12, appearances=[10])
    deleting.received("cache", "k", message(14, fresh=13), 14)
    assert verdict(deleting) == {"early_freshness": 1, "uncovered": 1}


def test_a_list_owes_nothing_for_a_record_that_goes_before_any_listing_has_shown_it(deleting):
    deleting.published("shop", "product", "b", 12)
    deleting.left_list("shop", "product", "b", 13, appearances=[12])
    assert verdict(deleting) == {}


def test_an_obstacle_permits_a_resync_only_until_freshness_has_passed_it(deleting):
    for _ in range(2):
        deleting.allow("shop", "incomplete_read", 12)
    deleting.received("cache", "k1", resync(13, "incomplete_read"), 13)
    deleting.received("cache", "k2", message(14, fresh=13), 14)
    assert verdict(deleting) == {}
    deleting.received("cache", "k3", resync(15, "incomplete_read"), 15)
    assert verdict(deleting) == {"needless_resync": 1}


def test_a_silent_source_may_send_heartbeats_and_nothing_else(deleting):
    deleting.silent["shop"] = True
    deleting.received("cache", "k1", message(12, type="source.heartbeat", fresh=12), 12)
    deleting.received("cache", "k2", message(13, "a"), 13)
    assert verdict(deleting) == {"noise": 1}


@pytest.mark.parametrize("offset", [-5, 5])
@pytest.mark.parametrize(
    ("ids", "fresh", "expected"),
    [
        (["b"], 29, {}),
        (["c"], 29, {"early_freshness": 1, "uncovered": 1}),
        (["b"], 31, {"early_freshness": 1}),
    ],
    ids=["right", "a change left out", "a claim of the future"],
)
def test_a_relay_whose_clock_was_stepped_is_judged_by_true_times(checker, offset, ids, fresh, expected):
    checker.clock_history.stepped(offset, after=20, before=20)
    checker.published("shop", "product", "b", 28)
    checker.received("cache", "k", message(30 + offset, "a", *ids, fresh=fresh + offset), 30)
    assert verdict(checker) == expected


def test_a_fast_clock_does_not_make_a_message_cover_a_later_change(checker):
    checker.clock_history.stepped(5, after=2, before=2)
    checker.received("cache", "k", message(9 + 5, "a"), 11)
    assert verdict(checker) == {"uncovered": 1}
