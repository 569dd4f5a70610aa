"""Tags and verification, against the relay's own."""

import json
import time
from dataclasses import asdict
from datetime import UTC, datetime

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from standardwebhooks import Webhook

import refetch_client as client
from refetch.api.openapi.callbacks import _GUIDES
from refetch.core.message.signing import new_secret, secret_bytes, signed_headers
from refetch.core.message.tags import tag
from refetch_client.messages import parse
from tests.client.wire import heartbeat, invalidation
from tests.support.docs import ROOT, code_blocks
from tests.support.rig import START
from tests.support.subscriber import SECRET

NAMES = st.text(min_size=1) | st.text("a:=%/ é", min_size=20, max_size=250)
BODY = heartbeat(START, None)


@settings(derandomize=True, deadline=None)
@given(NAMES, NAMES, NAMES)
@example("s", "t", "x" * 193)
@example("s", "t", "x" * 194)
def test_tags_equal_the_relays(source, type, name):
    assert client.source_tag(source) == tag(source)
    assert client.resource_tag(source, type, name) == tag(source, type, "id", name)
    assert client.key_tag(source, type, name) == tag(source, type, "key", name)
    assert client.list_tag(source, name) == tag(source, "list", name)
    resource = {"source": source, "type": type, "key": name, "former_key": type}
    sent, worked_out = (parse(invalidation(START, name, **resource, tags=tags)).tags for tags in (True, False))
    assert sent == worked_out


def signed(body=BODY, at=START, secrets=(SECRET,)):
    return signed_headers(map(secret_bytes, secrets), "msg_1", at, body)


def verify(headers, body=BODY, secret=SECRET):
    return client.verify(secret, headers, body, clock=lambda: START)


@pytest.mark.parametrize("type", _GUIDES)
def test_every_documented_message_is_typed_and_loses_no_field(type):
    data = _GUIDES[type][1]
    body = json.dumps({"type": type, "timestamp": "2026-10-02T07:00:00Z", "data": data | {"added": 1}}).encode()
    message = verify(signed(body), body)
    fields = json.loads(json.dumps(asdict(message), default=lambda moment: f"{moment:%FT%T}Z"))
    for resource in fields.get("resources", ()):
        former = [resource.pop(name) for name in ("former_key", "earlier_keys", "keys_missing")]
        assert former == [None, [], False]  # sent only if the key has changed
    assert message.timestamp == datetime(2026, 10, 2, 7, tzinfo=UTC)
    assert not isinstance(message, client.UnknownMessage)
    assert {name: fields[name] for name in data} == data


def test_a_signature_from_the_standards_own_library_verifies():
    now = datetime.now(UTC)
    signature = Webhook(SECRET).sign("msg_1", now, BODY.decode())
    headers = {"Webhook-Id": "msg_1", "WEBHOOK-TIMESTAMP": str(int(now.timestamp())), "Webhook-Signature": signature}
    assert client.verify(SECRET, headers, BODY).source == "shop"


def test_either_secret_verifies_during_a_rotation():
    secrets = new_secret(), SECRET
    assert [verify(signed(secrets=secrets), secret=secret).source for secret in secrets] == ["shop", "shop"]


@pytest.mark.parametrize(
    ("headers", "body", "cause"),
    [
        ({}, BODY, "`webhook-id` header is missing"),
        (signed() | {"webhook-signature": "v1,é"}, BODY, "`webhook-signature` header is missing or malformed"),
        (signed() | {"webhook-id": "msg_2"}, BODY, "No signature matches"),
        (signed() | {"webhook-timestamp": str(int(START) + 1)}, BODY, "No signature matches"),
        (signed(), BODY + b" ", "No signature matches"),
        (signed(secrets=["whsec_" + "A" * 32]), BODY, "No signature matches"),
        (signed(at=START - 301), BODY, "within 5 minutes"),
        (signed(at=START + 302), BODY, "within 5 minutes"),
        (signed(b"[]"), b"[]", "not a Refetch message"),
    ],
)
def test_a_callback_that_the_relay_did_not_just_send_is_refused(headers, body, cause):
    with pytest.raises(client.VerificationError, match=cause):
        verify(headers, body)


@pytest.mark.parametrize("secret", ["", None, "whsec_", "whsec_not base64", "rft_token-for-the-tests"])
def test_a_bad_secret_is_not_taken_for_a_forgery(secret):
    with pytest.raises(ValueError, match="must be the subscription's"):
        verify(signed(), secret=secret)


async def test_a_real_callback_verifies(lite):
    await lite.start()
    await lite.subscribe()
    await lite.invalidate("user:42")
    await lite.deliver()
    (call,) = lite.subscriber.take()
    message = client.verify(SECRET, call.headers, call.body, clock=lite.clock)
    assert message.tags == ("main:product:id:user%3A42", "main:list:product")


def test_the_readmes_handler_purges_only_what_is_signed():
    purged, body = [], invalidation(START, "1")
    names = {"SECRET": SECRET, "purge": purged.extend}
    exec(code_blocks(ROOT / "client/README.md", "python")[-1], names)
    assert [names["handle"](headers, body) for headers in ({}, signed(body, time.time()))] == [401, 204]
    assert purged == ["shop:product:id:1", "shop:product:key:K", "shop:list:product"]
