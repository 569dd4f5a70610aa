import tomllib

import pytest

from refetch.config.file import parse_config
from refetch.config.proxy import Proxied
from refetch.core.errors import SetupError
from refetch.probe.proxy_table import proxy_table

SOURCES = {
    "posts": {"kind": "wordpress", "url": "https://example.com/wp-json/wp/v2/posts"},
    "pages": {"kind": "wordpress", "url": "https://example.com/?rest_route=/wp/v2/pages"},
    "catalog": {"kind": "nektir-updates", "url": "https://example.com"},
    "starred": {"kind": "list", "url": "https://example.com/v1/*/items"},
    "billing": {"kind": "stripe", "url": "https://example.com"},
    "daily": {"kind": "list", "url": "https://example.com/rates", "poll_seconds": 86400},
    "elsewhere": {"kind": "list", "url": "https://example.org/items"},
}


def suggested(name, added, **tables):
    return proxy_table(parse_config({"sources": SOURCES, **tables}), name, added)


def stored_paths(table, **tables):
    """Loads the lines that are shown, as the config file would."""
    config = parse_config({"sources": SOURCES, **tables, **tomllib.loads("\n".join(table.lines))})
    return [path.text for path in Proxied.of(config.proxies[table.name], config.sources).paths]


@pytest.mark.parametrize(
    ("name", "variable"),
    [("blog", "BLOG_PROXY_TOKEN"), ("my-blog.fr", "MY_BLOG_FR_PROXY_TOKEN"), ("9to5", "_9TO5_PROXY_TOKEN")],
)
def test_collections_need_three_lines(name, variable):
    table = suggested(name, ["posts", "pages"])
    assert table.settings == {"sources": ["posts", "pages"], "token_env": variable}
    assert (table.name, table.upstream, table.exists, table.needs_paths) == (name, "https://example.com", False, False)
    assert stored_paths(table) == ["/wp-json/wp/v2/posts", "/?rest_route=/wp/v2/pages"]


@pytest.mark.parametrize("source", ["catalog", "starred"])
def test_a_table_whose_paths_are_unknown_is_refused_until_they_are_filled_in(source):
    table = suggested("shop", [source])
    assert table.needs_paths
    with pytest.raises(SetupError, match=r"proxies\.shop\.paths"):
        stored_paths(table)
    table.settings["paths"].append("/v1/products")
    assert stored_paths(table) == ["/v1/products"]


def test_max_staleness_allows_for_slow_polls_unless_the_user_has_set_it():
    assert suggested("shop", ["posts", "billing"]).settings["max_staleness_seconds"] == 900
    assert stored_paths(suggested("shop", ["daily"])) == ["/rates"]
    blog = {"sources": ["posts"], "token_env": "TOKEN", "max_staleness_seconds": 60}
    assert suggested("shop", ["daily"], proxies={"blog": blog}).settings["max_staleness_seconds"] == 60


def test_the_name_of_a_subscription_or_of_another_apis_proxy_is_not_taken():
    subscriptions = {"posts": {"target": "pull"}}
    proxies = {"posts-2": {"sources": ["elsewhere"], "token_env": "TOKEN"}}
    table = suggested("posts", ["posts"], subscriptions=subscriptions, proxies=proxies)
    assert (table.name, table.exists) == ("posts-3", False)
    assert stored_paths(table, subscriptions=subscriptions) == ["/wp-json/wp/v2/posts"]


@pytest.mark.parametrize("paths", [{}, {"paths": ["/wp-json/wp/v2/posts"]}])
@pytest.mark.parametrize(("source", "more"), [("pages", ["/?rest_route=/wp/v2/pages"]), ("catalog", [])])
def test_the_proxy_of_the_same_api_is_extended_and_keeps_its_settings(paths, source, more):
    kept = {"token_env": "TOKEN", "routes": [{"path": "/wp-json/wp/v2/posts/*", "depends_on": {"posts": "id"}}]}
    table = suggested(source, [source], proxies={"blog": {"sources": ["posts"], **kept, **paths}})
    assert (table.name, table.exists, table.needs_paths) == ("blog", True, not more)
    shown = tomllib.loads("\n".join(table.lines))["proxies"]["blog"]
    assert shown == shown | kept | {"sources": ["posts", source]}
    assert stored_paths(table) == ["/wp-json/wp/v2/posts", *more]
