"""With `also`, a change announces the resources that a record names, and those that it named before."""

import httpx
import pytest
from sqlalchemy import delete, func, select

from refetch.store.db import tables
from tests.ingest.test_quiet_polls import statements
from tests.ingest.webhooks.test_webhooks import WEBHOOK_SECRET, post_webhook
from tests.support.catalog import AUTOMATIC, Catalog

PARENT, TAGS = {"type": "parent", "id": "parent"}, {"type": "tag", "id": "tags"}
RELATED = {"resource_type": "child", "also": [PARENT, TAGS], "baseline": AUTOMATIC}
LONG_AGO = 10_000


async def family(rig, **settings):
    """Only a baseline reads the child "c", since it last changed long before the overlap."""
    catalog = Catalog(rig)
    catalog.put("c", age=LONG_AGO, parent="A", tags=["x", "y"] if settings.pop("tagged", False) else [])
    catalog.put("other", "newest", age=1000, step=1000)
    return await catalog.follow(**RELATED | settings)


async def relisted(catalog):
    await catalog.rig.call("POST", "/v1/sources/main/baseline", expect=202)
    return await catalog.run(5)


def edit_silently(catalog, id, **fields):
    catalog.present = lambda record: record | fields if record["id"] == id else record


async def stored_rows(rig):
    return (await rig.database.read(select(func.count()).select_from(tables.relations))).scalar()


async def test_a_move_announces_both_parents(rig):
    catalog = await family(rig)
    catalog.put("c", parent="B")
    assert await catalog.run(5) == ["c", "B", "A"], "A is known from the baseline"
    await catalog.skip(1)
    catalog.put("c", parent="C")
    assert sorted(await catalog.run(5)) == ["B", "C", "c"], "B is known from a change before the restart"
    catalog.put("c")
    assert sorted(await catalog.run(5)) == ["C", "c"]
    catalog.put("c")
    assert await catalog.run(5) == ["c"]
    assert await relisted(catalog) == []


async def test_without_baselines_a_parent_is_known_from_the_first_read(lite):
    catalog = Catalog(lite)
    catalog.put("c", age=10, parent="A")
    await catalog.follow(also=[PARENT])
    catalog.put("c", parent="B")
    assert await catalog.run(5) == ["c", "B", "A"]


async def test_a_child_that_is_removed_outright_announces_its_parent(rig):
    catalog = await family(rig)
    catalog.remove("c")
    assert await relisted(catalog) == ["-c", "A"]
    assert (await rig.source())["drift"] == 1
    assert await relisted(catalog) == []
    assert await stored_rows(rig) == 0


@pytest.mark.slow
async def test_a_child_that_comes_and_goes_between_baselines_announces_its_parent(lite):
    catalog = await family(lite)
    catalog.put("d", parent="B")
    assert await catalog.run(5) == ["d", "B"]
    catalog.remove("d")
    assert await relisted(catalog) == ["d", "B"]


async def test_a_bare_tombstone_announces_the_parent(lite):
    catalog = await family(lite)
    catalog.put("c", deleted=True)
    assert await catalog.run(5) == ["-c", "A"]
    assert await relisted(catalog) == []
    assert await stored_rows(lite) == 0


@pytest.mark.parametrize(("event", "child"), [("child.deleted", "-c"), ("child.updated", "c")])
async def test_a_webhook_announces_the_parent(lite, event, child):
    lite.env["HOOK"] = WEBHOOK_SECRET
    catalog = await family(lite, webhook_secret_env="HOOK")
    assert (await post_webhook(lite, {"type": event, "data": {"id": "c"}})).json() == {"accepted": 1}
    assert await catalog.run(1) == [child, "A"]


async def test_a_baseline_finds_a_link_that_changed_with_no_time_moving(lite):
    catalog = await family(lite, tagged=True)
    edit_silently(catalog, "c", tags=["y", "z"])
    assert await catalog.run(5) == []
    assert sorted(await relisted(catalog)) == ["A", "c", "x", "y", "z"]
    assert await relisted(catalog) == []
    edit_silently(catalog, "c", tags=[])
    assert sorted(await relisted(catalog)) == ["A", "c", "y", "z"]


