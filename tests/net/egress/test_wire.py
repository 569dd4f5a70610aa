"""HTTP as bytes, against servers on loopback that answer with exactly what a test gives them."""

import asyncio
import re
import socket
from contextlib import AsyncExitStack, nullcontext, suppress
from ipaddress import ip_network
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from refetch.clock import HOST_CLOCK
from refetch.net import idle
from refetch.net.egress import connection, connector
from refetch.net.egress.client import Egress
from refetch.net.egress.connection import Connection
from refetch.net.slots import Slots
from refetch.targets import http
from tests.support.certificates import self_signed
from tests.support.descriptors import open_sockets
from tests.support.rig import Resolver

OK = b"HTTP/1.1 200 OK\r\n"
HELLO = OK + b"Content-Length: 5\r\n\r\nhello"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"


class Wire:
    """A server that gives `answer` to every request, and a way out that leads to it."""

    def __init__(self, stack):
        self.answer, self.heads, self.writers, self.ended = HELLO, [], [], asyncio.Event()
        self.after_answer = None  # awaited with the reader, before the next request is read
        self.resolver, self.slots, self._stack = Resolver(), Slots(8), stack
        self.resolver.names |= dict.fromkeys(["shop.test", "other.test"], "127.0.0.1")

    async def start(self, tls=None, tunnel=False, proxied=False):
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
        proxy = f"http://relay:word@127.0.0.1:{port}" if tunnel or proxied else None
        self.egress = Egress([ip_network("127.0.0.0/8")], proxy, self.slots, HOST_CLOCK, self.resolver)
        self._stack.push_async_callback(self.egress.close)

    async def ask(self, host="shop.test", seconds=10, method="POST"):
        with patch.object(http, "ANSWER_SECONDS", seconds):
            answer = await self.exchange(b"", self._url.format(host), method)
        if answer.error:
            raise OSError(answer.error)
        return answer.reply

    async def exchange(self, data, url=None, method="POST", headers=(), later_headers=()):
        spec = SimpleNamespace(url=url or self._url.format("shop.test"), headers=dict(headers))
        sending = http.exchange(self.egress, SimpleNamespace(spec=spec), "key", method, dict(later_headers), data, 0)
        with self.slots.request(0) as slot:
            return await self.egress.in_slot(slot, sending)

    def allow(self, network):
        self.egress.policy.allowed = [ip_network(network)]


@pytest.fixture
async def wire():
    async with AsyncExitStack() as stack:
        yield Wire(stack)


@pytest.fixture
def certificate(tmp_path):
    """A server's context for shop.test, and the file that a client must trust."""
    return self_signed(tmp_path, "DNS:shop.test")


async def test_a_connection_is_used_again_until_it_has_been_idle_too_long(wire, monkeypatch):
    monkeypatch.setattr(connector, "KEEP_ALIVE_SECONDS", 0.3)
    await wire.start()
    assert [await wire.ask(), await wire.ask()] == [b"hello"] * 2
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
    await asyncio.sleep(0.05)
    assert (await wire.ask(), len(wire.writers)) == (b"hello", 2)


async def test_a_server_that_speaks_while_idle_is_cut_off_before_its_answers_pile_up(wire):
    await wire.start()
    await wire.ask()
    wire.writers[0].write(HELLO * 100)
    await asyncio.wait_for(wire.ended.wait(), connector.KEEP_ALIVE_SECONDS / 2)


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
    finish = Connection.finish_sending
    monkeypatch.setattr(Connection, "finish_sending", lambda connection, seconds: finish(connection, seconds * reads))
    if reads:
        may_read.set()
    answer = await wire.exchange(bytes(size))
    may_read.set()
    await wire.ended.wait()
    unread = "answered 200, but did not read the whole message within 15 s"
    assert (answer.error, received) == ((None, [size]) if reads else (unread, []))


