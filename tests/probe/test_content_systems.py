"""Finding a CMS's collections from its address, and drafting a source for each."""

import io

import httpx
import pytest

from refetch.cli.add_collections import choose, listing_problem
from refetch.config.settings import Settings
from refetch.probe.draft import draft_collections, find_content_system
from refetch.probe.drafter import Drafter
from refetch.probe.rate_limits import sleep_silently
from tests.support.rig import Clock

CMS = "https://cms.test"
FORBIDDEN = {"errors": [{"extensions": {"code": "FORBIDDEN"}}]}


def drafter_of(answer, url=CMS, **given):
    def handle(request):
        status, body = answer(request.url.path, request.url.params) or (404, {})
        return httpx.Response(status, json=body)

    transport = httpx.MockTransport(handle)
    return Drafter("cms", {"url": url, **given}, Settings(), 0, 50, sleep_silently, Clock(), transport)


def wagtail(path, query):
    types = ["home.HomePage", *["blog.BlogPage"] * 40, "events.EventPage"]
    if path in ("/api/v2/pages/", "/api/v2/images/"):
        items = [{"meta": {"type": type}} for type in types[int(query.get("offset", 0)) :][:20]]
        return 200, {"meta": {"total_count": len(types)}, "items": items}
    return None


def strapi(path, _):
    names = {"api::a.a": ("person", "people", "collectionType"), "api::b.b": ("menu", "menus", "singleType")}
    names["plugin::upload.file"] = "file", "files", "collectionType"
    schemas = {uid: dict(zip(("singularName", "pluralName", "kind"), one, strict=True)) for uid, one in names.items()}
    if path == "/api/content-type-builder/content-types":
        return 200, {"data": [{"uid": uid, "schema": schema} for uid, schema in schemas.items()]}
    return None


def directus(path, query):
    keys = {"secrets": "id", "posts": "id", "products": "sku"}
    name = path.rpartition("/")[2]
    if path == "/collections":
        tables = [{"collection": name, "schema": {"name": name}} for name in (*keys, "directus_users")]
        hidden = {"collection": "posts_tags", "schema": {"name": "posts_tags"}, "meta": {"hidden": True}}
        return 200, {"data": [*tables, hidden, {"collection": "folder", "schema": None}]}
    if path == f"/fields/{name}":
        return 200, {"data": [{"field": "title"}, {"field": keys[name], "schema": {"is_primary_key": True}}]}
    if name in ("posts", "products"):
        return 200, {"meta": {"filter_count": 1}, "data": [{keys[name]: 1}][int(query.get("offset", 0)) :]}
    return (200, {"data": {keys[path.split("/")[2]]: 1}}) if name == "1" else (403, FORBIDDEN)


@pytest.mark.parametrize("path", ["", "/", "/admin/pages/3/", "/api/v2/", "/api/v2/pages", "/api/v2/pages/"])
async def test_wagtails_page_types_come_from_all_of_its_pages(path):
    system = await find_content_system(drafter_of(wagtail, CMS + path))
    assert [*system.collections] == ["home.HomePage", "blog.BlogPage", "events.EventPage", "images"]
    assert system.named("events.EventPage").url == f"{CMS}/api/v2/pages/?type=events.EventPage"


@pytest.mark.parametrize("path", ["/", "/api", "/admin", "/admin/content-manager?page=1"])
async def test_strapi_offers_the_projects_own_content_types(path):
    system = await find_content_system(drafter_of(strapi, CMS + path))
    assert [*system.collections.values()] == [
        ("people", f"{CMS}/api/people", "person", "strapi"),
        ("menu", f"{CMS}/api/menu", "menu", "strapi-single"),
    ]


@pytest.mark.parametrize(
    ("path", "given"),
    [
        ("/api/articles", {}),
        ("/items/posts", {}),
        ("/api/v2/pages/?type=blog.BlogPage", {}),
        ("/api/v2/pages/", {"params.type": "blog.BlogPage"}),
        ("/", {"kind": "list"}),
    ],
)
async def test_one_feed_is_not_searched_for_collections(path, given):
    assert await find_content_system(drafter_of(lambda *asked: pytest.fail(str(asked)), CMS + path, **given)) is None


@pytest.mark.parametrize("path", ["/items/items", "/items/admin"])
async def test_a_collection_whose_name_is_also_an_address_is_one_collection(path):
    assert await find_content_system(drafter_of(lambda *_: (403, FORBIDDEN), CMS + path)) is None


async def test_a_collection_that_cannot_be_read_leaves_the_others_with_their_own_keys():
    drafter = drafter_of(directus, poll_seconds=9)
    system = await find_content_system(drafter)
    drafts = await draft_collections(drafter, system, system.collections.values(), ())
    both = {"kind": "directus", "poll_seconds": 9}
    assert {one.name: one.table for one in drafts} == {
        "cms-secrets": None,
        "cms-posts": both | {"url": f"{CMS}/items/posts", "resource_type": "posts"},
        "cms-products": both | {"url": f"{CMS}/items/products", "resource_type": "products", "id_column": "sku"},
    }
    assert "403" in (drafts[0].error or drafts[0].draft.report.findings[0].message)


async def test_a_login_that_cannot_list_is_shown_the_url_to_give():
    system = await find_content_system(drafter_of(lambda *_: (403, FORBIDDEN)))
    assert not system.collections and f"{CMS}/items/posts" in listing_problem(system)


@pytest.mark.parametrize(("typed", "names"), [("\n", ["people", "menu"]), ("7\n,\n2, menu\n", ["menu"])])
async def test_the_question_is_asked_until_its_answer_is_understood(monkeypatch, typed, names):
    system = await find_content_system(drafter_of(strapi))
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    assert [one.name for one in choose(system, [*system.collections.values()])] == names
