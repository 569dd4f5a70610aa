"""A source is only read by time where that is proven, and `--watch` shows what no reply can."""

import pytest

from refetch.config.file import parse_config
from refetch.config.settings import Settings
from refetch.probe.run import probe_source
from refetch.probe.watch import watch_source
from tests.probe.apis import iso
from tests.probe.shop import URL, Shop, product, said

FILTERS = {"since": "filter[updatedAt][_gte]", "sort": "sort", "largest": 10}
BY_TIME = {
    "kind": "timestamp",
    "url": URL,
    "paging": "page",
    "limit_param": "perPage",
    "page_size": 10,
    "refetch_url": "{url}/{id}",
    "fields": {"items": "items", "total": "total", "updated_at": "updatedAt"},
    "since_param": FILTERS["since"],
    "params": {"sort": "updatedAt,id"},
    "order": "oldest_first",
}


async def probe(shop, table=BY_TIME, **limits):
    config = parse_config({"sources": {"main": table}}).sources["main"]
    return await probe_source(config, Settings(), **limits, **shop.link)


def edited_only(ids):
    """As in Directus, a record has no time of change until its first edit."""
    return lambda n: product(n) | ({} if n in ids else {"updatedAt": None})


@pytest.mark.parametrize(("size", "proof"), [(120, "hides no record"), (400, "counts as many records")])
async def test_a_large_list_is_read_by_time_where_that_is_proven(size, proof):
    table, report = await Shop(size, **FILTERS).add(most_requests=30)
    assert report.ready and table == BY_TIME | {"baseline": {"watch_total": True}}
    assert proof in said(report)


async def test_a_small_list_is_listed_though_it_has_a_filter():
    assert (await Shop(30, **FILTERS).add()).table["kind"] == "list"


@pytest.mark.parametrize(
    ("habits", "reason"),
    [
        ({"record": edited_only(range(12))}, "109 of 120 records have no time"),
        ({"record": lambda n: product(n) | {"createdAt": product(-5)["createdAt"]}}, "Every record has been edited"),
        ({"record": lambda n: product(n) | {"publishedAt": product(n + 1)["updatedAt"]}}, "publishing may not move"),
        ({"record": lambda n: {"id": n}}, "no time of their last change"),
        ({"since": None}, "The upstream ignores"),
    ],
)
async def test_otherwise_it_is_listed_and_the_report_says_why_and_at_what_cost(habits, reason):
    table, report = await Shop(120, **FILTERS | habits).add()
    assert report.ready and table["kind"] == "list" and reason in said(report)
    assert "A listing takes 12 requests, so the source is polled every 12 s" in said(report)


async def test_the_same_reason_is_given_to_a_user_who_insists_on_reading_by_time():
    shop = Shop(30, lambda n: product(n) | {"publishedAt": product(n + 1)["updatedAt"]}, **FILTERS)
    assert "publishing may not move" in said((await shop.add(kind="timestamp")).report)


async def test_a_filter_that_hides_records_is_an_error():
    shop = Shop(220, record=edited_only(range(1, 13)), **FILTERS)
    report = await probe(shop)
    assert not report.ok and "hides 208 of 220 records" in said(report)
    assert not (await shop.add(kind="timestamp")).report.can_be_added


async def test_hidden_records_beyond_the_pages_that_are_read_show_in_the_totals():
    shop = Shop(120, record=edited_only(range(1, 101)), **FILTERS)
    report = await probe(shop, BY_TIME | {"params": {}}, most_requests=3)
    assert not report.ok and "hides 20 of 120 records, by the upstream's own totals" in said(report)


async def test_a_presets_filter_is_checked_too():
    shop = Shop(30, record=edited_only(range(1, 21)), **FILTERS)
    report = await probe(shop, BY_TIME | {"kind": "gitlab-issues", "fields": BY_TIME["fields"] | {"id": "id"}})
    assert "hides 10 of 30 records" in said(report)


async def test_a_small_budget_limits_the_proof_and_does_not_fail_it():
    report = await probe(Shop(900, **FILTERS), BY_TIME | {"max_requests_per_minute": 40})
    assert report.ready and "counts as many records" in said(report)


async def watch(shop, table, change):
    async def let_user_change():
        shop.clock.advance(30)
        change(iso(shop.clock()))

    report = await watch_source(await probe(shop, table), Settings(), let_user_change, wait=10, **shop.link)
    return report, {one.id: one for one in report.watched}


def four_changes(shop):
    def change(now):
        shop.records[0] |= {"name": "Edited", "updatedAt": now}
        del shop.records[1]
        shop.records += [product(31) | {"createdAt": now, "updatedAt": now}, product(-1) | {"publishedAt": now}]

    return change


async def test_watching_says_which_changes_the_feed_showed_and_what_to_set_for_the_rest():
    shop = Shop(30, **FILTERS)
    report, watched = await watch(shop, BY_TIME, four_changes(shop))
    assert {id: (one.action, one.shown) for id, one in watched.items()} == {
        "1": ("edited", True),
        "31": ("created", True),
        "-1": ("published", False),
        "2": ("deleted", False),
    }
    assert "Its `publishedAt` did" in watched["-1"].advice and "baseline.watch_total" in watched["2"].advice
    assert not report.ok and "missed 1 of 4" in said(report)


async def test_watching_a_list_shows_all_four_and_says_when_it_sees_none():
    shop = Shop(30)
    table = (await shop.add()).table
    report, watched = await watch(shop, table, lambda now: None)
    assert watched == {} and not report.ready and "No change was seen" in said(report)
    report, watched = await watch(shop, table, four_changes(shop))
    assert report.ready and [one.shown for one in watched.values()] == [True] * 4


async def test_watching_does_not_say_that_a_time_stood_still_when_it_moved_too_little():
    shop = Shop(30, **FILTERS)
    shop.records[-1]["updatedAt"] = iso(shop.clock() - 60)
    _, watched = await watch(shop, BY_TIME, lambda now: shop.records[0].update(updatedAt=product(2)["updatedAt"]))
    assert "moved, but not past the latest time" in watched["1"].advice
