import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.docs import code_block
from tests.support.subscriber import SECRET

PATH = "/v1/subscriptions"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"url": None}, "`url` is required"),
        ({"url": "ftp://shop.test/"}, "url: must be an http"),
        ({"url": "http://shop.test/a b"}, "url: must be an http"),
        ({"url": "http://shop.test:99999/"}, "url: must be an http"),
        ({"url": "http://shop.test/?token=***"}, "send the real value"),
        ({"headers": {"X-Key": "***"}}, "send the real value"),
        ({"headers": {"X-Key": "s3cret\r\nX-Other: 1"}}, "no line break"),
        ({"headers": {"X-Key\n": "1"}}, "headers.X-Key\\n"),
        ({"headers": {"host": "a"}}, "the relay sets this header"),
        ({"headers": {"Webhook-Signature": "a"}}, "the relay sets this header"),
        ({"secret": "s3cret"}, "secret: must be whsec_"),
        ({"id": "a/b"}, "id: "),
        ({"max_batch": 1001}, "max_batch: "),
        ({"max_bacth": 5}, "Did you mean `max_batch`?"),
        ({"path": "/hook"}, "path: unknown field"),
        ({"sources": ["mian"]}, "Did you mean `main`?"),
        ({"sources": []}, "sources: "),
        ({"resource_keys": [6291]}, "resource_keys.0: Input should be a valid string"),
        ({"resource_ids": ["a\0"]}, "no NUL"),
        ({"resource_ids": ["é" * 513]}, "1,024 bytes"),
        ({"resource_ids": list(map(str, range(10_001)))}, "at most 10000"),
        ({"target": "surrogate-keys", "baselines": True}, "a cache has no use"),
    ],
)
async def test_a_bad_subscription_is_refused_with_its_cause(lite, fields, cause):
    await lite.start()
    reply = await lite.api.post(PATH, json={"url": lite.subscriber.url} | fields)
    assert (reply.status_code, reply.headers["content-type"]) == (422, "application/problem+json")
    assert cause in reply.json()["detail"]
    assert "s3cret" not in reply.text
    assert (await lite.call("GET", PATH))["data"] == []


async def test_an_unknown_field_is_matched_with_those_of_its_own_place(lite):
    await lite.start()
    await lite.subscribe()
    for path, body, meant in (
        (f"{PATH}/sub/replay", {"since": "2026-01-01T00:00:00Z", "sources": ["main"]}, "source"),
        (f"{PATH}/sub/rotate-secret", {"secrets": SECRET}, "secret"),
        (PATH, {"target": "surrogate-keys", "url": lite.subscriber.url, "purge": {"headers": "A"}}, "header"),
        ("/v1/sources/main/invalidations", {"resources": [{"type": "t", "id": "1", "delete": True}]}, "deleted"),
    ):
        assert (await lite.call("POST", path, body, expect=422))["detail"].endswith(f"Did you mean `{meant}`?")


async def test_text_that_a_database_cannot_hold_is_refused_everywhere(rig):
    await rig.start()
    await rig.subscribe()
    json = {"Content-Type": "application/json"}
    for bad in "\\u0000", "\\ud800":
        for method, path, body in (
            ("PATCH", f"{PATH}/sub", '{"description": "BAD"}'),
            ("PATCH", f"{PATH}/sub", '{"url": "http://shop.test/BAD"}'),
            ("PATCH", f"{PATH}/sub", '{"BAD": 1}'),
            ("POST", f"{PATH}/sub/replay", '{"baseline": "BAD"}'),
            ("POST", "/v1/sources/main/invalidations", '{"resources": [{"type": "t", "id": "BAD"}]}'),
        ):
            assert (
                await rig.api.request(method, path, content=body.replace("BAD", bad), headers=json)
            ).status_code == 422
    for path in f"{PATH}/%00", f"{PATH}?cursor=%00", "/v1/sources/main/trace?type=t&id=%00":
        await rig.call("GET", path, expect=422)


