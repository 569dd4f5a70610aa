import tomllib
from email.utils import formatdate

import httpx
import pytest

from refetch.config.settings import Settings
from refetch.core.errors import SetupError
from refetch.probe.append import append_sources
from refetch.probe.draft import draft_source
from refetch.probe.recognition import kind_by_url
from tests.probe.apis import iso, seconds_of
from tests.support.rig import START, Clock

URL = "http://api.test/items"


class Api:
    """Records that were never edited, in order of id. Each attribute is one habit."""

    sorts = "by field"  # or "by direction alone", or "never"
    largest, beyond = 300, "cuts"  # or "refuses", or "gives the default"
    hides_closed = False
    breaks_at_the_end = False

    def __init__(self, count=12, **habits):
        self.clock, self.page = Clock(), dict
        self.rows = [{"id": n, "time": START - 7200 + 7 * n, "state": "open"} for n in range(count)]
        self.show = lambda row: {"id": row["id"], "state": row["state"], "updatedAt": iso(row["time"])}
        self.read = seconds_of
        vars(self).update(habits)

    def answer(self, request):
        query, extra = request.url.params, self.page()
        size, start = int(query.get("limit", 20)), int(query.get("cursor", 0))
        if size > self.largest:
            if self.beyond == "refuses":
                return httpx.Response(400)
            size = self.largest if self.beyond == "cuts" else 20
        since = self.read(query["updatedSince"]) if "updatedSince" in query else 0
        rows = [row for row in self.rows if row["time"] >= since]
        if self.hides_closed and query.get("state") != "all":
            rows = [row for row in rows if row["state"] == "open"]
        obeys = self.sorts == "by direction alone" or (self.sorts == "by field" and query.get("sort") == "updatedAt")
        rows = rows[::-1] if obeys and query.get("direction") == "desc" else rows
        if self.breaks_at_the_end and start >= len(rows) > 0:
            return httpx.Response(500)
        more = start + size < len(rows) or (self.breaks_at_the_end and len(rows) > 1)
        page = {
            "data": list(map(self.show, rows[start : start + size])),
            "nextCursor": str(start + size) if more else None,
        }
        return httpx.Response(200, json=page | extra, headers={"Date": formatdate(self.clock(), usegmt=True)})


async def draft(api, url=URL, env=None, **given):
    async def sleep(seconds, why):
        api.clock.advance(seconds)

    settings, transport = Settings(environment=env or {}), httpx.MockTransport(api.answer)
    return await draft_source(
        "main", {"url": url, **given}, settings, sleep=sleep, clock=api.clock, transport=transport
    )


async def by_time(api, **given):
    return await draft(api, kind="timestamp", **given)


async def settings_for(api, **given):
    """Those that differ from the defaults."""
    table, report = await by_time(api, **given)
    assert report.ready, report.findings
    defaults = {"kind": "timestamp", "url": URL, "paging": "cursor", "limit_param": "limit"}
    defaults["fields"] = {"updated_at": "updatedAt"}
    return {key: value for key, value in table.items() if defaults.get(key) != value}


def said(report):
    return " ".join([*(message for _, message in report.findings), *report.notes])


async def test_the_order_is_declared_where_naming_the_field_turns_the_records_round():
    found = await settings_for(Api())
    assert found == {"params": {"sort": "updatedAt", "direction": "asc"}, "order": "oldest_first"}


@pytest.mark.parametrize("sorts", ["by direction alone", "never"])
async def test_records_that_only_look_sorted_get_no_order(sorts):
    assert await settings_for(Api(sorts=sorts)) == {}


@pytest.mark.parametrize(("beyond", "size"), [("cuts", 300), ("refuses", 250), ("gives the default", 250)])
async def test_the_largest_page_size_is_found(beyond, size):
    assert (await settings_for(Api(320, beyond=beyond)))["page_size"] == size


