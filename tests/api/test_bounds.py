"""Clients that stall, against the real server on loopback."""

import asyncio
import json
import socket
from contextlib import suppress

import pytest

from refetch import main
from refetch.api import bodies
from refetch.api.app import create_app
from refetch.api.routes import baselines
from refetch.core.message.signing import secret_bytes, signed_headers
from refetch.ingest.baseline import staging
from refetch.server import connections, http, process
from refetch.store.subscription import subscriptions
from tests.support.process import eventually
from tests.support.rig import API_KEY, NEKTIR, NO_BASELINE, READ_KEY, bearer
from tests.support.subscriber import SECRET

MIB = 1024 * 1024
JSON = {"Content-Type": "application/json"}
WEBHOOK = "/v1/sources/main/webhook"
TAKE_BODIES = [
    (method.upper(), path.format(id="sub", name="main"))
    for path, methods in create_app().openapi()["paths"].items()
    for method, operation in methods.items()
    if "requestBody" in operation and operation.get("security")
]


class Site:
    def __init__(self):
        self._writers = []

    async def serve(self, app):
        listener = http.listen(0)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)  # so that a reader stalls on little
        self.address, self.server = listener.getsockname(), http.Server(app)
        self._serving = asyncio.create_task(self.server.serve([listener]))

    async def close(self):
        for writer in self._writers:
            writer.transport.abort()
        self.server.should_exit = True
        await self._serving

    async def send(self, data):
        reader, writer = await asyncio.open_connection(*self.address)
        self._writers.append(writer)
        writer.write(data)
        return reader, writer

    @property
    def open(self):
        return self.server.server_state.connections

    async def is_idle(self):
        return not self.open and not self.server.server_state.tasks


@pytest.fixture
async def site():
    site = Site()
    yield site
    await site.close()


@pytest.fixture
async def relay_site(lite, site):
    lite.env["HOOK"] = SECRET
    await lite.start(NEKTIR | NO_BASELINE | {"webhook_secret_env": "HOOK"})
    await site.serve(main.web_app(lite.relay))
    return site


def head(method, path, length=0, **headers):
    lines = [f"{method} {path} HTTP/1.1", "Host: relay", f"Content-Length: {length}"]
    return "\r\n".join([*lines, *map(": ".join, headers.items()), "", ""]).encode()


async def status(reader):
    async with asyncio.timeout(10):
        return int((await reader.readuntil(b"\r\n\r\n")).split()[1])


async def rest(reader):
    """What is still sent before the connection ends, by a close or a reset."""
    with suppress(ConnectionError):
        async with asyncio.timeout(10):
            return await reader.read()
    return b""


async def test_a_caller_who_may_not_use_a_route_is_refused_before_the_body_is_sent(lite, relay_site):
    token = (await lite.subscribe("other", target="pull"))["token"]
    assert len(TAKE_BODIES) >= 6
    for method, path in TAKE_BODIES:
        for headers, expected in ({}, 401), (bearer("wrong"), 401), (bearer(READ_KEY), 403), (bearer(token), 403):
            reader, _ = await relay_site.send(head(method, path, MIB, Expect="100-continue", **headers))
            assert await status(reader) == expected


async def test_a_database_outage_while_a_token_is_checked_is_a_503(lite, monkeypatch):
    async def down(*_):
        raise ConnectionRefusedError

    await lite.start()
    monkeypatch.setattr(subscriptions, "id_for_token", down)
    assert (await lite.api.post("/v1/subscriptions/sub/ack", json={}, headers=bearer("a token"))).status_code == 503


async def test_a_refused_body_is_not_kept_and_cannot_keep_its_connection(relay_site, monkeypatch):
    monkeypatch.setattr(connections, "HEAD_SECONDS", 0.5)
    reader, writer = await relay_site.send(head("POST", "/v1/subscriptions", MIB) + b" " * 30_000)
    assert await status(reader) == 401
    assert [connection.cycle.body for connection in relay_site.open] == [b""]
    writer.write(b" ")
    await eventually(relay_site.is_idle, seconds=10)


@pytest.mark.parametrize("sent", [b"", b"POST /v1/subscriptions HTTP/1.1\r\nHo", head("GET", "/healthz") + b"GET /"])
async def test_a_head_that_never_ends_loses_its_connection(relay_site, monkeypatch, sent):
    monkeypatch.setattr(connections, "HEAD_SECONDS", 0.2)
    reader, _ = await relay_site.send(sent)
    async with asyncio.timeout(4):  # before uvicorn's own 5 s for an idle connection
        assert (await rest(reader)).count(b"200 OK") == sent.count(b"healthz")


async def test_a_head_is_taken_up_to_64_kib(relay_site):
    room = connections.MAX_HEAD_BYTES - len(head("GET", "/healthz", Cookie=""))
    reader, _ = await relay_site.send(head("GET", "/healthz", Cookie="x" * room))
    assert await status(reader) == 200
    reader, _ = await relay_site.send(head("GET", "/healthz", Cookie="x" * (room + 1)))
    assert await status(reader) == 431
    assert "64 KiB" in json.loads(await rest(reader))["detail"]


@pytest.mark.parametrize(("asked", "answered"), [(50, 50), (500, 0)])
async def test_requests_sent_ahead_of_their_answers_are_limited(relay_site, asked, answered):
    requests = head("GET", "/healthz") * (asked - 1) + head("GET", "/healthz", Connection="close")
    reader, _ = await relay_site.send(requests)
    assert (await rest(reader)).count(b"200 OK") == answered


