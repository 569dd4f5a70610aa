"""Webhooks as real senders sign and word them."""

import base64
import hmac
import json

import pytest
from structlog.testing import capture_logs

from refetch import telemetry
from refetch.api.routes import webhooks
from refetch.config.file import parse_config
from refetch.core.errors import SetupError
from refetch.ingest.webhooks import inbound as reading
from tests.support.rig import LISTING, START

PATH = "/v1/sources/main/webhook"
KEY = b"upstream-webhook-secret"
ENCODED = base64.b64encode(KEY).decode()
SECRET = f"whsec_{ENCODED}"
BODY = b'{"type": "customer.deleted", "data": {"id": "a"}}'
NOW = int(START)
TOKEN = {"secret_header": "X-Token"}


def mac(text, key=None):
    return hmac.digest(key or SECRET.encode(), text, "sha256")


def b64(digest):
    return base64.b64encode(digest).decode()


def svix(body):
    signature = b64(mac(b"msg_1.%d.%s" % (NOW, body), KEY))
    return {"svix-id": "msg_1", "svix-timestamp": str(NOW), "svix-signature": f"v1,{signature}"}


def stripe(body):
    return {"Stripe-Signature": f"t={NOW},v1={'0' * 64},v1={mac(b'%d.%s' % (NOW, body)).hex()},v0=00"}


def zendesk(body):
    return {"X-Time": "2027-01-15T08:00:00Z", "X-Signature": b64(mac(b"2027-01-15T08:00:00Z" + body))}


ZENDESK = {"signature_header": "X-Signature", "timestamp_header": "X-Time", "signed_text": "{timestamp}{body}"}
TIMED = {
    "svix": ({}, svix),
    "stripe": ({"signature_header": "Stripe-Signature"}, stripe),
    "zendesk": (ZENDESK, zendesk),
}
UNTIMED = {
    "shopify": ({"signature_header": "X-Hmac"}, lambda body: {"X-Hmac": b64(mac(body))}),
    "github": ({"signature_header": "X-Hub"}, lambda body: {"X-Hub": f"sha256={mac(body).hex()}"}),
    "airtable": (
        {"signature_header": "X-Mac", "secret_encoding": "base64"},
        lambda body: {"X-Mac": f"hmac-sha256={mac(body, KEY).hex()}"},
    ),
}


async def started(rig, webhook):
    rig.env["HOOK"] = ENCODED if "secret_encoding" in webhook else SECRET
    await rig.start(LISTING | {"webhook_secret_env": "HOOK", "webhook": webhook})
    await rig.subscribe()


async def post(rig, body, headers=None):
    headers = {"X-Token": SECRET} if headers is None else headers
    return await rig.api.post(PATH, content=body, headers={"Authorization": "", **headers})


async def told(rig):
    await rig.news()
    resources = [resource for call in rig.subscriber.calls for resource in call.data["resources"]]
    return [(resource["type"], resource["id"], resource["deleted"]) for resource in resources]


def counted(outcome, source="main"):
    labels = {"source": source, "outcome": outcome}
    return telemetry.REGISTRY.get_sample_value("refetch_inbound_webhooks_total", labels) or 0


@pytest.mark.parametrize("sender", TIMED | UNTIMED)
async def test_a_signature_is_accepted_for_its_own_body_alone(lite, sender):
    webhook, sign = (TIMED | UNTIMED)[sender]
    await started(lite, webhook)
    for headers in {}, sign(BODY + b" "), dict.fromkeys(sign(BODY), b"t=\xff,=,v1=\xfe"):
        assert (await post(lite, BODY, headers)).status_code == 401
    assert await told(lite) == []
    assert (await post(lite, BODY, sign(BODY))).status_code == 202
    assert await told(lite) == [("customer", "a", True)]
    lite.clock.advance(301)
    assert (await post(lite, BODY, sign(BODY))).status_code == (401 if sender in TIMED else 202)


async def test_a_declared_time_cannot_be_left_out(lite):
    await started(lite, {"signature_header": "X-Signature", "timestamp_field": "t"})
    assert (await post(lite, BODY, {"X-Signature": f"v1={mac(BODY).hex()}"})).status_code == 401


async def test_a_plain_secret_in_a_header(lite):
    await started(lite, {"secret_header": "Authorization"})
    for given, status in ("", 401), ("Bearer", 401), (SECRET[:-1], 401), (SECRET, 202), (f"Bearer {SECRET}", 202):
        assert (await post(lite, BODY, {"Authorization": given})).status_code == status


async def test_a_plain_secret_in_the_body_after_a_challenge(lite):
    await started(lite, {"secret_path": "value[0].state", "challenge_param": "check", "id": "value[].id"})
    echo = await lite.api.post(PATH, params={"check": "<b>a b</b>"})
    assert (echo.status_code, echo.text, echo.headers["content-type"][:10]) == (200, "<b>a b</b>", "text/plain")
    for state, status in (None, 401), ("\ud800", 401), ("other", 401), (SECRET, 202):
        assert (await post(lite, json.dumps({"value": [{"state": state, "id": 7}]}), {})).status_code == status
    assert (await post(lite, b" " * (2**20 + 1), {})).status_code == 413
    assert await told(lite) == [("customer", "7", False)]


