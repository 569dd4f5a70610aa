"""A failover can lose the last commits and keep the lease. No worker may go on from what only it remembers."""

from contextlib import asynccontextmanager, suppress
from itertools import count

import pytest
from sqlalchemy import delete, insert, select

from refetch.store.db import tables
from refetch.store.source import sources
from refetch.store.source.sources import LostCommitError
from tests.support.rig import LISTING, NEKTIR, NO_BASELINE, START

_TABLES = tables.sources, tables.outbox, tables.seen, tables.baselines, tables.baseline_chunks
_ROWS_IN_PAGES = {"page_size": 4, "baseline": {"keep_rows": True}}


async def standby(rig):
    """Copies what the sources have stored. Returns a function that fails over to that copy."""
    copy = {table: (await rig.database.read(select(table))).mappings().all() for table in _TABLES}

    async def fail_over():
        async with rig.database.write() as connection:
            for table, rows in copy.items():
                await connection.execute(delete(table))
                if rows:
                    await connection.execute(insert(table), [dict(row) for row in rows])

    return fail_over


async def poll_when_due(rig):
    """With no look by the watch."""
    rig.clock.advance(60)
    await rig.relay.owned_sources.workers["main"].poller.run_once()


@pytest.mark.parametrize("later", [[], ["b"]], ids=["quiet", "news"])
@pytest.mark.parametrize("source", [NEKTIR, LISTING], ids=["token", "timestamp"])
async def test_a_poll_that_began_from_a_lost_position_is_not_stored(rig, source, later):
    change = rig.publish if source is NEKTIR else rig.listing.put
    rig.listing.put("old")
    await rig.start(source | NO_BASELINE)
    await rig.subscribe()
    fail_over = await standby(rig)
    rig.clock.advance(1)
    change("a")
    await poll_when_due(rig)
    for _ in range(10):  # until it has left the overlap
        rig.listing.put("old")
        await poll_when_due(rig)
    await rig.relay.source_cache.run_once()

    await fail_over()
    for id in later:
        change(id)
    with suppress(LostCommitError):
        await poll_when_due(rig)
    assert set(await rig.news()) - {"old"} == {"a", *later}


async def test_pages_that_follow_a_lost_one_are_not_stored(rig, monkeypatch):
    await rig.start(NEKTIR | NO_BASELINE | {"page_size": 1})
    await rig.subscribe()
    poller, fail_over = rig.relay.owned_sources.workers["main"].poller, await standby(rig)
    stored = []

    async def former_keys(_, steps):
        if len(stored) == 1:
            await fail_over()
        stored.append(steps)
        return {}

    monkeypatch.setattr(poller, "_pages_ahead", 1)
    monkeypatch.setattr(poller._keys, "former", former_keys)
    rig.publish(*"abcdef")
    with suppress(LostCommitError):
        await rig.poll()
    assert len(stored) > 1
    assert await rig.news() == [*"abcdef"]


async def test_records_are_not_known_again_by_what_was_lost(lite):
    """A gap that was waiting gives the poller the present row, by another way than a plain read."""
    lite.listing.put("old")
    await lite.start(LISTING | NO_BASELINE)
    async with sources.edit(lite.database, "main") as (_, source):
        for _ in range(2):
            source.note_gap("manual", lite.clock())
    await lite.poll()
    fail_over = await standby(lite)
    lite.listing.put("a")
    await lite.poll()
    await lite.relay.source_cache.run_once()
    await fail_over()
    await poll_when_due(lite)
    assert (await lite.database.read(select(tables.outbox.c.id))).scalars().all() == ["a"]


@pytest.mark.parametrize("source", [NEKTIR, LISTING | _ROWS_IN_PAGES], ids=["export", "listing"])
@pytest.mark.slow
async def test_an_import_that_loses_any_one_commit_still_tells_every_difference(lite, monkeypatch, source):
    for number in range(5):
        lite.nektir.put_product(f"p{number}", name="first")
        lite.listing.put(f"p{number}")
    await lite.start(source)
    await lite.subscribe()
    await lite.import_baseline()
    importer, edit, left, fail_over = lite.relay.owned_sources.workers["main"].importer, sources.edit, 0, None

    @asynccontextmanager
    async def losing_one(*arguments):
        """Fails over just before a transaction, to how things stood before the last."""
        nonlocal left, fail_over
        left -= 1
        if left == 0:
            await fail_over()
        fail_over = await standby(lite)
        async with edit(*arguments) as held:
            yield held

    for lost in count(1):
        lite.clock.advance(600)
        id = "unmentioned"
        lite.nektir.put_product(id, name=f"edit {lost}", silent=True)
        lite.listing.put(id, updated_at=START - 86400 + lost)
        await lite.call("POST", "/v1/sources/main/baseline", expect=202)
        left = lost + 1
        with monkeypatch.context() as patch:
            patch.setattr(sources, "edit", losing_one)
            await importer.run_once()
        if (await lite.source())["baseline"]["last_error"]:
            lite.clock.advance(600)
            assert (await lite.import_baseline())["last_error"] is None
        assert await lite.news() == [id]
        files = (await lite.call("GET", "/v1/sources/main/baseline"))["files"]
        rows = {row for file in files for row in (await lite.api.get(file["url"])).text.splitlines()}
        assert len(rows) == 6
        if left > 0:
            break
    assert lost > 4
