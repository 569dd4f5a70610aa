"""Both caches over a socket: waiting, sharing, reconnecting and refusing."""

import asyncio
import re
import shutil
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from refetch_client import AsyncCache, Cache, NotCoveredError, SubscriptionError, list_tag, resource_tag
from tests.client.wire import TOKEN, ScriptedRelay, event, invalidation, until
from tests.support.certificates import self_signed
from tests.support.servers import free_port

ONE = "shop", "product", "1"


@pytest.fixture
def relay(monkeypatch):
    monkeypatch.setattr("refetch_client.reader._FIRST_WAIT_SECONDS", 0.01)
    with ScriptedRelay() as relay:
        yield relay


@pytest.fixture
def cache(relay):
    with Cache(relay.url, "sub", TOKEN) as cache:
        yield cache


@pytest.fixture
async def async_cache(relay):
    async with AsyncCache(relay.url, "sub", TOKEN) as cache:
        yield cache


def announce(relay, cache, id, position="next"):
    relay.send(event(invalidation(time.time(), id), position))
    until(lambda: cache._reader().stream.position == position)


def waiters(cache):
    with cache._reader().lock:
        return sum(len(load.waiters) for load in cache._reader().loads._running)


class Origin:
    """Each load returns its own number, or raises `error`, once the test opens the gate."""

    def __init__(self):
        self.loads, self.gate, self.error = 0, asyncio.Event(), None

    async def __call__(self):
        number = self.loads = self.loads + 1
        await self.gate.wait()
        if self.error:
            raise self.error
        return number


async def asking(cache, origin):
    task = asyncio.create_task(cache.get(*ONE, load=origin))
    await asyncio.sleep(0)
    return task


async def test_tasks_share_a_load_until_a_change_overtakes_it(relay, async_cache):
    origin = Origin()
    before = [await asking(async_cache, origin) for _ in range(3)]
    announce(relay, async_cache, "1")
    after = [await asking(async_cache, origin) for _ in range(2)]
    origin.gate.set()
    assert await asyncio.gather(*before, *after) == [1, 1, 1, 2, 2]
    assert await async_cache.get(*ONE, load=origin) == 2


async def test_a_failed_load_fails_all_who_share_it_and_is_not_kept(async_cache):
    origin = Origin()
    tasks = [await asking(async_cache, origin) for _ in range(3)]
    origin.error = TimeoutError("slow")
    origin.gate.set()
    assert await asyncio.gather(*tasks, return_exceptions=True) == [origin.error] * 3
    origin.error = None
    assert await async_cache.get(*ONE, load=origin) == 2


@pytest.mark.parametrize(("cancelled", "value"), [(0, 2), (1, 1)])
async def test_a_cancelled_caller_fails_no_other(async_cache, cancelled, value):
    origin = Origin()
    tasks = [await asking(async_cache, origin) for _ in range(4)]
    tasks[cancelled].cancel()
    await asyncio.wait([tasks.pop(cancelled)])
    origin.gate.set()
    assert await asyncio.gather(*tasks) == [value] * 3
    assert origin.loads == value


def test_threads_share_a_load_until_a_change_overtakes_it(relay, cache):
    gate = threading.Event()
    with ThreadPoolExecutor(4) as threads:
        before = [threads.submit(cache.get, *ONE, load=lambda: gate.wait(20) and object()) for _ in range(4)]
        until(lambda: waiters(cache) == 3)
        announce(relay, cache, "1")
        assert cache.get(*ONE, load=lambda: "new") == "new"
        gate.set()
    assert len({future.result() for future in before} - {"new"}) == 1
    assert cache.get(*ONE, load=pytest.fail) == "new"


def test_a_missing_resource_is_cached_like_any_other(cache):
    assert cache.get("shop", "product", 7, load=lambda: None) is None
    assert cache.get("shop", "product", 7, load=pytest.fail) is None
    cache.invalidate(resource_tag("shop", "product", "7"))
    assert cache.get("shop", "product", 7, load=lambda: "made") == "made"


async def test_a_tagged_entry_goes_with_any_of_its_tags(relay, cache, async_cache):
    tags, origin = [resource_tag("erp", "order", "1"), list_tag("shop", "product")], Origin()
    origin.gate.set()
    for expected in 1, 2:
        for order in tags, tags[::-1]:
            assert await async_cache.get_tagged("page", order, load=origin) == expected
            assert cache.get_tagged("page", order, load=lambda: origin.loads) == expected
        announce(relay, cache, "9", f"p{expected}")
        announce(relay, async_cache, "9", f"p{expected}")


async def test_a_hung_load_is_replaced_for_tasks(relay):
    hung, working = Origin(), Origin()
    working.gate.set()
    async with AsyncCache(relay.url, "sub", TOKEN, load_timeout=0.05) as cache:
        first = await asking(cache, hung)
        assert await asyncio.gather(*(cache.get(*ONE, load=working) for _ in range(3))) == [1, 1, 1]
        assert not first.done()
        first.cancel()