@pytest.mark.parametrize("way", ["plain", "tls"])
@pytest.mark.parametrize("reads", [True, False])
async def test_a_message_that_is_still_being_sent_is_not_cut_off_as_an_idle_connection(
    wire, certificate, monkeypatch, way, reads
):
    tls, pem = certificate
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    monkeypatch.setattr(connection, "_LINGER_SECONDS", 0.05)
    monkeypatch.setattr(idle, "_EXPIRY_CHECK_SECONDS", 0.05)
    await wire.start(tls if way == "tls" else None)
    size, received = 16 * 2**20, []  # more than the sockets hold

    async def read_late(reader):
        await asyncio.sleep(0.3)
        wire.slots.idle.trim(0)
        await asyncio.sleep(0 if reads else 60)
        received.append(len(await reader.readexactly(size)))

    wire.after_answer = read_late
    monkeypatch.setattr(http, "ANSWER_SECONDS", 10 if reads else 1)
    answer = await wire.exchange(bytes(size))
    if reads:
        await wire.ended.wait()
    unread = "answered 200, but did not read the whole message within 1 s"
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

    async def resolve(host, port, **_):
        lookups.append(host)
        return [{"host": "127.0.0.2", "port": port}, {"host": "127.0.0.1", "port": port}]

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
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    await wire.start(tls, tunnel)
    if trusted:
        assert [await wire.ask(), await wire.ask()] == [b"hello"] * 2
        assert [b"Proxy-Authorization" in head for head in wire.heads] == [True] * tunnel + [False, False]
    host = "other.test" if trusted else "shop.test"
    with pytest.raises(OSError, match=f"TLS with {re.escape(host)} failed: .*CERTIFICATE_VERIFY_FAILED"):
        await wire.ask(host)


async def test_a_request_has_each_header_once_and_only_a_plain_one_has_the_proxys_login(wire):
    await wire.start(proxied=True)
    wire.allow("::1/128")
    await wire.exchange(
        b"", "http://me:a%40b@[::1]:81?a=%2f#part", "PURGE", {"user-agent": "Mine", "x-a": "1"}, {"X-A": "2"}
    )
    await wire.exchange(b"", "http://me:word@bücher.test/é", headers={"authorization": "Mine"})
    shared = {
        b"accept: */*",
        b"content-length: 0",
        b"idempotency-key: key",
        b"proxy-authorization: basic cmvsyxk6d29yza==",
    }
    first, second = (head.strip().split(b"\r\n") for head in wire.heads)
    assert (first[0], second[0]) == (
        b"PURGE http://[::1]:81/?a=%2f HTTP/1.1",
        b"POST http://xn--bcher-kva.test/%C3%A9 HTTP/1.1",
    )
    assert sorted(map(bytes.lower, first[1:])) == sorted(
        {b"host: [::1]:81", b"user-agent: mine", b"x-a: 2", b"authorization: basic bwu6yubi", *shared}
    )
    assert sorted(map(bytes.lower, second[1:])) == sorted(
        {b"host: xn--bcher-kva.test", b"user-agent: refetch", b"authorization: mine", *shared}
    )


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize(
    ("bytes_sent", "status", "body"),
    [
        (HELLO, 200, b"hello"),
        (HELLO + b"\r\n", 200, b"hello"),
        (HELLO + b"HTTP/1.1 500 No\r\n\r\n", 200, b"hello"),
        (HELLO[:-1], 200, b"hell"),
        (HELLO.replace(b"\r\n", b"\n"), 200, b"hello"),
        (HELLO.replace(b"1.1", b"1.0"), 200, b"hello"),
        (HELLO.replace(OK, OK + b"Connection: close\r\n"), 200, b"hello"),
        (HELLO.replace(OK, OK + b"Upgrade: h2\r\nConnection: Upgrade\r\n"), 200, b"hello"),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nLink: x\r\n\r\n" + HELLO, 200, b"hello"),
        (b"HTTP/1.1 101 Switching\r\nUpgrade: x\r\nConnection: upgrade\r\n\r\n", 101, b""),
        (b"HTTP/1.1 204\r\n\r\n", 204, b""),
        (b"HTTP/1.1 304 Same\r\nContent-Length: 5\r\n\r\n", 304, b""),
        (b"HTTP/1.1 204\r\nContent-Length: 0\r\n\r\n", 204, b""),
        (b"HTTP/1.1 204\r\nContent-Length: 2\r\n\r\n", 204, b""),
        (CHUNKED.replace(b"200", b"204"), 204, b""),
        (b"HTTP/1.1 099 Odd\r\n\r\nwithout end", 99, None),
        (CHUNKED.replace(b"200", b"199") + b"ffffffff\r\nwithout end", None, b""),
        (CHUNKED + b"2 \r\nhe\r\n3\r\nllo\r\n0\r\nTrailer: x\r\n\r\n", 200, b"hello"),
        (CHUNKED + b"2\r\nhe\r\nnonsense\r\n", 200, None),
        (OK + b"\r\nhello", 200, b"hello"),
        (OK + b"Content-Le", None, b""),
        (b"SSH-2.0-OpenSSH\r\n", None, b""),
    ],
)
async def test_an_answer_reads_the_same_however_it_is_cut(wire, size, bytes_sent, status, body):
    async def answer_in_pieces(_):
        for start in range(0, len(bytes_sent), size):
            wire.writers[-1].write(bytes_sent[start : start + size])
            await wire.writers[-1].drain()
            await asyncio.sleep(0)
        await asyncio.sleep(0.01)
        wire.writers[-1].close()

    await wire.start()
    wire.answer, wire.after_answer = b"", answer_in_pieces
    answer = await wire.exchange(b"")
    assert (answer.status, answer.error is None) == (status, status in (200, 204))
    assert body in (None, answer.reply)


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 ", OK, OK + b"Name: "])
async def test_a_line_that_never_ends_is_given_up_on(wire, start):
    await wire.start()
    wire.answer = start + b"x" * 8192 * 17
    assert "past the limit" in (await wire.exchange(b"")).error


