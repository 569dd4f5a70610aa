import gzip

import httpx
import pytest

from refetch.upstream.xml import parse_xml
from tests.support.shelf import Shelf

SITE = "https://shelf.test"
SITEMAPS = 'xmlns="http://www.sitemaps.org/schemas/sitemap/0.9"'


class Site(Shelf):
    def serve(self, **files):
        self.records |= files
        return self

    def source(self, **settings):
        return {"url": f"{SITE}/main"} | settings

    def _page(self, request):
        body = self.records.get(request.url.path[1:])
        if body is None:
            return httpx.Response(404)
        # Like nginx's, its ETags are made of a file's size and time, and so can be equal for two files.
        headers = {"ETag": f'"{len(body)}"'} if self.etags else {}
        if self.etags and request.headers.get("if-none-match") == headers["ETag"]:
            return httpx.Response(304)
        return httpx.Response(200, content=body, headers=headers)


def urlset(**times):
    urls = "".join(f"<url><loc>\n {SITE}/{path} </loc><lastmod>{time}</lastmod></url>" for path, time in times.items())
    return f"<urlset {SITEMAPS}>{urls}</urlset>"


def index(*paths):
    sitemaps = "".join(f"<sitemap><loc>{SITE}/{path}</loc></sitemap>" for path in paths)
    return f"<sitemapindex {SITEMAPS}>{sitemaps}</sitemapindex>"


def atom(*entries):
    links = '<link rel="replies" href="/{0}/comments"/><link href="/{0}"/>'
    items = "".join(f"<entry><id>{one[0]}</id>{links.format(one[0])}<title>{one}</title></entry>" for one in entries)
    return f'<feed xmlns="http://www.w3.org/2005/Atom"><title>News</title>{items}</feed>'


def rss(*entries):
    item = '<item><guid isPermaLink="false">{0}</guid><link>/{0}</link><dc:title>{1}</dc:title></item>'
    items = "".join(item.format(one[0], one) for one in entries)
    return f'<rss xmlns:dc="http://purl.org/dc/elements/1.1/"><channel><title>News</title>{items}</channel></rss>'


def rdf(*entries):
    items = "".join(f'<item rdf:about="{one[0]}"><link>/{one[0]}</link><title>{one}</title></item>' for one in entries)
    namespaces = 'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns="http://purl.org/rss/1.0/"'
    return f"<rdf:RDF {namespaces}><channel/>{items}</rdf:RDF>"


async def test_a_sitemaps_ids_are_its_urls(lite):
    site = await Site(lite).serve(main=urlset()).follow(kind="sitemap", overlap_seconds=0)
    for times, told in ({"a": 1}, "{}/a"), ({"a": 1, "b": 1}, "{}/b"), ({"a": 2, "b": 1}, "{}/a"), ({"a": 2}, "-{}/b"):
        site.serve(main=urlset(**times))
        assert await site.poll() == [told.format(SITE)]


async def test_the_sitemaps_of_an_index_are_one_list(lite):
    site = Site(lite, etags=True).serve(main=index("one", "two"), one=urlset(a=1, b=1), two=urlset(c=1, f=1))
    await site.follow(kind="sitemap")
    assert (await site.poll(), site.statuses) == ([], {200: 1, 304: 2})
    site.serve(main=index("new", "one", "two"), new=urlset(d=1, e=1))
    assert await site.poll() == [f"{SITE}/d", f"{SITE}/e"]
    site.serve(two=gzip.compress(urlset(c=22, f=1).encode()))
    assert [await site.poll(), await site.poll()] == [[f"{SITE}/c"], []]


async def test_a_quiet_listing_of_an_index_writes_only_the_sources_row(lite, monkeypatch):
    site = await Site(lite).serve(main=index("one"), one=urlset(a=1)).follow(kind="sitemap")
    assert await site.tables_written_by_a_poll(monkeypatch) == {"sources"}


async def test_a_url_that_two_sitemaps_hold_changes_with_either(lite):
    site = await Site(lite).serve(main=index("one", "two"), one=urlset(a=1), two=urlset(a=2)).follow(kind="sitemap")
    for name in "one", "two":
        site.serve(**{name: urlset(a=name)})
        assert await site.poll() == [f"{SITE}/a"]
        await site.poll()
        assert await site.poll() == []