async def test_a_setting_that_was_given_is_never_changed():
    assert (await settings_for(Api(30), page_size=7))["page_size"] == 7
    table, report = await draft(Api(), since_param="wrong")
    assert not report.ready and table["since_param"] == "wrong" and "It obeys `updatedSince`" in said(report)


async def test_a_time_format_that_was_given_and_reads_no_time_is_reported():
    api = Api(show=lambda row: {"id": row["id"], "updatedAt": int(row["time"])})
    table, report = await draft(api, time_format="rfc3339")
    assert not report.ready and table["time_format"] == "rfc3339" and "it is epoch_seconds" in said(report)


async def test_closed_records_are_asked_for_and_other_filters_are_warned_of():
    api = Api(hides_closed=True)
    api.rows[3]["state"] = "closed"
    table, report = await by_time(api)
    assert report.ready and table["params"]["state"] == "all"
    assert "may leave out closed" in said(report) and "only a baseline finds a deletion" in said(report)


async def test_a_feed_whose_last_page_fails_is_not_ready():
    _, report = await by_time(Api(sorts="never", breaks_at_the_end=True))
    assert not report.ready and "Reading on to a last page failed" in said(report)


def local(time):
    return iso(int(time) - 5 * 3600)[:19]


def in_local_time(**habits):
    def read(text):
        return seconds_of(text[:19]) + 5 * 3600

    return Api(**{"show": lambda row: {"id": row["id"], "updatedAt": local(row["time"])}, "read": read, **habits})


async def test_a_time_field_with_a_zone_is_preferred():
    api = Api(show=lambda row: {"id": row["id"], "updatedAt": local(row["time"]), "updated_gmt": iso(row["time"])[:19]})
    found = await settings_for(api)
    assert found["fields"] == {"updated_at": "updated_gmt"} and "time_zone" not in found


async def test_a_zone_that_nothing_shows_is_asked_for():
    _, report = await by_time(in_local_time())
    assert not report.ready and "--time-zone" in said(report)
    assert (await settings_for(in_local_time(), time_zone="America/Bogota"))["time_zone"] == "America/Bogota"


@pytest.mark.parametrize("shown_by", ["the page's own time", "an edit"])
async def test_the_offset_is_worked_out_from_a_time_that_appears_between_two_replies(shown_by):
    def page():
        if shown_by == "an edit" and api.clock() > START and len(api.rows) == 12:
            api.rows.append({"id": 12, "time": int(api.clock()), "state": "open"})
        return {} if shown_by == "an edit" else {"generated": local(api.clock())}

    api = in_local_time(page=page)
    table, report = await by_time(api)
    assert report.ready and (table["time_zone"], table["overlap_seconds"]) == ("Etc/GMT+5", 3900)
    assert "today's offset" in said(report)


async def test_a_position_in_a_body_gets_no_parameter_suggested():
    class Search(Api):
        def answer(self, request):
            assert not request.url.params
            return super().answer(httpx.Request("GET", URL, params=httpx.Response(200, content=request.content).json()))

    body = {"updatedSince": "{time}", "cursor": "{cursor}", "limit": "{limit}"}
    assert await settings_for(Search(), method="POST", body=body) == {"method": "POST", "body": body}
    _, report = await draft(Search(), method="POST", body={"since": "{time}", "cursor": "{cursor}", "limit": "{limit}"})
    assert "ignores `{time}`" in said(report) and not report.corrections


class Site(Api):
    """A blog in a folder, with no pretty URLs, whose front page leads to another host."""

    def answer(self, request):
        self.asked.append(request.url)
        if request.url.path == "/blog/" and request.url.params.get("rest_route") == "/wp/v2/posts":
            return httpx.Response(200, json=[], headers={"X-WP-Total": "0"})
        if request.url.path == "/blog/":
            return httpx.Response(302, headers={"Location": "http://www.api.test/blog/"})
        return httpx.Response(404, text="<html>")


