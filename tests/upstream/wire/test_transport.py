"""A source's requests on real sockets, which the mock transport of most tests never opens. All are on loopback."""

import asyncio
import base64
import gzip
import os
import re
import socket
import struct
from contextlib import AsyncExitStack, suppress
from functools import partial

import pytest

from refetch.clock import Clock
from refetch.config.file import parse_config
from refetch.config.settings import settings_from
from refetch.net.slots import Slots
from refetch.upstream.bodies import MIB, Limits, pieces
from refetch.upstream.client import Upstream
from refetch.upstream.errors import FeedError
from refetch.upstream.request import Request
from tests.support import servers
from tests.support.certificates import self_signed
from tests.support.process import eventually

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
USUAL = (
    "Accept: application/json\r\nAccept-Encoding: gzip\r\nCache-Control: no-cache\r\nConnection: keep-alive\r\n"
    "User-Agent: Refetch\r\n"
)
PROXY_LOGIN = b"Proxy-Authorization: Basic " + base64.b64encode("relay:pass wörd".encode())


def page(body=b"{}", headers=b""):
    return OK + headers + b"Content-Length: %d\r\n\r\n" % len(body) + body


def hang_up(writer):
    with writer.get_extra_info("socket").dup() as same:  # Closing the writer would take effect only later.
        same.shutdown(socket.SHUT_WR)


def reset(writer):
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()


class Server:
    """Notes each request's bytes. It answers with the next of `replies`: bytes to write and functions to call."""

    def __init__(self):
        self.requests, self.writers, self.replies, self.open = [], [], [], 0

    async def serve(self, reader, writer):
        self.writers.append(writer)
        self.open += 1
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"Content-Length: (\d+)", head)
                self.requests.append(head + await reader.readexactly(int(length[1]) if length else 0))
                for part in self.replies.pop(0) if self.replies else [page()]:
                    part(writer) if callable(part) else writer.write(part)
        self.open -= 1

    async def has_open(self, count):
        async def it_has():
            return self.open == count

        await eventually(it_has, every=0.005)


class Wire:
    def __init__(self, stack):
        self._stack = stack

    async def server(self, *replies, tls=None):
        server = Server()
        listener = await asyncio.start_server(server.serve, "127.0.0.1", 0, ssl=tls)
        self._stack.callback(listener.close)
        self._stack.callback(lambda: [writer.transport.abort() for writer in server.writers])
        server.replies, server.host = list(replies), f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        server.url = f"{'https' if tls else 'http'}://{server.host}/"
        return server

    def source(self, url, slots=None, **settings):
        config = parse_config({"sources": {"main": {"kind": "token", "url": url, **settings}}}).sources["main"]
        upstream = Upstream(config, settings_from({"KEY": "s3cret-key", "ID": "me"}), Clock(), slots=slots)
        self._stack.push_async_callback(upstream.close)
        return upstream


@pytest.fixture
async def wire(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    async with AsyncExitStack() as stack:
        yield Wire(stack)


async def read(upstream):
    return (await upstream.get(upstream.config.url)).ok()


async def failure(upstream):
    with pytest.raises(FeedError) as raised:
        await read(upstream)
    assert raised.value.transient
    return str(raised.value)


@pytest.mark.parametrize("target", ["/a%2Fb/%7e//c?sig=a%2fb%3D&x=a+b&y[]=1&z=%41&&flag", "/?", "//a;b?c=d?e/f:@"])
async def test_a_request_is_sent_exactly_as_it_was_built(wire, target):
    server = await wire.server()
    upstream, start = wire.source(server.url), f"{target} HTTP/1.1\r\nHost: {server.host}\r\n{USUAL}"
    await upstream.ask(Request(f"http://{server.host}{target}", headers={"x-lower": "a,  b"}))
    await upstream.ask(Request(f"http://{server.host}{target}", "POST", {"a": 1}))
    assert [request.decode() for request in server.requests] == [
        f"GET {start}x-lower: a,  b\r\n\r\n",
        f'POST {start}Content-Type: application/json\r\nContent-Length: 7\r\n\r\n{{"a":1}}',
    ]


async def test_each_source_has_its_own_connection_and_cookies(wire):
    server = await wire.server([page(headers=b'Set-Cookie: a="1 2"\r\nSet-Cookie: b=3\r\n')])
    first, second = wire.source(server.url), wire.source(server.url)
    for upstream in first, second, first, second:
        await read(upstream)
    assert [re.findall(rb"Cookie: (.*)\r", sent) for sent in server.requests] == [[], [], [b'a="1 2"; b=3'], []]
    assert len(server.writers) == 2


async def test_a_redirect_is_counted_and_never_leaves_the_origin(wire):
    other, moved = await wire.server(), b"HTTP/1.1 302 Found\r\nContent-Length: 0\r\nLocation: %s\r\n\r\n"
    server = await wire.server([moved % b"/v2"], [moved % other.url.encode()])
    with pytest.raises(FeedError, match="another origin"):
        await read(upstream := wire.source(server.url))
    assert (upstream.quota.requests, len(server.requests), other.requests) == (2, 2, [])


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ([page(gzip.compress(b"[1]"), b"Content-Encoding: gzip\r\n")], [1]),
        ([CHUNKED + b"1\r\n[\r\n2\r\n1]\r\n0\r\nTrailer: a\r\n\r\n"], [1]),
        ([b"HTTP/1.0 200 OK\r\n\r\n[1]", hang_up], [1]),
        ([b"HTTP/1.1 200\nContent-Length: 3\n\n[1]"], [1]),
        ([b"HTTP/1.1 103 Early Hints\r\n\r\n" + page(b"[1]")], [1]),
        ([page(b"[1]", b"Server: a\r\nServer: b\r\nContent-Type: a/b\r\nContent-Type: a/b\r\n")], [1]),
        ([page(b"[1]", b"Folded: a\r\n b\r\nLatin: \xe9\r\nLink: " + b"a" * 60_000 + b"\r\n")], [1]),
        ([page(b"[1]") + b"more than it said"], [1]),
        ([b"HTTP/1.1 204 No Content\r\nContent-Length: 2\r\n\r\n{}"], None),
    ],
)
async def test_replies_in_unusual_forms_are_read_and_do_not_spoil_the_next(wire, reply, value):
    upstream = wire.source((await wire.server(reply)).url)
    assert [await read(upstream), await read(upstream)] == [value, {}]


