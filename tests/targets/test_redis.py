"""The `redis` target. What needs a server runs against a real one."""

import json
import subprocess
import tomllib
from collections import Counter
from contextlib import ExitStack
from urllib.parse import quote, urlsplit

import pytest

from refetch.core.errors import SetupError
from tests.support.docs import ROOT, code_blocks
from tests.support.redis import RedisServer
from tests.support.rig import LISTING, NEKTIR, NO_BASELINE
from tests.support.servers import free_port, require
from tests.support.subscriber import SECRET

PASSWORD = "p@s/ö:#?-12=34"
LOGIN = quote(PASSWORD, safe="")
slow = pytest.mark.slow


@pytest.fixture
def servers():
    with ExitStack() as stack:
        yield lambda *options, **named: stack.enter_context(RedisServer(*options, **named))


def fill(client, *keys):
    client.mset(dict.fromkeys(keys, "cached"))


def held(client):
    return {key.decode(errors="replace") for key in client.scan_iter()}


async def subscribe(rig, url, *keys, **fields):
    return await rig.subscribe(target="redis", url=url, redis={"keys": keys or ["shop:{type}:{id}"]}, **fields)


async def announce(rig, *ids, **fields):
    await rig.invalidate(*ids, **fields)
    await rig.deliver()
    return (await rig.subscription())["last_error"]


async def resync(rig, source="main"):
    await rig.call("POST", f"/v1/sources/{source}/resync", expect=202)


async def error_of_a_test(rig, url):
    await rig.call("PATCH", "/v1/subscriptions/sub", {"url": url})
    return (await rig.act("test"))["error"]


@slow
async def test_a_change_unlinks_what_each_template_makes_and_again_a_minute_later(rig, servers):
    server = servers()
    await rig.start()
    made = await subscribe(rig, server.url, "shop:{source}:{type}:{id}", "sku:{key}", "front-page")
    assert made["repeat_after_seconds"] == 60
    others = {"shop:main:product:a", "shop:main:brand:a *\r\n", "sku:None", "sku:", "sku:null"}
    fill(client := server.client(), "shop:main:product:a *\r\n", "front-page", *others)
    assert await announce(rig, "a *\r\n") is None
    assert held(client) == others

    fill(client, "shop:main:product:a *\r\n")  # by a fetch that was in flight
    await rig.news(after=61)
    assert held(client) == others


@slow
async def test_a_former_key_is_unlinked_too(lite, servers):
    server, old = servers(), "é" * 300  # too long to be read back from a tag
    await lite.start()
    await subscribe(lite, server.url, "sku:{key}")
    await announce(lite, "1", key=old)
    fill(client := server.client(), f"sku:{old}", "sku:new", "sku:other")
    await announce(lite, "1", key="new")
    assert held(client) == {"sku:other"}


@slow
@pytest.mark.parametrize(("changes", "kept"), [(2, {"sku:other"}), (32, {"sku:other"}), (33, set())])
async def test_no_key_is_missed_however_often_it_changed_between_two_deliveries(lite, servers, changes, kept):
    server = servers()
    await lite.start()
    await subscribe(lite, server.url, "sku:{key}", "shop:{type}:{id}")
    await announce(lite, "1", key="0")
    fill(client := server.client(), "sku:0", "sku:1", "sku:other", "shop:product:1", "shop:product:2")
    for number in range(1, changes):
        await lite.invalidate("1", key=str(number))
    assert await announce(lite, "1", key="last") is None
    assert held(client) == {"shop:product:2", *kept}


