"""The TypeScript client: its own tests, and its tarball against a real relay."""

import asyncio
import json
import random
import shutil
import subprocess
from datetime import UTC, datetime

import httpx
import pytest
from aiohttp import web

from refetch.core.message.tags import tag
from tests.support import servers
from tests.support.docs import ROOT, code_blocks
from tests.support.process import RelayProcess, eventually
from tests.support.subscriber import SECRET, serving

PACKAGE = ROOT / "client-js"

CONFIG = """
[sources.{type}s]
kind = "timestamp"
url = "http://127.0.0.1:{port}/{type}s"
resource_type = "{type}"
poll_seconds = 0.2
baseline.every_seconds = 0
"""

# The README's examples go between these two, which give them what they use and serve them over HTTP.
BEFORE = """
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";

const [RELAY_URL, TOKEN, SECRET, PORT] = process.argv.slice(2);
const purged: string[] = [];
const purge = async (tags: string[]) => purged.push(...tags);
const loads: Record<string, number> = {};
const count = (name: string) => (loads[name] = (loads[name] ?? 0) + 1);
const erp = {
  customer: async (id: string) => count(id),
  account: async (id: string) => ({ orders: count(`account ${id}`), payerId: "payer" }),
};
"""
AFTER = """
const routes: Record<string, (body: string) => unknown> = {
  "/page": accountPage,
  "/customer": customer,
  "/purged": () => purged,
  "/misspelt": () => cache.get("customers", "customers", 1, String).catch(String),
  "/wrong-token": () => new Cache(RELAY_URL, "storefront", "rft_wrong").open().catch(String),
  "/tags": (body) => JSON.parse(body).map((id: string) => resourceTag("shop", "product", id)),
};
createServer(async (request, response) => {
  const body = await buffer(request);
  const route = routes[request.url!];
  if (route) return response.end(JSON.stringify(await route(body.toString())));
  const headers = request.headers as Record<string, string>;
  response.writeHead((await handle(new Request("http://site.test", { method: "POST", headers, body }))).status).end();
}).listen(Number(PORT), "127.0.0.1", () => console.log(cache.problem));
"""


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    assert done.returncode == 0, done.stdout[-6000:]


def test_its_own_tests_pass():
    servers.require("node")
    run("npm", "test", cwd=PACKAGE)


def test_its_lock_file_names_no_registry():
    packages = json.loads((PACKAGE / "package-lock.json").read_text())["packages"]
    assert [name for name, package in packages.items() if "resolved" in package] == []


@pytest.fixture
def site(tmp_path):
    """A project that has installed the tarball, and compiled the README's examples against its types."""
    tsc, checkout, site = servers.require("node"), tmp_path / "checkout", tmp_path / "site"
    shutil.copytree(PACKAGE, checkout, ignore=shutil.ignore_patterns("node_modules", "build", "dist"))
    (checkout / "node_modules").symlink_to(PACKAGE / "node_modules")
    run("npm", "pack", cwd=checkout)
    site.mkdir()
    (site / "package.json").write_text('{"type": "module"}')
    run("npm", "install", "--offline", "--no-audit", *checkout.glob("*.tgz"), cwd=site)
    shutil.rmtree(checkout)
    assert [path.name for path in site.glob("node_modules/[!.]*")] == ["refetch-client"]
    (site / "site.ts").write_text("".join([BEFORE, *code_blocks(PACKAGE / "README.md", "ts"), AFTER]))
    options = ["--strict", "--module", "nodenext", "--lib", "es2023", "--skipLibCheck", "--types", "node"]
    run(tsc, *options, "--typeRoots", PACKAGE / "node_modules/@types", "site.ts", cwd=site)
    return site


@pytest.mark.slow
async def test_the_tarball_runs_the_readmes_examples_against_a_real_relay(site, tmp_path):
    changed, port = {}, servers.free_port()

    async def feed(request):
        since = datetime.fromisoformat(request.query.get("updatedSince", "1970-01-01T00:00:00Z"))
        rows = [{"id": id, "updatedAt": at.isoformat()} for id, at in changed.items() if at >= since]
        return web.json_response({"data": rows if request.path == "/customers" else []})

    async def ask(path, body=""):
        return (await client.post(path, content=body)).json()

    async def becomes(expected, path, body=""):
        async def it_shows():
            return await ask(path, body) == expected

        await eventually(it_shows, 30)

    async with (
        serving(feed) as feed_port,
        httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
    ):
        config = "".join(CONFIG.format(type=type, port=feed_port) for type in ("customer", "order"))
        (tmp_path / "refetch.toml").write_text(config)
        async with RelayProcess(tmp_path, f"sqlite:///{tmp_path}/refetch.db") as relay:
            await eventually(relay.sources_are_ok)
            stream = {"id": "storefront", "target": "stream", "repeat_after_seconds": 0}
            token = (await relay.call("POST", "/v1/subscriptions", stream))["token"]
            node = await asyncio.create_subprocess_exec(
                "node", "site.js", relay.url, token, SECRET, str(port), cwd=site, stdout=subprocess.PIPE
            )
            try:
                assert await node.stdout.readline() == b"null\n"
                callbacks = {"url": f"http://127.0.0.1:{port}/callback", "secret": SECRET, "repeat_after_seconds": 0}
                await relay.call("POST", "/v1/subscriptions", callbacks)

                id = "o'neil (é)*"
                assert [await ask("/page", id) for _ in range(2)] == [{"owner": 1, "orders": 1}] * 2
                assert await ask("/customer", "quiet") == 1
                changed[id] = datetime.now(UTC)
                await becomes({"owner": 2, "orders": 2}, "/page", id)
                await becomes([tag("customers", "customer", "id", id), "customers:list:customer"], "/purged")
                assert (await client.post("/callback", content="{}")).status_code == 401

                relay.kill()
                changed["payer"] = datetime.now(UTC)
                await relay.start()
                await becomes({"owner": 2, "orders": 3}, "/page", id)
                assert await ask("/customer", "quiet") == 1

                assert "has no type 'customers'. Its types are 'customer'" in await ask("/misspelt")
                assert "SubscriptionError: The relay does not know the token" in await ask("/wrong-token")
                draw, characters = random.Random(1), [*map(chr, range(256)), "€", "\u2028", "😀"]
                ids = [*characters, *("".join(draw.choices(characters, k=length)) for length in range(1, 100))]
                assert await ask("/tags", json.dumps(ids)) == [tag("shop", "product", "id", id) for id in ids]
            finally:
                node.kill()
                await node.wait()
