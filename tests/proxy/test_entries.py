"""What is stored, for whom, and what drops it."""

import asyncio
import socket
import struct

from tests.proxy.site import ALICE, BOB, COLLAPSED, HIT, NOT_STORED, ONE, REPLACED, STORED, TWO, response

BYPASS = "fwd=bypass"
ROUTE = {"path": "/v1/products/*", "depends_on": {"shop": "data.id", "erp": "data.accounts[].id"}}


async def test_any_change_or_resync_of_any_source_drops_every_entry(site):
    await site.start()
    targets = ONE, "/v1/products?search=a", "/v1/accounts"
    assert await site.outcomes(*targets, *targets) == [STORED] * 3 + [HIT] * 3
    for news in site.announce("9"), site.announce("9"), site.announce("9", "erp"), site.resync("erp"):
        await news
        assert await site.outcomes(*targets, *targets) == [STORED] * 3 + [HIT] * 3
    assert [await site.metric("requests_total", outcome="hit"), await site.metric("upstream_requests_total")] == [
        15,
        15,
    ]


async def test_a_route_narrows_only_a_reply_that_gives_the_id_in_its_path(site):
    await site.start(routes=[ROUTE, {"path": "/v1/accounts/*", "depends_on": {"erp": "data.id"}}])
    replies = {
        ONE: response({"data": {"id": 1, "accounts": [{"id": "a"}, {"id": "b"}]}}),
        "/v1/products/no%20accounts": response({"data": {"id": "no accounts"}}),
        "/v1/accounts/a": response({"data": {"id": "a"}}),
        "/v1/products/latest": response({"data": {"id": 1, "accounts": [{"id": "a"}]}}),
        "/v1/products/1/reviews": response({"data": {"id": 1, "accounts": [{"id": "a"}]}}),
        "/v1/products/3": response({"data": {"id": 3, "accounts": [{"id": "a"}]}}, 404),
        "/v1/products/4": response(b"<id>4</id>"),
    }
    site.upstream.answer = lambda request: replies[request.target.decode()]
    one, no_accounts, account, *_ = replies

    async def kept_after(news):
        await site.outcomes(*replies)
        await news
        return [target for target in replies if await site.outcomes(target) == [HIT]]

    assert await kept_after(site.announce("other")) == [one, no_accounts]  # The account's route leaves out "shop".
    assert await kept_after(site.announce("other", "erp")) == [one, account]
    assert await kept_after(site.announce("1")) == [no_accounts]
    assert await kept_after(site.announce("b", "erp")) == [account]
    assert await kept_after(site.announce("1", "erp")) == [one, account]
    assert await kept_after(site.resync("shop")) == []


async def test_a_reply_that_a_change_overtook_is_neither_stored_nor_given_to_a_later_caller(site):
    await site.start(routes=[ROUTE])
    for target, changed, outcomes in [
        ("/v1/accounts", "other", [NOT_STORED, STORED]),
        (f"{ONE}?its-account", "a", [NOT_STORED, STORED]),
        (f"{ONE}?another-account", "other", [STORED, COLLAPSED]),
    ]:
        site.upstream.always({"data": {"id": 1, "accounts": [{"id": "a"}]}})
        released, before = site.upstream.hold(), len(site.upstream.requests)
        early = await site.begin("GET", target)
        await site.upstream.has_received(before + 1)
        await site.announce(changed, "erp")
        late = await site.begin("GET", target)
        await (site.has_waiting(1) if target.startswith(ONE) else site.upstream.has_received(before + 2))
        released.set()
        assert [(await early.read()).cache, (await late.read()).cache] == outcomes


async def test_a_caller_is_trusted_for_a_minute_after_its_own_last_200(site):
    await site.start()
    assert await site.outcomes(ONE, TWO) + await site.outcomes(ONE, headers=BOB) == [STORED] * 3
    await site.pass_time(59)
    assert await site.outcomes(ONE, TWO) + await site.outcomes(TWO, headers=BOB) == [HIT, HIT, STORED]
    await site.pass_time(1)
    assert await site.outcomes("/health", ONE, TWO) == [BYPASS, REPLACED, HIT]  # Anyone may get a 200 from /health.
    assert await site.outcomes(ONE, headers=BOB) == [HIT]
    await site.pass_time(60)
    site.upstream.always(status=404)
    assert await site.outcomes(ONE, ONE, TWO) == [REPLACED, HIT, REPLACED]