async def test_a_body_sent_without_its_content_type_says_so(lite):
    await lite.start()
    as_curl_sends_it = {"Content-Type": "application/x-www-form-urlencoded"}
    reply = await lite.api.post(PATH, content='{"target": "pull"}', headers=as_curl_sends_it)
    assert "Content-Type: application/json" in reply.json()["detail"]


async def test_the_largest_filters_work(rig):
    await rig.start()
    ids = [str(number) for number in range(10_000)]
    await rig.subscribe(resource_ids=ids, resource_keys=ids, resource_types=ids[:1000])
    await rig.invalidate("9999", "10000", type="7", key="1")
    assert (await rig.subscription())["pending"] == 1
    assert await rig.news() == ["9999"]


async def test_subscriptions_are_created_listed_changed_and_deleted(rig):
    await rig.start()
    for id in "b", "A", "c":
        await rig.subscribe(id, max_per_second=5)
    await rig.call("POST", PATH, {"id": "b", "target": "pull"}, expect=409)
    first = await rig.call("GET", f"{PATH}?limit=2")
    second = await rig.call("GET", f"{PATH}?limit=2&cursor={first['next_cursor']}")
    assert ([one["id"] for one in first["data"] + second["data"]], second["next_cursor"]) == (["A", "b", "c"], None)

    changed = await rig.call("PATCH", f"{PATH}/b", {"max_per_second": None, "description": "ü"})
    assert changed | {"known": None} == first["data"][1] | {"max_per_second": None, "description": "ü"}
    await rig.call("PATCH", f"{PATH}/b", {"url": None}, expect=422)
    await rig.call("DELETE", f"{PATH}/b", expect=204)
    assert (await rig.call("GET", f"{PATH}/b", expect=404))["detail"] == 'There is no subscription "b".'


async def test_the_status_puts_the_worst_first(rig):
    await rig.start()
    broken = await rig.new_subscriber()
    broken.status = 500
    for id, url in ("fine", rig.subscriber.url), ("paused", rig.subscriber.url), ("sick", broken.url):
        await rig.subscribe(id, url=url)
    await rig.act("pause", id="paused")
    assert (await rig.call("GET", "/v1/status"))["state"] == "ok"
    rig.publish("a")
    await rig.news()
    status = await rig.call("GET", "/v1/status?worst=2")
    worst = [(one["id"], one["pending"]) for one in status["subscriptions"].pop("worst")]
    assert (status["state"], worst) == ("degraded", [("sick", 1), ("paused", 1)])
    assert status["subscriptions"] == {
        "readers": 0,
        "total": 3,
        "active": 1,
        "failing": 1,
        "paused": 1,
        "disabled": 0,
        "behind": 0,
        "delivered": 1,
    }


async def test_metrics_have_series_for_sources_and_declared_subscriptions_and_totals_for_the_rest(lite):
    async def scrape():
        families = text_string_to_metric_families((await lite.api.get("/metrics")).text)
        return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}

    lite.env["SECRET"] = SECRET
    await lite.start(subscriptions={"shop": {"url": lite.subscriber.url, "secret_env": "SECRET"}})
    await lite.deliver()
    for id in "private1", "private2":
        await lite.subscribe(id, target="pull")
    before = await scrape()
    lite.publish("a", "a", "b")
    await lite.news(after=10)
    lite.nektir.expire_checkpoints()
    await lite.poll()
    lite.clock.advance(5)
    after = await scrape()

    def grew(*series):
        return after[series] - before.get(series, 0)

    assert grew("refetch_events_read_total", "main") == 3
    assert (grew("refetch_changes_covered_total", "shop"), grew("refetch_resources_announced_total", "shop")) == (3, 2)
    assert grew("refetch_attempts_total", "delivered", "shop") == 1
    assert grew("refetch_recoveries_total", "checkpoint_expired", "main") == 1
    assert after["refetch_source_staleness_seconds", "main"] == 5
    assert after["refetch_subscription_backlog_changes", "_others"] == 8
    assert after["refetch_subscriptions", "_others", "active"] == 2
    assert "private" not in str(after)

    text = (await lite.api.get("/metrics")).text
    for name in re.findall(r"refetch_\w+", code_block("operating/operating.md", "yaml")):
        assert f"# TYPE {name} " in text
