"""HTTP as bytes, against servers on loopback that answer with exactly what a test gives them."""

import asyncio
import re
import ssl
import subprocess
from contextlib import AsyncExitStack, nullcontext, suppress
from ipaddress import ip_network
from types import SimpleNamespace

import pytest

from refetch.clock import HOST_CLOCK
from refetch.targets import connection, http
from refetch.targets.egress import Egress
from refetch.targets.response import Response
from refetch.targets.route import route_to
from tests.support.rig import Resolver

OK = b"HTTP/1.1 200 OK\r\n"
HELLO = OK + b"Content-Length: 5\r\n\r\nhello"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize(
    ("wire", "status", "body", "complete", "keep_alive"),
    [
        (HELLO, 200, b"hello", True, True),
        (HELLO + b"\r\n", 200, b"hello", True, True),
        (HELLO + b"HTTP/1.1 500 No\r\n\r\n", 200, b"hello", True, False),
        (HELLO[:-1], 200, b"hell", False, False),
        (HELLO.replace(b"\r\n", b"\n"), 200, b"hello", True, True),
        (HELLO.replace(b"1.1", b"1.0"), 200, b"hello", True, False),
        (HELLO.replace(OK, OK + b"Connection: close\r\n"), 200, b"hello", True, False),
        (HELLO.replace(OK, OK + b"Upgrade: h2\r\nConnection: Upgrade\r\n"), 200, b"hello", True, True),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nLink: x\r\n\r\n" + HELLO, 200, b"hello", True, True),
        (b"HTTP/1.1 101 Switching\r\nUpgrade: x\r\nConnection: upgrade\r\n\r\n", 101, b"", True, False),
        (b"HTTP/1.1 204\r\n\r\n", 204, b"", True, True),
        (b"HTTP/1.1 304 Same\r\nContent-Length: 5\r\n\r\n", 304, b"", True, False),
        (b"HTTP/1.1 204\r\nContent-Length: 0\r\n\r\n", 204, b"", True, True),
        (b"HTTP/1.1 204\r\nContent-Length: 2\r\n\r\n", 204, b"", True, False),
        (CHUNKED.replace(b"200", b"204"), 204, b"", True, False),
        (b"HTTP/1.1 099 Odd\r\n\r\nwithout end", 0, b"", False, False),
        (CHUNKED.replace(b"200", b"199") + b"ffffffff\r\nwithout end", 0, b"", False, False),
        (CHUNKED + b"2 \r\nhe\r\n3\r\nllo\r\n0\r\nTrailer: x\r\n\r\n", 200, b"hello", True, True),
        (CHUNKED + b"2\r\nhe\r\nnonsense\r\n", 200, b"he", False, False),
        (OK + b"\r\nhello", 200, b"hello", True, False),
        (OK + b"Content-Le", 0, b"", False, False),
        (b"SSH-2.0-OpenSSH\r\n", 0, b"", False, False),
    ],
)
def test_an_answer_reads_the_same_however_it_is_cut(size, wire, status, body, complete, keep_alive):
    response = Response()
    for start in range(0, len(wire), size):
        response.feed(wire[start : start + size])
    assert response.keep_alive == keep_alive
    response.feed_end(None)
    assert (response.status, response.body, response.complete) == (status, body, complete)


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 ", OK, OK + b"Name: ", CHUNKED + b"0\r\nTrailer: "])
def test_a_line_that_never_ends_is_given_up_on(start):
    response = Response()
    for data in start, *[b"x" * 8192] * 17:
        response.feed(data)
    assert "past the limit" in response.problem


def test_a_request_has_each_header_once_and_the_proxys_login_only_outside_a_tunnel():
    proxy, headers = route_to("http://relay:word@proxy.test"), {"user-agent": "Mine"}
    assert route_to("http://me:a%40b@[::1]:81?a=%2f#part").request("PURGE", headers, b"", proxy) == (
        b"PURGE http://[::1]:81/?a=%2f HTTP/1.1\r\nHost: [::1]:81\r\nuser-agent: Mine\r\nAccept: */*\r\n"
        b"Authorization: Basic bWU6YUBi\r\nProxy-Authorization: Basic cmVsYXk6d29yZA==\r\nContent-Length: 0\r\n\r\n"
    )
    assert route_to("https://bücher.test/é").request("POST", {}, b"{}", proxy) == (
        b"POST /%C3%A9 HTTP/1.1\r\nHost: xn--bcher-kva.test\r\nUser-Agent: Refetch\r\nAccept: */*\r\n"
        b"Content-Length: 2\r\n\r\n{}"
    )