async def test_a_404_is_served_for_a_minute_to_a_caller_that_has_had_no_200(site):
    await site.start()
    site.upstream.always(status=404)
    assert await site.outcomes(ONE, ONE) == [STORED, HIT]
    await site.pass_time(59)
    assert await site.outcomes(ONE) == [HIT]
    await site.pass_time(1)
    assert await site.outcomes(ONE) == [REPLACED]


async def test_a_read_is_never_older_than_the_callers_last_read_with_no_cache(site):
    await site.start()
    no_cache = ALICE | {"Cache-Control": "no-cache", "Pragma": "no-cache"}
    await site.outcomes(ONE, TWO)
    assert [(await site.get(ONE, headers)).json for headers in (ALICE, no_cache, ALICE, ALICE)] == [1, 3, 4, 4]
    assert await site.outcomes(TWO) == [HIT]

    released = site.upstream.hold()
    slow = await site.begin("GET", "/v1/accounts")
    await site.upstream.has_received(5)
    site.upstream.answer = site.upstream.numbered
    assert (await site.get("/v1/accounts", no_cache)).json == 6
    released.set()
    assert [(await slow.read()).json, (await site.get("/v1/accounts")).json] == [5, 7]


async def test_a_client_that_always_sends_no_cache_gets_hits_once_both_its_headers_are_ignored(site):
    java = ALICE | {"Cache-Control": "no-cache", "Pragma": "no-cache"}
    for ignored, outcomes in (["Pragma"], ["fwd=request"] * 2), (["Cache-Control", "Pragma"], [STORED, HIT]):
        await site.start(ignore_headers=ignored)
        assert await site.outcomes(ONE, ONE, headers=java) == outcomes


async def test_a_refused_login_loses_its_entries_and_no_other_does(site):
    await site.start()
    await site.get(ONE, BOB)
    for status, method, target in (401, "GET", "/v1/accounts"), (403, "POST", "/elsewhere"):
        site.upstream.always()
        assert await site.outcomes(ONE, TWO, ONE) == [STORED, STORED, HIT]
        site.upstream.always(status=status)
        assert (await site.send(method, target, ALICE | {"Content-Length": "0"})).status == status
        assert await site.outcomes(ONE, TWO) + await site.outcomes(ONE, headers=BOB) == [NOT_STORED, NOT_STORED, HIT]


async def test_a_login_in_the_query_is_not_trusted_for_the_200_of_another(site):
    for shop, headers in ({}, {}), ({"params_env": {"key": "SHOP_KEY"}}, ALICE):
        await site.start(shop)
        await site.outcomes(f"{ONE}?key=a", f"{TWO}?key=a", f"{ONE}?key=b", headers=headers)
        site.clock.advance(60)
        outcomes = await site.outcomes(f"{ONE}?key=a", f"{TWO}?key=a", f"{ONE}?key=b", headers=headers)
        assert outcomes == [REPLACED, HIT, REPLACED]


async def test_only_200_and_404_are_stored_and_no_redirect_is_followed(site):
    await site.start()
    for status in 200, 404, 201, 203, 204, 301, 302, 400, 410, 429, 500, 503:
        site.upstream.always(status=status, headers={"Location": TWO, "Cache-Control": "no-store, private"})
        first, second = await site.get(f"{ONE}?{status}"), await site.get(f"{ONE}?{status}")
        assert (first.status, second.status, second.cache) == (
            status,
            status,
            HIT if status in (200, 404) else NOT_STORED,
        )
    assert TWO.encode() not in [request.target for request in site.upstream.requests]


async def test_no_token_feed_or_event_log_at_the_origin_is_stored(site):
    origin = f"http://{site.upstream.host}"
    document = site.document({"kind": "couchdb", "url": f"{origin}/v1/db"}, paths=["/v1"])
    document["sources"]["not-followed"] = {"kind": "stripe", "url": origin}
    await site.serve(document)
    feeds = "/v1/db/_changes?since=5", "/v1/db/%5Fchanges/", "/v1/events"
    assert await site.outcomes(*feeds, "/v1/db/doc", "/v1/accounts?updatedSince=0") == [BYPASS] * 3 + [STORED] * 2


