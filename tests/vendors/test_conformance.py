"""Every preset and recipe is put through the same story, against the mock in this folder."""

import asyncio
import itertools
import json
import shutil

import pytest

from refetch.config.file import parse_config
from refetch.config.presets import preset_kinds
from refetch.store.db.migrate import open_database
from refetch.store.source import sources
from tests.support.docs import ROOT, code_blocks
from tests.support.rig import Clock
from tests.support.vendor import SECRET, Vendor, mocks

MOCKS = mocks()
PAGE = 4
DAY = 86400
SIMULATED = ("nektir-changes", "nektir-updates")  # by refetch.demo.nektir, which most other tests follow
LISTS = ("list", "sitemap", "atom")  # their mocks are in tests/feeds/list
DOCUMENTS = ("strapi-single",)  # it has one resource, and its story is in test_content_systems.py


class Story:
    def __init__(self, rig, vendor):
        self.rig, self.vendor = rig, vendor
        self._numbers, self._waiting = itertools.count(1), False
        sends_webhooks = type(vendor).webhook is not Vendor.webhook
        self.table = vendor.table | ({"webhook_secret_env": "WEBHOOK_SECRET"} if sends_webhooks else {})
        self.config = parse_config({"sources": {"main": self.table}}).sources["main"]

    def create(self, count, ties=2):
        numbers = list(itertools.islice(self._numbers, count))
        for n in numbers:
            self.rig.clock.advance(0 if numbers.index(n) % ties else 1.5)
            self.vendor.write(n)
        self.rig.clock.advance(self.vendor.lag)
        return numbers

    def at_request(self, number, act):
        """Awaits `act(request)` at that request from now, and answers with what it returns."""
        count, self._waiting = itertools.count(1), True

        async def hook(request):
            if next(count) != number:
                return None
            self.vendor.hook, self._waiting = None, False
            return await act(request)

        self.vendor.hook = hook

    async def poll(self):
        delay = await self.rig.poll()
        assert not self.vendor.faults
        assert (await sources.get(self.rig.database, "main")).reading.error is None
        await self.rig.deliver()
        return delay

    def told(self):
        """Whether each resource was last called deleted, and whether there was a resync."""
        calls = self.rig.subscriber.take()
        heard = {one["id"]: one.get("deleted", False) for call in calls for one in call.data.get("resources", ())}
        return heard, any(call.type == "source.resync" for call in calls)

    async def hears(self, numbers=(), deleted=(), resync=False):
        """Polls at the source's own pace until the subscriber has been told this, and nothing else."""
        expected = {self.vendor.id(n): n in deleted for n in [*numbers, *deleted]}
        heard, resynced = {}, False
        for _ in range(15):
            self.rig.clock.advance(max(await self.poll(), self.vendor.lag, 1))
            news, resynced = self.told()
            heard |= news
            if resynced or (heard == expected and not resync):
                break
        assert resynced == resync
        assert resync or heard == expected
        assert not self._waiting, "the read was too short to be disturbed"
        if settle := getattr(self.config, "settle_seconds", 0):
            self.rig.clock.advance(settle + 3)
            settled_at = self.rig.clock()
            while (await sources.get(self.rig.database, "main")).fresh.as_of < settled_at - 1:
                self.rig.clock.advance(await self.poll())
            assert self.told()[0].items() <= expected.items()


async def starts_without_announcing_the_past(story):
    story.create(3)
    story.rig.clock.advance(3600)
    story.rig.env |= story.vendor.env | {"WEBHOOK_SECRET": SECRET}
    story.rig.mock.route().mock(side_effect=story.vendor.handle)
    story.vendor.cap = PAGE
    await story.rig.start(story.table | {"page_size": PAGE}, poll=False)
    for _ in range(10):
        story.rig.clock.advance(await story.rig.poll())
        assert not story.vendor.faults
        if (source := await sources.get(story.rig.database, "main")).has_position:
            break
    assert source.has_position, source.reading.error
    if story.config.has_baselines:
        await baseline(story)
    await story.rig.subscribe()
    await story.hears()


async def baseline(story):
    """A listing waits for its share of the budget, so the clock must move meanwhile."""
    rig = story.rig
    before = (await sources.get(rig.database, "main")).baseline
    await rig.call("POST", "/v1/sources/main/baseline", expect=202)
    for _ in range(20):
        rig.clock.advance(60)
        await rig.relay.owned_sources.workers["main"].importer.run_once()
        if (now := (await sources.get(rig.database, "main")).baseline).generation != before.generation:
            return
    pytest.fail(f"no baseline was taken: {now.error}")


async def announces_a_create_an_update_and_a_delete(story):
    [n] = story.create(1)
    await story.hears([n])
    story.vendor.write(n)
    await story.hears([n])
    story.vendor.write(1, deleted=True)
    if story.vendor.deletes == "baseline":
        story.rig.clock.advance(story.vendor.lag)
        await baseline(story)
        await story.poll()
        story.rig.clock.advance(story.config.overlap_seconds)
        await baseline(story)
        if not (story.config.stable_cursors or story.config.oldest_first):  # pages that can shift need a third listing
            await baseline(story)
    elif story.vendor.deletes == "list":
        await story.poll()
        story.rig.clock.advance(story.config.overlap_seconds)
    await story.hears(deleted=[1])


