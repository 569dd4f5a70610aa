"""The README's first commands and the proxy's guide, run as they are written against a local API."""

import asyncio

import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from refetch.demo.services import serving_app
from tests.support.docs import ROOT, code_block, code_blocks
from tests.support.servers import free_port
from tests.support.shell import running_script

KEY = "the-erp-key"


class Reader:
    """Someone with an API of customers and accounts, who pastes the docs' commands into a shell."""

    def __init__(self, folder):
        self.folder, self.relay_port, self.proxy_port = folder, free_port(), free_port()
        self.accounts = {"7": {"id": "7", "plan": "basic"}}
        self.customers = {
            "42": {"id": "42", "name": "Ada", "account": self.accounts["7"]},
            "43": {"id": "43", "name": "Bo", "account": None},
        }
        self.app = Starlette(routes=[Route(path, self._answer) for path in ("/v1/{name}", "/v1/{name}/{id}")])
        self.url = None

    async def _answer(self, request):
        if request.headers.get("authorization") != f"Bearer {KEY}":
            return JSONResponse({}, 401)
        records = {"customers": self.customers, "accounts": self.accounts}.get(request.path_params["name"], {})
        found = records.get(request.path_params["id"]) if "id" in request.path_params else list(records.values())
        return JSONResponse(found) if found else JSONResponse({}, 404)

    def local(self, text):
        """Changes only the API's address and the ports."""
        text = text.replace("8081", str(self.proxy_port)).replace("https://erp.example.com", self.url)
        text = text.replace("refetch serve", f"refetch serve --port {self.relay_port}")
        return text.replace("refetch proxy", f"refetch proxy --port {self.proxy_port}")

    def running(self, script):
        variables = {"REFETCH_URL": f"http://127.0.0.1:{self.relay_port}", "ERP_KEY": KEY}
        return running_script(self.local(script), self.folder, variables, 60)

    async def get(self, id):
        async with httpx.AsyncClient(headers={"Authorization": f"Bearer {KEY}"}, trust_env=False) as client:
            return await client.get(f"http://127.0.0.1:{self.proxy_port}/v1/customers/{id}")

    async def until(self, id, text):
        """Asks for a customer until the reply's body or `Cache-Status` has the text."""
        async with asyncio.timeout(40):
            while text not in (reply := await self.get(id)).text + reply.headers["cache-status"]:
                await asyncio.sleep(0.2)


@pytest.fixture
async def reader(tmp_path):
    reader = Reader(tmp_path)
    async with serving_app(reader.app) as reader.url:
        yield reader


async def test_the_readmes_first_commands_give_a_cache_that_follows_an_edit(reader):
    install, script = code_blocks(ROOT / "README.md", "sh")[0].split("\n", 1)
    assert install.startswith("pip install .")
    async with reader.running(script) as printed:
        table, token_command = script.partition("<<END\n")[2].split("END\n")
        assert table in printed and token_command.splitlines()[0] in printed  # `add` shows the same steps.
        assert '"name":"Ada"' in printed
        await reader.until("42", "refetch; hit")
        reader.customers["42"]["name"] = "Grace"
        await reader.until("42", "Grace")


async def test_the_guides_route_keeps_a_reply_until_a_record_that_it_names_changes(reader):
    page = "guides/proxy.md"
    config = code_block(page, "toml", -1).replace('kind = "list"', 'kind = "list"\npoll_seconds = 0.3')
    (reader.folder / "refetch.toml").write_text(reader.local(config))
    start, ask = code_blocks(ROOT / "docs" / page, "sh")
    wait = """
    for source in customers accounts; do
      until curl -s http://127.0.0.1:8081/_refetch/metrics | grep -q "source=.$source.} [0-9]"; do sleep 0.2; done
    done
    """
    async with reader.running(f"refetch init\n{start}{wait}{ask}") as printed:
        assert code_block(page, "text") in printed
        await reader.until("43", "refetch; hit")
        reader.customers["43"]["name"] = "Cy"
        await reader.until("43", "Cy")
        assert (await reader.get("42")).headers["cache-status"] == "refetch; hit"
        reader.accounts["7"]["plan"] = "gold"
        await reader.until("42", "gold")