@slow
@pytest.mark.parametrize(
    ("template", "filters", "gone", "kept"),
    [
        ("s:{type}:{id}", {}, ["s:product:1", "s:store:1:2", "s:store:é\n"], ["s:session:9", "s::1", "xs:store:1"]),
        ("s:{type}:{id}", {}, ["s:store:1"], ["s:store", "s:store:", b"s:store:\xff", "s:store:\0"]),
        ("[a]{*}?\\:{id}", {}, ["[a]*?\\:1"], ["axy:1", "[a]xy\\:1", "[a]*?:1"]),
        ("s:{source}:{id}", {}, ["s:main:1"], ["s:main2:1", "s:other:1"]),
        ("s:{type}:{id}", {"resource_types": ["a*"]}, ["s:a*:1"], ["s:ab:1"]),
        ("s:{type}:{id}", {"resource_types": ["a", "b"]}, ["s:a:1", "s:b:1"], ["s:session:1", "s:session:a:1"]),
        ("s:{type}:{id}", {"resource_ids": ["1", "2"]}, ["s:product:1", "s:store:2"], ["s:store:3", "s:store:11"]),
        ("s:{key}:page", {"resource_keys": ["x", "y"]}, ["s:x:page"], ["s:z:page", "s:x:page:2"]),
        ("front-page", {}, ["front-page"], ["front-page:2"]),
    ],
)
async def test_a_resync_unlinks_only_keys_that_a_template_could_make(lite, servers, template, filters, gone, kept):
    server = servers()
    await lite.start(sources=dict.fromkeys(["main", "other"], NEKTIR | NO_BASELINE))
    await subscribe(lite, server.url, template, **filters)
    fill(client := server.client(), *gone, *kept)
    await resync(lite)
    await lite.deliver()
    assert (client.exists(*gone), client.exists(*kept)) == (0, len(kept))


@slow
@pytest.mark.parametrize("typed", [False, True])
async def test_a_resync_needs_a_list_of_types_only_where_records_name_their_own(lite, servers, typed):
    server, also = servers(), [{"type": "account", "id": "accountId"}]
    await lite.start(LISTING | NO_BASELINE | {"also": also, "fields": {"type": "kind"} if typed else {}})
    await subscribe(lite, server.url)
    fill(client := server.client(), "shop:customer:1", "shop:account:1", "shop:session:9")
    await resync(lite)
    await lite.deliver()
    if typed:
        assert ("resource_types = [" in (await lite.subscription())["last_error"], client.dbsize()) == (True, 3)
        await lite.call("PATCH", "/v1/subscriptions/sub", {"resource_types": ["customer", "account"]})
        await lite.news(after=5)
    assert held(client) == {"shop:session:9"}

    fill(client, "shop:customer:1")  # by a fetch that was in flight
    await lite.news(after=61)
    assert held(client) == {"shop:session:9"}


@pytest.fixture
async def long_resync(lite, servers, monkeypatch):
    """A resync that is a few attempts into a keyspace which takes about twenty."""
    monkeypatch.setattr("refetch.targets.redis.SCAN_SECONDS", 0)
    server = servers()
    await lite.start()
    await subscribe(lite, server.url, "shop:{id}", max_per_second=0.001)
    fill(client := server.client(), *(f"{prefix}:{n}" for prefix in ("shop", "session") for n in range(10_000)))
    await resync(lite)
    await lite.deliver(most=5)
    assert 10_000 < client.dbsize() < 20_000
    return server, client


@slow
async def test_a_resync_goes_on_from_attempt_to_attempt_without_failing(lite, long_resync):
    _, client = long_resync
    shown = await lite.subscription()
    assert (shown["state"], shown["pending"]) == ("active", 1)
    await lite.deliver(most=20)
    assert (client.keys("shop:*"), client.dbsize()) == ([], 10_000)
    [attempt] = (await lite.call("GET", "/v1/subscriptions/sub/deliveries"))["data"]
    assert (attempt["delivered"], attempt["reply"]) == (True, "unlinked 10,000 keys")


@slow
async def test_with_several_in_flight_a_scan_keeps_its_place_while_other_messages_go_by(lite, servers, monkeypatch):
    monkeypatch.setattr("refetch.targets.redis.SCAN_SECONDS", 0)
    server, names = servers(), ["main", "second", "third"]
    await lite.start(sources=dict.fromkeys(names, NEKTIR | NO_BASELINE))
    await subscribe(lite, server.url, "shop:{source}:{id}", max_batch=1, max_in_flight=4, repeat_after_seconds=0)
    fill(client := server.client(), *(f"shop:{name}:{n}" for name in names for n in range(5000)))
    before = client.info()["total_connections_received"]
    await resync(lite)
    await resync(lite, "second")
    await lite.invalidate(*map(str, range(100)), source="third")
    await lite.deliver(most=500)

    assert held(client) == {f"shop:third:{n}" for n in range(100, 5000)}
    attempts = (await lite.call("GET", "/v1/subscriptions/sub/deliveries?limit=200"))["data"]
    assert Counter(attempt["reply"] for attempt in attempts) == {"unlinked 5,000 keys": 2, "unlinked 1 key": 100}
    assert attempts[-1]["reply"] == "unlinked 1 key"
    assert 3 <= client.info()["total_connections_received"] - before <= 6  # four, and one for each scan that waits
    assert lite.relay.pools.callbacks.used == 0


