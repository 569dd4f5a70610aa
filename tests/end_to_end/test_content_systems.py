"""Given only a URL and a token, the installed `refetch add` writes a source that keeps a mirror equal to a real CMS."""

import asyncio
import re
import subprocess
import time
import tomllib
from xml.etree import ElementTree

import pytest

from tests.cli.terminal import Terminal
from tests.end_to_end.mirror import changed
from tests.support.process import eventually
from tests.support.strapi import strapi
from tests.support.wagtail import TOKEN, wagtail
from tests.support.wordpress import wordpress

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


@pytest.fixture
def added(mirror_of):
    """Gives a mirror whose source `refetch add` wrote, and that source's table."""

    def add(url, *options, fetch, token=""):
        mirror = mirror_of(fetch=fetch)
        relay, config = mirror.relay, mirror.relay.folder / "refetch.toml"
        config.unlink()
        relay.env["TOKEN"] = token
        command = [*relay.command, "add", "upstream", url, *options]
        result = subprocess.run(command, cwd=relay.folder, env=relay.env, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return mirror, tomllib.loads(config.read_text())["sources"]["upstream"]

    return add


class StrapiReader:
    def __init__(self, client, cms):
        self.client, self.cms = client, cms

    async def get(self, url, **params):
        reply = await self.client.get(url, params=params or None, headers={"Authorization": f"Bearer {self.cms.token}"})
        return None if reply.status_code == 404 else reply.raise_for_status().json()["data"]

    async def fetch(self, url):
        return {entry["locale"]: entry | {"localizations": None} for entry in await self.get(url)} or None

    async def articles(self):
        """Read one locale at a time and by page number, which is not how the relay reads them."""
        found = {}
        for locale in "en", "fr":
            query = {"locale": locale, "populate": "*", "sort": "id", "pagination[page]": 1}
            while entries := await self.get(f"{self.cms.url}/api/articles", **query):
                for entry in entries:
                    found.setdefault(entry["documentId"], {})[locale] = entry | {"localizations": None}
                query["pagination[page]"] += 1
        return found


@pytest.fixture(scope="module")
def cms():
    with strapi(max_limit=6) as cms:
        yield cms


async def test_strapi_articles(added, client, cms):
    reader = StrapiReader(client, cms)
    ann, bob, tag = cms.save("author", name="Ann"), cms.save("author", name="Bob"), cms.save("tag", name="News")
    old_draft = cms.save("article", title="Saved long before it is published")
    ids = sorted(cms.publish("article", title=f"Article {n}", slug=f"en-{n}", author=ann) for n in range(6))
    url = f"{cms.url}/api/articles"
    mirror, table = added(url, "--bearer-token-env", "TOKEN", fetch=reader.fetch, token=cms.token)
    assert table == {"kind": "strapi", "url": url, "bearer_token_env": "TOKEN"}

    async def follows(*ids):
        assert (await mirror.take()).keys() == {*ids}
        assert mirror.copy == await reader.articles()

    async with mirror:
        mirror.copy = await reader.articles()
        cms.publish("article", ids[5], "fr", title="Its two locales are on two pages", slug="fr-5")
        cms.publish("article", ids[0], body="Only the body")
        cms.save("article", ids[1], body="Only a draft")
        await follows(ids[5], ids[0])
        cms.unpublish("article", ids[5], "fr")
        cms.publish("article", ids[2], author=bob, tags=[tag])
        await follows(ids[5], ids[2])

        new = cms.publish("article", title="New")
        cms.publish_in_bulk("article", [old_draft])
        cms.save("tag", tag, articles={"connect": [{"documentId": ids[3], "locale": "en"}]})
        await follows(new, old_draft, ids[3], ids[2])  # the last has the tag, whose own time has moved

        cms.unpublish("article", ids[4])
        cms.delete("tag", tag)
        await follows(ids[4], ids[2], ids[3])

        await mirror.kill_during(asyncio.to_thread(cms.publish, "article", ids[0], body="Told as the relay dies"))
        cms.delete("article", ids[1])
        cms.publish("article", ids[2], "fr", title="While the relay was down")
        await mirror.relay.start()
        await follows(*ids[:3])
        await mirror.stays_quiet()


async def test_strapis_address_gives_a_source_for_each_content_type(tmp_path, cms):
    terminal, login = Terminal(tmp_path, TOKEN=cms.token), ("--bearer-token-env", "TOKEN")
    refusal = await terminal.refusal("add", "cms", f"{cms.url}/admin", *login)
    assert "full-access" in refusal and f"{cms.url}/api/articles" in refusal
    cms.publish("homepage", title="Home")
    await terminal.run("add", "cms", f"{cms.url}/api", *login, "--collection", "tags")
    report = (await terminal.run("add", "cms", cms.url, *login, "--json", TOKEN=cms.full_token)).json
    assert report["followed"] == {"tags": "cms-tags"}
    assert {name: (one["kind"], one["url"], one["resource_type"]) for name, one in report["sources"].items()} == {
        "cms-articles": ("strapi", f"{cms.url}/api/articles", "article"),
        "cms-authors": ("strapi", f"{cms.url}/api/authors", "author"),
        "cms-homepage": ("strapi-single", f"{cms.url}/api/homepage", "homepage"),
    }


async def test_a_strapi_single_type(added, client, cms):
    reader, url = StrapiReader(client, cms), f"{cms.url}/api/homepage"
    id = cms.publish("homepage", title="Home", tags=[cms.save("tag", name="Featured")])
    mirror, table = added(url, "--bearer-token-env", "TOKEN", fetch=reader.get, token=cms.token)
    assert table["kind"] == "strapi-single"
    async with mirror:
        cms.publish("homepage", None, "fr", title="Accueil")
        assert await mirror.take() == changed(id)
        assert [one["title"] for one in mirror.copy[id]["localizations"]] == ["Accueil"]
        cms.unpublish("homepage")
        assert (await mirror.take()).keys() == {id}
        assert mirror.copy == {}
        await mirror.stays_quiet()


async def test_strapi_webhooks_announce_what_is_published_before_a_poll_does(mirror_of, client, cms):
    reader, url = StrapiReader(client, cms), f"{cms.url}/api/articles"
    settings = {"bearer_token_env": "TOKEN", "webhook_secret_env": "SECRET", "poll_seconds": 3600}
    mirror = mirror_of(kind="strapi", url=url, fetch=reader.fetch, **settings)
    mirror.relay.env |= {"TOKEN": cms.token, "SECRET": "a-secret-for-webhooks"}

    async def told(id):
        async def is_told():
            return id in mirror.told

        await eventually(is_told)
        told, mirror.told = mirror.told, {}
        return told

    async with mirror:
        cms.add_webhook(
            f"{mirror.relay.url}/v1/sources/upstream/webhook", {"X-Webhook-Secret": "a-secret-for-webhooks"}
        )
        cms.save("article", title="Only a draft")
        id = cms.publish("article", title="New", slug="new")
        assert await told(id) == changed(id)
        assert mirror.copy[id]["en"]["slug"] == "new"
        cms.delete("article", id)
        assert await told(id) == changed(id)
        assert mirror.copy == {}
        metrics = (await mirror.relay.api.get("/metrics")).text
        assert re.search(r'refetch_inbound_webhooks_total\{.*outcome="stored".*\} 2(\.0)?\n', metrics), "not by polls"


async def test_wagtail_pages(added, client, tmp_path_factory):
    async def fetch(url):
        reply = await client.get(url, headers={"Authorization": f"Token {TOKEN}"})
        return None if reply.status_code == 404 else reply.raise_for_status().json()

    with wagtail(needs_token=True) as site:
        old_draft = site.save(title="Saved long before it is published")
        ids = [site.publish(title=f"Post {n}", author_id=1, categories=[1] if n == 20 else []) for n in range(22)]
        url = f"{site.url}/api/v2/pages/?type=blog.BlogPage"
        mirror, table = added(url, "--header-env", "Authorization=TOKEN", fetch=fetch, token=f"Token {TOKEN}")
        assert table == {"kind": "wagtail", "url": url, "headers_env": {"Authorization": "TOKEN"}}

        terminal = Terminal(tmp_path_factory.mktemp("site"), TOKEN=f"Token {TOKEN}")
        options = "--header-env", "Authorization=TOKEN", "--json"
        sources = (await terminal.run("add", "site", f"{site.url}/api/v2/pages/", *options)).json["sources"]
        assert [*sources] == ["site-home-homepage", "site-blog-blogpage", "site-images", "site-documents"]
        assert sources["site-blog-blogpage"] == table | {"resource_type": "blog.BlogPage"}
        again = (await terminal.run("add", "site", site.url, *options)).json
        assert [*again["followed"].values()] == [*sources] and not again["added"]

        async def pages():
            listed = [one["id"] for start in (0, 20) for one in (await fetch(f"{url}&offset={start}"))["items"]]
            return {str(id): await fetch(f"{site.url}/api/v2/pages/{id}/") for id in listed}

        async def follows(*ids):
            assert (await mirror.take()).keys() == {*ids}
            assert mirror.copy == await pages()

        async with mirror:
            mirror.copy = await pages()
            site.publish(ids[0], body="<p>Only the body</p>")
            site.save(ids[1], body="<p>Only a draft</p>")
            site.publish(ids[2], author_id=2)
            site.publish(ids[3], categories=[2, 3])
            site.delete_category(1)
            await follows(ids[0], ids[2], ids[3], ids[20])

            new, french = site.publish(title="New"), site.publish(site.translate(ids[4]), title="En français")
            site.publish_in_bulk([old_draft])
            site.unpublish(ids[5])
            await follows(new, french, old_draft, ids[5])

            await mirror.kill_during(asyncio.to_thread(site.publish, ids[6], body="<p>Told as the relay dies</p>"))
            site.delete(ids[7])
            site.publish(ids[21], body="<p>While the relay was down</p>")
            await mirror.relay.start()
            await follows(ids[6], ids[7], ids[21])
            await mirror.stays_quiet()


@pytest.fixture(scope="module")
def blog():
    with wordpress(time.time() - 86400, "/%postname%/") as site:
        site.php.set_time(time.time())
        site.php.run("-r", "require 'settings.php'; update_option('blog_public', 1);")  # or it has no sitemap
        yield site


@pytest.mark.parametrize(("kind", "path"), [("sitemap", "/wp-sitemap.xml"), ("atom", "/feed/")])
async def test_wordpress_xml(added, client, blog, kind, path):
    """These have no `refetch_url`, so the mirror reads the XML again, and takes only the announced entries."""

    async def save(id="", **fields):
        url = f"{blog.url}/wp-json/wp/v2/posts/{id}".rstrip("/")
        reply = await client.post(url, json={"status": "publish"} | fields, auth=blog.login)
        blog.php.advance(2)
        return reply.raise_for_status().json()["id"]

    async def entries(url=blog.url + path):
        root, found = ElementTree.fromstring((await client.get(url)).content), {}
        for location in root.iterfind("{*}sitemap/{*}loc"):
            found |= await entries(location.text)
        for entry in *root.iterfind("{*}url"), *root.iterfind("channel/item"):
            found[entry.findtext("{*}loc") or entry.findtext("guid")] = [child.text for child in entry]
        return found

    async def follows(count):
        told, now = await mirror.take(), await entries()
        kept = {id: entry for id, entry in mirror.copy.items() if id not in told}
        assert kept | {id: now[id] for id in told if id in now} == now
        assert sum(mirror.copy.get(id) != now.get(id) for id in told) == count
        mirror.copy = now

    first, second = await save(title=f"First {kind}"), await save(title=f"Second {kind}")
    mirror, table = added(blog.url + path, fetch=None)
    assert table == {"kind": kind, "url": blog.url + path}
    async with mirror:
        mirror.copy = await entries()
        await save(title=f"New {kind}")
        await save(first, content="Only the body")
        await follows(1 if kind == "sitemap" else 2)  # this WordPress gives no `lastmod`, so its sitemap shows no edit

        await mirror.kill_during(save(title=f"Told as the relay dies {kind}"))
        await save(second, status="draft")
        await mirror.relay.start()
        await follows(2)
        await mirror.stays_quiet()
