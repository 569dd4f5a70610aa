"""Webhooks that are not plain JSON: forms, lines and compressed bodies."""

import asyncio
import gc
import gzip
import json
import tracemalloc
import zlib
from urllib.parse import urlencode

import httpx
import pytest
from structlog.testing import capture_logs

from refetch.api.routes import webhooks
from tests.ingest.webhooks.test_senders import BODY, SECRET, TIMED, TOKEN, UNTIMED, counted, post, started, svix, told

FORM = {"Content-Type": "application/x-www-form-urlencoded; charset=utf-8"}
GZIP = {"Content-Encoding": "gzip"}
PROVEN = {"X-Token": SECRET}
MIB = 2**20


def event(id, **more):
    return json.dumps({"type": "customer.deleted", "data": {"id": id}, **more}, ensure_ascii=False).encode()


def form(**fields):
    return urlencode(fields, doseq=True).encode()


def multipart(**fields):
    request = httpx.Request("POST", "https://relay.test", data=fields, files={"thumb": ("a.jpg", b"\xff\xd8\r\n--")})
    return request.read(), {"Content-Type": request.headers["Content-Type"]}


async def test_every_format_is_announced(lite):
    await started(lite, TOKEN | {"events": ["customer.*"]})
    bodies = {
        "a form é+&": (form(payload=event("a form é+&"), other="1"), FORM),
        "fields": (form(type="customer.deleted", data='{"id": "fields"}'), FORM),
        "multipart é": multipart(payload=event("multipart é").decode()),
        "gzip": (gzip.compress(event("gzip")), GZIP),
        "gzip file": (gzip.compress(event("gzip file")), {"Content-Type": "application/gzip"}),
        "members": (gzip.compress(event("members")[:9]) + gzip.compress(event("members")[9:]), GZIP),
        "deflate": (zlib.compress(event("deflate")), {"Content-Encoding": "Deflate"}),
        "gzipped form": (gzip.compress(form(payload=event("gzipped form"))), FORM | GZIP),
        "inflated by a proxy": (event("inflated by a proxy"), GZIP),
        "was deflate": (event("was deflate"), {"Content-Encoding": "deflate"}),
        "was brotli": (event("was brotli"), {"Content-Encoding": "br"}),
        "charset as encoding": (event("charset as encoding"), {"Content-Encoding": "UTF-8"}),
        "JSON called a form": (event("JSON called a form", note="&payload={}&"), FORM),
        "UTF-16": (event("UTF-16").decode().encode("utf-16"), {}),
        "Latin-1": (event("Latin-1", name="é").decode().encode("latin-1"), {}),
        "raw tab": (event("raw tab", name="a b").replace(b"a b", b"a\tb"), {}),
    }
    for id, (body, headers) in bodies.items():
        assert (await post(lite, body, PROVEN | headers)).json() == {"accepted": 1}, id
    lines = b"\r\n".join([event("one"), event("other", type="invoice.paid"), event("two"), b""])
    assert (await post(lite, lines)).json() == {"accepted": 2}
    assert await told(lite) == [("customer", id, True) for id in [*bodies, "one", "two"]]
    assert (await lite.source())["polls_requested"] == 0


async def test_a_repeated_field_of_a_form_is_a_list_and_a_number_stays_as_typed(lite):
    await started(lite, TOKEN | {"id": '"data[id]"'})
    await post(lite, b"data%5Bid%5D=1.10&data[id]=007&empty=&", PROVEN | FORM)
    assert await told(lite) == [("customer", "1.10", False), ("customer", "007", False)]


@pytest.mark.parametrize("sender", ["svix", "stripe", "github"])
async def test_a_signature_covers_the_whole_body_as_sent_or_as_inflated(lite, sender):
    webhook, sign = (TIMED | UNTIMED)[sender]
    await started(lite, webhook)
    plain = form(payload=BODY)
    packed = gzip.compress(plain)
    for signed, status in (BODY, 401), (plain + b"&", 401), (plain, 202), (packed, 202):
        assert (await post(lite, packed, sign(signed) | FORM | GZIP)).status_code == status
    added = packed + gzip.compress(b"&a=1")
    for signed in plain, packed:
        assert (await post(lite, added, sign(signed) | FORM | GZIP)).status_code == 401
    assert await told(lite) == [("customer", "a", True)]


async def test_a_secret_is_found_in_any_format_of_up_to_1_mib(lite):
    await started(lite, {"secret_path": "state"})
    for body, headers in (
        (form(payload=event("a", state=SECRET)), FORM),
        (gzip.compress(event("b", state=SECRET)), GZIP),
    ):
        assert (await post(lite, body, headers)).json() == {"accepted": 1}
    assert (await post(lite, gzip.compress(event("c", state="wrong")), GZIP)).status_code == 401
    reply = await post(lite, gzip.compress(event("d", state=SECRET) + b" " * MIB), GZIP)
    assert (reply.status_code, "limit of 1 MiB" in reply.text) == (413, True)


