import asyncio
import base64
import gzip
import json
import shutil
from email.utils import formatdate
from pathlib import Path
from urllib.parse import parse_qs

import certifi
import httpx
import pytest
from aiohttp import web
from structlog.testing import capture_logs

from refetch.core.errors import SetupError
from refetch.upstream.bodies import MIB, Limits
from refetch.upstream.errors import ThrottledError
from refetch.upstream.request import Request
from tests.support.certificates import self_signed
from tests.support.rig import NEKTIR, NO_BASELINE, START

FEED = "https://feed.test/events"
EMPTY = {"data": [], "checkpoint": "c0"}
PAGE = json.dumps({"data": [{"id": "a"}], "checkpoint": "c1"}).encode()
GZIP = {"Content-Encoding": "gzip"}


def raw(body, headers=None):
    return httpx.Response(200, stream=httpx.ByteStream(body), headers=headers)


async def started(rig, **settings):
    route = rig.mock.get(FEED).respond(json=EMPTY)
    await rig.start({"kind": "token", "url": FEED, **settings})
    await rig.subscribe()
    return route


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (httpx.Response(200, html="<!doctype html><title>Log in</title>"), "HTML, perhaps a login page"),
        (raw(PAGE[:-5]), "cut-off or invalid JSON"),
        (raw(b""), "cut-off or invalid JSON"),
        (raw(b"[" * 100_000), "nested deeper than the limit"),
        (httpx.Response(200, json={"items": []}), "no list at `fields.items` (data). The page has the keys: items"),
        (httpx.Response(200, json=[]), "is a list, whose path is `@`"),
        (httpx.Response(401), "401. Check the source's credentials"),
        (httpx.Response(500, content=b"\x00\x1b[2J\xff"), "500. Its reply: \\x00\\x1b[2J"),
        (httpx.Response(302, headers={"Location": "https://elsewhere.test/"}), "another origin"),
        (httpx.Response(302, headers={"Location": "/events"}), "redirected more than 5 times"),
        (httpx.ConnectError("refused"), "ConnectError: refused"),
    ],
)
async def test_a_bad_reply_is_never_read_as_no_changes(rig, reply, cause):
    route = await started(rig)
    before = await rig.source()
    route.mock(side_effect=reply) if isinstance(reply, Exception) else route.mock(return_value=reply)
    await rig.news(after=10)
    source = await rig.source()
    assert (source["state"], source["fresh_as_of"]) == ("failing", before["fresh_as_of"])
    assert cause in source["last_error"]
    assert (await rig.api.get("/readyz")).status_code == 200

    route.mock(return_value=raw(PAGE))
    assert await rig.news() == ["a"]
    assert route.calls.last.request.url.params["checkpoint"] == "c0"


@pytest.mark.parametrize(
    ("header", "low", "high"),
    [
        ("30", 30, 31),
        ("2.5", 2.5, 3.5),
        (formatdate(START + 120, usegmt=True), 119, 121),
        ("31536000", 3600, 3601),
        *((rubbish, 0.5, 1.01) for rubbish in ("soon", "nan", "-5", "", "Mon, 99 Foo 99999999999 99:99")),
    ],
)
async def test_retry_after_is_obeyed_capped_or_ignored(lite, header, low, high):
    (await started(lite)).respond(503, headers={"Retry-After": header})
    assert low <= await lite.poll() <= high


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (raw(b"\xef\xbb\xbf" + PAGE), None),
        (raw(gzip.compress(PAGE + b" " * 200_000), GZIP), None),
        (raw(gzip.compress(PAGE[:9]) + gzip.compress(PAGE[9:]), GZIP), None),
        (raw(gzip.compress(PAGE)[:-4], GZIP), "cut off"),
        (raw(PAGE, GZIP), "not valid gzip"),
        (raw(gzip.compress(b" " * 2**20) * 33, GZIP), "limit of 32 MiB"),
    ],
)
async def test_encoded_pages(lite, reply, error):
    async def answer(request):
        return httpx.Response(200, json=EMPTY) if not armed else reply

    armed, lite.transport = False, httpx.MockTransport(answer)
    await started(lite)
    armed = True
    assert await lite.news() == ([] if error else ["a"])
    assert (error or "None") in str((await lite.source())["last_error"])


async def test_a_page_that_trickles_in_is_stopped_at_the_deadline(lite):
    async def trickle():
        while True:
            yield b" "
            await asyncio.sleep(0.01)

    lite.transport = httpx.MockTransport(lambda _: httpx.Response(200, content=trickle()))
    await lite.start(NEKTIR | NO_BASELINE | {"timeout_seconds": 0.1})
    assert "longer than the limit of 0.1 s. Raise `timeout_seconds`" in (await lite.source())["last_error"]


async def test_a_downloads_error_is_read_even_if_that_outlasts_the_downloads_own_limit(lite):
    async def slow_body():
        await asyncio.sleep(0.1)
        yield b"{}"

    (await started(lite)).mock(side_effect=lambda _: httpx.Response(429, content=slow_body()))
    upstream = lite.relay.owned_sources.workers["main"].upstream
    with pytest.raises(ThrottledError):
        async with upstream.download(Request(FEED), Limits("a file", 0.05, MIB), "news"):
            pass


