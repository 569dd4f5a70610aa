import re

import pytest

from refetch.config.file import parse_config
from refetch.config.presets import preset_kinds
from refetch.config.proxy import Proxied
from refetch.core.errors import SetupError

API = "https://api.test"
SHOP = {"kind": "timestamp", "url": f"{API}/v1/products", "headers_env": {"X-Key": "KEY"}}

# For each kind: the path of a usual `url`, the path that is stored by default, and the feed that never is.
KINDS = {
    "airtable": ("/v0/app1/My%20Table", "/v0/app1/My%20Table", None),
    "atom": ("/feed/", "/feed", None),
    "contentful": ("/spaces/s", None, "/spaces/s/sync"),
    "couchdb": ("/db/_changes", "/db", "/db/_changes"),
    "directus": ("/items/posts", "/items/posts", None),
    "etcd": ("", None, "/v3/watch"),
    "github-issues": ("/repos/a/b/issues", "/repos/a/b/issues", None),
    "gitlab-issues": ("/api/v4/projects/a%2Fb/issues", "/api/v4/projects/a%2Fb/issues", None),
    "google-calendar": ("/v3/calendars/c/events", "/v3/calendars/c/events", "/v3/calendars/c/events"),
    "google-drive": ("/drive/v3", None, "/drive/v3/changes"),
    "hubspot": ("", None, None),
    "jira": ("", None, None),
    "kinto": ("/v1/buckets/b/collections/c/records", "/v1/buckets/b/collections/c/records", None),
    "list": ("/products?active=1", "/products", None),
    "mediawiki": ("/w/api.php", None, "/w/api.php"),
    "microsoft-graph": ("/v1.0/users/delta", "/v1.0/users", "/v1.0/users/delta"),
    "nektir-changes": ("", None, "/v1/changes/sync"),
    "nektir-updates": ("", None, "/v1/updates/sync"),
    "notion": ("", None, None),
    "postgrest": ("/rest/v1/posts", "/rest/v1/posts", None),
    "salesforce": ("", None, None),
    "sanity": ("/v2025-02-19/data/query/production", None, None),
    "shopify": ("", None, None),
    "sitemap": ("/sitemap.xml", "/sitemap.xml", None),
    "storyblok": ("/v2/cdn/stories", "/v2/cdn/stories", None),
    "strapi": ("/api/posts", "/api/posts", None),
    "strapi-single": ("/api/settings", "/api/settings", None),
    "stripe": ("", None, "/v1/events"),
    "timestamp": ("/v1/customers", "/v1/customers", None),
    "token": ("/v1/changes", None, "/v1/changes"),
    "wagtail": ("/api/v2/pages/?type=blog.Post", "/api/v2/pages", None),
    "woocommerce": ("/wp-json/wc/v3/products", "/wp-json/wc/v3/products", None),
    "wordpress": ("/?rest_route=/wp/v2/posts/", "/?rest_route=/wp/v2/posts", None),
    "zendesk": ("", None, "/api/v2/incremental/tickets/cursor.json"),
}
OPTIONS = {
    "hubspot": {"object": "deals"},
    "notion": {"data_source": "00000000-0000-0000-0000-000000000000"},
    "salesforce": {"object": "Account"},
}


def proxied(shop=SHOP, others=None, **table):
    sources = {"shop": shop, **(others or {})}
    proxies = {"front": {"sources": list(sources), "token_env": "TOKEN", **table}}
    config = parse_config({"sources": sources, "proxies": proxies})
    return Proxied.of(config.proxies["front"], config.sources)


@pytest.mark.parametrize("kind", preset_kinds())
def test_the_paths_that_each_kind_stores(kind):
    path, stored, feed = KINDS[kind]
    source = {"kind": kind, "url": API + path, **OPTIONS.get(kind, {})}
    if stored:
        assert [one.text for one in proxied(source).paths] == [stored]
    else:
        with pytest.raises(SetupError, match=r"proxies\.front\.paths: is required"):
            proxied(source)
    assert ["/" + "/".join(one) for one in proxied(source, paths=["/"]).feeds] == ([feed] if feed else [])


