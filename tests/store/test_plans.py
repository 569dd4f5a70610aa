"""The plans of the statements that real work sends, both before the planner has statistics and after."""

import re

import pytest
from sqlalchemy import text

from refetch.store.changes import retention
from tests.support.catalog import names
from tests.support.rig import NEKTIR, NO_BASELINE
from tests.support.shelf import Shelf
from tests.support.statements import intercept

# A statement's pattern, and what its plan must hold on SQLite and on PostgreSQL.
HOT = {
    r"FROM outbox.*outbox.seq > .*ORDER BY outbox.first_seq \+": (
        "INDEX outbox_seq (source=? AND seq>?)",
        "outbox_seq",
    ),
    r"FROM outbox.*outbox.seq \+ 0 > ": ("PRIMARY KEY (source=? AND first_seq>? AND first_seq<?)", "outbox_pkey"),
    r"SELECT count.*FROM outbox": ("INDEX outbox_seq (source=? AND seq>?)", "outbox_seq"),
    r"^SELECT.*outbox.feed_seq": ("(source=? AND type=? AND id=?)", "(id = given.id)"),
    r"^SELECT.*seen.future": ("PRIMARY KEY (source=? AND identity=?)", "(identity = given.identity)"),
    r"UPDATE progress SET step": ("progress USING INDEX", "Index Cond: (subscription_id = "),
    r"INSERT INTO attempts": ("progress USING INDEX", "hashed SubPlan"),
    r"SELECT outbox.changed_at.*outbox.source = sources.name": ("INDEX outbox_seq (source=?)", "outbox_seq"),
    r"SELECT outbox.seq, outbox.changed_at": ("INDEX outbox_seq (source=?)", "outbox_seq"),
    r"UPDATE sources SET round_used=given": ("sqlite_autoindex_sources_1 (name=?)", "Index Cond: (name = "),
    r"FROM attempts.*attempts.at < ": ("INDEX attempts_at (at<?)", "attempts_at"),
    r"FROM outbox.*ORDER BY outbox.seq DESC": ("INDEX outbox_seq (source=? AND seq>?)", "outbox_seq"),
    r"outbox.seq = given.seq": ("INDEX outbox_seq (source=? AND seq=?)", "(seq = given.seq)"),
    r"^SELECT.*former_key.*given.seq": ("PRIMARY KEY (source=? AND first_seq=?)", "(seq = given.seq)"),
    r"interests.value = ": ("interests USING PRIMARY KEY (field=? AND value=? AND source=? AND type=?)", "outbox_seq"),
    r"GROUP BY progress.owner": ("INDEX progress_parked (parked_until=?)", "progress_parked"),
    r"parked_members": ("INDEX subscriptions_declared (declared=?)", "parked_counts_pkey"),
}
LISTED = {
    r"^SELECT listed_pages.content": ("(source=? AND number=?)", "(number = "),
    r"^SELECT listed_resources.entry.*listed_resources.page = \S+$": ("(source=? AND page=?)", "listed_resources_page"),
    r"^SELECT.*absent_at.*given.id": ("(source=? AND type=? AND id=?)", "(id = given.id)"),
    r"ORDER BY listed_resources.type": ("(source=? AND page=? AND (type,id)>(?,?))", "listed_resources_page"),
    r"^SELECT count.*listed_resources": ("(source=? AND page=?)", "listed_resources_page"),
    r"^UPDATE listed_resources": ("(source=? AND page>?)", "listed_resources_page"),
    r"^DELETE FROM listed_pages": ("(source=? AND number>?)", "(number >= "),
}


@pytest.mark.parametrize("analyzed", [False, True])
async def test_hot_queries_use_their_indexes(rig, analyzed, monkeypatch):
    await rig.start(NEKTIR | NO_BASELINE)
    sent = {}
    intercept(rig.database, monkeypatch, sent.__setitem__)
    await rig.subscribe(max_batch=1000)
    await rig.invalidate(*map(str, range(5000)))
    await rig.call("GET", "/v1/status")
    await rig.deliver()
    rig.publish("7")
    await rig.poll()
    await rig.subscription()
    await rig.call("GET", "/v1/sources/main/trace?type=product&id=7")
    await rig.deliver()
    rig.clock.advance(10)
    await rig.poll()
    await retention.prune(rig.database, rig.relay.config.retention, rig.clock() + 31 * 86400)
    await check_plans(rig, HOT, dict(sent), "outbox" if analyzed else None)


@pytest.mark.parametrize("analyzed", [False, True])
async def test_a_listings_queries_use_their_indexes(rig, analyzed, monkeypatch):
    shelf, sent = Shelf(rig).put(*names(2001)), {}
    await shelf.follow(page_size=100)
    intercept(rig.database, monkeypatch, sent.__setitem__)
    shelf.put("z").remove("r01999", "r02000")
    await shelf.poll()
    await check_plans(rig, LISTED, dict(sent), "listed_resources" if analyzed else None)


async def check_plans(rig, expectations, statements, analyzed_table):
    postgres = rig.database.postgres
    async with rig.database.write() as connection:
        if analyzed_table:
            await connection.execute(text(f"ANALYZE {analyzed_table}"))
        for pattern, expected in expectations.items():
            sql = next(sql for sql in statements if re.search(pattern, sql, re.DOTALL))
            explain = "EXPLAIN" if postgres else "EXPLAIN QUERY PLAN"
            rows = await connection.exec_driver_sql(f"{explain} {sql}", tuple(statements[sql]))
            plan = "\n".join(row[-1] for row in rows)
            assert expected[postgres] in plan, f"{sql}\n{plan}"
            assert not re.search(r"Seq Scan|SCAN (outbox|seen|progress|attempts|interests|subscriptions)", plan), (
                f"{sql}\n{plan}"
            )
            if expected[1] == "outbox_pkey":
                assert not re.search("Sort|TEMP B-TREE", plan), f"{sql}\n{plan}"
