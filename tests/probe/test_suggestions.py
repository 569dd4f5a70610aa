import tomllib
from datetime import UTC, datetime
from itertools import count

import httpx
import pytest
from starlette.responses import Response

from refetch.config.file import parse_config
from refetch.config.settings import Settings
from refetch.demo.nektir import Nektir
from refetch.probe.run import probe_source
from refetch.probe.toml import toml_lines
from tests.probe.apis import UNFAMILIAR, Plain, iso, seconds_of, unfamiliar
from tests.support.listing import Listing
from tests.support.rig import START, Clock

SHUFFLED = [4, 9, 1, 7, 0, 3, 8, 2, 6, 5]


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def probe(clock):
    async def sleep(seconds, why):
        clock.advance(seconds)

    async def run(app, config=None, **table):
        table = {"kind": "timestamp", "url": "http://api.test/", **table}
        config = config or parse_config({"sources": {"feed": table}}).sources["feed"]
        return await probe_source(config, Settings(), sleep=sleep, clock=clock, transport=httpx.ASGITransport(app))

    return run


@pytest.fixture
def suggested(probe):
    """The corrections, once a second probe has shown that they hold."""

    async def run(app, **table):
        first = await probe(app, **table)
        second = await probe(app, first.config)
        assert second.findings == [] and "The relay's first poll works." in second.passed
        return first.corrections

    return run


def said(report):
    return " ".join(message for _, message in report.findings)


def refusing(rule):
    return lambda query: Response(status_code=400) if rule(query) else None


def since_of(query):
    return seconds_of(query.get("updatedSince", iso(START)))


def in_pattern(pattern):
    return {
        "write": lambda time: datetime.fromtimestamp(time, UTC).strftime(pattern),
        "read": lambda text: datetime.strptime(text, pattern).replace(tzinfo=UTC).timestamp(),
    }


@pytest.mark.parametrize(
    ("style", "paging"),
    [
        ("link", {"paging": "link"}),
        ("cursor", {"fields.next_cursor": "meta.next_token", "cursor_param": "after"}),
        ("offset", {"paging": "offset"}),
        ("page from 1", {"paging": "page"}),
        ("page from 0", {"paging": "page", "first_page": 0}),
    ],
)
async def test_each_way_of_paging_is_found(suggested, style, paging):
    assert await suggested(unfamiliar(style), order="oldest_first") == UNFAMILIAR | paging


async def test_a_page_size_that_the_right_parameter_refuses_is_lowered(suggested):
    api = Plain(hook=refusing(lambda query: int(query.get("limit", 50)) > 60))
    assert await suggested(api.app, limit_param="count") == {"limit_param": "limit", "page_size": 50}


async def test_numbered_pages_need_the_order_confirmed(probe):
    assert 'paging = "offset" skips changes in any other order' in said(await probe(unfamiliar("offset")))


@pytest.mark.parametrize(
    "api",
    [
        Plain(SHUFFLED),
        Plain([f"x{n}" for n in SHUFFLED], extra=lambda place: {"createdAt": iso(SHUFFLED[place])}),
    ],
)
async def test_the_order_is_suggested_where_edits_have_moved_records(suggested, api):
    assert await suggested(api.app) == {"order": "oldest_first"}


@pytest.mark.parametrize(
    "api",
    [
        Plain(range(5, 15)),
        Plain(SHUFFLED[:4]),
        Plain([f"x{n}" for n in SHUFFLED]),
        Plain(SHUFFLED, extra=lambda place: {"createdAt": iso(place)}),
    ],
    ids=["ids rise", "too few", "opaque ids", "order of creation"],
)
async def test_an_order_that_only_looks_right_is_left_to_be_confirmed(probe, api):
    report = await probe(api.app)
    assert report.ready and report.corrections == {}
    assert any("Edit an old record" in note for note in report.notes)


async def test_a_declared_order_that_is_false_is_an_error(probe):
    api = Plain()
    api.rows.reverse()
    assert (await probe(api.app)).ready
    report = await probe(api.app, order="oldest_first")
    assert not report.ok and "newest first" in said(report)


async def test_fields_that_differ_on_every_read_are_ignored(suggested, clock):
    reads = count()
    api = Plain(extra=lambda _: {"name": "a", "old": next(reads), "meta": {"at": int(clock())}, "sig": next(reads)})
    assert await suggested(api.app, ignore=["old"]) == {"ignore": ["old", "meta.at", "sig"]}


@pytest.mark.parametrize("edit", ["once", "one record"])
async def test_a_silent_edit_is_not_taken_for_such_a_field(suggested, clock, edit):
    def extra(place):
        return {"stock": 1 + (clock() > START) if edit == "once" else 1 if place else clock()}

    assert await suggested(Plain(extra=extra).app) == {}


async def test_times_without_a_zone_ask_for_one(probe):
    api = Plain(write=lambda time: iso(time)[:19])
    report = await probe(api.app)
    assert report.ok and "time_zone = " in said(report) and report.corrections == {}
    assert (await probe(api.app, time_zone="UTC")).ready


async def test_a_filter_in_another_zone_fails_in_the_relays_own_poll(probe):
    report = await probe(Plain(read=lambda text: seconds_of(text) + 1800).app)
    assert not report.ok and "first poll failed" in said(report) and "`time_zone`" in said(report)


@pytest.mark.parametrize("pattern", ["%d.%m.%Y %H:%M:%S", "%Y%m%d%H%M%S", "%Y-%m-%d %H:%M:%S"])
async def test_a_time_pattern_is_found(suggested, pattern):
    assert await suggested(Plain(**in_pattern(pattern)).app, time_zone="UTC") == {"time_format": pattern}


