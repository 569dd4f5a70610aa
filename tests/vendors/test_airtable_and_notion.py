"""Airtable's and Notion's webhooks, and the temporary URLs of their files."""

import json

import pytest

from refetch.feeds.feed import SnapshotRows
from refetch.feeds.volatile import without
from tests.support.rig import Clock
from tests.support.vendor import SECRET, mocks

MOCKS = mocks()


async def started(rig, name):
    vendor = MOCKS[name](rig.clock, "https://vendor.test")
    vendor.write(1)
    rig.env |= vendor.env | {"WEBHOOK_SECRET": SECRET}
    await rig.start(vendor.table | {"webhook_secret_env": "WEBHOOK_SECRET"}, poll=False)
    return vendor


async def post(rig, body, headers):
    return await rig.api.post("/v1/sources/main/webhook", content=json.dumps(body), headers=headers)


async def test_airtables_ping_gets_an_empty_204_once_its_poll_is_stored(lite):
    vendor = await started(lite, "airtable")
    body, headers = vendor.webhook(vendor.log[0])
    assert (await post(lite, body, {})).status_code == 401
    reply = await post(lite, body, headers)
    assert (reply.status_code, reply.content) == (204, b"")
    assert (await lite.source())["polls_requested"] == 1


@pytest.mark.parametrize(("event", "accepted"), [("page.moved", 1), ("page.created", 0), ("page.deleted", 0)])
async def test_a_notion_page_with_another_parent_is_announced_only_if_it_has_moved(lite, event, accepted):
    vendor = await started(lite, "notion")
    parents = {"id": vendor.id(7), "type": "database", "data_source_id": vendor.id(8)}
    assert (await post(lite, *vendor.event(event, 1, parents))).json() == {"accepted": accepted}


async def test_a_notion_page_that_moves_under_a_page_is_announced(lite):
    vendor = await started(lite, "notion")
    moved = vendor.event("page.moved", 1, {"id": vendor.id(7), "type": "page"})
    assert (await post(lite, *moved)).json() == {"accepted": 1}


@pytest.mark.parametrize("name", ["airtable", "notion"])
async def test_a_files_new_url_is_no_change_and_its_new_name_is_one(name):
    async def listing():
        vendor.clock.advance(7200)
        async with vendor.feed(max_requests_per_minute=10**6) as feed:
            return [
                one async for part in feed.snapshot({}, None) if isinstance(part, SnapshotRows) for one in part.digests
            ]

    vendor = MOCKS[name](Clock(), "https://vendor.test")
    vendor.write(1)
    first = await listing()
    assert await listing() == first != []
    vendor.file_name = "other.png"
    assert await listing() != first


def test_a_star_in_the_middle_of_an_ignored_path_is_any_one_key():
    record = {"in": {"a.b": [{"url": 1, "name": 2}], "c": {"url": 3, "deep": {"url": 4}}, "*": 5}, "url": 6}
    kept = {"in": {"a.b": [{"name": 2}], "c": {"deep": {"url": 4}}, "*": 5}, "url": 6}
    assert without(record, ["in.*.url"]) == kept
    # MediaWiki has keys named so, and leaving one out must not hide the fields beside it.
    assert without({"text": {"*": 1, "size": 2}}, ["text.*"]) == {"text": {"size": 2}}
