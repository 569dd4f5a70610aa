"""Both vendors' old and new logins, and the filters that their feeds need."""

import httpx
import pytest

from refetch.config.file import load_config, parse_config
from refetch.config.settings import settings_from
from refetch.core.errors import SetupError
from refetch.probe.append import append_sources
from refetch.probe.draft import draft_source
from refetch.probe.run import probe_source
from tests.support.rig import NO_BASELINE, Clock
from tests.support.vendor import BASIC, TOKEN
from tests.vendors import shopify, zendesk
from tests.vendors.test_quirks import listed

ORIGIN = "https://vendor.test"
MOCKS = {"shopify": shopify.Mock, "zendesk": zendesk.Mock}


def mocked(rig, kind):
    vendor = MOCKS[kind](rig.clock, ORIGIN)
    rig.env |= vendor.env
    rig.mock.route().mock(side_effect=vendor.handle)
    return vendor


@pytest.mark.parametrize(
    ("kind", "url"),
    [
        ("shopify", "https://acme.myshopify.com"),
        ("zendesk", "https://acme.zendesk.com/"),
        ("zendesk", "https://acme.zendesk.com/api/v2/incremental/tickets/cursor.json"),
    ],
)
async def test_a_new_user_adds_and_probes_a_source_with_a_clients_id_and_secret(kind, url, tmp_path):
    async def sleep(seconds, why):
        clock.advance(seconds)

    clock, file = Clock(), tmp_path / "refetch.toml"
    vendor = MOCKS[kind](clock, f"https://{httpx.URL(url).host}")
    vendor.write(1)
    clock.advance(100)
    given = {"url": url} | {f"oauth.{key}": variable for key, variable in vendor.table["oauth"].items()}
    settings = settings_from(vendor.env)
    simulated = {"clock": clock, "sleep": sleep, "transport": httpx.MockTransport(vendor.handle)}
    table, report = await draft_source("main", given, settings, **simulated)
    assert report.ready and table == vendor.table | {"url": url}
    append_sources(file, {"main": table})
    assert (await probe_source(load_config(file).sources["main"], settings, **simulated)).ready


@pytest.mark.parametrize(
    ("kind", "login", "secret", "stored"),
    [
        (
            "shopify",
            {"headers_env": {"X-Shopify-Access-Token": "LOGIN"}},
            TOKEN,
            ("157b032e1aaa28a476e83cd0", "d9c33728"),
        ),
        ("zendesk", {"basic_auth_env": "LOGIN"}, BASIC, ("ea5e859cbc09ea9e9150ef8c", "9f0ec121")),
    ],
)
async def test_an_earlier_login_works_and_matches_what_earlier_releases_stored(lite, kind, login, secret, stored):
    vendor = mocked(lite, kind)
    lite.env["LOGIN"] = secret
    await lite.start({"kind": kind, "url": ORIGIN, **login})
    await lite.subscribe()
    vendor.write(1)
    assert await lite.news(after=120) == ["1"]
    upstream = lite.relay.owned_sources.workers["main"].upstream
    assert (upstream.config.identity, upstream.login) == stored


async def test_a_shopify_token_in_its_own_header_is_masked(lite):
    async def echo(request):
        return httpx.Response(500, text=f"got {request.headers['X-Shopify-Access-Token']}")

    vendor = mocked(lite, "shopify")
    vendor.hook = echo
    await lite.start(vendor.table)
    assert (await lite.source())["last_error"].endswith("got ***")


async def test_a_zendesk_source_of_an_earlier_release_hears_of_ai_agents_tickets_from_its_stored_link(lite):
    vendor = mocked(lite, "zendesk")
    vendor.write(1)
    lite.clock.advance(60)
    await lite.start(vendor.table | {"default_params": {"support_type_scope": "agent"}})
    await lite.subscribe()
    await lite.start(vendor.table)
    for n in 2, 3:
        vendor.write(n)
    assert await lite.news(after=120) == ["2", "3"]


@pytest.mark.parametrize(
    "choice", [{"params": {"support_type_scope": "ai_agent"}}, {"url": f"{ORIGIN}?support_type_scope=ai_agent"}]
)
async def test_a_users_own_zendesk_scope_goes_with_every_request(lite, choice):
    vendor = mocked(lite, "zendesk")
    await lite.start(vendor.table | choice)
    await lite.subscribe()
    for last in 3, 6:
        vendor.write(last - 1)
        vendor.write(last)
        assert await lite.news(after=120) == [str(last)]


@pytest.mark.slow
async def test_shopify_customers_are_announced_once_though_each_poll_gets_their_whole_day(lite):
    async def news(polls=3, apart=10):
        return sorted([int(id) for _ in range(polls) for id in await lite.news(after=apart)])

    vendor = mocked(lite, "shopify")
    await lite.start(vendor.table | NO_BASELINE | {"object": "customers"})
    await lite.subscribe()
    for n in range(1, 601):
        lite.clock.advance(5)
        vendor.write(n)
    lite.clock.advance(5)
    assert await news() == list(range(1, 601))
    assert await news(apart=1200) == []
    await lite.relay.prune()
    await lite.start()
    for n in 1, 601:
        vendor.write(n)
    assert await news() == [1, 601]
    assert await news(apart=shopify.DAY / 2) == []
    assert (await lite.source())["state"] == "ok"


@pytest.mark.parametrize("token_url", ["oauth/tokens", "//elsewhere.test/token", "/a b"])
def test_a_token_url_that_is_neither_a_url_nor_a_path_is_refused(token_url):
    table = zendesk.Mock(None, ORIGIN).table
    table["oauth"]["token_url"] = token_url
    with pytest.raises(SetupError, match=r"oauth\.token_url: must be"):
        parse_config({"sources": {"main": table}})


async def test_a_listing_of_shopify_customers_gets_past_a_day_that_fills_several_pages():
    vendor = shopify.Mock(Clock(), ORIGIN)
    for n in range(1, 601):
        vendor.clock.advance(5)
        vendor.write(n)
    assert await listed(vendor, object="customers") == {str(n) for n in range(1, 601)}
