import tomllib
from asyncio.subprocess import DEVNULL, PIPE

import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tests.probe.apis import unfamiliar
from tests.probe.test_content_systems import directus
from tests.support.listing import Listing
from tests.support.rig import Clock
from tests.support.vendor import TOKEN
from tests.vendors.google_drive import Mock as Drive

pytestmark = pytest.mark.slow


async def test_nothing_is_written_until_the_source_is_ready(terminal, serve):
    url, file = await serve(unfamiliar("offset")), terminal.folder / "refetch.toml"
    terminal.configure("# mine\n")
    out = (await terminal.run("add", "orders", url, "--kind=timestamp", status=1)).out
    assert "Nothing was written" in out and 'set order = "oldest_first"' in out and file.read_text() == "# mine\n"
    assert "[proxies." not in out

    report = (await terminal.run("add", "orders", url, "--set", "order=oldest_first", "--json")).json
    assert report["added"] and tomllib.loads(file.read_text())["sources"] == {"orders": report["settings"]}
    assert report["settings"]["paging"] == "offset" and file.read_text().startswith("# mine\n\n[sources.orders]\n")
    assert "already a source" in await terminal.refusal("add", "orders", url)
    shown = tomllib.loads("\n".join(report["proxy"]["toml"]))["proxies"]
    assert shown == {"orders": report["proxy"]["settings"]} and shown["orders"]["sources"] == ["orders"]


async def test_a_source_that_cannot_be_proven_yet_is_added_but_not_called_ready(terminal, serve):
    url = await serve(Starlette(routes=[Route("/", lambda _: Response("[]"))]))
    out = (await terminal.run("add", "orders", url)).out
    assert "Added to" in out and "The source is not proven" in out and "ready" not in out


async def test_watching_waits_for_a_line_of_input_and_prints_only_its_report(terminal, serve):
    listing = Listing()
    listing.put("a", "2020-01-01T00:00:00Z")
    terminal.configure(f'[sources.feed]\nkind = "timestamp"\nurl = "{await serve(listing.app)}/customers"\n')
    async with terminal.start("probe", "feed", "--watch", "--json", stdin=PIPE) as running:
        await running.until("press Enter", "stderr")
        listing.put("b")
        running.process.stdin.write(b"\n")
        [change] = (await running.end()).json["watched"]
    assert (change["id"], change["action"], change["shown"]) == ("b", "created", True)

    async with terminal.start("probe", "feed", "--watch", "--wait=0", stdin=DEVNULL) as running:
        result = await running.end()
    assert "no input to wait for" in result.err and "No change was seen" in result.out


async def test_a_setting_that_only_looks_like_a_number_is_sent_as_it_was_typed(terminal, serve):
    typed = "params.v=1.10", "params.shop=12e45", "params.ratio=0.5", "poll_seconds=0.50"
    arguments = (part for setting in typed for part in ("--set", setting))
    settings = (await terminal.run("add", "a", await serve(unfamiliar("link")), *arguments, "--json")).json["settings"]
    assert settings["params"] == {"v": "1.10", "shop": "12e45", "ratio": 0.5}


async def test_a_collection_that_cannot_be_read_is_named_and_the_others_are_written(terminal, serve):
    def answer(request):
        status, body = directus(request.url.path, request.query_params)
        return JSONResponse(body, status)

    url = await serve(Starlette(routes=[Route("/{path:path}", answer)]))
    out = (await terminal.run("add", "cms", url, status=1)).out
    assert "have no source: secrets" in out and "The others are ready" in out
    assert '[proxies.cms]\nsources = ["cms-posts", "cms-products"]\n' in out and "Fill in" not in out
    assert [*tomllib.loads((terminal.folder / "refetch.toml").read_text())["sources"]] == ["cms-posts", "cms-products"]
    assert "already has the source cms-posts" in (await terminal.run("add", "cms", url, "--collection=posts")).out


async def test_each_shared_drive_gets_a_source_and_probe_names_one_that_is_joined_later(terminal, serve):
    async def answer(request):
        asked = httpx.Request(request.method, str(request.url), headers=request.headers.raw)
        given = vendor.answer(asked)
        return Response(given.content, given.status_code, media_type="application/json")

    url = await serve(Starlette(routes=[Route("/{path:path}", answer)]))
    vendor, terminal.env = Drive(Clock(), url), {"TOKEN": TOKEN}
    vendor.drives = {"0AA": "Sales"}
    added = await terminal.run("add", "files", f"{url}/drive/v3", "--kind=google-drive", "--bearer-token-env=TOKEN")
    assert "All 2 sources are ready" in added.out
    assert "paths = []" in added.out and "Fill in `paths`" in added.out
    assert list(tomllib.loads((terminal.folder / "refetch.toml").read_text())["sources"]) == ["files", "files-sales"]

    vendor.drives = {"0AA": "Sales", "0AB": "Legal"}
    [finding] = (await terminal.run("probe", "files", "--wait=0", "--json")).json["findings"]
    assert '"Legal"' in finding["message"]
