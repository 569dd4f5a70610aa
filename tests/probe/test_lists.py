"""`refetch add` must end with a source that lists every record, or say that it hasn't."""

import tomllib
from itertools import count

import httpx
import pytest

from refetch.config.file import parse_config
from refetch.config.settings import Settings
from refetch.feeds.engines import open_feed
from refetch.feeds.feed import SnapshotRows
from refetch.probe.run import probe_source
from refetch.probe.toml import toml_lines
from refetch.upstream.client import Upstream
from tests.probe.shop import URL, Shop, product, said


def load(table):
    return parse_config({"sources": {"main": table}}).sources["main"]


async def ids_listed(shop, table):
    config = load(table)
    feed = open_feed(config, Upstream(config, Settings(), shop.clock, shop.link["transport"]))
    parts = [part async for part in feed.snapshot({}, None) if isinstance(part, SnapshotRows)]
    return sorted(digest[1] for part in parts for digest in part.digests)


async def ready(shop, **given):
    table, report = await shop.add(**given)
    assert report.ready, report.findings
    return table


async def lists_all_once_grown(shop, table):
    shop.records = list(map(product, range(1, 231)))
    return await ids_listed(shop, table) == sorted(map(str, range(1, 231)))


async def test_plain_page_and_per_page_reach_the_upstreams_total():
    table, report = await Shop(120).add()
    assert table == {
        "kind": "list",
        "url": URL,
        "paging": "page",
        "limit_param": "perPage",
        "page_size": 50,
        "fields": {"items": "items", "total": "total"},
        "refetch_url": "{url}/{id}",
    }
    assert (
        report.ready and "reach the upstream's own total of 120" in said(report) and "takes 3 requests" in said(report)
    )


def bare(records, total, following):
    return records


def with_next(link):
    return lambda records, total, following: {"results": records, "links": {"next": following and link + following}}


def unnamed(records, total, following):
    return {"stock": records, "shop": "Ours", "next": following and f"?{following}"}


def hal(records, total, following):
    return {"_links": {}, "page": {"number": 0, "totalElements": total}} | (
        {"_embedded": {"parts": records}} if records else {}
    )


HABITS = {
    "pages from 0": {"first_page": 0},
    "a bare list": {"envelope": bare},
    "a bare list from 0": {"envelope": bare, "first_page": 0, "limit": "size"},
    "offsets": {"page": None, "offset": "$skip", "limit": "$top", "envelope": bare},
    "a fixed size": {"limit": None, "refuses_past_end": True},
    "strict": {
        "page": None,
        "offset": "offset",
        "limit": "limit",
        "refuses_unknown": True,
        "beyond": "refuses",
        "largest": 20,
    },
    "relative links": {"page": "pg9", "envelope": with_next("products?")},
    "absolute links": {"page": "pg9", "limit": None, "envelope": with_next(f"{URL}?")},
    "links to another host": {"envelope": with_next("http://backend:8000/products?")},
    "a Link header": {"envelope": bare, "headers": lambda _, to: {"Link": f'<?{to}>; rel="next"'} if to else {}},
    "a count of the page": {"envelope": lambda records, *_: {"count": len(records), "rows": records}},
    "null for no records": {"envelope": lambda records, *_: {"data": records or None}},
    "Keycloak": {"page": None, "offset": "first", "limit": "max", "envelope": bare},
    "HAL": {"first_page": 0, "limit": "size", "envelope": hal},
    "only a next link": {"page": "pg9", "limit": None, "envelope": unnamed},
    "no fixed order": {"shuffles": True, "sort": "ordering"},
}


@pytest.mark.parametrize("size", [1, *(pytest.param(size, marks=pytest.mark.slow) for size in (7, 64))])
@pytest.mark.parametrize("habits", HABITS)
async def test_paging_is_proven_whatever_the_size_today(habits, size):
    shop = Shop(size, **HABITS[habits])
    if habits == "no fixed order" and size == 1:
        shop.refuses_unknown = True  # or nothing could show that it sorts
    assert await lists_all_once_grown(shop, await ready(shop))


@pytest.mark.parametrize(
    "habits", ["a bare list", "offsets", "a fixed size", "strict", "absolute links", "null for no records", "HAL"]
)
async def test_an_empty_collection_is_added_but_not_called_ready(habits):
    shop = Shop(0, **HABITS[habits])
    table, report = await shop.add()
    assert report.can_be_added and not report.ready and "The collection is empty" in said(report)
    assert await lists_all_once_grown(shop, table)


