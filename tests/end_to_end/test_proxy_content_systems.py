"""Unchanged HTTP clients read a real WordPress and a real Strapi through two proxies. proxied.py has the bound.

Each system has one test, since starting it takes much of the time.
"""

import asyncio
import json
import time
from base64 import b64encode
from functools import partial

import httpx
import pytest

from tests.end_to_end.http_clients import http_clients
from tests.end_to_end.proxied import QUICK_POLLS, Readers, assert_private, deployed, first_hit, table
from tests.support.process import eventually
from tests.support.strapi import strapi
from tests.support.wordpress import wordpress

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

SECRET = "Not yet public"
POSTS, CATEGORIES = "/wp-json/wp/v2/posts", "/wp-json/wp/v2/categories"
ADD_AN_AUTHOR = """require 'settings.php';
$user = wp_insert_user(['user_login' => 'author', 'user_pass' => 'only-for-tests', 'role' => 'author']);
echo WP_Application_Passwords::create_new_application_password($user, ['name' => 'Tests'])[0];"""


def basic(name, password):
    return "Basic " + b64encode(f"{name}:{password}".encode()).decode()


def wordpress_sources(site):
    login = {"basic_auth_env": "LOGIN", **QUICK_POLLS}
    categories = {"kind": "list", "paging": "link", "fields": {"items": "@", "id": "id"}}
    return {
        "posts": {"kind": "wordpress", "url": site.url + POSTS, **login},
        "categories": {"url": site.url + CATEGORIES, **categories, **login},
    }


async def test_wordpress(tmp_path):
    def save(path, id="", **fields):
        return admin.post(f"{path}/{id}".rstrip("/"), json=fields).raise_for_status().json()["id"]

    def delete(path, id, force):
        admin.delete(f"{path}/{id}", params={"force": force}).raise_for_status()

    tables = {
        "blog": table("posts", "categories"),
        "forgetful": table("posts", token_env="OTHER_TOKEN", max_age_seconds=1),
    }
    with (
        wordpress(time.time() - 86400, "/%postname%/") as site,
        httpx.Client(base_url=site.url, auth=site.login, trust_env=False, timeout=30) as admin,
    ):
        site.php.set_time(time.time())
        editor, author = basic(*site.login), basic("author", site.php.run("-r", ADD_AN_AUTHOR))
        news, sport = save(CATEGORIES, name="News"), save(CATEGORIES, name="Sport")
        post, other = (save(POSTS, title=title, status="publish", categories=[news]) for title in ("One", "Two"))
        draft = save(POSTS, title=SECRET)
        with_categories = f"{POSTS}/{post}?_embed=wp:term"
        names, env = ["blog", "blog", "forgetful"], {"LOGIN": ":".join(site.login)}
        async with (
            deployed(tmp_path, wordpress_sources(site), tables, names, env) as (*proxies, forgetful),
            http_clients() as clients,
        ):
            targets = [with_categories, f"{POSTS}?orderby=id", f"{POSTS}?slug=three"]
            readers = Readers(clients, proxies, site.url, targets, authorization=None)
            async with readers.reading():
                await readers.edit(*(partial(save, POSTS, post, content=f"Edit {n}") for n in range(4)))
                await readers.edit(partial(save, POSTS, post, categories=[sport]))
                await readers.edit(partial(save, CATEGORIES, sport, name="Sports"))
                await readers.edit(partial(save, POSTS, title="Three", status="publish"))
                await readers.edit(partial(delete, POSTS, other, force=False))
                await readers.edit(partial(delete, CATEGORIES, sport, force=True))

            # An author may list drafts, and gets a 200 with only their own.
            for target in f"{POSTS}/{draft}", f"{POSTS}?status=draft":
                await assert_private(clients, proxies, site.url, target, SECRET, editor, [author, None])

            async def audit_says(outcome):
                async def has_said_so():
                    await clients[0].get(forgetful.url + with_categories, None)
                    return await forgetful.audits(outcome=outcome)

                await eventually(has_said_so, every=0.2)

            # This proxy follows the posts, and not the categories that they embed.
            await asyncio.to_thread(save, POSTS, post, categories=[news])
            await audit_says("same")
            assert not await forgetful.audits(outcome="unannounced")
            for attempt in range(1, 6):  # The repeat of an earlier change may drop the entry, and leave no difference.
                await first_hit(clients[0], forgetful.url + with_categories, None)
                await asyncio.to_thread(save, CATEGORIES, news, name=f"Headlines {attempt}")
                if await is_reported(clients[0], forgetful, with_categories):
                    break
            lines = [json.loads(line) for line in forgetful.log.read_text().splitlines()]
            reports = (line for line in lines if line["event"] == "a reply changed with no announcement")
            assert {(one["path"], *one["fields"]) for one in reports} == {(POSTS, "_embedded.wp:term[][].name")}
            assert "Headlines" not in forgetful.log.read_text()
            assert [await proxy.audits(outcome="unannounced") for proxy in proxies] == [0, 0]


async def is_reported(client, proxy, target):
    """Reads until the entry has been fetched again, and then waits for what the audit makes of it."""

    async def is_fetched():
        reply = await client.get(proxy.url + target, None)
        return not reply.is_hit and reply

    async def is_judged():
        return await proxy.audits() > before

    before = await proxy.audits()
    if "fwd=stale" in (await eventually(is_fetched)).cache_status:
        await eventually(is_judged)
    return await proxy.audits(outcome="unannounced")


async def test_strapi(tmp_path):
    with strapi() as cms:
        ann, bob, tag = cms.save("author", name="Ann"), cms.save("author", name="Bob"), cms.save("tag", name="News")
        article, other = (cms.publish("article", title=title, author=ann) for title in ("One", "Two"))
        draft = cms.save("article", title=SECRET)
        login, tags_only = f"Bearer {cms.token}", f"Bearer {cms.token_for('api::tag.tag.find')}"
        sources = {
            name: {"kind": "strapi", "url": f"{cms.url}/api/{name}", "bearer_token_env": "TOKEN", **QUICK_POLLS}
            for name in ("articles", "authors", "tags")
        }
        async with (
            deployed(tmp_path, sources, {"cms": table(*sources)}, ["cms", "cms"], {"TOKEN": cms.token}) as proxies,
            http_clients() as clients,
        ):
            targets = [
                f"/api/articles/{article}?populate=*",
                "/api/articles?sort=title",
                "/api/authors?sort=name&populate%5Barticles%5D%5Bpopulate%5D=tags",
            ]
            readers = Readers(clients, proxies, cms.url, targets, login)
            async with readers.reading():
                await readers.edit(*(partial(cms.publish, "article", article, body=f"Edit {n}") for n in range(4)))
                await readers.edit(partial(cms.publish, "article", article, author=bob, tags=[tag]))
                await readers.edit(partial(cms.save, "author", bob, name="Robert"))
                await readers.edit(partial(cms.delete, "tag", tag))
                await readers.edit(partial(cms.unpublish, "article", other))
                await readers.edit(partial(cms.delete, "article", article))

            target = f"/api/articles/{draft}?status=draft"
            await assert_private(clients, proxies, cms.url, target, SECRET, login, [tags_only, None])