async def test_wordpress_without_pretty_links_has_its_path_in_the_query(site):
    shop = {"kind": "wordpress", "url": f"http://{site.upstream.host}/?rest_route=/wp/v2/posts"}
    await site.start(shop, routes=[{"path": "/?rest_route=/wp/v2/posts/*", "depends_on": {"shop": "id"}}])
    site.upstream.always({"id": 7})
    posts, post = "/?page=2&rest_route=%2Fwp%2Fv2%2Fposts", "/?rest_route=/wp/v2/posts/7"
    others = (
        "/",
        "/?rest_route=/wp/v2/users",
        f"{posts}&rest_route=/wp/v2/users",
        f"{posts}&rest_route=",
        f"{post}/../..",
    )
    assert await site.outcomes(posts, post, *others) == [STORED] * 2 + [BYPASS] * 5
    await site.announce("8")
    assert await site.outcomes(posts, post) == [STORED, HIT]
    await site.send("POST", post)
    assert await site.outcomes(post) == [STORED]


async def test_the_proxy_answers_conditional_requests_itself(site):
    await site.start()
    modified = "Tue, 01 Dec 2026 10:00:00 GMT"
    site.upstream.always(b"whole", headers={"ETag": 'W/"a,1"', "Last-Modified": modified})
    first = await site.get(ONE, {"If-None-Match": '"a,1"', "If-Modified-Since": modified, "Accept-Encoding": "br"})
    assert (first.status, first.body, first.headers["etag"], first.cache) == (304, b"", 'W/"a,1"', STORED)
    assert site.upstream.requests[0].headers[1:] == [(b"accept-encoding", b"identity"), (b"cache-control", b"no-cache")]
    for conditions, status in [
        ({}, 200),
        ({"If-None-Match": '"b", W/"a,1"'}, 304),
        ({"If-None-Match": "*"}, 304),
        ({"If-None-Match": '"b"', "If-Modified-Since": modified}, 200),
        ({"If-Modified-Since": modified}, 304),
        ({"If-Modified-Since": modified.replace("10:", "09:")}, 200),
        ({"If-Modified-Since": "yesterday"}, 200),
    ]:
        got = await site.get(ONE, conditions)
        assert (got.status, got.body, got.cache) == (status, b"whole" if status == 200 else b"", HIT), conditions


async def test_cookies_and_rate_limits_reach_only_the_caller_that_fetched(site):
    await site.start()
    once = {"set-cookie": "s=1", "x-ratelimit-remaining": "9", "ratelimit": "r=9", "x-shopify-shop-api-call-limit": "1"}
    site.upstream.always(headers=once | {"X-Total": "5", "Age": "3", "Connection": "X-Hop", "X-Hop": "1"})
    first = await site.get(ONE)
    assert once.items() <= first.headers.items() and "x-hop" not in first.headers
    await site.pass_time(7)
    replayed = {"x-total": "5", "content-length": "0", "age": "10", "cache-status": "refetch; hit"}
    assert (await site.get(ONE)).headers == replayed
    await site.get(TWO)
    assert site.upstream.requests[1].header(b"cookie") is None


async def test_a_write_under_the_paths_drops_every_callers_entries(site):
    await site.start(read_posts=["/v1/products/*/search"])
    for method, target, headers, outcome in [
        ("POST", "/v1/accounts", {}, STORED),
        ("DELETE", TWO, {}, STORED),
        ("PUT", f"{ONE}/search", {}, STORED),
        ("PATCH", "/v2/../v1/products", {}, STORED),
        ("GET", f"{TWO}?_method=DELETE", {}, STORED),
        ("POST", f"{ONE}/search", {"X-HTTP-Method-Override": "DELETE"}, STORED),
        ("POST", f"{ONE}/search", {}, HIT),
        ("POST", "/v1/orders", {}, HIT),
        ("OPTIONS", ONE, {}, HIT),
    ]:
        await site.get(ONE, BOB)
        await site.send(method, target, ALICE | headers)
        assert await site.outcomes(ONE, headers=BOB) == [outcome], (method, target)


