"""A new user has a URL and credentials. `refetch add` writes the source, and the relay announces a change."""

import time
import tomllib

import pytest

from tests.cli.terminal import Terminal
from tests.support import servers
from tests.support.django import TOKEN, django_shop
from tests.support.mediawiki import mediawiki
from tests.support.process import RelayProcess, eventually
from tests.support.subscriber import SECRET, Subscriber
from tests.support.wordpress import wordpress

pytestmark = [pytest.mark.slow, pytest.mark.timeout(200)]


@pytest.fixture
def add(tmp_path):
    async def run(url, *options, name="main", secret=""):
        (tmp_path / ".env").write_text(f'SECRET="{secret}"\n')
        result = await Terminal(tmp_path).run("add", name, url, *options)
        text = (tmp_path / "refetch.toml").read_text()
        assert "The source is ready" in result.out and not (secret and secret in text + result.out)
        return tomllib.loads(text)["sources"][name]

    return run


@pytest.fixture
def announces(tmp_path):
    async def run(edit, id):
        """By a poll: the first baseline is over before the edit, and a resync would not name the record."""
        async with Subscriber() as subscriber, RelayProcess(tmp_path, f"sqlite:///{tmp_path}/refetch.db") as relay:

            async def has_started():
                source = await relay.call("POST", "/v1/sources/main/poll")
                return source["state"] == "ok" and (not source["baseline"] or source["baseline"]["generation"])

            async def is_told():
                await relay.call("POST", "/v1/sources/main/poll")
                return any(one["id"] == id for call in subscriber.take() for one in call.data.get("resources", ()))

            await eventually(has_started, every=0.2)
            subscription = {"url": subscriber.url, "secret": SECRET, "sources": ["main"]}
            await relay.call("POST", "/v1/subscriptions", subscription)
            (await edit()).raise_for_status()
            await eventually(is_told, every=0.2)

    return run


async def test_wordpress_from_its_front_page(add, announces, client):
    with wordpress(time.time() - 86400, "/%postname%/") as site:
        site.php.set_time(time.time())
        posts = f"{site.url}/wp-json/wp/v2/posts"
        table = await add(site.url, "--basic-auth-env", "SECRET", secret=":".join(site.login))
        assert table == {"kind": "wordpress", "url": posts, "basic_auth_env": "SECRET"}
        await announces(lambda: client.post(f"{posts}/1", json={"title": "Edited"}, auth=site.login), "1")


async def test_mediawiki_from_one_of_its_pages(add, announces, client):
    with mediawiki(time.time() - 86400) as wiki:
        wiki.php.set_time(time.time())
        assert await add(f"{wiki.url}/index.php/Main_Page") == {"kind": "mediawiki", "url": f"{wiki.url}/api.php"}
        form = {"action": "edit", "format": "json", "token": "+\\", "title": "News", "text": "Edited"}
        await announces(lambda: client.post(f"{wiki.url}/api.php", data=form), "News")


async def test_an_empty_kinto_collection(add, announces, client):
    with servers.kinto() as base:
        url, login = f"{base}/v1/buckets/b/collections/c/records", ("me", "a-password")
        for path in f"{base}/v1/buckets/b", url.removesuffix("/records"):
            (await client.put(path, auth=login)).raise_for_status()
        table = await add(url, "--basic-auth-env", "SECRET", secret=":".join(login))
        assert table == {"kind": "kinto", "url": url, "basic_auth_env": "SECRET"}
        await announces(lambda: client.put(f"{url}/first", auth=login), "first")


async def test_django_rest_framework(add, announces, client):
    with django_shop() as base:
        url, login = f"{base}/api/products/", ("--header-env", "Authorization=SECRET")
        listed = await add(url, *login, name="listed", secret=f"Token {TOKEN}")
        assert (listed["kind"], listed["params"], listed["paging"]) == ("list", {"ordering": "id"}, "url")
        table = await add(url, *login, "--kind=timestamp", secret=f"Token {TOKEN}")
        assert table == {
            "kind": "timestamp",
            "url": url,
            "headers_env": {"Authorization": "SECRET"},
            "fields": {"items": "results", "updated_at": "updated_at", "next_url": "next", "total": "count"},
            "refetch_url": "{url}/{id}/",
            "baseline": {"watch_total": True},
            "since_param": "updated_at__gte",
            "params": {"ordering": "updated_at,id"},
            "order": "oldest_first",
            "paging": "url",
            "limit_param": "",
            "page_size": 10,
        }
        sized = await add(f"{base}/api/sized-products", *login, name="sized", secret=f"Token {TOKEN}")
        assert (sized["limit_param"], sized["page_size"]) == ("page_size", 30)
        headers = {"Authorization": f"Token {TOKEN}"}
        await announces(lambda: client.patch(f"{url}7/", json={"name": "Edited"}, headers=headers), "7")