@pytest.mark.parametrize(
    "source",
    [
        {"kind": "atom", "url": f"{API}/?feed=rss2"},
        {"kind": "list", "url": API},
        {
            "kind": "list",
            "url": f"{API}/graphql",
            "method": "POST",
            "paging": "none",
            "body": {"query": "{ a { id } }"},
        },
    ],
)
def test_a_whole_site_or_a_query_endpoint_is_not_stored_by_default(source):
    with pytest.raises(SetupError, match=r"proxies\.front\.paths: is required"):
        proxied(source)


def route(path, **depends_on):
    return {"routes": [{"path": path, "depends_on": depends_on or {"shop": "id"}}]}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"sources": ["shp"]}, 'sources: there is no source "shp". Did you mean `shop`?'),
        ({"max_megabyte": 1}, "max_megabyte: unknown key. Did you mean `max_megabytes`?"),
        ({"upstream": f"{API}/v1"}, "upstream: must have no path or query"),
        ({"upstream": "https://me:hunter2@api.test"}, "upstream: "),
        ({"paths": ["v1"]}, 'paths: "v1" must start with "/"'),
        ({"paths": ["/v1?a=1"]}, 'paths: "/v1?a=1" must be a path alone'),
        ({"paths": ["/v1/*"]}, 'paths: "/v1/*" takes no `*`'),
        ({"paths": ["/v1/../a"]}, 'paths: "/v1/../a" has a `.` or `..` segment'),
        ({"read_posts": ["/v1/search*"]}, 'read_posts: "/v1/search*" has a wildcard that would match nothing'),
        (route("/v1/products/{id}"), 'routes: "/v1/products/{id}" has a wildcard that would match nothing'),
        (route("/v1/products/*/reviews"), 'routes: "/v1/products/*/reviews" must end in `/*`'),
        (
            route("/v1/orders/*"),
            'routes: "/v1/orders/*" is not under the paths that are stored, which are /v1/products',
        ),
        (route("/v1/products/*", erp="id"), 'routes: "erp" is not one of this proxy\'s sources'),
        ({"ignore_headers": ["authorization"]}, "ignore_headers: authorization holds a login"),
        ({"ignore_headers": ["Cookie"]}, "ignore_headers: Cookie holds a login"),
        ({"ignore_headers": ["x-KEY"]}, "ignore_headers: x-KEY holds a login"),
        ({"others": {"erp": SHOP | {"url": "https://erp.test/a"}}}, f"sources: they are at {API} and https://erp.test"),
    ],
)
def test_a_faulty_table_is_refused_with_its_setting_and_the_cause(table, message):
    with pytest.raises(SetupError, match=re.escape(f"proxies.front.{message}")) as refusal:
        proxied(**table)
    assert "hunter2" not in str(refusal.value)


def test_a_login_in_a_sources_url_never_reaches_the_proxy():
    with pytest.raises(SetupError, match=r"sources\.shop\.url"):
        proxied(SHOP | {"url": "https://me:hunter2@api.test/v1/products"})


def test_the_origin_is_that_of_the_sources_however_it_is_spelt_unless_it_is_set():
    assert proxied(others={"erp": SHOP | {"url": "https://API.test:443/v1/accounts"}}).origin == API
    assert (
        proxied(others={"erp": SHOP | {"url": "https://erp.test/a"}}, upstream=f"{API}/", paths=["/v1"]).origin == API
    )


def test_a_proxy_and_a_subscription_cannot_share_a_name():
    table = {"sources": ["shop"], "token_env": "TOKEN"}
    subscriptions = {"front": table | {"target": "stream"}}
    with pytest.raises(SetupError, match=re.escape("so remove [subscriptions.front]")):
        parse_config({"sources": {"shop": SHOP}, "proxies": {"front": table}, "subscriptions": subscriptions})