async def test_gzip_is_inflated_only_up_to_the_limit(wire):
    server = await wire.server([page(gzip.compress(b" " * MIB) * 33, b"Content-Encoding: gzip\r\n")])
    with pytest.raises(FeedError, match="limit of 32 MiB"):
        await read(wire.source(server.url))


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ([hang_up], "closed the connection without a reply"),
        ([reset], "Connection reset by peer"),
        ([b"s3cret-key\r\n\r\n"], "not valid HTTP"),
        ([page(headers=b"Transfer-Encoding: chunked\r\n")], "states its length twice"),
        ([OK + b"Echo: s3cret-key", hang_up], "closed the connection without a reply"),
        ([OK + b"Echo: " + b"s3cret-key" * 20_000], "headers are too large"),
        ([page(b"[1] ")[:-1], hang_up], "cut off"),
        ([CHUNKED + b"3\r\n[1]\r\n", hang_up], "cut off"),
        ([CHUNKED + b"3\r\n[1]\r\ns3cret-key\r\n"], "not valid HTTP"),
    ],
)
async def test_a_failure_names_its_cause_and_no_secret_and_is_not_retried(wire, reply, cause):
    server = await wire.server([page()], reply)
    await read(upstream := wire.source(server.url, params_env={"key": "KEY"}, timeout_seconds=5))
    text = await failure(upstream)
    assert (cause in text, "s3cret" in text) == (True, False), text
    assert len(server.requests) == upstream.quota.requests == 2
    assert await read(upstream) == {}


@pytest.mark.parametrize("end", [hang_up, reset, lambda writer: writer.write(page(b'"unasked"'))])
@pytest.mark.parametrize("pause", [0, 0.01])
async def test_a_kept_connection_that_the_server_has_ended_is_not_used(wire, end, pause):
    server = await wire.server()
    await read(upstream := wire.source(server.url))
    end(server.writers[0])
    if pause or end is reset:  # A reset is sent only in the event loop's next turn.
        await asyncio.sleep(pause)
    assert (await read(upstream), len(server.requests), len(server.writers)) == ({}, 2, 2)


@pytest.mark.parametrize(("head", "event"), [(CHUNKED, b"1\r\n%s\r\n"), (OK + b"\r\n", b"%s")])
async def test_a_stream_gives_each_piece_as_it_comes_and_a_reset_is_not_its_end(wire, head, event):
    server, limits = await wire.server([head + event % b"a"]), Limits("a stream", 5, MIB)
    async with wire.source(server.url).download(Request(server.url), limits, "news") as reply:
        body = pieces(reply.response, limits)
        assert await anext(body) == b"a"
        server.writers[0].write(event % b"b")
        await asyncio.sleep(0.01)
        reset(server.writers[0])
        await asyncio.sleep(0.01)
        assert await anext(body) == b"b"
        with pytest.raises(FeedError, match="the connection for a stream failed"):
            await anext(body)


@pytest.mark.parametrize("reply", [[], [CHUNKED]])
async def test_a_request_that_is_given_up_closes_its_connection(wire, reply):
    server = await wire.server(reply)
    assert "limit of 0.05 s" in await failure(wire.source(server.url, timeout_seconds=0.05))
    await server.has_open(0)


async def test_a_name_that_hangs_or_is_unknown_fails_only_its_own_source(wire, monkeypatch):
    async def look_up(host, port, **_):
        if host in ("known.test", "127.0.0.1"):
            return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", port))]
        await asyncio.sleep(60 if host == "silent.test" else 0)
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", look_up)
    url = (await wire.server()).url
    silent, unknown, known = (url.replace("127.0.0.1", f"{name}.test") for name in ("silent", "unknown", "known"))
    hanging = asyncio.create_task(failure(wire.source(silent, timeout_seconds=0.1)))
    assert "the name unknown.test does not resolve" in await failure(wire.source(unknown))
    assert await read(wire.source(known)) == {}
    assert "limit of 0.1 s" in await hanging


