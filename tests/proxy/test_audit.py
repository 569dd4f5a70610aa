"""The proxy's comparison of a reply with the entry that it replaces."""

import json
from types import SimpleNamespace

import pytest

from refetch.proxy import audit
from refetch.proxy.differences import differing_fields
from refetch.proxy.reply import Reply
from tests.proxy.site import ONE, REPLACED, response, until
from tests.support.process import eventually


@pytest.fixture
async def changed(site, monkeypatch):
    """Fetches ONE, and again once its caller's trust has ended, with `answer`. Returns the audit's warnings."""
    warnings = []
    monkeypatch.setattr(audit, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(audit, "CHECK_SECONDS", 0.002)
    monkeypatch.setattr(audit, "log", SimpleNamespace(warning=lambda _, **fields: warnings.append(fields)))
    await site.start()

    async def change(answer):
        site.upstream.always({"author": {"name": "Ann"}, "at": 0})
        await site.get(ONE)
        await site.pass_time(60)
        site.upstream.answer = answer
        assert await site.outcomes(ONE) == [REPLACED]
        return warnings

    return change


def renamed(request):
    return response({"author": {"name": "Bea"}, "at": request.number})


async def is_counted(site, outcome):
    await eventually(lambda: site.metric("audits_total"), 20, 0.002)
    return await site.metric("audits_total", path="/v1/products", outcome=outcome) == 1


async def test_a_difference_is_reported_once_every_source_has_vouched_for_a_later_time(site, changed):
    warnings = await changed(renamed)
    await site.upstream.has_received(3)
    await site.pass_time(10, vouched=["shop"])
    assert await site.metric("audits_total") == 0
    await site.pass_time(1)
    await until(lambda: warnings)
    assert await is_counted(site, "unannounced")
    assert [(one["path"], one["fields"]) for one in warnings] == [("/v1/products", ["author.name"])]


async def test_a_difference_that_is_announced_late_is_not_reported(site, changed):
    warnings = await changed(renamed)
    await site.upstream.has_received(3)
    await site.announce("7", "erp")
    await site.pass_time(10)
    assert await is_counted(site, "announced") and not warnings


@pytest.mark.parametrize(
    ("outcome", "at", "requests"), [("volatile", lambda request: request.number, 3), ("same", lambda _: 0, 2)]
)
async def test_a_reply_that_is_the_same_or_differs_in_every_fetch_is_not_reported(site, changed, outcome, at, requests):
    warnings = await changed(lambda request: response({"author": {"name": "Ann"}, "at": at(request)}))
    assert await is_counted(site, outcome) and not warnings
    assert len(site.upstream.requests) == requests


@pytest.mark.parametrize(
    ("old", "new", "fields"),
    [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, set()),
        ({"data": [{"a": 1, "b": 1}]}, {"data": [{"a": True, "b": 1}]}, {"data[].a"}),
        ({"tags": [1]}, {"tags": [1, 2]}, {"tags"}),
        ({"by": {"ann@example.com": 1, "cus_N4x81": 1}}, {"by": {"ann@example.com": 2, "cus_N4x81": 2}}, {"by.*"}),
        ({"by": {"ann": 1}}, {"by": {"bea": 1}}, {"by"}),
        ("a", "b", {"(body)"}),
    ],
)
def test_differences_are_named_without_the_data(old, new, fields):
    old, new = (Reply(200, [], json.dumps(body).encode(), 0, b"") for body in (old, new))
    assert differing_fields(old, new) == fields
    assert differing_fields(old, new._replace(status=404)) == {"(status)"}
    assert differing_fields(old, new._replace(body=b"<p>")) == {"(body)"}