async def test_a_listing_of_an_index_goes_on_after_a_restart(lite):
    site = Site(lite).serve(main=index("one", "two"), one=urlset(a=1), two=urlset(b=1))
    await site.follow(kind="sitemap")
    site.before = lambda request: request.url.path == "/two" and httpx.Response(503)
    await site.poll()
    site.serve(two=urlset(b=2)).before = lambda _: None
    await lite.start(poll=False)
    assert await site.poll() == [f"{SITE}/b"]


async def test_a_sitemap_on_another_origin_is_not_followed(lite):
    site = Site(lite).serve(main=index("one").replace("shelf.test/one", "other.test/one"))
    await lite.start(site.source(kind="sitemap"))
    assert ("another origin" in (await lite.source())["last_error"], len(site.asked)) == (True, 1)


@pytest.mark.parametrize("feed", [atom, rss, rdf])
@pytest.mark.parametrize(
    ("pages", "told"),
    [
        ([["d", "c", "b"]], ["d"]),  # "a" is pushed off the end, and is not gone
        ([["c", "b!", "a"]], ["b"]),
        ([["c", "a"]], ["b"]),
        ([["c", "b", "a!"]], ["checkpoint_expired"]),
        ([["f", "e", "d"]], ["checkpoint_expired"]),
        ([[], ["c", "b", "a"]], []),
        ([[], []], ["a", "b", "c"]),
    ],
    ids=str,
)
async def test_a_feed_shows_only_its_latest_entries(lite, feed, pages, told):
    site, names = await Site(lite).serve(main=feed(*"cba")).follow(kind="atom", overlap_seconds=0), []
    for entries in [*pages, pages[-1]]:
        site.serve(main=feed(*entries))
        names += await site.poll()
    assert names == told


@pytest.mark.parametrize("feed", [atom, rss, rdf])
async def test_an_entrys_key_is_its_link(lite, feed):
    site = await Site(lite).serve(main=feed("a")).follow(kind="atom")
    await site.serve(main=feed("b", "a")).poll()
    assert lite.subscriber.calls[0].data["resources"][0]["key"] == "/b"


async def test_any_xml_list_can_be_read_by_its_paths(lite):
    site = Site(lite).serve(main="<shop><books/></shop>")
    await site.follow(kind="list", format="xml", fields={"items": "shop.books.book", "id": '"@isbn"'})
    site.serve(main='<shop><books><book isbn="1">Emma</book></books></shop>')
    assert await site.poll() == ["1"]


DOCUMENT = '<?xml version="1.0" encoding="{}"?>\n<a b="c">\n<d>{}\nline</d>\n</a>\n'


@pytest.mark.parametrize(
    ("declared", "codec", "text"),
    [
        ("UTF-8", "utf-8", "é"),
        ("UTF-8", "utf-8-sig", "é"),
        ("UTF-16", "utf-16", "é"),
        ("ISO-8859-1", "latin-1", "é"),
        ("windows-1252", "cp1252", "€"),
        ("Shift_JIS", "shift_jis", "日本"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_xml_reads_the_same_however_it_was_saved(declared, codec, text, newline):
    saved = DOCUMENT.format(declared, text).replace("\n", newline).encode(codec)
    assert parse_xml(saved) == {"a": {"@b": "c", "d": f"{text}\nline"}}


def test_blank_lines_before_the_declaration_are_passed_over():
    assert parse_xml(b'\n\n<?xml version="1.0"?><a>b</a>') == {"a": "b"}


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]><a>&e9;</a>', "has a DTD"),
        ('<!DOCTYPE urlset SYSTEM "urlset.dtd"><urlset/>'.encode("utf-16"), "has a DTD"),
        ("<!DOCTYPE html><html><br></html>", "HTML"),
        ("<a>" * 101 + "</a>" * 101, "nested deeper"),
        (urlset(a=1)[:-5], "cut-off or invalid XML"),
        ("", "cut-off or invalid XML"),
        ("<error>busy</error>", "no list at `fields.items`"),
        (lambda: gzip.compress(b" " * (51 * 2**20), 1), "larger than the limit of 50 MiB"),
        (lambda: b" " * (51 * 2**20), "larger than the limit of 50 MiB"),
    ],
    ids=lambda value: str(value)[:20] if not callable(value) else "large",
)
async def test_a_bad_reply_is_refused_and_the_position_is_kept(lite, body, cause):
    site = await Site(lite).serve(main=urlset(a=1)).follow(kind="sitemap")
    site.serve(main=body() if callable(body) else body)
    assert [await site.poll(), await site.poll()] == [[], []]
    assert cause in (await lite.source())["last_error"]
    site.serve(main=urlset(a=1, b=1))
    assert await site.poll() == [f"{SITE}/b"]
