"""The site that docs/guides/nextjs.md shows, built once with the packed client and run as two instances on Strapi."""

import asyncio
import json
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

import pytest
from aiohttp import web

from tests.support import servers
from tests.support.docs import ROOT, code_block, code_blocks
from tests.support.process import RelayProcess, clean_environment, eventually
from tests.support.strapi import strapi
from tests.support.subscriber import SECRET, serving

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

CONFIG = """
[sources.articles]
kind = "strapi"
url = "{url}/api/articles"
bearer_token_env = "STRAPI_TOKEN"
resource_type = "article"
poll_seconds = 0.5
max_requests_per_minute = 600  # or the polls would be spaced further apart
"""

# The guide's files are added to these.
FILES = {
    "package.json": "{}",
    "middleware.ts": "export function middleware() {} // Next.js bundles the handlers into it, for the Edge runtime.",
    "app/layout.tsx": """
        export default function Layout({ children }: { children: React.ReactNode }) {
          return <html><body>{children}</body></html>;
        }""",
    "app/api/path/route.ts": """
        import { revalidatePath } from "next/cache";
        export async function POST(request: Request) {
          revalidatePath(await request.text());
          return new Response(null, { status: 204 });
        }""",
    "app/timed/page.tsx": """
        import { cacheLife } from "next/cache";
        export default async function Page() {
          "use cache";
          cacheLife({ revalidate: 1, expire: 3600 });
          return <h1>{Math.random()}</h1>;
        }""",
    "app/misspelt/page.tsx": """
        import { cacheTag } from "next/cache";
        import { listTag } from "refetch-client";
        export default async function Page() {
          "use cache";
          cacheTag(listTag("articles", "artikle"));
          return <h1>{Math.random()}</h1>;
        }""",
    "pages/old/[id].tsx": """
        import { type Article, cms } from "../../lib/cms";
        export const getStaticPaths = () => ({ paths: ["/old/all", "/old/later"], fallback: false });
        export async function getStaticProps({ params }: { params: { id: string } }) {
          const all = (await cms("articles?populate=author")) as Article[];
          return params.id === "later" && all[0]?.title === "Built" ? { notFound: true } : { props: { all } };
        }
        export default function Page({ all }: { all: Article[] }) {
          return all.map((one) => <h1 key={one.documentId}>{`${one.title} by ${one.author?.name}`}</h1>);
        }""",
}