async def announces_a_second_edit_within_one_second(story):
    story.rig.clock.advance(120.1 - story.rig.clock() % 60)
    story.vendor.write(2)
    await story.poll()
    story.told()
    story.rig.clock.advance(0.5)
    story.vendor.write(2)
    await story.hears([2])


async def takes_the_vendors_webhook(story):
    vendor, rig = story.vendor, story.rig
    if "webhook_secret_env" not in story.table:
        return
    vendor.write(3, deleted=vendor.webhook_says == "deleted")
    body, headers = vendor.webhook(vendor.log[-1])
    headers |= {"Content-Type": "application/json"}
    response = await rig.api.post("/v1/sources/main/webhook", content=json.dumps(body), headers=headers)
    assert response.status_code == vendor.webhook_status, response.text
    if vendor.webhook_says == "poll":
        await rig.relay.owned_sources.workers["main"].poller.run_once()
    await rig.deliver()
    assert story.told() == ({vendor.id(3): vendor.webhook_says == "deleted"}, False)
    rig.clock.advance(2)
    vendor.write(3)
    await story.hears([3])


async def reads_several_pages_while_a_record_is_edited(story):
    numbers = story.create(3 * PAGE + 1)

    async def edit(_):
        story.vendor.write(numbers[0])
        story.vendor.write(2)

    story.at_request(2, edit)
    await story.hears([2, *numbers])


async def waits_out_a_throttle(story):
    async def throttle(request):
        return story.vendor.throttle(request)

    numbers = story.create(PAGE + 1)
    story.at_request(2, throttle)
    await story.hears(numbers)


async def recovers_from_an_expired_cursor(story):
    async def expire(_):
        if story.vendor.cursors > given and story.vendor.era == 0:
            story.vendor.era += 1

    # With more ties than a page holds, even a feed that is asked by time needs a cursor.
    numbers, given = story.create(PAGE + 1, ties=PAGE + 1), story.vendor.cursors
    story.vendor.hook = expire
    await story.hears(numbers)
    story.vendor.hook = None


async def resumes_after_dying_in_the_middle_of_a_read(story):
    reached = asyncio.Event()

    async def hang(_):
        reached.set()
        await asyncio.Future()

    async def poll_for_ever():
        while True:
            story.rig.clock.advance(await story.rig.poll())

    numbers = story.create(3 * PAGE + 1)
    story.at_request(3, hang)
    async with asyncio.TaskGroup() as tasks:
        polling = tasks.create_task(poll_for_ever())
        await reached.wait()
        polling.cancel()
    await story.rig.start(poll=False)
    await story.hears(numbers)


async def resyncs_after_a_long_outage_only_if_history_is_gone(story):
    numbers = story.create(1)
    story.rig.clock.advance(400 * DAY)
    story.vendor.era += 1
    if story.vendor.forgets:
        story.vendor.forgotten = len(story.vendor.log)
    await story.hears(numbers, resync=story.vendor.forgets)
    await story.hears(story.create(1))


@pytest.fixture(scope="module")
def migrated(tmp_path_factory):
    async def migrate():
        await (await open_database(f"sqlite:///{path}")).close()

    path = tmp_path_factory.mktemp("vendors") / "refetch.db"
    asyncio.run(migrate())
    return path


LONG_STORIES = {"directus", "directus_recipe", "sanity", "storyblok", "strapi", "strapi_recipe", "wagtail"}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in LONG_STORIES)) for name in MOCKS]
)
async def test_no_change_is_lost(name, rigs, migrated, tmp_path):
    rig = await rigs(f"sqlite:///{shutil.copy(migrated, tmp_path)}")
    story = Story(rig, MOCKS[name](rig.clock, "https://vendor.test"))
    await starts_without_announcing_the_past(story)
    await announces_a_create_an_update_and_a_delete(story)
    await announces_a_second_edit_within_one_second(story)
    await takes_the_vendors_webhook(story)
    await reads_several_pages_while_a_record_is_edited(story)
    await waits_out_a_throttle(story)
    await recovers_from_an_expired_cursor(story)
    await resumes_after_dying_in_the_middle_of_a_read(story)
    await resyncs_after_a_long_outage_only_if_history_is_gone(story)


@pytest.mark.parametrize("name", MOCKS)
async def test_the_vendor_takes_the_page_size_that_is_shipped(name):
    vendor = MOCKS[name](Clock(), "https://vendor.test")
    vendor.write(1)
    async with vendor.feed() as feed:
        assert [step async for step in feed.changes({})]


def watches_total(mock):
    return parse_config({"sources": {"main": mock(None, "https://vendor.test").table}}).sources["main"].watches_total


@pytest.mark.parametrize("name", [name for name, mock in MOCKS.items() if watches_total(mock)])
async def test_a_preset_that_watches_the_total_finds_it(name):
    vendor = MOCKS[name](Clock(), "https://vendor.test")
    for n in 1, 2, 3:
        vendor.write(n)
    vendor.clock.advance(3600)
    async with vendor.feed() as feed:
        assert await feed.total() == 3


def test_every_preset_has_a_mock():
    mocked = {mock(None, "https://vendor.test").table["kind"] for mock in MOCKS.values()}
    assert set(preset_kinds()) - mocked <= {"timestamp", "token", *SIMULATED, *LISTS, *DOCUMENTS}


def test_every_recipe_has_a_mock():
    assert set(code_blocks(ROOT / "docs/guides/recipes.md", "toml")) <= {mock.source for mock in MOCKS.values()}