async def test_a_filter_that_compares_times_as_text_gets_their_pattern(suggested):
    style = in_pattern("%Y-%m-%d %H:%M:%S")

    def read(text):  # "T" sorts after a space, and so after every time of that day
        return seconds_of(text[:10]) + 86400 if "T" in text else style["read"](text)

    api = Plain(write=style["write"], read=read)
    assert await suggested(api.app, time_zone="UTC") == {"time_format": "%Y-%m-%d %H:%M:%S"}


async def test_day_and_month_are_not_guessed(probe):
    report = await probe(Plain(write=lambda _: "03/04/2026 10:00", read=lambda _: 0).app)
    assert '"%d/%m/%Y %H:%M" or "%m/%d/%Y %H:%M"' in said(report) and report.corrections == {}


async def test_a_resource_that_comes_twice_suggests_an_event_id(suggested, probe):
    api = Plain([1, 2, 1, 3], extra=lambda place: {"user_id": 7, "event_id": f"e{place}"})
    assert await suggested(api.app) == {"fields.event_id": "event_id"}
    assert (await suggested(api.app, baseline={"every_seconds": 600}))["baseline.every_seconds"] == 0
    assert "`history_seconds`" in said(await probe(Plain([1, 2, 1, 3]).app))


@pytest.mark.parametrize("page_size", [200, 2], ids=["on the first page", "on a later one"])
async def test_the_parameter_that_shows_tombstones_is_found(suggested, clock, page_size):
    listing = Listing(clock)
    for n in range(4):
        listing.put(f"c{n}", START - 10 * 86400 + n)
    listing.soft_delete("c9", START - 60)
    found = await suggested(listing.app, url="http://api.test/customers", page_size=page_size)
    assert found == {"params.includeDeleted": True}


async def test_another_spelling_is_found_where_unknown_ones_are_refused(suggested):
    def hook(query):
        api.rows = rows if "with_deleted" in query else rows[:-1]
        return refusing(lambda query: query.keys() - {"updatedSince", "limit", "cursor", "with_deleted"})(query)

    api = Plain(hook=hook, extra=lambda n: {"updatedAt": None, "removed_at": iso(rows[9][0])} if n == 9 else {})
    rows = api.rows
    assert await suggested(api.app) == {
        "params.with_deleted": True,
        "fields.deleted": "removed_at",
        "fields.updated_at": "updatedAt || deletedAt || removed_at",
    }


@pytest.mark.parametrize(
    "rule",
    [
        lambda query: since_of(query) < 86400,
        lambda query: since_of(query) > START + 5,
        lambda query: int(query.get("limit", 50)) < 10,
    ],
    ids=["the epoch", "a future time", "a tiny limit"],
)
async def test_a_refused_request_of_the_probes_own_is_no_error(probe, rule):
    report = await probe(Plain(range(14), hook=refusing(rule)).app, page_size=10)
    assert report.ready and "The upstream filters by `updatedSince`." in report.passed


async def test_a_short_history_is_read_but_has_no_baseline(probe):
    api = Plain(hook=refusing(lambda query: since_of(query) < START - 7 * 86400))
    report = await probe(api.app)
    assert report.ok and report.records == 10 and "there can be no baseline" in said(report)
    assert (await probe(api.app, baseline={"every_seconds": 0})).ready


async def test_a_history_shorter_than_any_guess_is_read_from_its_newest_record(probe):
    api = Plain(hook=refusing(lambda query: since_of(query) < START - 30))
    api.rows = [(START - 10, "a"), (START - 10, "b")]
    report = await probe(api.app, history_seconds=30, overlap_seconds=5)
    assert report.records == 2 and report.corrections == {} and "only without" not in said(report)


async def test_a_short_throttle_is_waited_out_and_a_long_one_is_explained(probe, clock):
    def throttling(seconds):
        api = Plain(hook=lambda _: Response(None, 429, {"Retry-After": seconds}) if api.requests == 4 else None)
        return api.app

    assert (await probe(throttling("20"))).ready and clock() >= START + 20
    report = await probe(throttling("900"))
    assert len(report.findings) == 1 and "A rate limit stopped the probe" in said(report) and not report.corrections


async def test_a_long_first_poll_is_cut_short(probe):
    api = Plain(range(110))
    report = await probe(api.app, start="beginning", page_size=2)
    assert (
        report.ready and "where the probe stopped it" in " ".join(report.passed) and api.requests < 190
    )  # a poll and two listings


async def test_a_baseline_that_fails_is_an_error(probe):
    nektir = Nektir()

    async def no_exports(request):
        return Response(status_code=403) if "exports" in request.url.path else None

    assert "The start of a baseline can be read." in (await probe(nektir.app, kind="nektir-updates")).passed
    nektir.hook = no_exports
    report = await probe(nektir.app, kind="nektir-updates")
    assert not report.ok and "The first baseline failed: the upstream answered 403" in said(report)


def test_lines_go_where_toml_allows_them():
    text = "[sources.a]\nparams = { sort = 1 }\n[sources.b]\n"
    corrections = {"params.includeDeleted": True, "ignore": ["x"]}
    assert toml_lines(text, "a", corrections)[:2] == [
        "# within the braces of `params`, under [sources.a]",
        "includeDeleted = true",
    ]
    pasted = tomllib.loads(text + "\n".join(toml_lines(text, "b", corrections)))
    assert pasted["sources"]["b"] == {"params": {"includeDeleted": True}, "ignore": ["x"]}
