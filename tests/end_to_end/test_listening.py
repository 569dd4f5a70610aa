"""Watches and long polls, against a real etcd and a real pouchdb-server."""

import asyncio
import base64
import itertools

import pytest

from refetch.config.file import parse_config
from refetch.config.settings import settings_from
from refetch.probe.run import probe_source
from tests.support import servers
from tests.support.process import RelayProcess, eventually
from tests.support.subscriber import SECRET, Subscriber


def encoded(text):
    return base64.b64encode(text.encode()).decode()


class Etcd:
    def __init__(self, client, url):
        self.client, self.url = client, url

    async def call(self, path, **body):
        """Returns the revision after it."""
        response = await self.client.post(f"{self.url}/v3/kv/{path}", json=body)
        return int(response.raise_for_status().json()["header"]["revision"])

    async def put(self, key, value=""):
        return await self.call("put", key=encoded(key), value=encoded(value))

    async def delete(self, key):
        return await self.call("deleterange", key=encoded(key))

    async def compact(self, revision):
        await self.call("compaction", revision=revision, physical=True)


@pytest.fixture
def etcd(client):
    with servers.etcd() as url:
        yield Etcd(client, url)


async def follow(rig, url, **settings):
    rig.transport = None
    await rig.start({"kind": "etcd", "url": url, **settings})
    await rig.subscribe(max_batch=1000)


async def test_compaction_costs_a_resync_only_where_something_may_be_lost(lite, etcd):
    rig = lite
    await etcd.put("/app/old")
    await follow(rig, etcd.url, prefix="/app/")
    for key in "/app/a", "/apple", "/app/é b":
        await etcd.put(key)
    assert await rig.news() == ["/app/a", "/app/é b"]
    assert await rig.news() == []

    for _ in range(2):  # the prefix is quiet, while the cluster moves on and compacts
        await etcd.put("/other")
        revision = await etcd.put("/other")
        assert await rig.news() == []
        await etcd.compact(revision)
    assert await rig.news() == []

    # etcd 3.4 would say nothing of this delete to a watch from the next revision.
    await etcd.compact(await etcd.delete("/app/a"))
    assert await rig.news() == ["checkpoint_expired"]
    await etcd.delete("/app/é b")
    assert await rig.news() == ["/app/é b"]
    assert rig.subscriber.calls[0].data["resources"][0]["deleted"]


async def test_a_backlog_larger_than_a_message_may_be_is_read_in_fragments(lite, etcd):
    await follow(lite, etcd.url)
    for n in range(8):
        await etcd.put(f"k{n}", "x" * 1_000_000)
    assert await lite.news() == [f"k{n}" for n in range(8)]


async def test_a_cluster_that_is_never_quiet_still_becomes_fresh(lite, etcd):
    async def write():
        for n in itertools.count():
            await etcd.put(f"k{n}")
            await asyncio.sleep(0.02)

    await follow(lite, etcd.url, stream={"quiet_seconds": 0.3})
    before, writer = (await lite.source())["fresh_as_of"], asyncio.create_task(write())
    await etcd.put("first")
    assert "first" in await lite.news(after=5)
    assert not writer.done()
    writer.cancel()
    assert (await lite.source())["fresh_as_of"] > before


async def test_a_cluster_that_was_made_again_causes_a_resync(lite, client):
    port = servers.free_port()
    with servers.etcd(port) as url:
        for key in "abc":
            await Etcd(client, url).put(key)
        await follow(lite, url)
    with servers.etcd(port):
        assert await lite.news() == ["checkpoint_invalid"]


async def test_probe_finds_nothing_wrong_with_a_real_etcd(etcd):
    await etcd.put("a")
    config = parse_config({"sources": {"main": {"kind": "etcd", "url": etcd.url}}}).sources["main"]
    report = await probe_source(config, settings_from({}))
    assert (report.findings, [change.id for change in report.changes]) == ([], ["a"])


async def test_changes_arrive_between_polls_and_through_a_kill(etcd, client, tmp_path):
    heard = {}

    async def note(call, _):
        assert call.type == "resources.invalidated"
        heard.update({(call.data["source"], one["id"]): one["deleted"] for one in call.data["resources"]})
        return 200

    async def write(*ids):
        for id in ids:
            await etcd.put(id)
            revisions[id] = (await client.put(f"{db}/{id}", json={})).raise_for_status().json()["rev"]
            expected.update({("etcd", id): False, ("couchdb", id): False})

    async def has_heard_all():
        return heard == expected

    with servers.pouchdb() as pouchdb:
        db, expected, revisions = f"{pouchdb}/db", {}, {}
        (await client.put(db)).raise_for_status()
        (tmp_path / "refetch.toml").write_text(
            f'sources.etcd = {{ kind = "etcd", url = "{etcd.url}", poll_seconds = 600 }}\n'
            f'sources.couchdb = {{ kind = "couchdb", url = "{db}", poll_seconds = 600, page_size = 4, '
            "baseline.every_seconds = 0 }\n"
        )
        async with RelayProcess(tmp_path, f"sqlite:///{tmp_path}/refetch.db") as relay, Subscriber() as subscriber:
            subscriber.hook = note
            await eventually(relay.sources_are_ok)
            await relay.call("POST", "/v1/subscriptions", {"url": subscriber.url, "secret": SECRET})
            await write(*(f"a{n}" for n in range(20)))
            await eventually(has_heard_all)

            await write("b")
            relay.kill()
            await write(*(f"c{n}" for n in range(20)))
            await relay.start()
            await eventually(has_heard_all)

            await etcd.delete("b")
            (await client.delete(f"{db}/b", params={"rev": revisions["b"]})).raise_for_status()
            expected.update({("etcd", "b"): True, ("couchdb", "b"): True})
            await eventually(has_heard_all)
            assert await relay.terminate() == 0
            assert '"level":"error"' not in (log := relay.log.read_text())
            assert "Traceback" not in log