async def test_a_sites_feed_is_looked_for_on_its_own_origin_only():
    site = Site(asked=[])
    table, report = await draft(site, "http://api.test/blog/", {"LOGIN": "a:b"}, basic_auth_env="LOGIN")
    assert report.ready and (table["kind"], table["url"]) == (
        "wordpress",
        "http://api.test/blog/?rest_route=/wp/v2/posts",
    )
    assert {url.host for url in site.asked} == {"api.test"}


async def test_a_mistyped_feed_is_not_replaced_by_another_of_the_site():
    table, report = await draft(Site(asked=[]), "http://api.test/blog/wp-json/wp/v2/pagse")
    assert table["kind"] == "list" and not report.ready and "404" in said(report)


@pytest.mark.parametrize(
    ("url", "kind"),
    [
        ("https://api.github.com/repos/a/b/issues", "github-issues"),
        ("https://shop.example.com/wp-json/wc/v3/products?status=any", "woocommerce"),
        ("https://api.stripe.com", "stripe"),
        ("https://api.stripe.com.example.com", None),
        ("https://wiki.example.com/api.php", None),  # it takes a reply to tell
    ],
)
def test_hosted_apis_are_known_by_their_urls(url, kind):
    assert kind_by_url(url) == kind


@pytest.mark.parametrize(
    "given",
    [
        {"url": f"{URL}?api_key=hunter22"},
        {"url": "http://me:hunter22@api.test/"},
        {"headers.X-Vault-Token": "hunter22"},
        {"params.access_token": "hunter22"},
        {"method": "POST", "body.login.password": "hunter22"},
    ],
)
async def test_a_secret_that_would_be_written_is_refused(given):
    with pytest.raises(SetupError, match="variable") as refusal:
        await draft(Api(), **given)
    assert "hunter22" not in str(refusal.value)


TABLE = {
    "kind": "timestamp",
    "url": URL,
    "params": {"a.b[c]": 'é"\\\x7f', "n": [1, True]},
    "body": {"x": {"y": "{time}"}},
}
TABLE["method"] = "POST"


@pytest.mark.parametrize("before", [b"", b"# mine", b"# mine\n\n", b"\xef\xbb\xbf# mine\r\n[retention]\r\n"])
def test_appending_keeps_every_byte_and_the_line_endings(tmp_path, before):
    (path := tmp_path / "refetch.toml").write_bytes(before)
    append_sources(path, {"a.b": TABLE})
    after = path.read_bytes()
    assert after.startswith(before) and after.count(b"\r\n") == (after.count(b"\n") if b"\r" in before else 0)
    assert tomllib.loads(after.decode("utf-8-sig"))["sources"] == {"a.b": TABLE}


@pytest.mark.parametrize(
    ("before", "reason"),
    [
        (f'[sources.main]\nkind = "kinto"\nurl = "{URL}"\n', "already a source"),
        ("sources = {}\n", "would not be valid TOML"),
        ("[retension]\n", "unknown key"),
    ],
)
def test_a_file_that_would_not_load_or_has_the_name_is_left_alone(tmp_path, before, reason):
    (path := tmp_path / "refetch.toml").write_text(before)
    with pytest.raises(SetupError, match=reason):
        append_sources(path, {"main": TABLE})
    assert path.read_text() == before


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        ("couchdb", httpx.Response(200, json={"db_name": "items", "update_seq": 0})),
        ("postgrest", httpx.Response(200, json=[], headers={"Server": "postgrest/12.2.0"})),
        ("wordpress", httpx.Response(401, json={"code": "incorrect_password"})),
        ("list", httpx.Response(200, json=[])),
    ],
)
async def test_servers_that_anyone_can_host_are_known_by_a_reply(kind, reply):
    api = Api(answer=lambda _: httpx.Response(reply.status_code, headers=reply.headers, content=reply.content))
    assert (await draft(api)).table["kind"] == kind
