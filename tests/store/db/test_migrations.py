import asyncio
import json
import sqlite3
import stat
import zlib
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import text

from refetch.core.errors import SetupError
from refetch.core.times import rfc3339
from refetch.store.db import migrate, tables
from refetch.store.db.migrate import open_database
from refetch.store.subscription import subscriptions
from tests.store import dumps
from tests.support.rig import START, bearer
from tests.support.subscriber import SECRET

REVISIONS = [script.revision for script in ScriptDirectory(str(migrate.SCRIPTS)).walk_revisions()]


async def test_the_migrations_build_the_tables(rig):
    def differences(connection):
        context = MigrationContext.configure(connection, opts={"version_table": "refetch_version"})
        return compare_metadata(context, tables.metadata)

    await rig.start()
    async with rig.database.write() as connection:
        assert await connection.run_sync(differences) == []


@pytest.mark.parametrize("revision", REVISIONS)
async def test_a_database_of_each_revision_migrates_and_carries_on(rig, revision):
    """For a new revision, write its dumps with `python -m tests.store.dumps`."""
    await dumps.load(rig.env["REFETCH_DATABASE_URL"], revision)
    dumps.fill_upstreams(rig)
    rig.publish(*"abc")
    rig.clock.advance(100)
    rig.env["REFETCH_ENCRYPTION_KEY"] = "a-key-that-the-dump-never-had-0123456789"
    await rig.start(sources=dumps.SOURCES, poll=False)
    stored = (await subscriptions.get(rig.database, "sub")).progress.window[0].body.data
    await rig.call("PATCH", "/v1/subscriptions/sub", {"url": rig.subscriber.url})
    stuck = (await rig.call("GET", "/v1/subscriptions/sub/deliveries"))["data"][0]
    rig.nektir.put_product("new")

    assert await rig.news() == ["b", "c", "new"]
    assert (rig.subscriber.calls[0].key, rig.subscriber.calls[0].signed_with(SECRET)) == (stuck["key"], True)
    assert (rig.subscriber.calls[0].body, rig.subscriber.calls[0].headers["X-Key"]) == (stored, "value")
    assert b'"timestamp":"2027-01-15T08:00:10.250Z"' in stored
    assert (await rig.api.get("/v1/subscriptions/sub", headers=bearer(dumps.TOKEN))).status_code == 200
    files = (await rig.call("GET", "/v1/sources/main/baseline"))["files"]
    assert '"id":"old"' in (await rig.api.get(files[0]["url"])).text
    rig.listing.hard_delete("x")
    await rig.import_baseline("customers", force=True)
    rig.clock.advance(30)  # a listing that has lost most of its records is read again after a wait
    await rig.import_baseline("customers")
    assert await rig.news() == ["x"]
    await rig.act("replay", {"since": rfc3339(START + 1), "source": "main"})
    assert await rig.news() == ["a", "b", "c", "new"]


@pytest.mark.parametrize("target", ["webhook", "surrogate-keys"])
async def test_a_message_that_was_in_flight_in_revision_0004_opens_a_larger_window(rig, target):
    """The dump is of a failing webhook. Before it is migrated, it is made one that awaits an answer, or a purge."""
    url, is_purge = rig.env["REFETCH_DATABASE_URL"], target == "surrogate-keys"
    await dumps.load(url, "0004")
    [(message, body, spec)] = await dumps.run(url, "SELECT message, body, spec FROM progress, subscriptions")
    key, data = json.loads(message)[0], zlib.decompress(body)
    spec = json.loads(spec) | {"url": rig.subscriber.url, "target": target}
    if is_purge:
        data = data.replace(b'"resources":', b'"tags":["main:product:id:b"],"resources":')
    await dumps.run(url, "UPDATE subscriptions SET spec = $1", json.dumps(spec))
    await dumps.run(url, "UPDATE progress SET body = $1, failures = 0, retry_at = 0", zlib.compress(data, 1))
    dumps.fill_upstreams(rig)
    rig.publish(*"abc")
    await rig.start(sources=dumps.SOURCES, poll=False)
    if not is_purge:
        await rig.call("PATCH", "/v1/subscriptions/sub", {"max_in_flight": 8})

    async def note_the_window(*_):
        windows.append((await subscriptions.get(rig.database, "sub")).progress.window)

    windows, rig.subscriber.hook = [], note_the_window
    await rig.deliver()
    first, second = windows[0]
    assert (first.key, first.body.data, b'"id":"c"' in second.body.data) == (key, data, True)
    calls = {call.key: call.headers["Surrogate-Key"] if is_purge else call.body for call in rig.subscriber.calls}
    assert (calls.keys(), calls[key]) == ({key, second.key}, "main:product:id:b" if is_purge else data)
    assert (len(rig.subscriber.calls), (await rig.subscription())["pending"]) == (2, 0)


async def test_a_database_from_a_newer_release_is_refused_and_left_alone(rig):
    await rig.start()
    async with rig.database.write() as connection:
        await connection.execute(text("UPDATE refetch_version SET version_num = '9999'"))
    for _ in range(2):
        with pytest.raises(SetupError, match=r"newer release .* revision 9999"):
            await rig.start()


async def test_replicas_that_start_together_on_an_empty_database_all_come_up(postgres_url, rigs):
    replicas = [await rigs(postgres_url) for _ in range(4)]
    await asyncio.gather(*(replica.start(poll=False) for replica in replicas))
    assert (await replicas[0].call("GET", "/v1/status"))["replicas"] == 4


async def test_urls_work_as_hosts_hand_them_out(postgres_url):
    query = "?sslmode=prefer&channel_binding=prefer&connect_timeout=10"
    await (await open_database(postgres_url.replace("postgresql://", "postgres://") + query)).close()
    with pytest.raises(SetupError, match="SSL"):
        await open_database(postgres_url + "?sslmode=require")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("mysql://me:s3cret@127.0.0.1/db", "must be sqlite:///FILE or postgresql://"),
        ("sqlite://", "must be sqlite:///FILE"),
        ("sqlite:///{folder}/missing/refetch.db", "No such file or directory"),
        ("sqlite:///{folder}/notes.txt", "not a database"),
        ("postgresql://me:s3cret@127.0.0.1:1/db", "can't use the database"),
        ("postgresql://me:s3cret/x@127.0.0.1:1/db", "Percent-encode"),
    ],
)
async def test_a_bad_url_names_the_cause_and_not_the_password(tmp_path, url, cause):
    (tmp_path / "notes.txt").write_text("not a database\n" * 100)
    with pytest.raises(SetupError, match=cause) as refusal:
        await open_database(url.format(folder=tmp_path))
    assert "s3cret" not in str(refusal.value)


async def test_a_sqlite_file_is_private_durable_and_served_by_one_process(lite, tmp_path):
    with closing(sqlite3.connect(tmp_path / "refetch.db")) as made_by_hand:
        made_by_hand.execute("VACUUM")
    await lite.start()
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o600}
    async with lite.database.write() as connection:
        assert (await connection.execute(text("PRAGMA synchronous"))).scalar() == 2
    (tmp_path / "link.db").symlink_to(tmp_path / "refetch.db")
    with pytest.raises(SetupError, match="in use by another refetch process"):
        await open_database(f"sqlite:///{tmp_path}/link.db")
