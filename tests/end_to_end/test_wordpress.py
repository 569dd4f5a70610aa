"""The installed relay, given only `kind`, `url` and a login, keeps a mirror equal to a real WordPress."""

import re
import time
from datetime import UTC, datetime

import pytest

from tests.end_to_end.mirror import changed, deleted
from tests.end_to_end.tap import tapped
from tests.support import servers
from tests.support.wordpress import wordpress

pytestmark = pytest.mark.timeout(400)

MINUTE, HOUR = 60, 3600
SUMMER = datetime(2025, 7, 1, 12, tzinfo=UTC).timestamp()
CLOCKS_GO_BACK = datetime(2025, 11, 2, 6, tzinfo=UTC).timestamp()  # in New York, 02:00 becomes 01:00
PRETTY = "/%postname%/"
FEED_ALONE = {"baseline.watch_total": False}  # a baseline that a delete started could hide what the feed lost


def columns(text):
    """A block whose HTML gets a number that depends on the other posts in the reply. It gives no excerpt."""
    return f'<!-- wp:columns --><div class="wp-block-columns" title="{text}"></div><!-- /wp:columns -->'


def essence(post):
    content = re.sub(r"wp-container-\d+", "", post["content"]["rendered"])
    return {"content": content, **{name: post[name] for name in ("title", "slug", "status", "modified_gmt")}}


class Editor:
    """Works on the site through its REST API."""

    def __init__(self, client, site):
        self.client, self.site = client, site

    async def call(self, method, route, body=None, **params):
        params["rest_route"] = route
        reply = await self.client.request(method, self.site.url, params=params, json=body, auth=self.site.login)
        return reply.raise_for_status()

    async def save(self, ids, text, **fields):
        """An id of None makes a post. Gives the ids."""
        body, saved = {"content": columns(text), **fields}, []
        requests = [{"path": f"/wp/v2/posts/{id or ''}".rstrip("/"), "body": body} for id in ids]
        for start in range(0, len(requests), 25):
            reply = await self.call("POST", "/batch/v1", {"requests": requests[start : start + 25]})
            saved += [str(response["body"]["id"]) for response in reply.json()["responses"]]
        return saved

    async def publish(self, count):
        return await self.save([None] * count, "new", status="publish")

    async def schedule(self, seconds, from_draft=True):
        """From a draft, as on the editing screen, its time is now. Made in one step, its time is in the future."""
        draft = await self.save([None], "draft") if from_draft else [None]
        date = f"{datetime.fromtimestamp(self.site.php.now() + seconds, UTC):%Y-%m-%dT%H:%M:%S}"
        return (await self.save(draft, "scheduled", status="future", date_gmt=date))[0]

    async def run_cron(self):
        (await self.client.get(f"{self.site.url}/wp-cron.php")).raise_for_status()

    async def delete(self, id, force):
        await self.call("DELETE", f"/wp/v2/posts/{id}", force=force)

    async def posts(self, status="publish,future,draft"):
        found, page = {}, 1
        while True:
            reply = await self.call("GET", "/wp/v2/posts", status=status, orderby="id", per_page=100, page=page)
            found |= {str(post["id"]): essence(post) for post in reply.json()}
            if "next" not in reply.links:
                return found
            page += 1

    def fetcher(self, login):
        async def fetch(url):
            reply = await self.client.get(url, auth=login)
            if reply.status_code in (401, 404):  # 401 is for a post that is not public
                assert reply.json()["code"] in ("rest_forbidden", "rest_post_invalid_id")
                return None
            post = reply.raise_for_status().json()
            return None if post["status"] == "trash" else essence(post)

        return fetch


async def test_a_mirror_with_a_login_follows_bulk_edits_schedules_deletions_and_crashes(mirror_of, client):
    with wordpress(SUMMER, PRETTY) as site:
        editor, clock = Editor(client, site), site.php
        ids = ["1", *await editor.publish(114)]
        clock.advance(2 * HOUR)
        await editor.save(["1"], "the only change in the overlap")
        async with (
            tapped(client, site.url, lambda reply: "next" in reply.links) as tap,
            mirror_of(
                kind="wordpress",
                url=f"{tap.url}/wp-json/wp/v2/posts",
                login=site.login,
                fetch=editor.fetcher(site.login),
                **FEED_ALONE,
            ) as mirror,
        ):
            with clock.one_second():
                await editor.save(ids[50:60], "bulk")
                assert await mirror.take() == changed(*ids[50:60])
                await editor.save(ids[:50] + ids[60:], "bulk")
            assert await mirror.take() == changed(*ids[:50], *ids[60:])
            assert mirror.copy == await editor.posts()
            assert len({post["modified_gmt"] for post in mirror.copy.values()}) == 1

            soon, later = await editor.schedule(10 * MINUTE), await editor.schedule(5 * HOUR)
            ahead = await editor.schedule(30 * 24 * HOUR, from_draft=False)
            trashed = ids.pop()
            await editor.delete(trashed, force=False)
            assert await mirror.take() == changed(soon, later, ahead) | deleted(trashed)

            scheduled = mirror.copy[soon]
            clock.advance(11 * MINUTE)
            await editor.run_cron()
            assert await mirror.take() == changed(soon)
            assert mirror.copy[soon] == scheduled | {"status": "publish"}

            # A catch-up of two pages, older than the overlap, so that what it skips is never read again.
            clock.advance(2 * HOUR)
            await mirror.settle()
            await mirror.kill_during(editor.save(ids[:1], "told to a mirror that was not listening"))
            await editor.save(ids[10:], "while the relay was down")
            clock.advance(3 * HOUR)
            await editor.save(ids[2:3], "the newest change, which takes the position past the others")
            erased = ids[10:13]

            async def pull_the_second_page_forward():
                await editor.save(ids[20:21], "edited after it was read")
                for id in erased:
                    await editor.delete(id, force=True)

            async def push_it_back():
                await editor.save(ids[1:2], "edited during the catch-up")

            await mirror.restart_through(tap, pull_the_second_page_forward, push_it_back)
            assert (await mirror.take()).keys() - {*erased} == {*ids[:3], *ids[13:]}
            assert {id: post for id, post in mirror.copy.items() if id not in erased} == await editor.posts()

            # No feed shows these: a post erased for good, and one that goes live long after it was last saved.
            await editor.run_cron()
            await editor.delete(ids[5], force=True)
            assert await mirror.take_baseline() == changed(later, ids[5], *erased)  # pages that shift prove no deletion
            assert mirror.copy == await editor.posts()
            assert mirror.copy[later]["status"] == "publish"
            await mirror.stays_quiet()