@pytest.mark.parametrize(
    ("settings", "topic", "expected"),
    [
        ({}, "customers/delete", ("customer", "7", True)),
        ({}, "customer.deleted", ("customer", "7", True)),
        ({}, "customers/update", ("customer", "7", False)),
        ({}, "orders/delete", ("customer", "7", False)),
        ({"event": "action"}, "customers", ("customer", "7", True)),
        ({"type": "object", "deleted": "action == 'deleted'"}, "other", ("plan", "7", True)),
    ],
)
async def test_the_event_can_be_named_in_a_header(lite, settings, topic, expected):
    await started(lite, TOKEN | {"event_header": "X-Topic", "id": "id"} | settings)
    await post(lite, b'{"id": 7, "action": "deleted", "object": "plan"}', {"X-Token": SECRET, "X-Topic": topic})
    assert await told(lite) == [expected]


@pytest.mark.parametrize("body", [b"", b"a=1", b'{"type": "ping"}', b'{"data": {"id": []}}'])
async def test_a_webhook_that_names_no_resource_has_the_source_polled_now(lite, body):
    await started(lite, TOKEN)
    lite.listing.put("a")
    poller = lite.relay.owned_sources.workers["main"].poller
    await poller.run_once()
    assert (await lite.source())["events_read"] == 0
    with capture_logs() as logs:
        assert (await post(lite, body)).json() == {"accepted": 0}
    await poller.run_once()
    assert (await lite.source())["events_read"] == 1
    warnings = ["`webhook.id` finds nothing" in log["cause"] for log in logs]
    assert warnings == ([] if b"[]" in body else [True])  # an empty list shows that the path is right


async def test_a_webhooks_key_is_announced_with_the_one_that_it_replaces(lite):
    await started(lite, TOKEN | {"id": "rows[].id", "key": "rows[].slug"})
    for rows in [{"id": "a", "slug": "old"}], [{"id": "a", "slug": "new"}, {"id": "b", "slug": "other"}]:
        await post(lite, json.dumps({"rows": rows}))
        await lite.news()
    a, b = lite.subscriber.calls[0].data["resources"]
    assert (a["key"], a["former_key"], b["key"]) == ("new", "old", "other")


async def test_keys_that_cannot_be_paired_with_the_ids_are_left_out(lite):
    await started(lite, TOKEN | {"id": "rows[].id", "key": "rows[].slug"})
    await post(lite, json.dumps({"rows": [{"id": "a"}, {"id": "b", "slug": "of-b"}]}))
    assert await lite.news() == ["a", "b"]
    assert "of-b" not in json.dumps(lite.subscriber.calls[0].data)


async def test_webhooks_do_not_hurry_a_failing_upstream(lite):
    lite.env["HOOK"] = SECRET
    lite.mock.get("https://feed.test/").respond(500)
    await lite.start({"kind": "token", "url": "https://feed.test/", "webhook_secret_env": "HOOK", "webhook": TOKEN})
    assert (await post(lite, b"")).status_code == 202
    assert (await lite.source())["polls_requested"] == 0


async def test_a_large_body_is_accepted_and_one_past_the_limit_leaves_a_trace(lite, monkeypatch):
    await started(lite, {})
    body, before = BODY + b" " * 3 * 2**20, counted("too_large")
    assert (await post(lite, body, svix(body))).json() == {"accepted": 1}
    with capture_logs() as logs:
        claimed = {"Content-Length": str(webhooks.MAX_WEBHOOK_BYTES + 1)}
        assert (await post(lite, body, svix(body) | claimed)).status_code == 413
    monkeypatch.setattr(reading, "MAX_RESOURCES", 0)
    assert (await post(lite, BODY, svix(BODY))).status_code == 422
    assert (counted("too_large") - before, "limit of 25 MiB" in logs[0]["cause"]) == (2, True)
    assert (await lite.api.post("/v1/sources/main/invalidations", content=body)).status_code == 413


async def test_every_refusal_is_counted_and_a_flood_is_logged_once_a_minute(lite):
    await started(lite, TOKEN)
    before = counted("unproven"), counted("unknown_source", "_others")
    with capture_logs() as logs:
        for wait in 0, 1, 60:
            lite.clock.advance(wait)
            await post(lite, BODY, {})
        await lite.api.post("/v1/sources/nope/webhook")
    assert (counted("unproven"), counted("unknown_source", "_others")) == (before[0] + 3, before[1] + 1)
    assert [line["source"] for line in logs] == ["main", "main", "nope"]
    assert logs[0]["cause"] == "The header X-Token is missing."


@pytest.mark.parametrize(
    ("webhook", "reason"),
    [
        (TOKEN | {"signature_header": "X"}, "keep only one"),
        ({"timestamp_header": "X"}, "needs `signature_header`"),
        ({"signature_header": "X", "signed_text": "all"}, "must hold {body}"),
        ({"signature_header": "X", "timestamp_header": "T", "signed_text": "{body}"}, "{timestamp} in"),
    ],
)
def test_settings_that_would_prove_nothing_are_refused(webhook, reason):
    with pytest.raises(SetupError, match=reason):
        parse_config({"sources": {"main": LISTING | {"webhook": webhook}}})