def run(*command, cwd, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


def build(folder, env):
    files = dict(FILES)
    for block in code_blocks(ROOT / "docs/guides/nextjs.md", "(?:tsx?|js)"):
        files[block.splitlines()[0].removeprefix("// ")] = block
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    # Packing writes to the package's folder, which another test may be packing too.
    with tempfile.TemporaryDirectory() as copy:
        package = ROOT / "client-js"
        shutil.copytree(
            package, copy, ignore=shutil.ignore_patterns("node_modules", "build", "dist"), dirs_exist_ok=True
        )
        Path(copy, "node_modules").symlink_to(package / "node_modules")
        run("npm", "pack", "--pack-destination", folder, cwd=copy)
    run("npm", "install", "--offline", "--no-audit", "--no-fund", *folder.glob("*.tgz"), cwd=folder)
    run(servers.require("next"), "build", cwd=folder, env=env)


class Gateway:
    """Stands between the site and Strapi, to count requests and to delay a reply."""

    def __init__(self, client, url):
        self._client, self._url, self._held = client, url, None
        self.requests = 0

    async def answer(self, request):
        self.requests += 1
        headers = {"Authorization": request.headers["Authorization"]}
        reply = await self._client.get(self._url + request.raw_path, headers=headers)
        if held := self._held:
            self._held = None
            await held.wait()
            await self._released.wait()
        return web.Response(body=reply.content, status=reply.status_code, content_type="application/json")

    @asynccontextmanager
    async def in_flight(self, read):
        """Inside the block, Strapi has answered a request of `read`, and the reply is still on its way."""
        held = self._held = asyncio.Barrier(2)
        self._released = asyncio.Event()
        reading = asyncio.create_task(read)
        try:
            await asyncio.wait_for(held.wait(), 30)
            yield reading
        finally:
            self._released.set()
            await reading


class Instance(ExitStack):
    def __init__(self, site, client, env):
        super().__init__()
        self._site, self._client, self._env, self._port = site, client, env, servers.free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self.log = site / f"instance-{self._port}/next.log"
        self.log.parent.mkdir()

    async def restart(self, **env):
        self.close()
        command = [servers.require("next"), "start", self._site, "--hostname", "127.0.0.1", "--port", str(self._port)]
        server = servers.running(command, self.log.parent, partial(servers.listens, self._port), self._env | env)
        self.callback((await asyncio.to_thread(self.enter_context, server)).kill)

    async def heading(self, path):
        page = await self._client.get(self.url + path)
        assert page.status_code in (200, 404), self.log.read_text()[:5000]
        return re.search(r"<h1>(.*?)</h1>", page.text)[1] if page.status_code == 200 else None

    async def shows(self, heading, *paths):
        async def is_shown():
            return {await self.heading(path) for path in paths} == {heading}

        # This is too short for the relay's repeat or the default staleness to help.
        await eventually(is_shown, seconds=20)


@pytest.fixture
def folder():
    """Beside node_modules, since the bundler follows no link that leaves the project."""
    servers.require("node")
    modules = servers.require("next").parents[1].resolve()
    with tempfile.TemporaryDirectory(prefix="site-", dir=modules.parent) as name:
        yield Path(name)


@pytest.fixture
def cms():
    with strapi() as cms:
        yield cms


async def test_two_instances_follow_strapi(folder, cms, client, tmp_path):
    author = cms.save("author", name="Ann")
    id = cms.publish("article", title="Built", author=author)
    pages = article, home, _ = f"/articles/{id}", "/", "/old/all"
    (tmp_path / "refetch.toml").write_text(CONFIG.format(url=cms.url))
    relay = RelayProcess(tmp_path, f"sqlite:///{tmp_path}/refetch.db", env={"STRAPI_TOKEN": cms.token})
    gateway = Gateway(client, cms.url)

    def retitle(title):
        cms.publish("article", id, title=title)

    async with serving(gateway.answer) as port:
        env = clean_environment() | {"NEXT_TELEMETRY_DISABLED": "1", "REFETCH_SECRET": SECRET}
        env |= {"STRAPI_URL": f"http://127.0.0.1:{port}", "STRAPI_TOKEN": cms.token}
        await asyncio.to_thread(build, folder, env)
        retitle("First")
        async with relay:
            await eventually(relay.sources_are_ok)
            token = (await relay.call("POST", "/v1/subscriptions", {"id": "site", "target": "stream"}))["token"]
            env |= {"REFETCH_URL": relay.url, "REFETCH_SUBSCRIPTION": "site", "REFETCH_TOKEN": token}
            with Instance(folder, client, env) as one, Instance(folder, client, env) as two:

                async def headings(*instances):
                    return {await instance.heading(path) for instance in instances for path in pages}

                async def both_show(heading):
                    began = time.monotonic()
                    await asyncio.gather(one.shows(heading, *pages), two.shows(heading, *pages))
                    print(f"{heading!r} showed on both after {time.monotonic() - began:.2f} s")

                async def all_are_cached():
                    requests = gateway.requests
                    await headings(one, two)
                    return gateway.requests == requests

                # The build's pages are not served, and new ones are kept.
                await asyncio.gather(one.restart(), two.restart())
                assert await headings(one, two) == {"First by Ann"}
                await eventually(all_are_cached, seconds=10)
                assert (await client.get(one.url + article)).headers["x-nextjs-cache"] == "HIT"

                await one.heading("/old/later")  # it was not found in the build
                retitle("Second")
                await both_show("Second by Ann")
                assert await one.heading("/old/later") == "Second by Ann"
                cms.save("author", author, name="Bob")
                await both_show("Second by Bob")
                assert await one.heading("/old/later") == "Second by Bob"

                # The record changes during a render. The other page shows when that instance has been told.
                for number, (slow, other) in enumerate([(article, home), (home, article)]):
                    retitle(f"Before {number}")
                    await one.shows(f"Before {number} by Bob", other)
                    async with gateway.in_flight(one.heading(slow)) as reading:
                        retitle(f"During {number}")
                        await one.shows(f"During {number} by Bob", other)
                    assert reading.result() == f"Before {number} by Bob"
                    assert await one.heading(slow) == f"During {number} by Bob"
                    await both_show(f"During {number} by Bob")

                two.close()
                retitle("Restarted")
                await one.shows("Restarted by Bob", *pages)
                await two.restart()
                assert await headings(two) == {"Restarted by Bob"}

                cms.unpublish("article", id)
                await one.shows(None, article)
                retitle("Back")
                await both_show("Back by Bob")

                # Next.js's own ways to expire a page still work.
                for path in article, home:
                    await eventually(all_are_cached, seconds=10)
                    requests = gateway.requests
                    assert (await client.post(f"{one.url}/api/path", content=path)).status_code == 204
                    await one.heading(path)
                    assert gateway.requests > requests
                timed = await one.heading("/timed")

                async def is_rendered_again():
                    return await one.heading("/timed") != timed

                await eventually(is_rendered_again, seconds=20)

                assert await one.heading("/misspelt") != await one.heading("/misspelt")
                assert "has no list 'artikle'" in one.log.read_text()

                # With no token, the second instance hears only through the callback route.
                await asyncio.gather(one.restart(REFETCH_MAX_STALENESS_SECONDS="3"), two.restart(REFETCH_TOKEN=""))
                hook = f"{two.url}/api/refetch"
                body = json.loads(code_block("guides/nextjs.md", "json")) | {"url": hook, "secret": SECRET}
                await relay.call("POST", "/v1/subscriptions", body)
                assert (await client.post(hook, json={"data": {"tags": ["articles"]}})).status_code == 401
                assert await headings(two) == {"Back by Bob"}
                retitle("Called")
                await both_show("Called by Bob")

                relay.kill()
                retitle("Unannounced")
                await asyncio.sleep(3)
                assert await headings(one) == {"Unannounced by Bob"}
                assert await two.heading(article) == "Called by Bob"
