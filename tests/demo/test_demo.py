import re
from functools import partial
from types import SimpleNamespace

import httpx
import pytest

from refetch.demo.prices import PriceCache
from refetch.server import http
from tests.cli.terminal import Terminal
from tests.support.docs import ROOT, code_blocks


@pytest.fixture
def terminal(tmp_path):
    """With settings of the user's own, none of which the demo may heed."""
    (tmp_path / "temporary").mkdir()
    (tmp_path / ".env").write_text("REFETCH_DATABASE_URL=sqlite:///mine.db")
    return Terminal(tmp_path, TMPDIR=str(tmp_path / "temporary"), REFETCH_API_KEY="too short")


def files(terminal):
    return sorted(path.name for path in terminal.folder.rglob("*"))


async def test_the_demo_recovers_from_each_mishap_and_cleans_up(terminal):
    async with terminal.start("demo", "--port", 0) as demo:
        url, key = re.search(r"(http://\S+)/#key=(\S+)", await demo.until("resources.invalidated")).groups()
        assert "refetch.db" in files(terminal)
        async with httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}, trust_env=False) as client:
            assert (await client.get(f"{url}/v1/status")).json()["subscriptions"]["total"] == 3
        for sign in (
            "relay: cursor_expired",
            "relay: flaky is failing",
            "relay: flaky is active",
            "relay: the upstream answered 503",
            "healthy: got source.resync (checkpoint_expired)",
            "flaky: got source.resync (checkpoint_expired)",
        ):
            await demo.until(sign)
        result = await demo.interrupt()
    events, named = (
        int(re.search(pattern, result.out)[1].replace(",", ""))
        for pattern in (r"read ([\d,]+) events", r"healthy subscriber verified .* naming ([\d,]+)")
    )
    assert 0 < named < events / 5
    told, ttl = (int(wrong.replace(",", "")) for wrong in re.findall(r"was wrong in ([\d,]+) of", result.out))
    assert told < ttl / 2
    summary = re.search(r"saved ([\d,]+) of the shop's ([\d,]+) requests. The upstream got ([\d,]+)", result.out)
    saved, reads, proxied = (int(figure.replace(",", "")) for figure in summary.groups())
    assert reads == proxied + saved and 2 < proxied < reads / 5
    assert (result.status, result.err) == (0, "")
    assert files(terminal) == [".env", "temporary"]


async def test_the_demo_shows_what_the_readme_does_and_stops_by_itself(terminal):
    printed = (await terminal.run("demo", "--port", 0, "--seconds", 0)).out
    shown = code_blocks(ROOT / "README.md", "text")[0]
    without_delay = partial(re.sub, r"[\d.]+ s later +", "")
    assert without_delay(shown) in without_delay(printed)
    assert "The relay read" in printed
    rows = re.findall(r"^(?:Its 10 replicas|They ask) .*? (\d+) +(\d+) +(\S+)$", printed, re.MULTILINE)
    (first, _, old), (second, _, same), (third, _, new) = rows
    assert first == second == "10" and int(third) >= 10 and old == same != new
    # The proxy may hear of the earlier change only after the first read, which then costs one more request.
    assert sum(int(proxied) for _, proxied, _ in rows) in (2, 3)
    assert files(terminal) == [".env", "temporary"]


def test_a_price_is_kept_until_it_is_named_or_expires(monkeypatch):
    now, prices = 0, {"a": "1", "b": "1"}
    monkeypatch.setattr("refetch.demo.prices.time", SimpleNamespace(monotonic=lambda: now))
    told, ttl = PriceCache(prices.get), PriceCache(prices.get, 60)

    def read(cache):
        return cache.get("a") + cache.get("b")

    assert (read(told), read(ttl)) == ("11", "11")
    prices.update(a="2", b="2")
    named = [{"type": "product", "id": "a"}, {"type": "inventory", "id": "b"}]
    told.apply({"type": "resources.invalidated", "data": {"resources": named}})
    assert (read(told), read(ttl)) == ("21", "11")
    now = 60
    assert (read(told), read(ttl)) == ("21", "22")
    told.apply({"type": "source.resync", "data": {}})
    assert read(told) == "22"
    assert (told.reads, told.wrong_reads, told.fetches) == (8, 2, 5)


async def test_a_port_in_use_is_explained(terminal):
    with http.listen(0) as taken:
        assert "Choose another with --port" in await terminal.refusal("demo", "--port", taken.getsockname()[1])