async def test_a_refused_connection_is_named(wire):
    host = f"127.0.0.1:{servers.free_port()}"
    assert f"can't connect to {host}: Connection refused" in await failure(wire.source(f"http://{host}/"))


async def test_idle_connections_stay_within_the_limit(wire):
    server, slots = await wire.server(), Slots(3)
    for _ in range(8):
        await read(wire.source(server.url, slots))
    await server.has_open(3)


async def test_the_connection_to_a_token_endpoint_is_not_kept(wire):
    server, login = await wire.server(), await wire.server([page(b'{"access_token": "t"}')])
    await read(
        wire.source(server.url, oauth={"token_url": login.url, "client_id_env": "ID", "client_secret_env": "KEY"})
    )
    names = re.findall(rb"\n([\w-]+): ", login.requests[0].lower())
    assert names == [b"host", b"accept", b"content-type", b"authorization", b"content-length", b"user-agent"]
    assert b"authorization: bearer t\r\n" in server.requests[0].lower()
    await login.has_open(0)


async def test_a_proxy_gets_its_login_and_its_refusal_is_named(wire, monkeypatch):
    proxy = await wire.server([page()], [page()], [b"HTTP/1.1 407 s3cret\r\nContent-Length: 0\r\n\r\n"])
    monkeypatch.setenv("ALL_PROXY", f"http://relay:pass%20w%C3%B6rd@{proxy.host}")
    upstream = wire.source("http://feed.test/a%2fb?c=%41")
    assert [await read(upstream), await read(upstream)] == [{}, {}]
    start = b"GET http://feed.test/a%2fb?c=%41 HTTP/1.1\r\nHost: feed.test\r\n"
    assert proxy.requests == [start + PROXY_LOGIN + f"\r\n{USUAL}\r\n".encode()] * 2

    text = await failure(wire.source("https://feed.test/", bearer_token_env="KEY"))
    assert text.endswith("the proxy answered 407 (Proxy Authentication Required)")
    tunnel = proxy.requests[-1]
    assert (tunnel.split()[:2], PROXY_LOGIN in tunnel, b"s3cret" in tunnel) == (
        [b"CONNECT", b"feed.test:443"],
        True,
        False,
    )


async def test_a_proxy_with_tls_is_not_verified_by_the_sources_ca_file(wire, monkeypatch, tmp_path):
    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.transport.abort()

    async def tunnel(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        from_server, to_server = await asyncio.open_connection(*server.host.split(":"))
        writer.write(OK + b"\r\n")
        await asyncio.gather(pipe(reader, to_server), pipe(from_server, writer))

    (tmp_path / "proxy").mkdir()
    (tls, pem), (proxy_tls, proxy_pem) = (self_signed(at, "IP:127.0.0.1") for at in (tmp_path, tmp_path / "proxy"))
    server = await wire.server(tls=tls)
    listener = await asyncio.start_server(tunnel, "127.0.0.1", 0, ssl=proxy_tls)
    monkeypatch.setenv("HTTPS_PROXY", f"https://relay:word@127.0.0.1:{listener.sockets[0].getsockname()[1]}")
    monkeypatch.setenv("SSL_CERT_FILE", str(proxy_pem))
    upstream = wire.source(server.url, ca_file=str(pem))
    assert [await read(upstream), await read(upstream)] == [{}, {}]
    assert (len(server.writers), b"Proxy" in b"".join(server.requests)) == (1, False)
    await failure(wire.source(server.url))  # Nor is the upstream trusted without it.
    assert len(server.requests) == 2
    listener.close()


@pytest.mark.slow
async def test_polls_go_through_tinyproxy_in_the_clear_and_by_tunnel(wire, monkeypatch, tmp_path):
    (tls, pem), port = self_signed(tmp_path, "IP:127.0.0.1"), servers.free_port()
    # It dials from 127.0.0.2, which is how the upstream can tell.
    (tmp_path / "proxy.conf").write_text(f"Port {port}\nListen 127.0.0.1\nBind 127.0.0.2\nBasicAuth relay pass-word\n")
    monkeypatch.setenv("ALL_PROXY", f"http://relay:pass-word@127.0.0.1:{port}")
    command, callers = [servers.require("tinyproxy"), "-d", "-c", "proxy.conf"], []
    reply = [lambda writer: callers.append(writer.get_extra_info("peername")[0]), page()]
    with servers.running(command, tmp_path, partial(servers.answers, port)):
        for server in await wire.server(reply, reply), await wire.server(reply, reply, tls=tls):
            upstream = wire.source(server.url, ca_file=str(pem))
            assert await read(upstream) == {}
            await asyncio.sleep(0.1)  # It closes a plain connection after each reply, and doesn't say that it will.
            assert await read(upstream) == {}
            assert b"Proxy-Authorization" not in b"".join(server.requests)
    assert callers == ["127.0.0.2"] * 4