@pytest.mark.slow
async def test_a_stale_baseline_does_not_make_the_relay_forget_the_present_parent(lite):
    catalog = await family(lite)
    catalog.put("c", parent="B")
    await catalog.run(5)
    stale = {"data": [record | {"parent": "A"} if id == "c" else record for _, id, record in catalog._index]}
    catalog.before = lambda request: (
        httpx.Response(200, json=stale | {"nextCursor": None}) if "1970" in str(request.url) else None
    )
    assert "c" in await relisted(catalog)
    catalog.put("c", parent="C")
    assert {"B", "C"} <= set(await catalog.run(5))


async def test_a_former_parent_keeps_its_deletion_mark_and_its_present_key(lite):
    catalog = Catalog(lite)
    catalog.put("A", age=20, slug="old")
    catalog.put("c", age=10, parent={"id": "A", "slug": "old"})
    also = [{"type": "page", "id": "parent.id", "key": "parent.slug"}]
    await catalog.follow(resource_type="page", also=also, fields={"key": "slug"})
    catalog.put("A", slug="new", deleted=True)
    assert await catalog.run(5) == ["-A"]
    catalog.put("c")
    assert sorted(await catalog.run(5)) == ["-A", "c"]
    assert {one["id"]: one.get("key") for one in lite.subscriber.calls[0].data["resources"]}["A"] == "new"


@pytest.mark.slow
async def test_a_baseline_from_a_release_that_stored_no_relations_causes_no_flood(lite):
    catalog = await family(lite, tagged=True)
    async with lite.database.write() as connection:  # nothing else that a baseline stores has to do with relations
        await connection.execute(delete(tables.relations))
    await catalog.skip(1)
    assert await relisted(catalog) == []
    catalog.put("c", parent="B")
    assert sorted(await catalog.run(5)) == ["A", "B", "c", "x", "y"]


async def test_a_source_that_starts_anew_forgets_its_relations(lite):
    catalog = await family(lite)
    await lite.start(catalog.source(), poll=False)
    assert await stored_rows(lite) == 0


@pytest.mark.parametrize("also", [[], [PARENT | {"remember": False}]])
@pytest.mark.slow
async def test_a_source_that_remembers_no_relations_never_reads_or_writes_any(lite, also):
    catalog = await family(lite, also=also)
    sent = statements(lite)
    catalog.put("c", parent="B")
    assert await catalog.run(5) == ["c", "B"][: len(also) + 1]
    catalog.remove("other")
    assert await relisted(catalog) == ["-other"]
    assert sent and not any("relations" in sql for sql in sent)


async def test_a_token_feed_knows_parents_from_its_index_and_from_its_changes(lite):
    docs, log = {"c": "A", "d": "D", "e": "E"}, []

    def answer(request):
        query = request.url.params
        if request.url.path.endswith("_all_docs"):
            rows = [{"id": id, "value": {"rev": parent}, "doc": {"parent": parent}} for id, parent in docs.items()]
            assert query["include_docs"] == "true"
            return httpx.Response(200, json={"rows": rows[-1:] if "startkey" in query else rows})
        since = len(log) if query.get("since", "now") == "now" else int(query["since"])
        return httpx.Response(200, json={"results": log[since:], "last_seq": len(log), "update_seq": len(log)})

    def move(id, parent):
        docs[id] = parent
        log.append({"id": id, "changes": [{"rev": parent}], "doc": {"parent": parent}})

    lite.mock.route().mock(side_effect=answer)
    also, params = [{"type": "parent", "id": "doc.parent"}], {"include_docs": "true"}
    await lite.start({"kind": "couchdb", "url": "https://couch.test/db", "also": also, "params": params})
    await lite.import_baseline()
    await lite.subscribe()
    move("c", "B")
    assert await lite.news() == ["c", "B", "A"]
    move("c", "C")
    assert sorted(await lite.news()) == ["B", "C", "c"]
    del docs["c"]
    log.append({"id": "c", "changes": [{"rev": "gone"}], "deleted": True})
    assert sorted(await lite.news()) == ["C", "c"]
    del docs["d"]
    await lite.import_baseline(force=True)
    assert await lite.news() == ["d", "D"]