async def test_two_records_in_no_fixed_order_do_not_look_sorted_by_chance():
    assert (await ready(Shop(2, shuffles=True, sort="ordering")))["params"] == {"ordering": "id"}


async def test_names_that_no_framework_has_are_taken_from_the_reply():
    def envelope(records, total, following):
        return {"payload": {"stuff": records}, "pageNo": 1, "maxRows": 10, "totalRows": total}

    shop = Shop(limit="maxRows", page="pageNo", envelope=envelope)
    assert await lists_all_once_grown(shop, await ready(shop))


@pytest.mark.parametrize("size", [1, 35])
async def test_a_cursor_is_sent_in_the_parameter_that_takes_it(size):
    def envelope(records, total, following):
        return {"data": records, "meta": {"next_token": following and httpx.QueryParams(following)["token"]}}

    shop = Shop(size, page=None, offset="token", envelope=envelope)
    table = await ready(shop)
    assert table["cursor_param"] == "token" and await lists_all_once_grown(shop, table)


async def test_a_next_link_may_lead_to_an_empty_page():
    def envelope(records, total, following):
        return {
            "data": records,
            "next": f"?pg9={int(shop.asked[-1].url.params.get('pg9', 1)) + 1}" if records else None,
        }

    shop = Shop(3, page="pg9", limit=None, envelope=envelope)
    assert await lists_all_once_grown(shop, await ready(shop))


async def test_a_url_that_was_copied_with_its_page_loses_it():
    assert (await ready(Shop(), url=f"{URL}?page=2&colour=red&perPage=5"))["url"] == f"{URL}?colour=red"


async def test_paging_that_the_api_insists_on_is_taken_from_the_url():
    shop = Shop()
    shop.visible = lambda query: shop.records if query["page"] and query["perPage"] else []
    assert await lists_all_once_grown(shop, await ready(shop, url=f"{URL}?page=1&perPage=5"))


async def test_links_that_name_the_server_behind_a_proxy_are_rewritten_and_never_followed():
    shop = Shop(page="pg9", limit=None, envelope=with_next("http://backend:8000/products?"))
    assert (await ready(shop))["rewrite_links"] == {"http://backend:8000": "http://api.test"}
    assert {request.url.host for request in shop.asked} == {"api.test"}


@pytest.mark.parametrize(("records", "others"), [("rows", "suggested_facets"), ("stock", "items"), ("stock", "aisles")])
async def test_the_records_are_not_another_list_in_the_reply(records, others):
    facets = [{"id": f"f{n}", "name": "colour"} for n in range(12)]
    shop = Shop(envelope=lambda page, total, _: {others: facets, records: page, "total": total})
    assert (await ready(shop))["fields"]["items"] == records


async def test_the_id_is_the_one_that_people_fetch_by():
    shop = Shop(record=lambda n: product(n) | {"documentId": f"d{n}"}, fetched_by="documentId")
    table = await ready(shop)
    assert (table["fields"]["id"], table["refetch_url"]) == ("documentId", "{url}/{id}")
    by_hand = {key: value for key, value in table.items() if key != "refetch_url"}
    report = await probe_source(load(by_hand | {"fields": table["fields"] | {"id": "id"}}), Settings(), **shop.link)
    assert not report.ready and report.corrections == {"fields.id": "documentId"}


