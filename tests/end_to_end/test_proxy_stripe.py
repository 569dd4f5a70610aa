"""Stripe's own SDK reads the mock of Stripe through a proxy, with only its base URL changed."""

import asyncio
import subprocess
from contextlib import AsyncExitStack

import pytest
import stripe

from tests.end_to_end.http_clients import Httpx
from tests.end_to_end.proxied import QUICK_POLLS, deployed, first_hit, table
from tests.support.process import eventually
from tests.support.proxy_process import HIT
from tests.support.vendor import TOKEN, serve
from tests.vendors.stripe import Mock

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


@pytest.fixture
async def vendor():
    async with AsyncExitStack() as stack:
        vendor = await serve(stack, Mock)
        yield vendor
    assert vendor.faults == []


def proxy_of(vendor, folder, **options):
    tables = {"stripe": table("billing", paths=["/v1/customers"])}
    return deployed(folder, {"billing": vendor.table | QUICK_POLLS}, tables, ["stripe"], vendor.env, **options)


async def test_stripes_sdk_gets_hits_with_its_telemetry_on_and_sees_a_change(tmp_path, monkeypatch, vendor):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))  # where the SDK keeps an id for its telemetry
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    fetches = []

    async def note(request):
        if request.url.path.startswith("/v1/customers"):
            fetches.append(request)

    async def retrieve():
        return await asyncio.to_thread(sdk.v1.customers.retrieve, "cus_1")

    async def ten_hits_cost_no_request():
        before, customers = len(fetches), [await retrieve() for _ in range(10)]
        return len(fetches) == before and all(one.last_response.headers["Cache-Status"] == HIT for one in customers)

    async def shows_the_change():
        return (await retrieve()).name == "Version 2"

    vendor.hook = note
    async with proxy_of(vendor, tmp_path) as (proxy,):
        sdk = stripe.StripeClient(TOKEN, base_addresses={"api": proxy.url})
        assert (await retrieve()).name == "Version 1"
        await eventually(ten_hits_cost_no_request)
        vendor.write(1)
        await eventually(shows_the_change)
        await eventually(ten_hits_cost_no_request)
    assert fetches[-1].headers["Authorization"] == f"Bearer {TOKEN}"
    assert "last_request_metrics" in fetches[-1].headers["X-Stripe-Client-Telemetry"]


async def test_the_proxy_needs_only_the_servers_wheel(installed, tmp_path, monkeypatch, client, vendor):
    async def shows_the_change():
        return (await client.get(url)).json()["name"] == "Version 2"

    monkeypatch.delenv("PYTHONPATH", raising=False)
    command = [installed / "python", "-c", "import refetch_client"]
    imported = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "No module named 'refetch_client'" in imported.stderr
    async with proxy_of(vendor, tmp_path, command=[installed / "refetch"]) as (proxy,):
        url = f"{proxy.url}/v1/customers/cus_1"
        assert "Version 1" in (await first_hit(Httpx(client), url, None)).text
        vendor.write(1)
        await eventually(shows_the_change)
