"""Quirks of one vendor that could lose a change or stop a source, each followed through to a subscriber."""

import pytest

from tests.support.vendor import mocks, reply

MOCKS = mocks()
DAY = 86400


@pytest.fixture
def following(lite):
    """Starts the relay on a mock that has three old records, and subscribes."""

    async def start(name, settings=None, **quirks):
        vendor = MOCKS[name](lite.clock, "https://vendor.test")
        vars(vendor).update(quirks)
        for n in (1, 2, 3):
            vendor.write(n)
        lite.clock.advance(3600)
        lite.env |= vendor.env
        lite.mock.route().mock(side_effect=vendor.handle)
        await lite.start(vendor.table | {"max_requests_per_minute": 10**6} | (settings or {}))
        assert (await lite.source())["last_error"] is None
        await lite.subscribe()
        return vendor

    return start


@pytest.mark.parametrize(
    ("name", "settings"),
    [("hubspot", {"properties": ["email", "days_to_close"]}), ("salesforce", {"formula_fields": ["Score__c"]})],
)
async def test_a_baseline_finds_a_change_of_a_calculated_field_that_the_source_names(lite, following, name, settings):
    vendor = await following(name, settings)
    vendor.write(4)  # which takes the others out of the overlap that polls read again
    for _ in range(3):
        await lite.news(3600)
    await lite.import_baseline()
    vendor.score = 1
    assert await lite.news(60) == []
    await lite.import_baseline(force=True)
    assert sorted(await lite.news()) == [vendor.id(n) for n in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    "settings",
    [
        *({"object": name} for name in ("User", "Group", "userrole", "AccountHistory", "AccountShare")),
        {"object": "LoginHistory", "time_field": "LoginTime", "deleted_field": ""},
    ],
    ids=lambda settings: settings["object"],
)
async def test_a_salesforce_object_that_lacks_a_usual_field_is_followed(lite, following, settings):
    vendor = await following("salesforce", settings)
    vendor.write(4)
    assert await lite.news(60) == [vendor.id(4)]


@pytest.mark.parametrize("object", ["Group", "UserTheme__c", "OpportunityHistory"])
async def test_a_salesforce_delete_needs_a_baseline_only_where_there_is_no_recycle_bin(lite, following, object):
    vendor = await following("salesforce", {"object": object})
    await lite.import_baseline()
    vendor.write(1, deleted=True)
    if object == "Group":
        await lite.import_baseline(force=True)
    assert await lite.news(60) == [vendor.id(1)]
    assert lite.subscriber.calls[0].data["resources"][0]["deleted"]


@pytest.mark.parametrize(
    "error",
    [
        {"code": "syncStateNotFound", "message": "The delta token is expired"},
        {"code": "Request_UnsupportedQuery", "message": "DeltaLink older than 30 days is not supported."},
    ],
)
async def test_an_old_graph_link_is_a_resync(lite, following, error):
    vendor = await following("microsoft_graph", old_link=error)
    vendor.write(4)
    vendor.forgotten = 4
    assert await lite.news(40 * DAY) == ["checkpoint_expired"]


async def test_a_bad_graph_query_with_the_same_code_keeps_the_link(lite, following):
    async def refuse(request):
        return reply({"error": {"code": "Request_UnsupportedQuery", "message": "Unsupported Query."}}, 400)

    vendor = await following("microsoft_graph")
    vendor.write(4)
    vendor.hook = refuse
    assert await lite.news(60) == []
    assert "Unsupported Query." in (await lite.source())["last_error"]
    vendor.hook = None
    assert await lite.news(60) == ["4"]


async def test_contentful_starts_with_pages_that_fit(lite, following):
    vendor = await following("contentful", fits=1)
    vendor.write(4)
    vendor.write(5)
    assert await lite.news(60) == ["4", "5"]


async def test_a_contentful_link_whose_page_is_too_big_costs_one_resync_and_no_more_after_a_restart(lite, following):
    vendor = await following("contentful", {"page_size": 4}, fits=2, too_big_from=4)
    for n in range(4, 12):
        vendor.write(n)
    assert await lite.news(60) == ["checkpoint_invalid"]
    await lite.start()
    for n in range(4, 9):
        vendor.write(n)
    assert await lite.news(60) == ["4", "5", "6", "7", "8"]


async def test_a_page_of_one_that_is_too_big_fails_and_keeps_the_position(lite, following):
    vendor = await following("contentful", {"page_size": 2}, fits=1)
    vendor.fits = 0
    vendor.write(4)
    assert await lite.news(60) == []
    assert "`page_size`" in (await lite.source())["last_error"]
    vendor.fits = 1
    assert await lite.news(60) == ["4"]


@pytest.mark.parametrize("settings", [{}, {"drive_id": "0AB"}, {"only": "changeType == 'file'"}])
@pytest.mark.parametrize("left", [False, True])
async def test_a_change_of_a_shared_drives_members_is_one_resync(lite, following, settings, left):
    vendor = await following("google_drive", settings, drives={"0AB": "Sales"}, homes={4: settings.get("drive_id")})
    vendor.write("0AB", deleted=left)
    assert await lite.news(60) == ["parent_changed"]
    vendor.write(4)
    assert await lite.news(60) == ["4"]


@pytest.mark.parametrize(
    ("name", "message"), [("named_events", "No such dataset"), ("eventstreams", "Broker transport failure")]
)
async def test_an_event_whose_name_means_an_error_fails_the_poll_and_keeps_the_position(lite, following, name, message):
    vendor = await following(name)
    vendor.broken = True
    vendor.write(4)
    assert await lite.news(60) == []
    assert message in (await lite.source())["last_error"]
    vendor.broken = False
    assert await lite.news(60) == [vendor.id(4)]


@pytest.mark.parametrize("old_time", ["saved", "published"])
async def test_a_strapi_entry_is_announced_when_either_of_its_times_moves(lite, following, old_time):
    vendor = await following("strapi_recipe", **{old_time: {5: lite.clock() - DAY}})
    vendor.write(5)
    assert await lite.news(60) == [vendor.id(5)]


async def test_each_strapi_locale_is_followed_and_has_its_document_as_the_key(lite, following):
    vendor = await following("strapi_recipe")
    await lite.import_baseline()
    vendor.write(4)
    assert await lite.news(60) == ["doc2:fr"]
    vendor.write(2, deleted=True)
    await lite.import_baseline(force=True)
    await lite.news(60)
    [gone] = lite.subscriber.calls[0].data["resources"]
    assert (gone["id"], gone["key"], gone["deleted"]) == ("doc1:fr", "doc1", True)


async def test_an_outage_longer_than_the_history_that_directus_shows_is_a_resync(lite, following):
    vendor = await following("directus_activity")
    vendor.write(4)
    assert await lite.news(45 * DAY) == ["checkpoint_expired"]