async def test_a_redirect_within_the_origin_is_followed_with_credentials(lite):
    lite.env["KEY"] = "the-upstream-key"
    (await started(lite, bearer_token_env="KEY")).respond(308, headers={"Location": "/v2"})
    lite.mock.get("https://feed.test/v2", headers={"Authorization": "Bearer the-upstream-key"}).respond(content=PAGE)
    assert await lite.news() == ["a"]


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        ({"bearer_token_env": "KEY"}, "Bearer user:s3cret/key"),
        ({"basic_auth_env": "KEY"}, "Basic " + base64.b64encode(b"user:s3cret/key").decode()),
        ({"headers_env": {"X-Api-Key": "KEY"}}, "'x-api-key': 'user:s3cret/key'"),
        ({"params_env": {"api_key": "KEY"}}, "api_key=user%3As3cret%2Fkey"),
    ],
)
async def test_credentials_are_sent_and_an_echo_of_them_is_never_kept(lite, settings, sent):
    def echo(request):
        return httpx.Response(403, text=f"{request.url} {dict(request.headers)}".replace("'accept", "")[-290:])

    lite.env["KEY"] = "user:s3cret/key"
    route = await started(lite, **settings)
    route.side_effect = echo
    with capture_logs() as logs:
        await lite.poll()
    assert sent in route.calls.last.response.text
    shown = str([await lite.source(), logs])
    assert "***" in shown
    assert "s3cret" not in shown and "dXNlcjpzM2NyZXQ" not in shown


async def test_a_token_in_the_sources_path_is_not_shown(lite):
    lite.mock.route().side_effect = lambda request: httpx.Response(404, text=f"Cannot GET {request.url.path}")
    await lite.start({"kind": "token", "url": "https://feed.test/0123456789abcdef0123/events"})
    assert (await lite.source())["last_error"].endswith("Cannot GET /***/events")


async def test_a_missing_variable_names_the_key_and_writes_nothing(lite, tmp_path):
    with pytest.raises(SetupError, match=r"refetch.toml: sources.main.bearer_token_env: the variable KEY is not set"):
        await started(lite, bearer_token_env="KEY")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("place", ["header", "body"])
async def test_an_oauth_token_is_reused_until_it_expires_or_is_refused(lite, place):
    grants = lite.mock.post("https://login.test/token")
    grants.side_effect = lambda _: httpx.Response(
        200, json={"access_token": f"t{grants.call_count}", "expires_in": 100}
    )
    lite.env |= {"ID": "me", "SECRET": "a b"}
    oauth = {"token_url": "https://login.test/token", "client_id_env": "ID", "client_secret_env": "SECRET"}
    route = await started(lite, oauth=oauth | {"scope": "read", "credentials_in": place})
    await lite.news(after=50)
    await lite.news(after=50)
    route.side_effect = [httpx.Response(401), raw(PAGE)]
    assert await lite.news() == ["a"]

    assert [call.request.headers["authorization"][7:] for call in route.calls] == ["t0", "t0", "t0", "t1", "t1", "t2"]
    request, form = grants.calls.last.request, {"grant_type": ["client_credentials"], "scope": ["read"]}
    if place == "header":
        assert request.headers["authorization"] == "Basic " + base64.b64encode(b"me:a%20b").decode()
    else:
        form |= {"client_id": ["me"], "client_secret": ["a b"]}
    assert parse_qs(request.content.decode()) == form


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl program")
async def test_a_private_ca_is_trusted_only_when_named(lite, tmp_path):
    context, pem = self_signed(tmp_path, "IP:127.0.0.1")

    async def answer(_):
        return web.json_response(EMPTY)

    lite.transport, source = None, {"kind": "token", "url": f"https://127.0.0.1:{await lite.serve(answer, context)}/"}
    await lite.start(source)
    assert "set `ca_file`" in (await lite.source())["last_error"]
    (named := tmp_path / "named.pem").write_bytes(Path(certifi.where()).read_bytes())
    await lite.start(source | {"ca_file": str(named)})
    assert (await lite.source())["state"] == "failing"
    assert (await lite.relay.reload())[0].changed == []
    named.write_bytes(pem.read_bytes())
    assert (await lite.relay.reload())[0].changed == ["main"]
    await lite.poll()
    assert (await lite.source())["state"] == "ok"


async def test_proxy_variables_apply_to_polling_and_not_to_callbacks(lite, monkeypatch):
    asked = []

    async def forward(request):
        asked.append(request.raw_path)
        return web.json_response(EMPTY)

    port = await lite.serve(forward)
    for name in "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{port}")
    lite.transport, feed = None, f"http://127.0.0.1:{lite.subscriber.port}/feed"
    await lite.start({"kind": "token", "url": feed})
    await lite.subscribe()
    await lite.invalidate("a")
    assert await lite.news() == ["a"]
    assert {url.partition("?")[0] for url in asked} == {feed}
