"""The types and lists that a subscription tells its readers of."""

import pytest

from refetch.config.file import parse_config
from refetch.store.changes import resources
from refetch.store.source import source_definitions
from tests.support.reader import Reader
from tests.support.rig import NEKTIR, NO_BASELINE

FIXED = {"kind": "timestamp", "url": "http://erp.test/customers", "resource_type": "customer"} | NO_BASELINE


async def known(rig):
    return (await rig.subscription())["known"]


async def test_a_type_that_was_announced_is_known_after_its_history_and_its_config_have_gone(rig):
    main = FIXED | {"lists": {"customer": ["customers", "search"], "misspelt": ["never"]}}
    await rig.start(sources={"main": main, "other": FIXED, "unfollowed": FIXED}, poll=False)
    await rig.subscribe(sources=["main", "other"])
    other = {"types": ["customer"], "lists": ["customer"], "complete": True}
    assert await known(rig) == {"main": other | {"lists": ["customers", "search"]}, "other": other}
    for type in "note", "account":
        await rig.invalidate("1", "2", type=type)
    types, lists = ["account", "customer", "note"], ["account", "customers", "note", "search"]
    assert await known(rig) == {"main": {"types": types, "lists": lists, "complete": True}, "other": other}
    assert (await rig.call("GET", "/v1/subscriptions"))["data"][0]["known"] is None

    rig.clock.advance(400 * 86400)
    await rig.relay.prune()
    assert await resources.types(rig.database, "main", "", 10) == []
    await rig.start(sources={"main": FIXED}, poll=False)
    assert (await known(rig))["main"] == {"types": types, "lists": types, "complete": True}


@pytest.mark.parametrize("source", [NEKTIR | NO_BASELINE, FIXED | {"webhook": {"type": "model"}}])
async def test_names_are_incomplete_where_records_or_webhooks_give_the_type(lite, source):
    await lite.start(source | {"lists": {"store": ["map"]}}, poll=False)
    await lite.subscribe()
    names = (await known(lite))["main"]
    assert (names["complete"], "store" in names["types"], "map" in names["lists"]) == (False, True, True)


async def test_too_many_types_are_cut_short_and_called_incomplete(lite, monkeypatch):
    monkeypatch.setattr(resources, "MOST_TYPES", 2)
    await lite.start(FIXED, poll=False)
    await lite.subscribe()
    for type in "xyz":
        await lite.invalidate("1", type=type)
    names = (await known(lite))["main"]
    assert (names["types"], names["complete"]) == (["customer", "x", "y"], False)


async def test_a_reload_that_adds_a_name_makes_readers_connect_again(lite):
    await lite.start(FIXED, poll=False)
    await lite.call("POST", "/v1/subscriptions", {"id": "sub", "target": "stream"}, 201)
    reader = Reader(lite)
    try:
        await reader.next()
        config = parse_config({"sources": {"main": FIXED | {"lists": {"customer": ["search"]}}}})
        await source_definitions.define(lite.database, config.sources.values(), {})
        await lite.relay.source_cache.run_once()
        await reader.ended()
    finally:
        await reader.close()
    assert (await known(lite))["main"]["lists"] == ["search"]