@slow
async def test_with_several_in_flight_a_restart_of_redis_loses_nothing(lite, servers):
    server = servers()
    await lite.start()
    await subscribe(lite, server.url, "shop:{id}", max_batch=1, max_in_flight=4, repeat_after_seconds=0)
    fill(client := server.client(), *(f"shop:{n}" for n in range(60)))
    assert await announce(lite, *map(str, range(20))) is None
    client.save()
    server.stop()
    assert await announce(lite, *map(str, range(20, 60))) is not None
    assert (await lite.subscription())["failures"] == 1
    server.start()
    await lite.news(after=61)
    assert (held(client), (await lite.subscription())["state"]) == (set(), "active")


@slow
async def test_a_pause_stops_a_resync_half_way(lite, long_resync):
    _, client = long_resync
    before = client.dbsize()
    await lite.act("pause")
    await lite.deliver()
    assert client.dbsize() == before


@slow
async def test_a_resync_starts_over_in_a_redis_that_restarted_and_so_orders_its_keys_anew(lite, long_resync):
    server, client = long_resync
    client.save()
    server.stop()
    server.start()
    for _ in range(3):
        await lite.news(after=1001)
    assert (client.keys("shop:*"), client.dbsize()) == ([], 10_000)


@slow
async def test_a_redis_that_is_down_loses_nothing(rig, servers):
    server = servers()
    await rig.start()
    await subscribe(rig, server.url, repeat_after_seconds=0)
    await announce(rig, "0")
    fill(client := server.client(), "shop:product:1", "shop:product:2", "shop:product:3")
    client.save()
    server.stop()
    assert "the connection to Redis failed" in await announce(rig, "1")
    rig.clock.advance(5)
    assert await announce(rig, "2") == f"can't connect to 127.0.0.1:{server.port}: Connection refused"
    server.start()
    assert client.dbsize() == 3
    await rig.news(after=5)
    assert (held(client), (await rig.subscription())["state"]) == ({"shop:product:3"}, "active")


@slow
async def test_a_password_and_a_database_number_are_used_and_the_password_is_never_shown(lite, servers, tmp_path):
    server = servers("--requirepass", PASSWORD)
    lite.env["REFETCH_ENCRYPTION_KEY"] = "an-encryption-key-for-the-tests-0123456789"
    await lite.start()
    made = await subscribe(lite, f"redis://:{LOGIN}@127.0.0.1:{server.port}/3")
    assert made["url"] == f"redis://***@127.0.0.1:{server.port}/3"
    first, third = (server.client(password=PASSWORD, db=db) for db in (0, 3))
    fill(first, "shop:product:1")
    fill(third, "shop:product:1")
    assert await announce(lite, "1") is None
    assert (first.dbsize(), third.dbsize()) == (1, 0)

    assert "refused the login" in await error_of_a_test(lite, server.url)
    assert "refused the login" in await error_of_a_test(lite, f"redis://:wrong@127.0.0.1:{server.port}")
    assert "DB index is out of range" in await error_of_a_test(lite, f"redis://:{LOGIN}@127.0.0.1:{server.port}/99")
    echoing = servers("--rename-command", "AUTH", "")  # so it quotes the command that it doesn't know
    assert "'***'" in await error_of_a_test(lite, f"redis://:{LOGIN}@127.0.0.1:{echoing.port}")
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("refetch.db*"))
    assert b"127.0.0.1" in stored and LOGIN.encode() not in stored and PASSWORD.encode() not in stored


