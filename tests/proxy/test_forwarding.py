"""Requests that pass through, and upstreams and callers that fail."""

import asyncio
import gzip
import socket
from contextlib import closing

import h11
import httpx
import pytest

from refetch.proxy import request as proxy_request
from refetch.proxy import serve, upstream
from tests.proxy.site import ALICE, CHUNKED, HIT, NOT_STORED, ONE, STORED, TWO, chunk, response, until

UPLOAD = {"Transfer-Encoding": "chunked"}


async def echo(request):
    return response(await request.body())


async def test_some_requests_for_a_stored_reply_still_go_upstream_as_they_are(site):
    await site.start()
    await site.get(ONE)
    packed = gzip.compress(b"part")
    site.upstream.always(packed, 206, {"Content-Encoding": "gzip"})
    for name, value in ("Range", "bytes=0-3"), ("Cache-Control", "No-Cache"), ("Pragma", "no-cache"), ("If-Match", "*"):
        got = await site.get(ONE, ALICE | {name: value, "Accept-Encoding": "gzip"})
        assert (got.status, got.body, got.cache) == (206, packed, "fwd=request")
        expected = [(name.lower().encode(), value.encode()), (b"accept-encoding", b"gzip")]
        assert site.upstream.requests[-1].headers[2:] == expected
    site.upstream.always()
    await site.get(ONE)
    for method, status in ("HEAD", 200), ("OPTIONS", 304), ("DELETE", 204):
        assert await site.outcomes(ONE) == [HIT]
        site.upstream.always(status=status, headers={"Content-Length": "5" if status != 204 else "0"})
        got = await site.send(method, ONE)
        assert (got.status, got.body, got.cache) == (status, b"", "fwd=method")
        assert got.headers.get("content-length") == ("5" if method == "HEAD" else None)


async def test_a_client_keeps_its_login_through_a_redirect_within_the_upstream(site):
    await site.start()
    origin = f"http://{site.upstream.host}"
    moved = response(status=301, headers={"Location": f"{origin}{TWO}?a=1"})
    site.upstream.answer = lambda request: moved if request.number == 1 else response()
    async with httpx.AsyncClient(follow_redirects=True, trust_env=False) as client:
        got = await client.get(f"http://127.0.0.1:{site.address[1]}{ONE}", headers=ALICE)
    followed = site.upstream.requests[1]
    assert (followed.target, followed.header(b"authorization")) == (f"{TWO}?a=1".encode(), b"Bearer alice")
    assert got.headers["cache-status"] == f"refetch; {STORED}"
    elsewhere = f"{origin}0/a", f"{origin}//a", f"{origin}/\\a", f"https://{site.upstream.host}/a"
    for status, location in (201, f"{origin}/a"), *((302, one) for one in elsewhere):
        site.upstream.always(status=status, headers={"Location": location})
        assert (await site.get(ONE)).headers["location"] == location


async def test_bodies_are_streamed_both_ways(site):
    await site.start()

    async def piece_by_piece(request):
        request.writer.write(CHUNKED)
        while piece := await request.next_chunk():
            request.writer.write(chunk(piece.upper()))
        return chunk(b"")

    site.upstream.answer = piece_by_piece
    exchange = await site.begin("POST", "/upload", UPLOAD, chunk(b"a"))
    await exchange.read(until_body=b"A")
    exchange.writer.write(chunk(b"b") + chunk(b""))
    assert (await exchange.read()).body == b"AB"

    site.upstream.answer, large = echo, bytes(range(256)) * 4096
    for extra in {}, {"Expect": "100-continue"}, {"Connection": "Upgrade", "Upgrade": "h2c"}:
        assert (await site.send("PUT", ONE, {"Content-Length": str(len(large))} | extra, large)).body == large
        assert site.upstream.requests[-1].headers[1:] == [(b"content-length", b"1048576")]


async def test_a_reply_that_may_never_end_is_streamed_until_its_caller_leaves(site, monkeypatch):
    await site.start(max_megabytes=1)
    events = CHUNKED.replace(b"OK\r\n", b"OK\r\nContent-Type: text/event-stream\r\n")
    for start, piece, buffer_seconds in (events, b"a", 60), (CHUNKED, b"a" * 300_000, 60), (CHUNKED, b"a", 0.02):
        monkeypatch.setattr(upstream, "BUFFER_SECONDS", buffer_seconds)
        site.upstream.answer = lambda _, start=start, piece=piece: start + chunk(piece)
        exchange = await (await site.begin("GET", ONE)).read(until_body=piece)
        assert exchange.cache == NOT_STORED
        exchange.writer.close()
        await until(site.upstream.requests[-1].writer.is_closing)
    site.upstream.always(b"a")
    assert await site.outcomes(ONE) == [STORED]  # The room for buffers was given back.


async def test_a_write_on_a_connection_that_the_upstream_has_closed_is_never_sent_in_part(site):
    await site.start()
    site.upstream.answer = echo
    await site.get("/warm")
    site.upstream.requests[-1].writer.close()
    await site.get("/_refetch/healthz")  # By its end, the proxy has seen the connection close.
    assert (await site.send("PUT", ONE, {"Content-Length": "4"}, b"body")).body == b"body"

    async def close_at_first(request):
        site.upstream.answer = echo
        await request.body()

    for headers, body in ({"Content-Length": "4"}, b"body"), (UPLOAD, chunk(b"body") + chunk(b"")):
        await site.get("/warm")
        site.upstream.answer, before = close_at_first, len(site.upstream.requests)
        assert (await site.send("PUT", ONE, headers, body)).error == (502, "connection_terminated")
        assert len(site.upstream.requests) == before + 1
    await site.get("/warm")
    site.upstream.answer = close_at_first
    assert await site.outcomes(ONE) == [STORED]  # A read is safe to send again.