async def test_a_mirror_without_a_login_or_pretty_urls_follows_what_is_public_as_clocks_go_back(mirror_of, client):
    with wordpress(CLOCKS_GO_BACK - 3 * HOUR, permalinks="") as site:
        editor, clock = Editor(client, site), site.php
        url = f"{site.url}/?rest_route=/wp/v2/posts"
        async with mirror_of(kind="wordpress", url=url, fetch=editor.fetcher(None), **FEED_ALONE) as mirror:
            (third,) = await editor.save(["1"], "the sample post")
            first, second = await editor.publish(2)
            scheduled = await editor.schedule(10 * MINUTE)
            assert await mirror.take() == changed(first, second, third)

            clock.advance(11 * MINUTE)
            await editor.run_cron()
            assert await mirror.take() == changed(scheduled)

            with clock.one_second():  # only the revision's id tells these two apart
                for text in "one", "two":
                    await editor.save([third], text)
                    assert await mirror.take() == changed(third)

            # 01:59 is followed by 01:01, which WordPress's filter takes for an earlier time.
            for minutes, id in (-1, second), (1, first), (50, third), (61, first):
                clock.set_time(CLOCKS_GO_BACK + minutes * MINUTE)
                await editor.save([id], f"at {minutes}")
                clock.advance(10)
                assert await mirror.take() == changed(id)
                assert await mirror.take() == {}

            await editor.delete(first, force=False)
            await editor.save([second], "withdrawn", status="draft")
            assert await mirror.take() == {}
            assert await mirror.take_baseline() == changed(first, second)  # both have changed within the overlap
            assert mirror.copy == await editor.posts("publish")
            await mirror.stays_quiet()


async def test_a_post_that_is_erased_lowers_the_total_and_is_announced_with_no_baseline_asked_for(mirror_of, client):
    with wordpress(SUMMER, PRETTY) as site:
        editor = Editor(client, site)
        erased, *_ = await editor.publish(3)
        async with mirror_of(
            kind="wordpress", url=f"{site.url}/wp-json/wp/v2/posts", fetch=editor.fetcher(None)
        ) as mirror:
            await mirror.poll_until(lambda source: source["baseline"]["total"]["count"] == 4)
            await editor.delete(erased, force=True)
            await mirror.poll_until(lambda _: mirror.told)
            assert mirror.told.keys() == {erased}


CACHE_THE_API = """vcl 4.1;
backend default { .host = "127.0.0.1"; .port = "%s"; }
sub vcl_backend_response { set beresp.ttl = 3s; set beresp.grace = 0s; return (deliver); }
"""


async def test_behind_a_varnish_that_caches_its_api_no_post_is_deleted_or_claimed_early(mirror_of, client):
    with wordpress(time.time() - 2 * HOUR, PRETTY) as site:
        editor = Editor(client, site)
        ids = await editor.publish(11)
        site.php.set_time(time.time())
        with servers.varnish(CACHE_THE_API % site.url.rpartition(":")[2]) as cached:

            async def fetch_past_the_cache(url):
                return await editor.fetcher(None)(url.replace(cached, site.url))

            url = f"{cached}/wp-json/wp/v2/posts"
            async with mirror_of(kind="wordpress", url=url, page_size=5, fetch=fetch_past_the_cache) as mirror:
                for _ in range(3):
                    new = await editor.publish(2)
                    assert await mirror.take() == changed(*new)
                    new = await editor.publish(1)
                    assert await mirror.take_baseline() == changed(*new)
                await editor.save(ids, "bulk")
                assert await mirror.take() == changed(*ids)
                assert mirror.copy.items() <= (await editor.posts("publish")).items()
                replies = [await client.get(url, headers={"Cache-Control": "no-cache"}) for _ in range(2)]
                assert " " in replies[-1].headers["X-Varnish"], "the second reply is not from the cache"