@slow
async def test_the_documented_user_and_table_are_enough(lite, servers):
    server = servers()
    [command] = (block for block in code_blocks(ROOT / "docs/guides/caches.md", "text") if block.startswith("ACL"))
    (admin := server.client()).execute_command(*command.split())
    [table] = (block for block in code_blocks(ROOT / "docs/guides/caches.md", "toml") if '"redis"' in block)
    lite.env["SHOP_REDIS_URL"] = f"redis://refetch:PASSWORD@127.0.0.1:{server.port}/2"
    await lite.start(sources={"catalog": NEKTIR | NO_BASELINE}, **tomllib.loads(table))
    await lite.deliver()  # the resync with which a new source starts
    assert (await lite.act("test", id="shop-redis"))["error"] is None
    fill(client := server.client(db=2), "shop:product:1", "shop:product:2", "shop:session:9")
    await lite.invalidate("1", source="catalog")
    await lite.deliver()
    assert held(client) == {"shop:product:2", "shop:session:9"}
    await resync(lite, "catalog")
    await lite.deliver()
    assert held(client) == {"shop:session:9"}

    for less in "-scan", "+scan -unlink", "+unlink resetkeys":
        admin.execute_command("ACL", "SETUSER", "refetch", *less.split())
        assert "the Redis user needs" in (await lite.act("test", id="shop-redis"))["error"]


@slow
async def test_tls_checks_the_certificate_against_the_name(lite, servers, tmp_path, monkeypatch):
    command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout - -addext"
    made = subprocess.run([require("openssl"), *command.split(), "subjectAltName=DNS:cache.test"], capture_output=True)
    (pem := tmp_path / "redis.pem").write_bytes(made.stdout)
    server = servers(tls=pem)
    lite.resolver.names = {"cache.test": "127.0.0.1", "other.test": "127.0.0.1"}
    await lite.start()
    await subscribe(lite, f"rediss://cache.test:{server.port}")
    assert "certificate verify failed" in (await lite.act("test"))["error"]

    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    await lite.start()
    fill(client := server.client(ssl=True, ssl_ca_certs=pem, ssl_check_hostname=False), "shop:product:1")
    assert await announce(lite, "1") is None
    assert client.dbsize() == 0
    assert "Hostname mismatch" in await error_of_a_test(lite, f"rediss://other.test:{server.port}")
    assert "rediss://" in await error_of_a_test(lite, f"redis://cache.test:{server.port}")


@slow
async def test_a_replica_is_an_error_until_it_is_the_primary_again(lite, servers):
    server, gone = servers(), servers()
    gone.stop()
    await lite.start()
    await subscribe(lite, server.url)
    await announce(lite, "0")
    fill(client := server.client(), "shop:product:1")
    client.replicaof("127.0.0.1", gone.port)
    assert "read-only replica, so give the primary's URL" in await announce(lite, "1")
    assert "a replica, so give the primary's URL" in (await lite.act("test"))["error"]
    client.replicaof("NO", "ONE")
    await lite.news(after=5)
    assert client.dbsize() == 0


@slow
async def test_a_cluster_is_an_error_even_where_a_scan_would_succeed(lite, servers):
    server = servers("--cluster-enabled", "yes", "--cluster-port", free_port())
    await lite.start()
    await subscribe(lite, server.url)
    await resync(lite)
    await lite.deliver()
    assert "Redis Cluster is not supported" in (await lite.subscription())["last_error"]


async def test_a_web_server_is_not_taken_for_a_redis(lite):
    await lite.start()
    await subscribe(lite, f"redis://{urlsplit(lite.subscriber.url).netloc}")
    assert "not from a Redis" in await announce(lite, "1")


@slow
async def test_the_address_policy_applies_to_the_address_that_is_dialled(lite, servers):
    server = servers()
    lite.env["REFETCH_ALLOW_NETWORKS"] = ""
    await lite.start()
    body = {"target": "redis", "url": server.url, "redis": {"keys": ["shop:{id}"]}}
    assert "127.0.0.1 is not a public address" in (await lite.call("POST", "/v1/subscriptions", body, 422))["detail"]

    await subscribe(lite, f"redis://cache.test:{server.port}")
    assert await announce(lite, "1") == "the name cache.test does not resolve"
    lite.resolver.names["cache.test"] = "127.0.0.1"
    client = server.client()
    before = client.info()["total_connections_received"]
    assert "127.0.0.1 is not a public address" in (await lite.act("test"))["error"]
    assert client.info()["total_connections_received"] == before