async def test_a_small_body_is_inflated_only_as_far_as_the_limit(lite, monkeypatch):
    await started(lite, {})
    monkeypatch.setattr(webhooks, "MAX_WEBHOOK_BYTES", MIB)
    full = BODY.ljust(MIB)
    assert (await post(lite, gzip.compress(full), svix(full) | GZIP)).json() == {"accepted": 1}
    huge, before = gzip.compress(b" " * 40 * MIB, 1), counted("too_large")
    tracemalloc.start()
    try:
        for body in gzip.compress(full + b" "), gzip.compress(full) * 2, huge:
            assert (await post(lite, body, svix(body) | GZIP)).status_code == 413
        assert (await post(lite, huge, svix(b"other") | GZIP)).status_code == 413
        assert tracemalloc.get_traced_memory()[1] < 15 * MIB
    finally:
        tracemalloc.stop()
    assert counted("too_large") - before == 4
    assert (await post(lite, huge, GZIP)).status_code == 401  # with no signature to check, it is not inflated


async def test_a_refused_body_is_not_left_inflated_until_the_collector_runs(lite, monkeypatch):
    await started(lite, {})
    monkeypatch.setattr(webhooks, "MAX_WEBHOOK_BYTES", MIB)
    bodies = {401: gzip.compress(b" " * MIB), 413: gzip.compress(b" " * 2 * MIB)}
    await post(lite, bodies[401], svix(b"other"))
    gc.disable()
    tracemalloc.start()
    try:
        for status in [401, 413] * 5:
            assert (await post(lite, bodies[status], svix(b"other"))).status_code == status
        assert tracemalloc.get_traced_memory()[0] < 3 * MIB
    finally:
        tracemalloc.stop()
        gc.enable()


async def test_bodies_that_wait_to_be_inflated_are_limited(lite, monkeypatch):
    await started(lite, TOKEN)
    body = gzip.compress(BODY)
    monkeypatch.setattr("refetch.api.bodies.MAX_HELD_BYTES", 2 * len(body))
    replies = await asyncio.gather(*(post(lite, body) for _ in range(10)))
    assert {reply.status_code for reply in replies} == {202, 503}
    assert (await post(lite, body)).status_code == 202


PACKED = gzip.compress(BODY)


@pytest.mark.parametrize(
    ("body", "headers", "cause", "refusal"),
    [
        (PACKED[:-3], GZIP, "is cut off", 400),
        (PACKED[:12] + b"wrong" + PACKED[17:], GZIP, "is damaged", 400),
        (PACKED + gzip.compress(b"") * 16, GZIP, "16 gzip members", 400),
        (b"\x0b\x02\x80hello\x03", {"Content-Encoding": "br"}, "encoded as br", 415),
    ],
    ids=["cut off", "damaged", "members", "brotli"],
)
async def test_a_body_that_cannot_be_inflated_starts_a_poll_only_if_it_is_proven(lite, body, headers, cause, refusal):
    await started(lite, {})
    with capture_logs() as logs:
        assert (await post(lite, body, svix(body) | headers)).status_code == 202
    assert cause in logs[0]["cause"]
    before = counted("unreadable")
    assert (await post(lite, body, svix(BODY) | headers)).status_code == refusal
    assert (counted("unreadable") - before, (await lite.source())["polls_requested"]) == (1, 1)


async def test_a_body_that_has_too_many_parts_is_refused(lite):
    await started(lite, TOKEN)
    for body, headers in [
        (b"a=1&" * 10_001, FORM),
        (b"{}\n" * 10_001, {}),
        (b"--b\r\n\r\n\r\n" * 10_002, {"Content-Type": "multipart/form-data; boundary=b"}),
    ]:
        assert (await post(lite, body, PROVEN | headers)).status_code == 422
    assert await told(lite) == []


@pytest.mark.parametrize("filter", [{"events": ["customer.*"]}, {"only": "data.live"}])
async def test_a_filter_does_not_drop_a_body_that_cannot_be_read(lite, filter):
    await started(lite, TOKEN | filter)
    with capture_logs() as logs:
        for body, headers in (b"<id>a</id>", {}), (form(payload='{"cut": '), FORM), (BODY + b"\n{", {}):
            assert (await post(lite, body, PROVEN | headers)).status_code == 202
    assert (await lite.source())["polls_requested"] == 3
    assert "is empty, or not JSON or a form" in logs[0]["cause"]


async def test_events_does_not_drop_a_body_that_names_no_event(lite):
    await started(lite, TOKEN | {"events": ["customer.*"]})
    with capture_logs() as logs:
        await post(lite, b"[%s]" % BODY)
    assert ((await lite.source())["polls_requested"], "`webhook.event`" in logs[0]["cause"]) == (1, True)


async def test_an_event_that_a_header_rules_out_needs_no_body(lite):
    await started(lite, TOKEN | {"event_header": "X-Topic", "events": ["customers/*"]})
    await post(lite, b"<id>a</id>", PROVEN | {"X-Topic": "orders/create"})
    assert (await lite.source())["polls_requested"] == 0
