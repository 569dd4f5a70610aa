"""Drawn targets and headers, judged by rules that are written here from the design and share no code with the proxy."""

import random
import re
from collections import Counter

import pytest

from tests.proxy.site import HIT, chunk, response

STARTS = [b"/v1/products"] * 12 + [b"/v1/accounts", b"/v1/productsX", b"/v1/%70roducts", b"//v1/products", b"", b"*"]
STARTS += [b"/v1", b"/v1%2Fproducts", b"//ELSEWHERE/v1/products", b"http://ELSEWHERE/v1/products", b"@ELSEWHERE/"]
DOTS = [
    b"/.",
    b"/..",
    b"/%2e%2E",
    b"/.%2e",
    b"/%252e%252e",
    b"/..;a",
    b"/a%2f..",
    b"/a\\..",
    b"/a%5C.",
    b"/%25252525252e",
]
PIECES = [b"/1", b"/1", b"/%31", b"/A", b"/a", b"/", b"//", b"/%", b"/%zz", b"/%ff", b"/a\\b", b"/a;b", b"/...", b"/.a"]
PIECES += [b"/%c3%a9", b"/%C3%A9", b"/{a|b}", b"/a+b", b"/a%20b", b"/:@"]
QUERIES = [b""] * 6 + [b"?", b"??", b"?a=1&b=2", b"?b=2&a=1", b"?a=%", b"?a[]=/../", b"?a=%7e", b"?a=~", b'?a="b"']
MAY_BE_REFUSED = ["/é".encode(), "?é".encode(), b"/\xff", b"#a", b"/a b", b"/\x00", b"?\t"]

IN_KEY = [(b"Authorization", b"a"), (b"authorization", b"a"), (b"Authorization", b"A"), (b"Authorization", b"")]
IN_KEY += [(b"Cookie", b"s=1"), (b"Cookie", b"s=2"), (b"X-Tenant", b"1"), (b"X-Tenant", "é".encode())]
IN_KEY += [(b"X-Tenant", b"1, 2"), (b"X-Tenant", b"2"), (b"X_Tenant", b"1"), (b"Accept", b"*/*")]
IGNORED = [b"user-agent", b"traceparent", b"x-request-id", b"x-stripe-client-telemetry", b"x-mine"]
SET_BY_PROXY = [(b"Host", b"ELSEWHERE"), (b"Accept-Encoding", b"gzip"), (b"If-None-Match", b'"other"')]
OF_THE_CONNECTION = [
    (b"Connection", value) for value in (b"keep-alive", b"close", b"X-Tenant", b"cookie, Authorization")
]
OF_THE_CONNECTION += [(b"Keep-Alive", b"timeout=5"), (b"Proxy-Authorization", b"p"), (b"TE", b"trailers")]
FOR_UPSTREAM = [(b"Range", b"bytes=0-"), (b"Cache-Control", b"no-cache"), (b"Transfer-Encoding", b"chunked")]
HEADERS = IN_KEY + [(name, value) for name in IGNORED for value in (b"1", b"2")]
HEADERS += SET_BY_PROXY + OF_THE_CONNECTION + FOR_UPSTREAM


def draw_target(rng):
    pieces = [rng.choice(DOTS if rng.random() < 0.15 else PIECES) for _ in range(rng.randrange(3))]
    odd = rng.choice(MAY_BE_REFUSED) if rng.random() < 0.1 else b""
    return rng.choice(STARTS) + b"".join(pieces) + rng.choice(QUERIES) + odd, any(piece in DOTS for piece in pieces)


def passed_on(headers):
    """The values of the headers that are the caller's own to send, by name."""
    named = b",".join(value for name, value in headers if name == b"Connection").lower().replace(b" ", b"").split(b",")
    values = {}
    for name, value in headers:
        if (name, value) not in [*SET_BY_PROXY, *OF_THE_CONNECTION, *FOR_UPSTREAM] and name.lower() not in named:
            values.setdefault(name.lower(), []).append(value)
    return values