async def test_an_upload_that_stops_never_looks_whole_to_the_upstream(site, monkeypatch):
    await site.start()
    bodies = []

    async def record(request):
        bodies.append(await request.body())

    site.upstream.answer = record
    leaving = await site.begin("PUT", ONE, UPLOAD, chunk(b"half"))
    await site.upstream.has_received(1)
    leaving.writer.close()
    await until(site.upstream.requests[0].writer.is_closing)
    monkeypatch.setattr(proxy_request, "BODY_SILENCE_SECONDS", 0.02)
    assert (await site.send("PUT", ONE, UPLOAD, chunk(b"half"))).error == (408, "http_request_error")
    await until(site.upstream.requests[1].writer.is_closing)
    assert (bodies, len(site.upstream.requests)) == ([], 2)


async def test_a_reply_that_is_cut_short_never_looks_whole_to_the_caller(site):
    await site.start()
    for start in response(b"whole")[:-1], CHUNKED + chunk(b"whol"):
        site.upstream.answer = lambda request, start=start: request.writer.write(start)
        assert (await site.get(ONE)).error == (502, "connection_terminated")
        with pytest.raises(h11.RemoteProtocolError):
            await site.get("/not-stored")
    site.upstream.always()
    assert await site.outcomes(ONE) == [STORED]


async def test_a_caller_that_speaks_http_1_0_gets_no_chunks_and_a_reset_if_the_reply_is_cut_short(site):
    async def get(target):
        reader, writer = await asyncio.open_connection(*site.address)
        with closing(writer):
            writer.write(f"GET {target} HTTP/1.0\r\n\r\n".encode())
            head, _, body = (await reader.read()).partition(b"\r\n\r\n")
        assert b"transfer-encoding" not in head
        return body

    await site.start()
    large = bytes(range(256)) * 4096
    site.upstream.answer = lambda _: CHUNKED + chunk(large) + chunk(b"end") + chunk(b"")
    assert [await get(ONE), await get("/not-stored")] == [large + b"end"] * 2
    site.upstream.answer = lambda request: request.writer.write(CHUNKED + chunk(b"whol"))
    with pytest.raises(ConnectionResetError):
        await get("/not-stored")


async def test_an_upstream_that_does_not_speak_http_gives_502(site):
    await site.start()
    odd_headers = {"X-Odd": "a\x01b"}, {"X Odd": "a"}, {"X(Odd)": "a"}
    for answer in b"SSH-2.0\r\n\r\n", response(status=999), *(response(headers=headers) for headers in odd_headers):
        site.upstream.answer = lambda _, answer=answer: answer
        for target in ONE, "/not-stored":
            assert (await site.get(target)).error == (502, "http_protocol_error"), answer


async def test_an_upstream_that_is_silent_down_or_not_tls_is_named_as_the_cause(site):
    await site.start(timeout_seconds=0.05)
    site.upstream.hold()
    assert (await site.get(ONE)).error == (504, "http_response_timeout")
    site.upstream.answer = lambda _: response(b"whole")[:-1]
    assert (await site.get(ONE)).json["detail"] == "The upstream was silent for 0.05 s."
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        await site.start(upstream=f"http://127.0.0.1:{closed.getsockname()[1]}")
        got = await site.get(ONE)
    assert got.error == (502, "destination_unavailable") and "Connection refused" in got.json["detail"]
    async with await asyncio.start_server(
        lambda _, writer: (writer.write(response()), writer.close()), "127.0.0.1"
    ) as plain:
        await site.start(upstream=f"https://127.0.0.1:{plain.sockets[0].getsockname()[1]}")
        assert (await site.get(ONE)).error == (502, "tls_protocol_error")


async def test_hits_and_health_are_answered_while_the_upstream_hangs_and_the_rest_is_refused(site, monkeypatch):
    monkeypatch.setattr(serve, "raise_open_file_limit", lambda: 256)
    places = serve.ProxyBudget.of(256).waiting
    await site.start()
    await site.get(ONE)
    released = site.upstream.hold()
    waiting = [await site.begin("GET", f"{TWO}?{number}") for number in range(places)]
    await site.upstream.has_received(1 + places)
    for target in TWO, "/not-stored":
        refused = await site.get(target)
        assert (refused.error, refused.headers["retry-after"]) == ((503, "connection_limit_reached"), "1")
    for connection in "keep-alive", "Close":
        assert await site.outcomes(ONE, headers=ALICE | {"Connection": connection}) == [HIT]
    assert (await site.get("/_refetch/healthz")).json == {"status": "ok", "problem": None}
    assert (await site.get(ONE, {"Cookie": "x" * 65_500})).status == 431
    released.set()
    assert {(await one.read()).status for one in waiting} == {200}
    assert await site.outcomes(TWO) == [STORED]
    assert [(await site.get("/_refetch/other")).status, (await site.send("POST", "/_refetch/metrics")).status] == [
        404,
        405,
    ]
    assert len(site.upstream.requests) == places + 2
