from bisect import bisect_left
from email.utils import formatdate

import pytest

from refetch.upstream.quota import Allowance, Quota, allowance

NOW = 1_800_000_000


def take_all(quota, lane, now):
    """How many requests this lane gets at once."""
    return next(count for count in range(10_000) if quota.wait(lane, now))


@pytest.mark.parametrize("prefix", ["x-ratelimit", "ratelimit", "x-rate-limit"])
@pytest.mark.parametrize("reset", ["30", "30.0", str(NOW + 30), f"{NOW + 30}000", formatdate(NOW + 30, usegmt=True)])
def test_a_reset_is_read_as_a_delay_or_as_a_moment(prefix, reset):
    assert allowance({f"{prefix}-remaining": "7", f"{prefix}-reset": reset}, NOW) == Allowance(7, 30)


@pytest.mark.parametrize(
    ("remaining", "reset", "read"),
    [
        ("many", "30", None),
        ("nan", "30", None),
        ("inf", "30", None),
        ("1", "soon", None),
        ("1", "", None),
        ("0", str(NOW - 5), Allowance(0, 0)),
        ("0", "9" * 400, Allowance(0, 3600)),
    ],
)
def test_odd_headers_are_passed_over_or_capped(remaining, reset, read):
    assert allowance({"ratelimit-remaining": remaining, "ratelimit-reset": reset}, NOW) == read


def test_with_no_limit_nothing_waits():
    quota = Quota(None, 5)
    assert not any(quota.wait(lane, 0) for lane in ["news", "overlap", "listing"] * 500)
    assert (quota.requests, quota.waited_by(3600), quota.poll_interval(0)) == (1500, 0, 5)


def test_the_news_may_use_the_whole_budget_unless_other_reading_waits():
    quota = Quota(100, 5)
    assert take_all(quota, "news", 0) == 100
    assert quota.wait("listing", 20) == 40
    assert (take_all(quota, "news", 60), take_all(quota, "listing", 60)) == (80, 20)
    assert take_all(quota, "news", 200) == 100


@pytest.mark.parametrize("burst", [0, 20])
def test_other_reading_leaves_room_for_every_poll(burst):
    quota = Quota(100, 5)
    for _ in range(burst):
        quota.wait("news", 0)
    assert take_all(quota, "listing", 0) == 88 - burst
    for now in range(5, 300, 5):
        take_all(quota, "overlap", now), take_all(quota, "listing", now)
        assert quota.wait("news", now) == 0


@pytest.mark.parametrize("limit", [3, 10, 100])
def test_lanes_that_all_want_more_each_get_some_and_never_pass_the_limit(limit):
    quota, due, sent = Quota(limit, 5), dict.fromkeys(["news", "overlap", "listing"], 0.0), []
    while (now := min(due.values())) < 1200:
        lane = min(due, key=due.get)
        due[lane] = now + ((wait := quota.wait(lane, now)) or 0.125)
        sent += [] if wait else [(now, lane)]
    assert max(bisect_left(sent, (at + 60,)) - place for place, (at, _) in enumerate(sent)) == limit
    assert {lane for at, lane in sent if at > 600} == set(due)


def test_polls_are_spread_over_a_small_budget():
    assert Quota(5, 5).poll_interval(0) == 15
    assert Quota(5, 5, requests_per_poll=2).poll_interval(0) == 30
    quota = Quota(None, 5)
    quota.answered(Allowance(59, 3600), None, False, 0)
    assert (quota.poll_interval(0), quota.poll_interval(3600)) == (60, 5)


def test_a_listing_leaves_the_polls_what_they_need_of_the_upstreams_allowance():
    quota = Quota(None, 5)
    quota.answered(Allowance(1000, 600), None, False, 0)
    assert take_all(quota, "listing", 0) == 1000 - 600 // 5
    assert (quota.wait("news", 0), quota.wait("listing", 100 / 60)) == (0, pytest.approx(600 - 100 / 60))


def test_a_throttle_holds_up_every_lane_and_its_time_counts_once():
    quota = Quota(None, 5)
    quota.answered(None, 30, True, 0)
    assert all(20 <= quota.wait(lane, 10) <= 20.5 for lane in ("news", "overlap", "listing"))
    assert (quota.requests, quota.waited_by(10)) == (0, pytest.approx(10))
    assert quota.waited_by(60) == pytest.approx(30.25, abs=0.25)


def test_throttles_that_name_no_time_back_off_until_one_request_gets_through():
    quota, now = Quota(None, 5), 0
    for longest in 1, 2, 4, 8, 16, 32, 60, 60:
        quota.answered(None, None, True, now)
        assert 0.8 * longest <= quota.blocked_for(now) <= longest
        now += longest
    quota.answered(None, None, False, now)
    assert (quota.throttles, quota.blocked_for(now)) == (0, 0)


def test_after_a_long_throttle_a_listing_keeps_under_the_rate_that_got_through_for_a_while():
    quota = Quota(None, 5)
    for _ in range(101):
        quota.wait("listing", 0)
    quota.answered(None, 60, True, 0)
    assert take_all(quota, "listing", 61) == 88
    assert not any(quota.wait("listing", 700) for _ in range(200))


def test_a_limit_for_each_second_is_not_taken_for_one_for_each_minute():
    quota = Quota(None, 0.2)
    for _ in range(13):
        quota.wait("listing", 0)
    quota.answered(None, 1, True, 0)
    assert not any(quota.wait("listing", 2 + tenth / 10) for tenth in range(200))
