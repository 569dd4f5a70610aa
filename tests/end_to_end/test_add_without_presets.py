"""`refetch add` finds a right source for real content systems from their replies alone, with no preset to go by."""

import pytest

from refetch.config.settings import Settings
from refetch.probe import draft, drafter, recognition
from refetch.probe.append import append_sources
from tests.support.process import RelayProcess, eventually
from tests.support.strapi import strapi
from tests.support.subscriber import SECRET, Subscriber
from tests.support.wagtail import wagtail

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

QUICKLY = {"poll_seconds": 0.2, "max_requests_per_minute": 6000, "overlap_seconds": 0}


@pytest.fixture
def add(monkeypatch):
    for module in drafter, recognition:
        monkeypatch.setattr(module, "preset_matchers", dict)

    async def run(url, token="", **given):
        return await draft.draft_source("main", {"url": url, **given}, Settings(environment={"TOKEN": token}))

    return run


@pytest.fixture
def follows(tmp_path):
    async def run(table, changes, token=""):
        """Each change is made in turn, and gives the id that must then be announced. After the last, nothing is."""
        append_sources(tmp_path / "refetch.toml", {"main": table | QUICKLY})
        (tmp_path / ".env").write_text(f"TOKEN={token}\n")
        async with Subscriber() as subscriber, RelayProcess(tmp_path, f"sqlite:///{tmp_path}/refetch.db") as relay:

            async def told():
                """Lists until the source is fresh as of now, and waits for what that found to be delivered."""
                before = (await relay.call("POST", "/v1/sources/main/poll"))["fresh_as_of"] or ""
                for _ in range(3):

                    async def is_fresher(than=before):
                        now = (await relay.call("POST", "/v1/sources/main/poll"))["fresh_as_of"] or ""
                        return now > than and now

                    before = await eventually(is_fresher)
                return {one["id"] for call in subscriber.take() for one in call.data.get("resources", ())}

            await told()
            await relay.call("POST", "/v1/subscriptions", {"url": subscriber.url, "secret": SECRET})
            for change in changes:
                id = change()

                async def is_told(id=id):
                    return id in await told()

                await eventually(is_told)
            await told()  # a deletion is announced again once it is proven
            assert await told() == set()

    return run


async def test_strapi(add, follows):
    with strapi() as cms:
        ids = sorted(cms.publish("article", title=f"Article {n}") for n in range(6))
        cms.publish("article", ids[2], "fr", title="Trois")
        old_draft, tag = cms.save("article", title="Draft"), cms.save("tag", name="News")
        table, report = await add(f"{cms.url}/api/articles", cms.token, bearer_token_env="TOKEN")
        assert report.ready and (table["kind"], table["fields"]["id"]) == ("list", "documentId"), report.findings
        changes = [
            lambda: cms.publish("article", title="New"),
            lambda: cms.publish("article", ids[0], body="Edited"),
            lambda: cms.publish_in_bulk("article", [old_draft]) or old_draft,
            lambda: cms.unpublish("article", ids[2], "fr") or ids[2],
            lambda: cms.publish("article", ids[1], "fr", title="Deux"),
            lambda: cms.publish("article", ids[3], tags={"connect": [{"documentId": tag}]}),
            lambda: cms.delete("article", ids[4]) or ids[4],
        ]
        await follows(table | {"page_size": 3}, changes, cms.token)  # so that a page ends between two locales


async def test_wagtail(add, follows):
    with wagtail() as cms:
        ids = [cms.publish(title=f"Post {n}") for n in range(4)]
        _, report = await add(f"{cms.url}/api/v2/pages/")
        assert not report.ready and "--set params.type=blog.BlogPage" in report.findings[0].message

        table, report = await add(f"{cms.url}/api/v2/pages/?type=blog.BlogPage")
        assert report.ready and table["page_size"] == 20, report.findings
        changes = [
            lambda: cms.publish(title="New"),
            lambda: cms.publish(ids[0], body="Edited"),
            lambda: cms.publish(ids[1], categories=[1]),
            lambda: cms.delete(ids[2]) or ids[2],
        ]
        await follows(table | {"page_size": 3}, changes)