def test_a_hung_load_is_replaced_for_threads(relay):
    began, gate = threading.Event(), threading.Event()
    with Cache(relay.url, "sub", TOKEN, load_timeout=0.05) as cache, ThreadPoolExecutor(1) as threads:
        first = threads.submit(cache.get, *ONE, load=lambda: began.set() or (gate.wait(20) and "first"))
        began.wait(20)
        assert cache.get(*ONE, load=lambda: "second") == "second"
        gate.set()
        assert (first.result(), cache.get(*ONE, load=pytest.fail)) == ("first", "second")


async def test_a_value_that_can_be_read_only_once_is_refused(cache, async_cache):
    async def rows():
        yield 1

    async def giving(make):
        return make()

    for make in (lambda: (row for row in "ab")), (lambda: map(str, "ab")), rows, Origin():
        with pytest.raises(TypeError, match="only once"):
            cache.get(*ONE, load=make)
        with pytest.raises(TypeError, match="only once"):
            await async_cache.get(*ONE, load=partial(giving, make))
    with pytest.raises(TypeError, match="awaitable"):
        cache.get(*ONE, load=asyncio.Future)


def test_misuse_is_named(cache):
    with pytest.raises(TypeError, match="made by `resource_tag`"):
        cache.get_tagged("page", ["shop:product:id:user:42"], load=pytest.fail)
    with pytest.raises(ValueError, match="at least one tag"):
        cache.get_tagged("page", [], load=pytest.fail)
    with pytest.raises(TypeError, match="Got None"):
        cache.get("shop", "product", None, load=pytest.fail)
    with pytest.raises(TypeError, match="AsyncCache"):
        cache.get(*ONE, load=Origin())
    cache.get(*ONE, load=object)
    cache.close()
    with pytest.raises(RuntimeError, match="closed"):
        cache.get(*ONE, load=pytest.fail)


def test_closing_ends_the_thread_and_a_closed_cache_opens_again(relay):
    cache = Cache(relay.url, "sub", TOKEN)
    for value in "ab":
        with cache:
            assert cache.get(*ONE, load=value.strip) == value
            thread = cache._reader()._thread
        assert not thread.is_alive()


def test_it_reconnects_from_its_position_and_reads_the_filter_again(relay, cache):
    cache.get(*ONE, load=lambda: "kept")
    cache.get("erp", "order", "1", load=object)
    announce(relay, cache, "2", "second")
    relay.send(event(invalidation(time.time(), "1"), "cut off")[:-20])
    relay.view["follows"] = ["shop"]
    relay.hang_up()
    until(lambda: cache._reader().store.coverage.sources == {"shop"})
    assert relay.positions == [None, "second"]
    assert {headers["Authorization"] for _, headers in relay.requests} == {f"Bearer {TOKEN}"}
    assert cache.get(*ONE, load=pytest.fail) == "kept"
    with pytest.raises(NotCoveredError, match="does not follow the source 'erp'"):
        cache.get("erp", "order", "1", load=pytest.fail)


def test_a_silent_connection_is_given_up(relay, monkeypatch):
    monkeypatch.setattr("refetch_client.reader.TIMEOUT_SECONDS", 0.1)
    relay.view["heartbeat_seconds"] = 0.01
    with Cache(relay.url, "sub", TOKEN):
        until(lambda: "first" in relay.positions)


@pytest.mark.parametrize("status", [503, 409, 429])
def test_a_relay_that_is_down_or_paused_at_the_start_leaves_a_ttl_cache(relay, status, caplog):
    now = [0]
    relay.refuse(status, "Not now.")
    with Cache(relay.url, "sub", TOKEN, max_staleness=10, clock=lambda: now[0]) as cache:
        assert f"answered {status}: Not now." in cache.problem
        for now[0], expected in (0, 0), (9, 0), (10, 10):
            assert cache.get(*ONE, load=lambda: now[0]) == expected
        until(lambda: len(relay.positions) > 2)
        relay.refusal = None
        until(lambda: cache.problem is None)
        assert cache.get(*ONE, load=lambda: "again") == "again"
    assert len([record for record in caplog.records if record.levelname == "WARNING"]) == 1


@pytest.mark.parametrize(
    ("status", "cause"),
    [(200, "200 with text/html"), (403, "Check the URL"), (404, "Check the URL"), (308, "'https://relay.test/'")],
)
def test_a_proxys_answer_does_not_fail_the_start(relay, status, cause):
    relay.refusal = status, "text/html", b"<p>Back soon"
    with Cache(relay.url, "sub", TOKEN) as cache:
        assert cause in cache.problem
        assert cache.get(*ONE, load=lambda: "served") == "served"
        relay.refusal = None
        until(lambda: cache.problem is None)


