import re
import sqlite3
import stat
from contextlib import closing
from importlib.metadata import version

import pytest

from refetch.config.file import load_config
from tests.support.servers import free_port


async def test_help_and_version_load_none_of_the_server(terminal):
    result = await terminal.run("--version", PYTHONPROFILEIMPORTTIME="1")
    assert result.out == f"refetch {version('refetch-relay')}\n"
    assert "refetch.cli.probe" in result.err
    assert not re.search(r"\b(fastapi|sqlalchemy|aiohttp|pydantic)\b", result.err)


@pytest.mark.slow
async def test_what_init_writes_is_served_and_can_be_backed_up(terminal):
    assert "refetch add" in (await terminal.run("init")).out
    assert stat.S_IMODE((terminal.folder / ".env").stat().st_mode) == 0o600
    port = free_port()
    async with terminal.start("serve", "--port", port) as relay:
        await relay.until("serving", "stderr")
        status = await terminal.run("status", REFETCH_URL=f"http://127.0.0.1:{port}")
        assert "No sources" in status.out and "No subscriptions" in status.out
        assert "Wrote copy.db" in (await terminal.run("backup", "copy.db")).out
        assert (await relay.interrupt()).status == 0
    with closing(sqlite3.connect(terminal.folder / "copy.db")) as copy:
        assert copy.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


async def test_migrate_makes_the_database(terminal):
    assert "up to date" in (await terminal.run("migrate")).out
    assert (terminal.folder / "refetch.db").exists()


async def test_init_overwrites_nothing(terminal):
    terminal.configure("# mine")
    (terminal.folder / ".env").write_text("OTHER=1")
    out = (await terminal.run("init")).out
    assert "Kept refetch.toml" in out and "Kept .env" in out and "REFETCH_API_KEY=" in out
    assert [(terminal.folder / name).read_text() for name in ("refetch.toml", ".env")] == ["# mine", "OTHER=1"]


@pytest.mark.slow
async def test_the_examples_pass_check_once_uncommented(terminal):
    await terminal.run("init")
    text = (terminal.folder / "refetch.toml").read_text()
    declared = '[subscriptions.shop]\nurl = "https://shop.test/?token=hunter2"\nsecret_env = "SHOP_SECRET"'
    terminal.configure(re.sub(r"(?m)^# (\[|\w+ = )", r"\1", text) + declared)
    report = (await terminal.run("check", "--json")).json
    assert [source["kind"] for source in report["sources"]] == ["timestamp", "kinto", "nektir-updates"]
    assert list(report["variables"]) == ["REFETCH_API_KEY", "ERP_KEY", "KINTO_LOGIN", "SHOP_SECRET", "ERP_PROXY_TOKEN"]
    assert ("includeDeleted", "true") in load_config(terminal.folder / "refetch.toml").sources["customers"].query
    out = (await terminal.run("check")).out
    assert "3 sources and 1 subscription" in out and "sources.customers.bearer_token_env" in out
    assert "hunter2" not in out


async def test_check_lists_the_variables_of_a_login(terminal):
    terminal.configure(
        '[sources.a]\nkind = "token"\nurl = "http://a.test"\n[sources.a.oauth]\ntoken_url = "http://a.test/token"\n'
        'client_id_env = "ID"\nrefresh_token_env = "REFRESH"\nprivate_key_env = "PEM"\nparams_env = { pin = "PIN" }'
    )
    variables = (await terminal.run("check", "--json")).json["variables"]
    assert variables.keys() == {"REFETCH_API_KEY", "ID", "REFRESH", "PEM", "PIN"}


async def test_check_shows_what_a_proxy_stores(terminal):
    terminal.configure(
        '[sources.a]\nkind = "list"\nurl = "http://a.test/posts?key=hunter2"\n'
        '[proxies.front]\nsources = ["a"]\ntoken_env = "FRONT_TOKEN"'
    )
    report = (await terminal.run("check", "--json")).json
    assert report["proxies"] == [{"name": "front", "upstream": "http://a.test", "paths": ["/posts"]}]
    assert report["variables"]["FRONT_TOKEN"] == ["proxies.front.token_env"]
    assert re.search(r"front +http://a.test +/posts", (await terminal.run("check")).out)


async def test_check_names_the_file_the_key_and_the_fix(terminal):
    (terminal.folder / "other.toml").write_text('[sources.a]\nkind = "kinto"\nurl = "http://a.test"\npoll_second = 1')
    error = await terminal.refusal("check", "--config", "other.toml")
    assert "other.toml: sources.a.poll_second: unknown key. Did you mean `poll_seconds`?" in error