class Wire:
    """A server that gives `answer` to every request, and a way out that leads to it."""

    def __init__(self, stack):
        self.answer, self.heads, self.writers, self.ended = HELLO, [], [], asyncio.Event()
        self.after_answer = None  # awaited with the reader, before the next request is read
        self.resolver, self._stack = Resolver(), stack
        self.resolver.names |= dict.fromkeys(["shop.test", "other.test"], "127.0.0.1")

    async def start(self, tls=None, tunnel=False):
        async def serve(reader, writer):
            self.writers.append(writer)
            with suppress(OSError, asyncio.IncompleteReadError):
                while head := await reader.readuntil(b"\r\n\r\n"):
                    self.heads.append(head)
                    if head.startswith(b"CONNECT"):
                        writer.write(OK + b"\r\n")
                        await writer.start_tls(tls)
                    else:
                        writer.write(self.answer)
                        if self.after_answer:
                            await self.after_answer(reader)
            writer.close()
            self.ended.set()

        server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=None if tunnel else tls)
        self._stack.callback(server.close)
        self._stack.callback(lambda: [writer.transport.abort() for writer in self.writers])
        self._url = f"{'https' if tls else 'http'}://{{}}:{(port := server.sockets[0].getsockname()[1])}/"
        proxy = f"http://relay:word@127.0.0.1:{port}" if tunnel else None
        self._egress = Egress([ip_network("127.0.0.0/8")], proxy, HOST_CLOCK, self.resolver)
        self._stack.push_async_callback(self._egress.close)

    async def ask(self, host="shop.test", seconds=10, method="POST"):
        url = self._url.format(host)
        link, _ = await self._egress.request(method, url, {}, b"", seconds)
        try:
            return await link.read(100, seconds)
        finally:
            self._egress.release(url, link)

    async def exchange(self, data):
        subscription = SimpleNamespace(spec=SimpleNamespace(url=self._url.format("shop.test"), headers={}))
        return await http.exchange(self._egress, subscription, "key", "POST", {}, data, 0)

    def allow(self, network):
        self._egress.policy.allowed = [ip_network(network)]


@pytest.fixture
async def wire():
    async with AsyncExitStack() as stack:
        yield Wire(stack)