@pytest.mark.parametrize("status", [400, 431])
def test_a_position_that_is_refused_as_too_long_is_given_up_with_what_is_held(relay, cache, status):
    cache.get(*ONE, load=lambda: "old")
    relay.refusal = status, "text/html", b"<p>Request header too large"
    relay.hang_up()
    until(lambda: len(relay.positions) > 2)
    relay.refusal = None
    until(lambda: cache.problem is None)
    assert relay.positions[:3] == [None, "first", None]
    assert cache.get(*ONE, load=lambda: "new") == "new"


def test_an_address_where_nothing_listens_is_named():
    url = f"http://127.0.0.1:{free_port()}"
    with Cache(url, "sub", TOKEN) as cache:
        assert cache.problem.startswith(f"Can't follow {url}/v1/subscriptions/sub/stream. ConnectionRefusedError")


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl program")
def test_a_private_ca_is_trusted_only_when_named(tmp_path):
    tls, pem = self_signed(tmp_path, "IP:127.0.0.1")
    with ScriptedRelay(tls) as relay:
        with Cache(relay.url, "sub", TOKEN) as cache:
            assert "CERTIFICATE_VERIFY_FAILED" in cache.problem
        assert relay.requests == []
        with Cache(relay.url, "sub", TOKEN, ssl_context=ssl.create_default_context(cafile=pem)) as cache:
            announce(relay, cache, "1")
            thread = cache._reader()._thread
        assert not thread.is_alive()


def test_a_token_that_stops_working_leaves_a_ttl_cache_and_an_error_in_the_log(relay, cache, caplog):
    relay.refuse(401)
    relay.hang_up()
    until(lambda: len(relay.positions) > 2)
    assert cache.get(*ONE, load=lambda: "served") == "served"
    assert "rotated" in cache.problem
    assert [record.levelname for record in caplog.records] == ["ERROR"]
    assert TOKEN not in caplog.text


@pytest.mark.parametrize(
    ("refusal", "cause"),
    [
        (401, "does not know the token for 'sub'"),
        (403, "not that of the subscription 'sub'"),
        (404, "no stream at http://127.0.0.1:.*/base/v1/subscriptions/sub/stream"),
        (409, '`target = "pull"`'),
    ],
)
async def test_a_wrong_url_id_or_token_fails_the_start(relay, refusal, cause):
    relay.view["target"] = "pull"
    relay.refuse(refusal)
    arguments = f"{relay.url}/base/", "sub", TOKEN
    with pytest.raises(SubscriptionError, match=cause), Cache(*arguments):
        pass
    lazy = AsyncCache(*arguments)
    for _ in range(2):
        with pytest.raises(SubscriptionError, match=cause):
            await lazy.get(*ONE, load=pytest.fail)
    await lazy.aclose()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"url": "relay:8000"}, "must be http:// or https://"),
        ({"url": "http://"}, "must be http:// or https://"),
        ({"url": "http://relay.test:port"}, "can't be read"),
        ({"url": "http://me:hunter2@relay.test"}, "can't have a user"),
        ({"url": TOKEN}, "must be http:// or https://"),
        ({"token": None}, "token is missing"),
        ({"token": "hunter2\nX: y"}, "line break"),
        ({"subscription": ""}, "id is missing"),
        ({"max_staleness": float("nan")}, "`max_staleness` must be a number above 0"),
        ({"max_age": "60"}, "`max_age` must be"),
        ({"load_timeout": 0}, "`load_timeout` must be"),
        ({"max_entries": 0}, "`max_entries` must be"),
    ],
)
def test_a_bad_argument_is_refused_at_once_and_no_secret_is_shown(change, cause):
    with pytest.raises(ValueError, match=re.escape(cause)) as caught:
        Cache(**{"url": "http://relay.test", "subscription": "sub", "token": TOKEN} | change)
    assert not re.search(f"hunter2|{TOKEN}", str(caught.value))


FORKING = """
import gc, os, sys, time
from refetch_client import Cache

cache = Cache(*sys.argv[1:])
get = lambda value: cache.get("shop", "product", "1", load=lambda: value)
get("parent")
lock = cache._reader().lock
lock.acquire()  # as the reader's thread may hold it
if os.fork() == 0:
    with cache:
        os.write(1, f"{get('child')} {cache.problem}\\n".encode())
        gc.collect()
        while get("told") != "told":
            time.sleep(0.01)
    sys.exit()
lock.release()
assert os.wait()[1] == 0
while get("told") != "told":
    time.sleep(0.01)
assert cache.get("shop", "product", "2", load=lambda: "old") == "old"
os.write(1, b"the child has gone\\n")
while cache.get("shop", "product", "2", load=lambda: "new") != "new":
    time.sleep(0.01)
"""


@pytest.mark.slow
def test_after_a_fork_each_process_follows_the_stream_by_itself(relay):
    command = [sys.executable, "-c", FORKING, relay.url, "sub", TOKEN]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"child None\n"
        relay.send(event(invalidation(time.time(), "1"), "next"))
        assert process.stdout.readline() == b"the child has gone\n"
        relay.send(event(invalidation(time.time(), "2"), "last"))
    assert (process.returncode, relay.positions) == (0, [None, None])