@pytest.mark.parametrize(
    ("listed", "first_id"),
    [
        (lambda one: {"isbn": one["id"], "title": "Same"}, "1"),
        (lambda one: {"name": one["name"], "_links": {"self": {"href": f"{URL}/{one['id']}"}}}, "1"),
        (lambda one: {"resource_uri": f"/elsewhere/{one['id']}/"}, "/elsewhere/1/"),
        (lambda one: {"shop_id": one["id"] % 2, "part_id": one["id"] // 2}, "0:1"),
        (lambda one: [one["id"], "Same"], "1"),
        (lambda one: one["id"], "1"),
    ],
)
async def test_ids_are_found_in_any_form(listed, first_id):
    shop = Shop(listed=listed)
    ids = await ids_listed(shop, (await shop.add()).table)
    assert len(set(ids)) == 35 and ids[0] == first_id


@pytest.mark.parametrize(
    ("habits", "problem"),
    [
        ({"cap": 100}, "The pages hold 100 records, but the upstream counts 120"),
        ({"page": "pg9"}, "no known way of paging"),
        ({"shuffles": True}, "sort by a field that is unique"),
        ({"shuffles": True, "envelope": bare}, "sort by a field that is unique"),
    ],
)
async def test_a_list_that_would_miss_records_is_not_added(habits, problem):
    _, report = await Shop(120, **habits).add()
    assert not report.can_be_added and problem in said(report)


async def test_a_full_page_with_no_paging_and_no_total_is_not_called_ready():
    _, report = await Shop(page="pg9", limit=None, envelope=bare).add()
    assert not report.ready and "may have more records" in said(report)
    assert (await ready(Shop(37, page=None, limit=None, default_size=50, envelope=bare)))["paging"] == "none"


async def test_a_huge_list_is_read_in_part_and_the_report_says_so():
    shop = Shop(3000)
    _, report = await shop.add(most_requests=5)
    assert report.ready and "Only the first 250 of 3,000" in report.unproven[0] and "every 60 s" in said(report)
    assert len(shop.asked) < 150
    _, report = await Shop(3000, cap=1000).add(most_requests=5)
    assert not report.can_be_added and "doesn't give the last of them" in said(report)


async def test_a_record_is_found_at_its_own_url_as_a_row_of_values():
    """As in Datasette."""

    def rows_at(path):
        return [list(one.values()) for one in shop.records if path == f"/products/{one['id']}"]

    shop = Shop(_one=lambda path: httpx.Response(200, json={"rows": rows_at(path)}))
    assert (await ready(shop))["refetch_url"] == "{url}/{id}"


async def test_the_locales_of_a_record_are_listed_and_kept_on_one_page():
    """As in Strapi, whose total is 0 when it is asked for every locale."""

    def visible(query):
        locale, start = query.get("locale", "en"), query.get("filters[documentId][$gte]", "")
        return [one for one in shop.records if locale in ("*", one["locale"]) and one["documentId"] >= start]

    def record(n):
        return {"id": n, "documentId": f"d{n // 3:02}", "locale": ("en", "fr", "de")[n % 3], "publishedAt": None}

    def envelope(records, total, following):
        return {"data": records, "total": 0 if "locale" in shop.asked[-1].url.params else total}

    shop = Shop(65, record, visible=visible, envelope=envelope, sort="sort", largest=10, fetched_by=None)
    table = await ready(shop)
    assert table["params"] == {"locale": "*", "sort": "documentId,id"} and table["inclusive_cursors"]
    assert await ids_listed(shop, table) == [f"d{n:02}" for n in range(22)]


async def test_fields_that_change_on_every_read_or_every_second_are_ignored():
    reads = count()
    shop = Shop(listed=lambda one: one | {"photo": {"url": next(reads)}, "age": int(shop.clock())})
    assert (await ready(shop))["ignore"] == ["age", "photo.url"]


async def test_the_report_names_the_fields_that_a_listing_cannot_see():
    def shop(*listed):
        return Shop(
            record=lambda n: product(n) | {"body": "Text"}, listed=lambda one: {key: one[key] for key in listed}
        )

    _, report = await shop("id", "name", "createdAt", "updatedAt").add()
    assert report.ready and "leaves out `body`, so an edit there is only announced if it moves" in said(report)
    _, report = await shop("id", "name").add()
    assert report.can_be_added and not report.ready and "an edit there is missed" in said(report)


async def test_records_that_a_default_filter_hides_are_asked_for_before_there_are_any():
    def visible(query):
        return [one for one in shop.records if query.get("state", "open") in ("all", one["state"])]

    shop = Shop(record=lambda n: product(n) | {"state": "open"}, visible=visible)
    assert (await ready(shop))["params"] == {"state": "all"}


@pytest.mark.parametrize("habits", [{}, {"page": None, "offset": "offset"}])
@pytest.mark.parametrize("unread", [50, 60, 120])
async def test_a_count_of_some_records_is_not_taken_for_the_total(habits, unread):
    shop = Shop(120, envelope=lambda page, total, _: {"items": page, "unread_count": unread, "total": total}, **habits)
    assert (await ready(shop))["fields"]["total"] == "total"


@pytest.mark.parametrize("records", ["items", "stock"])
async def test_a_lookup_table_beside_the_records_is_not_taken_for_them(records):
    shop = Shop(envelope=lambda page, total, _: {"currencies": {"EUR": {"id": "EUR"}}, records: page, "total": total})
    assert (await ready(shop))["fields"]["items"] == records


@pytest.mark.parametrize(
    ("envelope", "path"),
    [
        (lambda keyed: keyed, "*"),
        (lambda keyed: {"stock": keyed}, "stock.*"),
        (lambda keyed: {"order": list(keyed), "products": keyed}, "products.*"),
        (lambda keyed: {"id": 7, "title": "Shop", "stock": keyed}, "@"),
    ],
)
async def test_records_may_be_keyed_by_their_ids(envelope, path):
    shop = answering(json=envelope({str(n): {"id": n, "tags": [{"id": 9}]} for n in range(3)}))
    assert (await ready(shop))["fields"]["items"] == path


async def test_the_id_is_not_another_tables_that_is_unique_by_chance():
    shop = Shop(3, listed=lambda one: {"CategoryID": one["id"], "ProductID": one["id"]}, fetched_by=None)
    assert (await ready(shop))["fields"]["id"] == "ProductID"


async def test_a_server_that_answers_any_path_with_its_list_gets_no_refetch_url():
    assert "refetch_url" not in await ready(answering(json={"data": [product(1)]}))


async def test_one_record_under_a_limit_with_no_known_paging_is_not_called_ready():
    _, report = await Shop(1, page="pg9", envelope=bare).add()
    assert report.can_be_added and not report.ready and "may have more records" in said(report)


@pytest.mark.parametrize("sign", [{"total_pages": 5}, {"isLastPage": False}, {"truncated": True}])
async def test_a_page_that_says_it_is_not_the_whole_is_not_called_ready(sign):
    shop = Shop(page="pg9", limit=None, default_size=7, envelope=lambda page, *_: {"items": page, **sign})
    _, report = await shop.add()
    assert not report.ready and "may have more records" in said(report)


async def test_a_filter_or_sort_in_the_url_is_left_as_it_is():
    def visible(query):
        return [one for one in shop.records if query.get("state", "open") in ("all", one["state"])]

    shop = Shop(record=lambda n: product(n) | {"state": "open"}, visible=visible, sort="sort")
    assert "params" not in await ready(shop, url=f"{URL}?state=open&sort=name")


async def test_the_report_names_the_list_inside_a_document():
    _, report = await answering(json={"title": "Shop", "menu": [{"id": 1}, {"id": 2}]}).add()
    assert "To follow each record at `menu`" in said(report)


@pytest.mark.parametrize("text", ["[sources.main]\n", "[sources.main.params]\n"])
def test_suggested_lines_are_toml_whatever_a_parameters_name(text):
    params = {"$count": "true", "filter[since][path]": "changed", "page.size": "5"}
    lines = toml_lines(text, "main", {f"params.{name}": value for name, value in params.items()})
    assert tomllib.loads(text + "\n".join(lines)) == {"sources": {"main": {"params": params}}}


def answering(**reply):
    return Shop(answer=lambda _: httpx.Response(200, **reply))


@pytest.mark.parametrize(
    "document",
    [
        {"title": "Shop", "open": True},
        {"title": "Shop", "menu": [{"id": 1}, {"id": 2}]},
        {"id": 7, "items": [{"id": 1}, {"id": 2}]},
        {"data": {"id": 1, "title": "Home"}, "meta": {}},
    ],
)
async def test_a_document_is_one_resource(document):
    table = await ready(answering(json=document))
    assert table == {"kind": "list", "url": URL, "paging": "none", "fields": {"items": "@"}}


async def test_an_error_with_the_status_200_is_no_document():
    assert not (await answering(json={"ok": False, "error": "not_authed"}).add()).report.can_be_added


@pytest.mark.parametrize(
    ("xml", "kind"),
    [
        ("<urlset><url><loc>a</loc></url></urlset>", "sitemap"),
        ("<feed><entry><id>a</id></entry></feed>", "atom"),
        ("<rss><channel><item><guid>a</guid></item></channel></rss>", "atom"),
        ("<shop><part><id>a</id></part><part><id>b</id></part></shop>", "list"),
    ],
)
async def test_xml_is_recognised(xml, kind):
    table, report = await answering(text=f'<?xml version="1.0"?>{xml}').add()
    assert report.ready and table["kind"] == kind and report.changes[0].id == "a"


async def test_probe_corrects_a_list_that_was_written_by_hand():
    shop = Shop(120)
    first = await probe_source(load({"kind": "list", "url": URL}), Settings(), **shop.link)
    assert not first.ok and first.corrections == {
        "fields.items": "items",
        "limit_param": "perPage",
        "paging": "page",
        "fields.total": "total",
    }
    assert (await probe_source(first.config, Settings(), **shop.link)).ready