@pytest.fixture
def certificate(tmp_path):
    """A server's context for shop.test, and the file that a client must trust."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout - -addext"
    pem = tmp_path / "subscriber.pem"
    pem.write_bytes(subprocess.run([*command.split(), "subjectAltName=DNS:shop.test"], capture_output=True).stdout)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    return tls, pem


async def test_a_connection_is_used_again_until_it_has_been_idle_too_long(wire, monkeypatch):
    await wire.start()
    assert [await wire.ask(), await wire.ask()] == [b"hello"] * 2
    monkeypatch.setattr(connection, "IDLE_SECONDS", 0)
    await wire.ask()
    await wire.ended.wait()
    assert len(wire.writers) == 1


async def test_a_short_deadline_holds_after_a_long_one_on_the_same_connection(wire):
    await wire.start()
    await wire.ask(seconds=1000)
    wire.answer = b""
    with pytest.raises(TimeoutError):
        await wire.ask(seconds=0.01)
    assert len(wire.writers) == 1


async def test_an_earlier_requests_deadline_does_not_cut_a_later_one_short(wire):
    await wire.start()
    await wire.ask()
    await wire.ask(seconds=0.2)
    wire.answer = b""
    asyncio.get_running_loop().call_later(0.3, wire.writers[0].write, HELLO)
    assert (await wire.ask(), len(wire.writers)) == (b"hello", 1)


@pytest.mark.parametrize("meanwhile", [lambda writer: writer.write_eof(), lambda writer: writer.write(HELLO)])
async def test_a_connection_that_ends_or_speaks_while_idle_is_not_used_again(wire, meanwhile):
    await wire.start()
    await wire.ask()
    meanwhile(wire.writers[0])
    await wire.ended.wait()
    assert (await wire.ask(), len(wire.writers)) == (b"hello", 2)


@pytest.mark.parametrize(("method", "repeated"), [("PURGE", True), ("DELETE", True), ("POST", False)])
async def test_a_purge_that_meets_the_close_of_an_idle_connection_takes_a_new_one(wire, method, repeated):
    await wire.start()
    await wire.ask()
    wire.writers[0].transport.abort()  # unnoticed until the loop's next turn
    with nullcontext() if repeated else pytest.raises(OSError, match="the request failed"):
        assert await wire.ask(method=method) == b"hello"
    assert len(wire.writers) == 1 + repeated


async def test_an_open_connection_does_not_outlive_the_policy_that_allowed_it(wire):
    await wire.start()
    await wire.ask()
    wire.allow("127.0.0.2/32")
    with pytest.raises(OSError, match="REFETCH_ALLOW_NETWORKS"):
        await wire.ask()
    await wire.ended.wait()


@pytest.mark.parametrize("way", ["plain", "tls", "tunnel"])
@pytest.mark.parametrize("reads", [True, False])
async def test_an_acknowledgement_that_comes_first_counts_once_the_message_is_sent(
    wire, certificate, monkeypatch, way, reads
):
    tls, pem = certificate
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    await wire.start(None if way == "plain" else tls, way == "tunnel")
    await wire.ask()
    size, received, may_read = 16 * 2**20, [], asyncio.Event()  # more than the sockets hold

    async def read(reader):
        await may_read.wait()
        received.append(len(await reader.readexactly(size)))

    wire.answer, wire.after_answer = HELLO.replace(OK, OK + b"Connection: close\r\n"), read
    flush = connection.Connection.flush
    monkeypatch.setattr(connection.Connection, "flush", lambda link, seconds: flush(link, seconds * reads))
    if reads:
        may_read.set()
    answer = await wire.exchange(bytes(size))
    may_read.set()
    await wire.ended.wait()
    unread = "answered 200, but did not read the whole message within 15 s"
    assert (answer.error, received) == ((None, [size]) if reads else (unread, []))


async def test_a_late_answer_is_not_taken_for_the_next_requests(wire):
    await wire.start()
    await wire.ask()
    wire.answer = b""
    with pytest.raises(TimeoutError):
        await wire.ask(seconds=0.01)
    wire.writers[0].write(HELLO.replace(b"hello", b"stale"))
    wire.answer = HELLO
    assert await wire.ask() == b"hello"


async def test_requests_to_one_name_share_a_lookup_and_go_on_to_the_address_that_answers(wire, monkeypatch):
    lookups = []

    async def resolve(host, *_):
        lookups.append(host)
        return [{"host": "127.0.0.2"}, {"host": "127.0.0.1"}]

    await wire.start()
    monkeypatch.setattr(wire.resolver, "resolve", resolve)
    assert await asyncio.gather(wire.ask(), wire.ask()) == [b"hello"] * 2
    assert lookups == ["shop.test"]


async def test_a_name_that_did_not_resolve_is_looked_up_again(wire):
    await wire.start()
    with pytest.raises(OSError, match="does not resolve"):
        await wire.ask("new.test")
    wire.resolver.names["new.test"] = "127.0.0.1"
    assert await wire.ask("new.test") == b"hello"


@pytest.mark.parametrize("tunnel", [False, True])
@pytest.mark.parametrize("trusted", [False, True])
async def test_tls_needs_a_trusted_certificate_for_the_very_name(wire, certificate, monkeypatch, trusted, tunnel):
    tls, pem = certificate
    await wire.start(tls, tunnel)
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        assert [await wire.ask(), await wire.ask()] == [b"hello"] * 2
        assert [b"Proxy-Authorization" in head for head in wire.heads] == [True] * tunnel + [False, False]
    host = "other.test" if trusted else "shop.test"
    with pytest.raises(OSError, match=f"TLS with {re.escape(host)} failed: .*CERTIFICATE_VERIFY_FAILED"):
        await wire.ask(host)
