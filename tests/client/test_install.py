"""The distribution, installed as its README says, where the relay is not."""

import shutil
import subprocess
import sys
import venv
from textwrap import indent

import pytest

from tests.client.wire import TOKEN, ScriptedRelay
from tests.support.docs import ROOT, code_blocks

# The README's examples go in the middle. They are given what they use, and then asked what they have cached.
PROGRAM = """
import asyncio, sys
from importlib.metadata import distributions
from importlib.resources import files
from types import SimpleNamespace

RELAY_URL, TOKEN = sys.argv[1:]
erp = SimpleNamespace(customer=lambda id: asyncio.sleep(0, f"customer {{id}}"))

async def main():
{first}
    print(customer)

asyncio.run(main())
erp = SimpleNamespace(customer="customer {{}}".format, order=lambda id: {{"account": {{"id": "3"}}, "customer": "9"}})
render, render_account = lambda order, customer: customer, lambda id: object()
{rest}
print(page, account_page("42") is account_page("42"), cache.problem)
print(*(one.name for one in distributions()), (files("refetch_client") / "py.typed").is_file())
"""


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.slow
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_it_installs_alone_and_runs_the_readmes_examples(way, tmp_path):
    checkout, pip = tmp_path / "checkout", [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    shutil.copytree(ROOT / "client", checkout / "client", ignore=shutil.ignore_patterns("__pycache__"))
    if way == "wheel":
        run(*pip, "wheel", "--no-build-isolation", "--wheel-dir", tmp_path, checkout / "client")
        (requirement,) = tmp_path.glob("*.whl")
    else:
        shutil.copy(ROOT / "pyproject.toml", checkout)
        git = ["git", "-C", checkout, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
        for arguments in ["init", "--quiet"], ["add", "."], ["commit", "--message", "All"]:
            run(*git, *arguments)
        requirement = f"git+{checkout.as_uri()}#subdirectory=client"
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    run(*pip, "--python", python, "install", requirement)
    first, *rest = code_blocks(ROOT / "client/README.md", "python")
    program = PROGRAM.format(first=indent(first, "    "), rest="\n".join(rest))
    with ScriptedRelay() as relay:
        relay.view["follows"] = ["customers", "orders", "accounts"]
        printed = run(python, "-I", "-c", program, relay.url, TOKEN, cwd=tmp_path)
    assert printed.splitlines() == ["customer 42", "customer 9 True None", "refetch-client True"]