@slow
async def test_an_open_connection_does_not_outlive_the_policy_that_allowed_it(lite, servers):
    await lite.start()
    await subscribe(lite, servers().url)
    assert await announce(lite, "1") is None
    lite.relay._egress.policy.allowed = ()
    assert "127.0.0.1 is not a public address" in await announce(lite, "2")


@slow
async def test_with_a_callback_proxy_only_listed_networks_are_dialled_and_directly(lite, servers, monkeypatch):
    server = servers()
    lite.env["REFETCH_CALLBACK_PROXY"] = f"http://{urlsplit(lite.subscriber.url).netloc}"
    await lite.start()
    await subscribe(lite, server.url)
    assert (await announce(lite, "1"), lite.subscriber.calls) == (None, [])

    monkeypatch.setattr("refetch.core.security.addresses._is_public", lambda ip: True)
    lite.env["REFETCH_ALLOW_NETWORKS"] = ""
    await lite.start()
    assert "REFETCH_CALLBACK_PROXY carries only HTTP" in (await lite.act("test"))["error"]
    refused = await lite.call("PATCH", "/v1/subscriptions/sub", {"url": server.url}, 422)
    assert "REFETCH_CALLBACK_PROXY carries only HTTP" in refused["detail"]


async def test_bad_settings_are_refused_with_their_cause_and_without_the_password(lite):
    await lite.start()
    good = {"target": "redis", "url": "redis://cache.test", "redis": {"keys": ["shop:{id}"]}}
    for change, cause in [
        ({"url": None}, "`url` is required"),
        ({"url": "http://:hunter2@cache.test"}, "must start with redis://"),
        ({"url": "redis://:hunter2@"}, "must look like"),
        ({"url": "redis://me:hunter2/x@cache.test"}, "percent-encoded"),
        ({"url": "redis://me:12/hunter2@cache.test"}, "percent-encoded"),
        ({"url": "redis://cache.test:0"}, "must look like"),
        ({"url": "redis://hunter2@cache.test"}, "a user and no password"),
        ({"url": "redis://cache.test/shop"}, "a database number"),
        ({"url": "redis://cache.test?password=hunter2"}, "takes no options"),
        ({"redis": None}, "`redis.keys` is required"),
        ({"redis": {"keys": []}}, "redis.keys"),
        ({"redis": {"keys": ["shop:{id}", "{id}"]}}, "must start with fixed text"),
        ({"headers": {"X-Team": "shop"}}, "takes no `headers`"),
        ({"baselines": True}, "no use for `baselines`"),
        ({"target": "webhook"}, "`redis` is only for"),
    ]:
        reply = json.dumps(await lite.call("POST", "/v1/subscriptions", good | change, 422))
        assert cause in reply and "hunter2" not in reply


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"url": "redis://:hunter2@cache.test"}, "holds a password.*`url_env`"),
        (
            {"url": "https://me:hunter2@cache.test", "target": "surrogate-keys", "redis": None},
            "holds a password.*`url_env`",
        ),
        ({"url": "redis://cache.test", "url_env": "BAD"}, "either `url` or `url_env`"),
        ({"url_env": "UNSET"}, "url_env: the variable UNSET is not set"),
        ({"url_env": "BAD"}, "with the URL in BAD, url: its path must be a database number"),
        ({"url_env": "MASKED"}, r"the variable MASKED holds \*\*\*"),
    ],
)
async def test_a_declared_url_with_a_password_must_come_from_the_environment(lite, table, cause):
    lite.env |= {"BAD": "redis://:hunter2@cache.test/shop", "MASKED": "redis://***@cache.test"}
    with pytest.raises(SetupError, match=cause) as raised:
        await lite.start(subscriptions={"sub": {"target": "redis", "redis": {"keys": ["shop:{id}"]}} | table})
    assert "hunter2" not in str(raised.value)


async def test_a_webhook_takes_its_url_from_the_environment_too(lite):
    lite.env |= {"HOOK_URL": lite.subscriber.url, "HOOK_SECRET": SECRET}
    await lite.start(subscriptions={"sub": {"url_env": "HOOK_URL", "secret_env": "HOOK_SECRET"}})
    await lite.news()
    lite.publish("1")
    assert await lite.news(after=5) == ["1"]
