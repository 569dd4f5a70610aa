"""What only one vendor does, and the options of the presets."""

import re

import pytest

from refetch.config.file import parse_config
from refetch.core.errors import SetupError
from refetch.feeds.feed import SnapshotEnd, SnapshotRows
from refetch.feeds.records import RecordReader
from refetch.upstream.errors import FeedError
from tests.support.rig import Clock
from tests.support.vendor import mocks, reply

MOCKS = mocks()


def vendor_with(name, count, apart=1):
    vendor = MOCKS[name](Clock(), "https://vendor.test")
    for n in range(1, count + 1):
        vendor.clock.advance(apart)
        vendor.write(n)
    vendor.clock.advance(3600)
    return vendor


async def listed(vendor, **settings):
    async with vendor.feed(max_requests_per_minute=10**6, **settings) as feed:
        parts = [part async for part in feed.snapshot({}, None)]
    assert isinstance(parts[-1], SnapshotEnd)
    return {digest[1] for part in parts if isinstance(part, SnapshotRows) for digest in part.digests}


def config_of(name, **settings):
    return parse_config({"sources": {"main": vendor_with(name, 0).table | settings}}).sources["main"]


@pytest.mark.parametrize("name", ["notion", "hubspot"])
async def test_a_listing_gets_past_the_cap_on_a_query(name):
    vendor = vendor_with(name, 30, apart=25)
    vendor.most = 4
    assert await listed(vendor, page_size=4) == {vendor.id(n) for n in range(1, 31)}


async def test_a_hubspot_contact_that_a_sort_by_time_holds_out_of_place_hides_no_other():
    vendor = vendor_with("hubspot", 10, apart=25)
    vendor.sorted_as = {2: vendor.log[1].time}
    vendor.write(2)
    vendor.clock.advance(vendor.lag)
    assert await listed(vendor, page_size=2) == {vendor.id(n) for n in range(1, 11)}


async def test_more_ties_than_a_query_can_hold_are_never_taken_for_the_whole_list():
    vendor = vendor_with("notion", 9, apart=0)
    vendor.most = 8
    with pytest.raises(FeedError, match="can't be listed whole"):
        await listed(vendor, page_size=4)


async def test_github_is_not_asked_from_1970():
    assert await listed(vendor_with("github_issues", 2)) == {"1", "2"}


async def test_an_expired_jira_token_is_a_failure_and_not_an_empty_list():
    vendor = vendor_with("jira", 2)
    vendor.token_expired = True
    with pytest.raises(FeedError, match="AUTHENTICATED_FAILED"):
        await listed(vendor)


async def test_part_of_a_graphql_result_is_a_failure():
    async def fail_partly(request):
        return reply(vendor.answer(request).json() | {"errors": [{"extensions": {"code": "INTERNAL_SERVER_ERROR"}}]})

    vendor = vendor_with("shopify", 2)
    vendor.hook = fail_partly
    with pytest.raises(FeedError, match="200 with an error"):
        await listed(vendor)


@pytest.mark.parametrize(
    ("event", "object", "expected"),
    [
        ("customer.tax_id.deleted", {"object": "tax_id", "id": "txi_1"}, ("tax_id", "txi_1", True)),
        ("customer.subscription.deleted", {"object": "subscription", "id": "sub_1"}, ("subscription", "sub_1", False)),
        ("balance.available", {"object": "balance"}, ("balance", "balance", False)),
    ],
)
def test_a_stripe_event_names_its_object(event, object, expected):
    [change] = RecordReader(config_of("stripe")).changes({"type": event, "data": {"object": object}})
    assert (change.type, change.id, change.deleted) == expected


@pytest.mark.parametrize(
    ("name", "identity"),
    [
        ("airtable", "f04c861f277d19e70d8a22d4"),
        ("contentful", "8a473f7fead19beec4395d17"),
        ("google_drive", "195dc4869e193ecff25c49ec"),
        ("microsoft_graph", "11728ed4c2afc0ffa293d7e6"),
        ("notion", "e78ee6131c6cc3db0ae023f3"),
        ("salesforce", "31911ace1e44cdc7f15b81e1"),
    ],
)
def test_a_preset_has_the_identity_that_was_stored_so_an_upgrade_is_no_resync(name, identity):
    assert config_of(name).identity == identity


async def test_a_timestamp_feed_names_the_setting_when_its_page_is_too_large():
    async def refuse(request):
        return reply({"code": "TOO_BIG"}, 400)

    vendor = vendor_with("strapi_recipe", 2)
    vendor.hook = refuse
    with pytest.raises(FeedError, match="`page_size` asks for is too large"):
        await listed(vendor, errors={"page_too_large": ["400 TOO_BIG"]})


def test_a_strapi_entry_with_no_locale_has_its_document_as_the_id():
    [change] = RecordReader(config_of("strapi_recipe")).changes({"id": 7, "documentId": "abc", "locale": None})
    assert change.id == "abc"


def test_options_shape_the_query():
    assert config_of("hubspot", object="deals").fields.updated_at == "properties.hs_lastmodifieddate"
    assert config_of("shopify", object="orders").resource_type == "order"
    assert config_of("jira", jql="").params["jql"].startswith("updated >= {time} ")


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [("jira", "jql", "project = WEB"), ("salesforce", "object", "Lead"), ("shopify", "object", "orders")],
)
def test_an_option_that_selects_other_records_starts_the_source_anew(name, option, value):
    assert config_of(name, **{option: value}).identity != config_of(name).identity


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("jira", "jql", "project = ENG order by rank"),
        ("salesforce", "object", "Account LIMIT 1"),
        ("salesforce", "deleted_field", "IsDeleted FROM User"),
        ("salesforce", "formula_fields", ["Name FROM User"]),
        ("hubspot", "properties", "email"),
        ("airtable", "time_field", "time"),
        ("postgrest", "time_column", "updated_at,id"),
        ("notion", "data_source", "https://notion.so/abc"),
    ],
)
def test_an_option_that_would_break_its_query_is_refused(name, option, value):
    with pytest.raises(SetupError, match=re.escape(f"sources.main.{option}: must be")):
        config_of(name, **{option: value})
