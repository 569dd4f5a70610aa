"""What the presets for content systems do with locales, single documents, webhooks and URLs that would hide changes."""

import hashlib
import json

import httpx
import pytest

from refetch.config.file import parse_config
from refetch.config.settings import settings_from
from refetch.core.errors import SetupError
from refetch.core.source.changes import Change
from refetch.ingest.webhooks.formats import WebhookRequest
from refetch.ingest.webhooks.inbound import InboundWebhook, Notice
from refetch.probe.recognition import kind_by_url
from tests.support.vendor import SECRET, mocks, reply

MOCKS = mocks()
CMS = "https://cms.test"
SANITY = "https://abc123.api.sanity.io/v2025-02-19/data/query/production"
STORYBLOK = "https://api-us.storyblok.com/v2/cdn/stories"


def config_of(kind, url, **settings):
    return parse_config({"sources": {"main": {"kind": kind, "url": url, **settings}}}).sources["main"]


@pytest.mark.slow
async def test_a_strapi_document_is_announced_under_each_locales_slug_wherever_its_page_ends(lite):
    vendor = MOCKS["strapi"](lite.clock, CMS)
    for n in range(1, 8):
        vendor.write(n)
    vendor.cap = 3  # the first page ends between the locales of document 3
    lite.env |= vendor.env
    lite.mock.route().mock(side_effect=vendor.handle)
    await lite.start(vendor.table)
    await lite.subscribe()
    for _ in range(4):
        assert await lite.news(60) == []
    vendor.only_english = [3]
    assert await lite.news(60) == ["doc003"]
    data = lite.subscriber.calls[0].data
    [resource] = data["resources"]
    assert (resource["key"], resource["former_key"], resource["deleted"]) == ("en-3", "fr-3", False)
    assert httpx.URL(data["refetch"][0]["url"]).params["filters[documentId][$eq]"] == "doc003"
    assert await lite.news(600) == []
    vendor.write(6, deleted=True)
    for _ in range(4):
        assert await lite.news(300) in (["doc006"], [])
        data = lite.subscriber.calls[0].data if lite.subscriber.calls else data
    [resource] = data["resources"]
    assert (resource["key"], resource["former_key"], resource["deleted"]) == ("en-6", "fr-6", True)
    assert (await lite.source())["last_error"] is None


async def test_a_wordpress_feed_shows_a_withdrawn_post_though_its_etag_stays_the_same(lite):
    modified, posts = "Tue, 01 Jul 2025 12:00:00 GMT", ["c", "b", "a"]
    headers = {"Last-Modified": modified, "ETag": f'"{hashlib.md5(modified.encode()).hexdigest()}"'}

    def answer(request):
        items = "".join(f"<item><guid>{post}</guid></item>" for post in posts)
        if request.headers.get("if-none-match") == headers["ETag"]:
            return httpx.Response(304, headers=headers)
        return httpx.Response(200, headers=headers, text=f"<rss><channel>{items}</channel></rss>")

    lite.mock.route().mock(side_effect=answer)
    await lite.start({"kind": "atom", "url": f"{CMS}/feed/"})
    await lite.subscribe()
    posts.remove("b")
    assert await lite.news(60) == ["b"]


@pytest.mark.parametrize(
    ("kind", "id"), [("strapi-single", "documentId"), ("strapi", "documentId"), ("directus", "id")]
)
async def test_a_single_document_with_relations_is_one_resource(lite, kind, id):
    document = {id: "home", "tags": [{id: "news"}]}
    lite.mock.route().mock(side_effect=lambda _: reply({"data": document, "meta": {}}))
    await lite.start({"kind": kind, "url": f"{CMS}/api/homepage"})
    await lite.subscribe()
    document["tags"].append({id: "sport"})
    assert await lite.news(60) == ["home"]
    assert await lite.news(60) == []


def strapi_event(event, model="category", **entry):
    entry = {"documentId": "abc", "slug": "news", "publishedAt": "2026-01-01T00:00:00.000Z"} | entry
    return {"event": f"entry.{event}", "model": model, "entry": entry}


def directus_event(action, collection="categories", **parts):
    return {"event": f"{collection}.items.{action}", "collection": collection, **parts}


CHANGED, DELETED = (Notice([Change("main", "abc", "news", deleted)]) for deleted in (False, True))
IGNORED, POLL = Notice([]), Notice([], poll=True)


