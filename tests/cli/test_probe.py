import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from refetch.demo.nektir import Nektir
from tests.cli.terminal import HOSTILE, HOSTILE_SHOWN
from tests.probe.apis import UNFAMILIAR, unfamiliar
from tests.support import servers
from tests.support.listing import Listing

TOKEN = "zq7Xw2Lm-0123456789-abcdef"


def source(kind, url, *lines):
    return "\n".join(["[sources.feed]", f'kind = "{kind}"', f'url = "{url}"', *lines, ""])


def answering(handler):
    return Starlette(routes=[Route("/", handler)])


async def follow_advice(terminal, config, **env):
    """Probes, pastes the suggested lines, and probes again. Returns both reports."""
    terminal.configure(config)
    first = (await terminal.run("probe", "feed", "--json", status=1, **env)).json
    terminal.configure(config + "\n".join(first["toml"]))
    second = (await terminal.run("probe", "feed", "--json", **env)).json
    assert second["findings"] == [] and second["ready"] and not first["ready"]
    return first, second


@pytest.mark.slow
async def test_one_probe_finds_the_settings_for_a_real_kinto(terminal):
    with servers.kinto() as base:
        url = f"{base}/v1/buckets/b/collections/c/records"
        with httpx.Client(auth=("me", "password"), trust_env=False) as client:
            for path in (f"{base}/v1/buckets/b", url.removesuffix("/records"), *(f"{url}/r{n}" for n in range(5))):
                client.put(path).raise_for_status()
            client.delete(f"{url}/r0").raise_for_status()
        login = 'basic_auth_env = "LOGIN"'
        terminal.configure(source("kinto", url, login))
        out = (await terminal.run("probe", "feed", LOGIN="me:password")).out
        assert "feed r0  deleted" in out and "The pages come to an end" in out and "The source is ready" in out

        terminal.configure(source("timestamp", url, login))
        report = (await terminal.run("probe", "feed", "--json", status=1, LOGIN="me:password")).json
    assert report["settings"] == {
        "fields.updated_at": "last_modified",
        "time_format": "epoch_milliseconds",
        "since_param": "_since",
        "limit_param": "_limit",
        "paging": "header",
    }
    assert "newest first" in report["notes"][0] and "The relay's first poll works." in report["passed"]
    assert [path.name for path in terminal.folder.iterdir()] == ["refetch.toml"]


@pytest.mark.slow
async def test_pasting_the_suggestions_connects_an_unfamiliar_api(terminal, serve):
    first, second = await follow_advice(terminal, source("timestamp", await serve(unfamiliar("url"))))
    assert first["settings"] == UNFAMILIAR | {"paging": "url", "fields.next_url": 'links."next-page"'}
    assert "result.orders" in first["keys"]["page"] and "meta.modified" in first["keys"]["record"]
    assert [change["id"] for change in second["changes"]] == [f"u{n}" for n in range(6)]


@pytest.mark.slow
async def test_suggestions_for_a_token_feed_fit_the_table_that_the_file_has(terminal, serve):
    def answer(request):
        token = request.query_params.get("since")
        return JSONResponse(
            {"changes": [] if token in (None, "2") else [{"id": "a"}], "sync_token": (token and "2") or "1"}
        )

    config = source("token", await serve(answering(answer)), 'checkpoint_param = "since"', "[sources.feed.fields]")
    first, second = await follow_advice(
        terminal, config.replace("[sources.feed.f", "poll_seconds = 0.01\n[sources.feed.f")
    )
    assert first["toml"] == ["# under [sources.feed.fields]", 'items = "changes"', 'checkpoint = "sync_token"']
    assert second["changes"][0]["id"] == "a"


@pytest.mark.slow
async def test_a_feed_that_starts_at_the_present_is_waited_for(terminal, serve):
    nektir = Nektir()
    terminal.configure(source("nektir-updates", await serve(nektir.app), "poll_seconds = 0.01"))
    assert "No change came" in (await terminal.run("probe", "feed", "--wait", 0.05)).out

    async def change_something(request):
        if "checkpoint" in request.query_params:
            nektir.put_product("p1", "006291")

    nektir.hook = change_something
    assert "product p1  key 006291" in (await terminal.run("probe", "feed")).out


@pytest.mark.slow
async def test_an_ignored_filter_and_an_unreadable_time_are_errors(terminal, serve):
    rows = [{"id": "a", "updatedAt": "2026-01-01T00:00:00Z", "seen": "last Tuesday"}]
    url = await serve(answering(lambda _: JSONResponse({"data": rows})))
    terminal.configure(source("timestamp", url))
    assert "ignores `updatedSince`" in (await terminal.run("probe", "feed", status=1)).out
    terminal.configure(source("timestamp", url, 'fields.updated_at = "seen"'))
    assert "'last Tuesday' is unreadable" in (await terminal.run("probe", "feed", status=1)).out


@pytest.mark.slow
async def test_records_are_shown_as_text_and_without_secrets(terminal, serve):
    listing = Listing(token=TOKEN)
    listing.put("old", "2020-01-01T00:00:00Z")
    listing.put(HOSTILE, **{"echo": "x" * 25 + TOKEN, TOKEN: 1, HOSTILE: 2})
    url = await serve(listing.app)
    terminal.configure(source("timestamp", f"{url}/customers", 'bearer_token_env = "KEY"', 'fields.id = "nope"'))
    out = (await terminal.run("probe", "feed", "--since", "1h", status=1, KEY=TOKEN)).out
    assert "1 record from" in out and f"feed {HOSTILE_SHOWN}" in out and 'fields.id = "id"' in out
    assert "xxx***" in out and TOKEN[:8] not in out
    assert "answered 401" in (await terminal.run("probe", "feed", status=1, KEY="wrong")).out
    assert "sources.feed.bearer_token_env: the variable KEY is not set" in await terminal.refusal("probe", "feed")
    assert "Did you mean `feed`?" in await terminal.refusal("probe", "fed")
