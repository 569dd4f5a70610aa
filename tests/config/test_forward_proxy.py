import asyncio
import os

import pytest
from aiohttp import web

from refetch.cli.client import Api
from refetch.config.forward_proxy import proxy_for
from refetch.core.errors import SetupError
from tests.support.rig import API_KEY

PROXY = "http://proxy.test:3128"


@pytest.fixture
def variables(monkeypatch):
    def set_only(**values):
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        for name, value in values.items():
            monkeypatch.setenv(name, value)

    return set_only


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("fd00::/8", "[fd12::1] [fd00::2]:8443", "[fe00::1] erp.test 10.0.0.1"),
        ("[fd00::]/8", "[fd12::1]", "[fe00::1]"),
        ("[::1]", "[::1] [0::1]:8080", "[::2]"),
        ("::1", "[::1]:8080", "[::2]"),
        ("[::1]:8080", "[::1]:8080", "[::1]"),
        ("127.0.0.0/8", "127.0.0.1 127.9.9.9:81", "128.0.0.1 [::1] localhost"),
        ("10.1.2.3/16", "10.1.9.9", "10.2.0.1"),
        ("0.0.1,10.0.0.2", "10.0.0.2", "10.0.0.1 10.0.0.22"),
        ("ERP.test", "erp.test api.erp.test:8443 erp.test.", "myerp.test erp.test.evil"),
        (".erp.test *.shop.test", "api.erp.test api.shop.test", "erp.test shop.test"),
        ("erp.test:443, <local>,,", "erp.test", "erp.test:8443"),
        ("https://erp.test,http://shop.test", "erp.test", "shop.test"),
        ("erp.test,*", "shop.test 10.0.0.1", ""),
    ],
)
def test_no_proxy_takes_names_addresses_and_networks(variables, no_proxy, direct, proxied):
    variables(HTTPS_PROXY=PROXY, NO_PROXY=no_proxy)
    found = {host: proxy_for(f"https://{host}/feed") for host in f"{direct} {proxied}".split()}
    assert found == dict.fromkeys(direct.split()) | dict.fromkeys(proxied.split(), PROXY)


def test_the_schemes_own_variable_wins_and_lower_case_wins(variables):
    variables(https_proxy="proxy.test:3128", HTTPS_PROXY="http://upper.test", ALL_PROXY="http://all.test")
    assert [proxy_for(f"{scheme}://erp.test") for scheme in ("https", "http")] == [PROXY, "http://all.test"]


@pytest.mark.parametrize(
    ("values", "variable"),
    [
        ({"ALL_PROXY": "socks5://me:pass-word@proxy.test:1080"}, "ALL_PROXY"),
        ({"https_proxy": "http://me:pass-word@proxy.test:port"}, "https_proxy"),
        ({"HTTPS_PROXY": PROXY, "NO_PROXY": "10.0.0.0/33"}, "NO_PROXY"),
        ({"HTTPS_PROXY": PROXY, "no_proxy": "[::1"}, "no_proxy"),
    ],
)
def test_a_value_that_cannot_be_used_is_one_line_that_names_its_variable(variables, values, variable):
    variables(**values)
    with pytest.raises(SetupError, match=rf"^{variable}: [^\n]+$") as refusal:
        proxy_for("https://erp.test")
    assert "pass-word" not in str(refusal.value)


def test_a_variable_that_does_not_apply_is_not_judged(variables):
    variables(ALL_PROXY="socks5://proxy.test", NO_PROXY="erp.test")
    assert proxy_for("https://erp.test") is None
    variables(NO_PROXY="10.0.0.0/33")
    assert proxy_for("https://erp.test") is None


async def test_polling_goes_straight_to_a_network_in_no_proxy(lite, variables):
    asked = []

    async def answer(request):
        asked.append(request.raw_path.partition("?")[0])
        return web.Response(status=500)

    url = f"http://127.0.0.1:{await lite.serve(answer)}"
    lite.transport = None
    for no_proxy, target in ("fd00::/8,[::1]", f"{url}/feed"), ("fd00::/8,[::1],127.0.0.0/8", "/feed"):
        variables(HTTP_PROXY=url, ALL_PROXY="socks5://127.0.0.1:1", NO_PROXY=no_proxy)
        await lite.start({"kind": "token", "url": f"{url}/feed"})
        assert asked.pop() == target


async def test_the_cli_follows_the_same_variables(lite, variables, monkeypatch, tmp_path):
    async def answer(request):
        return web.json_response(request.raw_path)

    proxy = f"http://127.0.0.1:{await lite.serve(answer)}"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REFETCH_API_KEY", API_KEY)
    monkeypatch.setenv("REFETCH_URL", "http://relay.test")
    variables(HTTP_PROXY=proxy, NO_PROXY="fd00::/8,[::1]")
    assert await asyncio.to_thread(Api().call, "GET", "/status") == "http://relay.test/v1/status"
    variables(ALL_PROXY="socks5://127.0.0.1:1")
    with pytest.raises(SetupError, match=r"^ALL_PROXY: "):
        Api()
    monkeypatch.setenv("REFETCH_URL", proxy)  # on loopback, so no proxy applies
    assert await asyncio.to_thread(Api().call, "GET", "/status") == "/v1/status"
