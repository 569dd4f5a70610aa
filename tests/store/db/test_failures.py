import asyncio
import stat
import subprocess
from contextlib import AsyncExitStack

import pytest
from sqlalchemy import text

from refetch.core.errors import SetupError
from refetch.store.db.backup import back_up
from refetch.store.db.database import UNAVAILABLE
from refetch.store.db.migrate import open_database
from refetch.store.source import sources
from tests.support import servers
from tests.support.process import eventually
from tests.support.rig import NEKTIR, NO_BASELINE
from tests.support.statements import intercept


def fail_once(rig, monkeypatch, part):
    left = [part]

    def spoil(statement, _):
        if left and left[0] in statement:
            left.clear()
            return "SELECT no_such_column", ()
        return None

    intercept(rig.database, monkeypatch, spoil)


def has_been_told(rig, *ids):
    async def check():
        return {id for call in rig.subscriber.calls for id in call.ids} == set(ids)

    return eventually(check)


@pytest.mark.parametrize("statement", ["INSERT INTO outbox", "UPDATE sources"])
async def test_a_write_that_fails_mid_page_rolls_back_rows_and_position_together(rig, monkeypatch, statement):
    await rig.start()
    await rig.subscribe()
    rig.publish("a", "b")
    fail_once(rig, monkeypatch, statement)
    with pytest.raises(UNAVAILABLE):
        await rig.poll()
    assert (await rig.source())["head"] == 1
    assert await rig.news() == ["a", "b"]


async def test_a_message_that_could_not_be_stored_is_not_sent(rig, monkeypatch):
    await rig.start()
    await rig.subscribe()
    rig.publish("a")
    fail_once(rig, monkeypatch, "UPDATE progress SET step")
    with pytest.raises(UNAVAILABLE):
        await rig.news()
    assert rig.subscriber.calls == []
    assert await rig.news() == ["a"]


async def test_a_full_sqlite_database_refuses_with_503_and_recovers(lite):
    async def cap(pages):
        async with lite.database.write() as connection:
            await connection.execute(text(f"PRAGMA max_page_count = {pages}"))

    await lite.start()
    await lite.subscribe()
    await cap(1)
    body = {"resources": [{"type": "t", "id": str(number)} for number in range(2000)]}
    await lite.call("POST", "/v1/sources/main/invalidations", body, expect=503)
    await cap(10**6)
    await lite.invalidate("a")
    assert await lite.news() == ["a"]


@pytest.mark.slow
async def test_work_resumes_by_itself_after_postgresql_restarts(rigs):
    with servers.Postgres() as postgres:
        rig = await rigs(postgres.url)
        await rig.start()
        await rig.subscribe()
        rig.relay.start()
        await asyncio.to_thread(postgres.stop)
        assert [(await rig.api.get(path)).status_code for path in ("/readyz", "/v1/status", "/healthz")] == [
            503,
            503,
            200,
        ]
        rig.publish("a")
        rig.clock.advance(10)
        await asyncio.to_thread(postgres.start)
        await has_been_told(rig, "a")
        await rig.stop()


async def test_the_reserved_connection_is_free_while_every_other_is_taken(rigs, postgres_url):
    rig = await (await rigs(postgres_url)).start()
    async with AsyncExitStack() as stack:
        for _ in range(rig.database._writer.pool.size()):
            await stack.enter_async_context(rig.database.write())
        async with rig.database.write(reserved=True) as connection:
            assert (await connection.execute(text("SHOW application_name"))).scalar() == rig.database.replica


@pytest.mark.slow
async def test_api_writes_ingest_and_acknowledgements_at_once(rig):
    await rig.start(NEKTIR | NO_BASELINE | {"page_size": 5})
    await rig.subscribe(max_batch=2)
    rig.relay.start()

    async def churn(number):
        for turn in range(5):
            await rig.subscribe(f"s{number}", target="pull")
            rig.publish(f"p{number}-{turn}")
            await rig.invalidate(f"i{number}-{turn}")
            await rig.call("POST", "/v1/sources/main/poll")
            await rig.call("PATCH", "/v1/subscriptions/sub", {"description": str(turn)})
            await rig.call("DELETE", f"/v1/subscriptions/s{number}")

    await asyncio.gather(*map(churn, range(8)))
    await has_been_told(rig, *(f"{kind}{number}-{turn}" for kind in "pi" for number in range(8) for turn in range(5)))


async def test_a_dead_worker_fails_the_health_check_and_a_stopping_relay_is_not_ready(lite):
    await lite.start()
    lite.relay.start()
    await lite.relay.balance()
    assert (await lite.api.get("/healthz")).status_code == 200
    (worker,) = lite.relay.owned_sources.workers["main"].tasks
    worker.cancel()
    await asyncio.wait([worker])
    assert (await lite.api.get("/healthz")).status_code == 503
    await lite.relay.stop()
    assert (await lite.api.get("/readyz")).status_code == 503


async def carry_on_from(rig, restored_url):
    """The invalidation after the copy was taken is lost, so the subscriber must be told to resync."""
    await rig.invalidate("lost")
    rig.env["REFETCH_DATABASE_URL"] = restored_url
    rig.nektir.fail_next()  # the resync doesn't depend on the upstream
    await rig.start(poll=False)
    assert await rig.news() == ["restored"]
    rig.publish("b")
    await rig.start(poll=False)
    assert await rig.news() == ["b"]


@pytest.mark.parametrize("folder", ["backups", "what?", "my%20copies"])
async def test_a_backup_taken_while_serving_restores_with_a_gap(lite, tmp_path, folder):
    await lite.start()
    await lite.subscribe()
    url, copy = lite.env["REFETCH_DATABASE_URL"], tmp_path / folder / "copy.db"
    copy.parent.mkdir()
    await back_up(url, copy)
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    assert await lite.news() == []
    with pytest.raises(SetupError, match="exists"):
        await back_up(url, copy)
    await carry_on_from(lite, f"sqlite:///{copy.rename(tmp_path / 'restored.db')}")


async def test_a_postgresql_dump_restores_with_a_gap(rigs):
    with servers.Postgres() as postgres:
        rig, copy = await rigs(postgres.create_database()), postgres.create_database()
        await rig.start()
        await rig.subscribe()
        programs = servers.find_postgres()
        dump = subprocess.check_output([programs / "pg_dump", "-Fc", rig.env["REFETCH_DATABASE_URL"]])
        subprocess.run([programs / "pg_restore", "--no-owner", "-d", copy], input=dump, check=True)
        database = await open_database(copy)
        await sources.mark_restored(database)
        await database.close()
        await carry_on_from(rig, copy)
        await rig.stop()
