import re

import httpx
import pytest

from refetch import main
from tests.cli.terminal import Terminal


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
            assert (await client.get(f"{url}/v1/status")).json()["subscriptions"]["total"] == 2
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
    assert (result.status, result.err) == (0, "")
    assert files(terminal) == [".env", "temporary"]


async def test_the_demo_stops_by_itself(terminal):
    assert "The relay read" in (await terminal.run("demo", "--port", 0, "--seconds", 0)).out
    assert files(terminal) == [".env", "temporary"]


async def test_a_port_in_use_is_explained(terminal):
    with main.listen(0) as taken:
        assert "Choose another with --port" in await terminal.refusal("demo", "--port", taken.getsockname()[1])