@pytest.mark.parametrize(
    ("kind", "body", "notice"),
    [
        ("strapi", strapi_event("publish"), CHANGED),
        ("strapi", strapi_event("unpublish"), DELETED),
        ("strapi", strapi_event("delete", locale="fr"), CHANGED),
        ("strapi", strapi_event("update", publishedAt=None), IGNORED),
        ("strapi", strapi_event("delete", publishedAt=None), IGNORED),
        ("strapi", strapi_event("delete", model="author"), POLL),
        ("strapi", {"event": "trigger-test"}, IGNORED),
        ("directus", directus_event("create", key="abc", payload={"slug": "news"}), CHANGED),
        ("directus", directus_event("update", keys=["abc"], payload={"slug": "news"}), CHANGED),
        ("directus", directus_event("update", keys=[1, 2]), Notice([Change("main", "1"), Change("main", "2")])),
        ("directus", directus_event("delete", "authors", keys=["abc"]), POLL),
    ],
)
def test_a_webhook_names_only_what_its_source_lists(kind, body, notice):
    config = config_of(kind, f"{CMS}/api/categories?filters[x]=y", webhook_secret_env="SECRET")
    request = WebhookRequest({"x-webhook-secret": SECRET}, {}, json.dumps(body).encode())
    assert InboundWebhook(config, settings_from({"SECRET": SECRET})).read(request, 10**6, 0).notice == notice


@pytest.mark.parametrize(
    ("kind", "url", "settings", "reason"),
    [
        ("wagtail", f"{CMS}/api/v2/pages/", {}, "one page type"),
        ("wagtail", f"{CMS}/api/v2/pages/?type=blog.BlogPage%2Chome.HomePage", {}, "one page type"),
        ("strapi", f"{CMS}/api/articles?sort[0]=title", {}, "Remove `sort`"),
        ("strapi", f"{CMS}/api/articles", {"params": {"pagination[page]": 1}}, "Remove `sort`"),
        ("storyblok", f"{STORYBLOK}?cv=1", {}, "same reply for ever"),
        ("storyblok", STORYBLOK, {"params": {"version": "draft"}}, "Remove `version`"),
        ("sanity", SANITY.replace(".api.", ".apicdn."), {}, "a minute behind"),
        ("sanity", f"{SANITY}?query=*", {}, "its own query"),
    ],
)
def test_a_request_that_would_hide_changes_is_refused(kind, url, settings, reason):
    with pytest.raises(SetupError, match=reason):
        config_of(kind, url, **settings)


def test_wagtail_needs_no_type_in_the_url_for_images_or_if_params_has_one():
    assert config_of("wagtail", f"{CMS}/api/v2/images/").default_query["fields"] == "*"
    assert config_of("wagtail", f"{CMS}/api/v2/pages/", params={"type": "blog.BlogPage"}).engine == "list"


def test_a_strapi_source_keeps_its_own_locale_and_populate():
    config = config_of("strapi", f"{CMS}/api/articles?locale=fr&populate[author]=true")
    assert config.default_query == {"locale": "fr"}
    assert "&locale=fr&" in config.presentation["refetch_url"]["*"]


def test_a_sanity_filter_narrows_the_query():
    assert " && (_type == 'post')] | order(_id)" in config_of("sanity", SANITY, filter="_type == 'post'").body["query"]


def test_hosted_systems_are_recognised_by_their_urls():
    assert [kind_by_url(url) for url in (SANITY, STORYBLOK)] == ["sanity", "storyblok"]


@pytest.mark.slow
async def test_an_unpublished_storyblok_story_is_found_by_the_total(lite):
    vendor = MOCKS["storyblok"](lite.clock, CMS)
    for n in range(1, 4):
        vendor.write(n)
    lite.clock.advance(3600)
    lite.env |= vendor.env
    lite.mock.route().mock(side_effect=vendor.handle)
    await lite.start(vendor.table)
    await lite.import_baseline()
    await lite.subscribe()

    async def news_of_four_polls():
        news = []
        for _ in range(4):
            news += await lite.news(60)
            await lite.import_baseline()  # only if one is due
        return news

    assert await news_of_four_polls() == []
    vendor.write(2, deleted=True)
    assert await news_of_four_polls() == ["2"]
