import tomllib

import pytest

from tests.probe.apis import unfamiliar

pytestmark = pytest.mark.slow


async def test_nothing_is_written_until_the_source_is_ready(terminal, serve):
    url, file = await serve(unfamiliar("offset")), terminal.folder / "refetch.toml"
    terminal.configure("# mine\n")
    out = (await terminal.run("add", "orders", url, status=1)).out
    assert "Nothing was written" in out and 'set order = "oldest_first"' in out and file.read_text() == "# mine\n"

    report = (await terminal.run("add", "orders", url, "--set", "order=oldest_first", "--json")).json
    assert report["added"] and tomllib.loads(file.read_text())["sources"] == {"orders": report["settings"]}
    assert report["settings"]["paging"] == "offset" and file.read_text().startswith("# mine\n\n[sources.orders]\n")
    assert "already a source" in await terminal.refusal("add", "orders", url)


async def test_a_setting_that_only_looks_like_a_number_is_sent_as_it_was_typed(terminal, serve):
    typed = "params.v=1.10", "params.shop=12e45", "params.ratio=0.5", "poll_seconds=0.50"
    arguments = (part for setting in typed for part in ("--set", setting))
    settings = (await terminal.run("add", "a", await serve(unfamiliar("link")), *arguments, "--json")).json["settings"]
    assert settings["params"] == {"v": "1.10", "shop": "12e45", "ratio": 0.5}