@pytest.mark.parametrize(
    ("seed", "vary"), [(0, b""), *(pytest.param(*case, marks=pytest.mark.slow) for case in enumerate(IGNORED, 1))]
)
async def test_the_upstream_gets_the_same_target_and_only_equal_requests_share_an_entry(site, seed, vary):
    rng, upstream = random.Random(seed), site.upstream
    await site.start(ignore_headers=["X-Mine", "Range"])
    # Requests name the relay as another host. It is on loopback, and records whatever reaches it.
    elsewhere, relay_requests = site.relay.url.removeprefix("http://").encode(), len(site.relay.requests)

    async def answer(request):
        await request.body()
        return response(request.number, headers={"Vary": b"Accept-Encoding, " + vary.title()})

    upstream.answer = answer
    await site.get("/v1/products/first")  # The proxy learns of `Vary` from a reply, which it doesn't store.
    entries, seen = {}, Counter()
    for _ in range(90):
        target, has_dots = draw_target(rng)
        usual = rng.sample(IN_KEY, rng.randrange(3))
        # Near twins are what a wrong key would confuse.
        for twin in [target] * 6 + [target + b"?", target.replace(b"%31", b"1").replace(b"/A", b"/a")]:
            headers = usual + rng.sample(HEADERS, rng.randrange(3))
            headers = list(dict.fromkeys(rng.sample(headers, len(headers))))
            sent, before = twin.replace(b"ELSEWHERE", elsewhere), len(upstream.requests)
            body = chunk(b"query") + chunk(b"") if FOR_UPSTREAM[2] in headers else b""
            got = await site.send("GET", sent, [(n, v.replace(b"ELSEWHERE", elsewhere)) for n, v in headers], body)
            case, received = (sent, headers), upstream.requests[before:]
            if got.status == 400:
                assert not received and (sent[:1] != b"/" or any(odd in sent for odd in MAY_BE_REFUSED)), case
                seen["refused"] += 1
                continue
            own = passed_on(headers)
            key = sent, repr(sorted(item for item in own.items() if item[0] == vary or item[0] not in IGNORED))
            is_under = re.match(rb"/+v1/(products|%70roducts|accounts)(/|\?|$)", sent)
            may_store = is_under and not has_dots and not set(headers) & set(FOR_UPSTREAM)
            if may_store and key in entries:
                assert (got.cache, got.json, received) == (HIT, entries[key], []), case
                seen["hit"] += 1
                continue
            assert [(one.target, one.number) for one in received] == [(sent, got.json)], case
            assert [value for name, value in received[0].headers if name == b"host"] == [upstream.host.encode()], case
            arrived = {}
            for name, value in received[0].headers:
                if name not in b"host accept-encoding if-none-match range cache-control transfer-encoding".split():
                    arrived.setdefault(name, []).append(value)
            assert arrived == own, case
            seen["stored" if may_store else "passed"] += 1
            if may_store:
                entries[key] = got.json
            elif set(headers) & set(FOR_UPSTREAM) == {(b"Cache-Control", b"no-cache")}:
                entries.pop(key, None)
    assert len(site.relay.requests) == relay_requests
    assert len(seen) == 4 and min(seen.values()) > 30, seen


async def test_what_concerns_only_the_connection_still_decides_which_entry_is_right(site):
    await site.start()
    tenant = {"X-Tenant": "1"}
    with_tenant, without = [(await site.get("/v1/products", headers)).json for headers in (tenant, {})]
    assert (await site.get("/v1/products", tenant | {"Connection": "keep-alive"})).json == with_tenant
    assert (await site.get("/v1/products", tenant | {"Connection": "x-tenant"})).json == without
    with_body = await site.send("GET", "/v1/products", {"Transfer-Encoding": "chunked"}, chunk(b"a") + chunk(b""))
    assert with_body.cache == "fwd=request"
    assert (await site.get("/v1/products", {"X-Tenant": b"\xff"})).error == (400, "http_request_error")
    assert (await site.send("CONNECT", site.upstream.host)).status == 400


async def test_a_header_is_in_the_key_from_the_first_reply_that_varies_by_it(site):
    await site.start()
    site.upstream.answer = lambda request: response(request.header(b"user-agent"), headers={"Vary": "User-Agent"})
    released = site.upstream.hold()
    first, second = [await site.begin("GET", "/v1/products", {"User-Agent": name}) for name in "ab"]
    await site.has_waiting(1)
    released.set()
    assert [(await first.read()).body, (await second.read()).body] == [b"a", b"b"]
    assert [(await site.get("/v1/products", {"User-Agent": name})).body for name in "abab"] == [b"a", b"b"] * 2
    assert len(site.upstream.requests) == 4
    site.upstream.always(headers={"Vary": "*"})
    assert await site.outcomes("/v1/accounts", "/v1/accounts") == ["fwd=miss"] * 2