@pytest.mark.parametrize("path", ["/v1/subscriptions", WEBHOOK])
async def test_a_body_that_never_ends_is_a_408(relay_site, monkeypatch, path):
    monkeypatch.setattr(bodies, "BODY_SECONDS", 0.1)
    reader, _ = await relay_site.send(head("POST", path, 100, **bearer(API_KEY)) + b"{")
    assert await status(reader) == 408
    assert "0.1 s" in json.loads(await rest(reader))["detail"]


async def test_stalled_webhooks_give_way_oldest_first_so_a_real_one_gets_in(lite, relay_site, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_HELD_BYTES", 2500)

    async def begin(length, start, **headers):
        reader, writer = await relay_site.send(head("POST", WEBHOOK, length, Expect="100-continue", **headers) + start)
        assert await status(reader) == 100
        return reader, writer

    stalled = [await begin(1001, b" " * 1000) for _ in range(3)]
    body = b" " * 1000 + b'{"type": "product.updated", "data": {"id": "42"}}'
    signed = signed_headers([secret_bytes(SECRET)], "id", lite.clock(), body)
    real, writer = await begin(len(body), body[:1000], **signed)
    writer.write(body[1000:])
    stalled[2][1].write(b" ")
    assert [await status(reader) for reader in (real, *(reader for reader, _ in stalled))] == [202, 503, 503, 401]


async def test_a_sender_that_hangs_up_frees_its_share_and_logs_no_error(relay_site, monkeypatch, caplog):
    monkeypatch.setattr(bodies, "MAX_HELD_BYTES", 1500)
    for hangs_up in True, False:
        reader, writer = await relay_site.send(head("POST", WEBHOOK, 1001, Expect="100-continue") + b" " * 1000)
        assert await status(reader) == 100
        if hangs_up:
            writer.close()
            await eventually(relay_site.is_idle, seconds=10)
    writer.write(b" ")
    assert await status(reader) == 401
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


async def baseline_of(rig, products):
    for number in range(products):
        rig.nektir.put_product(str(number), notes=f"{number**30}" * 20, silent=True)
    await rig.start(NEKTIR)
    return f"/v1/sources/main/baseline/{(await rig.import_baseline())['generation']}/products"


@pytest.mark.parametrize("size", [1, 300])  # with 1, every chunk ends exactly at the end of a slice
async def test_a_file_is_whole_however_its_chunks_are_sliced(rig, monkeypatch, size):
    monkeypatch.setattr(staging, "CHUNK_BYTES", 1)
    path = await baseline_of(rig, 2 if size == 1 else 20)
    whole = (await rig.api.get(path)).content
    monkeypatch.setattr(baselines, "SLICE_BYTES", size)
    assert whole.count(b"\n") >= 2
    assert (await rig.api.get(path, headers={"Accept-Encoding": "identity"})).content == whole


@pytest.mark.parametrize("encoding", ["gzip", "identity"])
async def test_a_stalled_download_holds_one_slice_and_is_cut_off(lite, site, monkeypatch, encoding, caplog):
    monkeypatch.setattr(baselines, "SLICE_BYTES", 4096)
    monkeypatch.setattr(connections, "UNREAD_SECONDS", 0.5)
    path = await baseline_of(lite, 2000)
    await site.serve(main.web_app(lite.relay))

    async def unsent():
        return sum(connection.transport.get_write_buffer_size() for connection in site.open)

    with stalled_reader(site, head("GET", path, **bearer(API_KEY), **{"Accept-Encoding": encoding})):
        assert await eventually(unsent, seconds=10) < 4200
        await eventually(site.is_idle, seconds=10)
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


def stalled_reader(site, request):
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect(site.address)
    client.sendall(request)
    return client


def test_the_end_of_a_response_has_the_deadline_too_on_the_loop_that_serves(monkeypatch):
    monkeypatch.setattr(connections, "UNREAD_SECONDS", 0.2)

    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"x" * 40_000})

    async def stall():
        async def is_open():
            return site.open

        site = Site()
        await site.serve(app)
        with stalled_reader(site, head("GET", "/", Connection="close")):
            await eventually(is_open, seconds=10, every=0.001)
            await eventually(site.is_idle, seconds=10)
        await site.close()

    process.run(stall())


async def test_a_response_may_outlast_every_deadline_while_it_is_read(site, monkeypatch):
    for name in "HEAD_SECONDS", "UNREAD_SECONDS":
        monkeypatch.setattr(connections, name, 0.3)

    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"x" * 200_000, "more_body": True})
        await asyncio.sleep(0.9)
        await send({"type": "http.response.body", "body": b"end"})

    await site.serve(app)
    reader, _ = await site.send(head("GET", "/", Connection="close"))
    assert (await rest(reader)).endswith(b"end\r\n0\r\n\r\n")


@pytest.mark.parametrize("is_chunked", [False, True])
async def test_a_request_that_offers_h2c_keeps_its_body_and_its_connection(lite, relay_site, is_chunked):
    body = json.dumps({"id": "java", "target": "pull"}).encode()
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEAAEAA"}
    start = head("POST", "/v1/subscriptions", len(body), **bearer(API_KEY), **offer, **JSON)
    if is_chunked:
        start = start.replace(b"Content-Length: %d" % len(body), b"Transfer-Encoding: chunked")
        body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
    reader, writer = await relay_site.send(start + body[:5])
    await lite.source()  # The server reads the first part meanwhile.
    writer.write(body[5:] + head("GET", "/healthz", Connection="close"))
    assert await status(reader) == 201
    assert b"HTTP/1.1 200 OK" in await reader.read()
    assert (await lite.subscription("java"))["target"] == "pull"