async def test_what_was_read_during_a_write_is_dropped_even_if_the_write_fails(site):
    await site.start()
    for answer, status in (response(), 200), (None, 502):
        await site.get(ONE)
        site.upstream.answer = lambda _, answer=answer: answer
        released, before = site.upstream.hold(), len(site.upstream.requests)
        write = await site.begin("POST", ONE)
        await site.upstream.has_received(before + 1)
        site.upstream.always()
        assert await site.outcomes(ONE, ONE) == [STORED, HIT]
        released.set()
        assert (await write.read()).status == status
        assert await site.outcomes(ONE) == [STORED]


async def test_callers_that_miss_together_share_one_request_though_the_first_leaves(site):
    await site.start()
    site.upstream.answer = lambda request: response(request.header(b"authorization"), headers={"Set-Cookie": "s=1"})
    released = site.upstream.hold()
    first = await site.begin("GET", ONE)
    await site.upstream.has_received(1)
    others, bob = [await site.begin("GET", ONE) for _ in range(49)], await site.begin("GET", ONE, BOB)
    await site.has_waiting(49)
    first.writer.transport.abort()
    await site.get("/_refetch/healthz")  # By its end, the proxy has seen the first caller go.
    released.set()
    got = await asyncio.gather(*(other.read() for other in others))
    assert {(one.body, one.cache, "set-cookie" in one.headers) for one in got} == {(b"Bearer alice", COLLAPSED, False)}
    assert ((await bob.read()).body, len(site.upstream.requests)) == (b"Bearer bob", 2)


async def test_a_body_of_no_stated_length_that_ends_in_a_reset_is_not_stored(site):
    async def reset_midway(request):
        request.writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nthe first half")
        await site.get("/_refetch/healthz")  # By its end, the proxy has read that much.
        request.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        request.writer.transport.abort()

    await site.start()
    site.upstream.answer = reset_midway
    assert (await site.get(ONE)).status == 502


async def test_misses_wait_their_turn_when_memory_is_short(site):
    await site.start(max_megabytes=1)
    released = site.upstream.hold()
    callers = [await site.begin("GET", f"{ONE}?page={page}") for page in range(6)]
    await site.upstream.has_received(4)
    await site.get("/_refetch/healthz")  # By its end, the proxy has read every request.
    assert len(site.upstream.requests) == 4
    released.set()
    assert [(await caller.read()).status for caller in callers] == [200] * 6


async def test_a_failure_is_shared_but_each_caller_fetches_a_large_reply(site):
    await site.start(max_megabytes=1)
    large = b"x" * 300_000
    for answer, status, requests in (
        (response(status=500), 500, 1),
        (b"nonsense\r\n\r\n", 502, 1),
        (response(large), 200, 3),
    ):
        site.upstream.answer = lambda _, answer=answer: answer
        released, before = site.upstream.hold(), len(site.upstream.requests)
        callers = [await site.begin("GET", ONE) for _ in range(3)]
        await site.has_waiting(2)
        released.set()
        assert [(await caller.read()).status for caller in callers] == [status] * 3
        assert len(site.upstream.requests) - before == requests
    assert [caller.body for caller in callers] == [large] * 3


async def test_an_entry_lasts_max_age_while_the_relay_vouches_and_max_staleness_once_it_stops(site):
    await site.start(max_staleness_seconds=10, max_age_seconds=40)
    await site.get(ONE)
    await site.pass_time(39)
    assert await site.outcomes(ONE) == [HIT]
    await site.pass_time(1)
    assert await site.outcomes(ONE) == [REPLACED]
    await site.pass_time(9, vouched=["shop"])
    assert await site.outcomes(ONE) == [HIT]
    await site.pass_time(1, vouched=["shop"])
    assert await site.outcomes(ONE) == [REPLACED]


async def test_the_least_recently_used_entries_go_at_the_limit_in_bytes(site):
    await site.start(max_megabytes=1)
    site.upstream.always(b"x" * 10_000)
    await site.get(ONE)
    for number in range(150):
        assert await site.outcomes(f"{TWO}?{number}", ONE) == [STORED, HIT]
    assert 2**18 < await site.metric("stored_bytes") <= 2**20
    assert await site.outcomes(f"{TWO}?149", f"{TWO}?0") == [HIT, STORED]
    await site.announce("1")
    assert await site.metric("stored_bytes") < 10_000  # Only the trust in the caller is left.