@pytest.mark.parametrize(
    "early", [b"HTTP/1.1 204\r\nContent-Length: 2\r\n\r\nok", HELLO + b"!", HELLO + b"HTTP/1.1 200 OK\r\n\r\n"]
)
async def test_what_follows_an_answer_is_not_taken_for_the_next(wire, early):
    await wire.start()
    wire.answer = early
    assert (await wire.exchange(b"")).error is None
    wire.answer = HELLO.replace(b"200", b"500")
    assert (await wire.exchange(b"")).error == "answered 500"


async def test_a_server_that_answers_before_it_is_asked_has_acknowledged_nothing(wire):
    def answer_at_once(listener):
        with listener, listener.accept()[0] as client:
            client.sendall(HELLO)
            return client.recv(1000)

    await wire.start()
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    answer, received = await asyncio.gather(wire.exchange(b"news", url), asyncio.to_thread(answer_at_once, listener))
    assert received.endswith(b"news") == (answer.error is None)


async def test_a_connection_to_a_server_that_stopped_reading_is_closed_after_a_timeout(wire, monkeypatch):
    monkeypatch.setattr(http, "ANSWER_SECONDS", 0.05)
    await wire.start()
    wire.answer, wire.after_answer = b"", lambda _: asyncio.sleep(60)
    with pytest.raises(TimeoutError, match=r"no answer within 0\.05 s"):
        await wire.exchange(bytes(16 * 2**20))
    assert len(wire.slots.idle) == 1  # aiohttp still waits to send the rest, so it counts against the budget
    before = open_sockets()
    wire.slots.idle.trim(0)
    await asyncio.sleep(0.01)
    assert open_sockets() == before - 1


async def test_racing_a_hosts_silent_addresses_stays_within_the_budget(wire, monkeypatch):
    monkeypatch.setattr(http, "ANSWER_SECONDS", 0.9)
    wire.slots = Slots(2)
    await wire.start()
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full, socket.create_connection(full.getsockname()):
        silent = [{"host": "127.0.0.1", "port": full.getsockname()[1]}] * 4
        monkeypatch.setattr(wire.resolver, "resolve", lambda *_, **__: asyncio.sleep(0, silent))
        before, sending = open_sockets(), asyncio.create_task(wire.exchange(b""))
        await asyncio.sleep(0.8)
        assert (open_sockets() - before, wire.slots.used) == (2, 2)
        with pytest.raises(TimeoutError, match=r"no answer within 0\.9 s"):
            await sending
    assert wire.slots.used == 0


async def test_tls_offers_http_only_for_http_and_not_on_a_socket_for_redis(wire, certificate, monkeypatch):
    """A server that checks ALPN ends the handshake if it is offered only protocols that it doesn't speak."""
    tls, pem = certificate
    tls.set_alpn_protocols(["http/1.1"])
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    await wire.start(tls)
    await wire.ask()
    assert wire.writers[0].get_extra_info("ssl_object").selected_alpn_protocol() == "http/1.1"
    address = wire.writers[0].get_extra_info("sockname")
    _, writer = await asyncio.open_connection(*address, ssl=wire.egress.tls, server_hostname="shop.test")
    offered = writer.get_extra_info("ssl_object").selected_alpn_protocol()
    writer.transport.abort()
    assert offered is None


async def test_certificates_are_loaded_at_start_up_and_not_by_the_first_callback(wire, certificate, monkeypatch):
    tls, pem = certificate
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    await wire.start(tls)
    pem.unlink()  # to OpenSSL, the same as having no descriptor to open it with
    assert await wire.ask() == b"hello"
