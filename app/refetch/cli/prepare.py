"""Writing a first config, and checking one."""

import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from refetch.cli.options import CONFIG, AsJson, ConfigFile
from refetch.cli.output import Json, count, print_json, say, table, verbatim
from refetch.core.errors import SetupError
from refetch.core.security.redaction import mask_url

_CONFIG = """\
# Each [sources.NAME] table is one feed. `refetch add NAME URL` writes one. Or
# uncomment an example, set its url, and try it with `refetch probe NAME`.
# Secrets go in .env. A key that ends in _env names the variable.

# Any list endpoint that can filter by the time of the last change.
# [sources.customers]
# kind = "timestamp"
# url = "https://erp.example.com/v1/customers"
# bearer_token_env = "ERP_KEY"
# params = { includeDeleted = true }  # how this API is asked for deleted records

# A Kinto collection. KINTO_LOGIN holds user:password.
# [sources.articles]
# kind = "kinto"
# url = "http://127.0.0.1:8888/v1/buckets/blog/collections/articles/records"
# basic_auth_env = "KINTO_LOGIN"

# Nektir's update stream. The url is the API's base.
# [sources.catalog]
# kind = "nektir-updates"
# url = "https://api.example.com"
# poll_seconds = 5

# A caching proxy in front of a source's API. `refetch proxy erp` runs it.
# [proxies.erp]
# sources = ["customers"]
# token_env = "ERP_PROXY_TOKEN"
"""

_ENV = """\
# Secrets and settings for Refetch. Keep this file out of git.
REFETCH_API_KEY={key}

# Encrypts the secrets in the database. Keep a copy: a backup is no use without it.
REFETCH_ENCRYPTION_KEY={encryption_key}

# Callbacks go to public addresses only. For subscribers on this machine or on
# a private network, list their networks here, with commas between.
# REFETCH_ALLOW_NETWORKS=127.0.0.0/8

# Where the other commands find the relay, if not here.
# REFETCH_URL=http://127.0.0.1:8080
"""


def init() -> None:
    """Write a commented refetch.toml, and a .env with new keys."""
    from refetch.config.settings import load_settings

    key, encryption_key = secrets.token_hex(24), secrets.token_hex(32)
    _write_new(CONFIG, _CONFIG, 0o666, "with example sources to uncomment")
    env = _ENV.format(key=key, encryption_key=encryption_key)
    if not _write_new(Path(".env"), env, 0o600, "with a new API key and encryption key. Keep it out of git"):
        settings = load_settings()
        if not settings.api_keys:
            say("It has no API key, which `serve` needs. Add this line to it:")
            verbatim(f"  REFETCH_API_KEY={key}")
        if not settings.encryption_keys:
            say("It has no encryption key, so secrets are stored in the clear. Add this line to it:")
            verbatim(f"  REFETCH_ENCRYPTION_KEY={encryption_key}")
    say()
    say(("Next", "bold"))
    steps = {
        "1. Edit .env": "Add the API's secret, if it has one, as in ERP_KEY=...",
        "2. refetch add NAME URL": "Work out that feed's settings. Name the secret: --bearer-token-env ERP_KEY",
        "3. refetch serve": "Run the relay",
        "4. refetch listen": "Watch changes, in a second terminal",
        "5. refetch proxy NAME": "Cache the API's replies, with the table that `add` shows",
    }
    table(["", ""], steps.items())


def _write_new(path: Path, text: str, mode: int, holding: str) -> bool:
    try:
        with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(text)
    except FileExistsError:
        say(f"Kept {path}, which was there already.")
        return False
    except OSError as error:
        raise SetupError(f"{path}: can't be written: {error.strerror}. Run this in a folder of your own") from None
    say(f"Wrote {path}, {holding}.")
    return True


def check(config: ConfigFile = CONFIG, as_json: AsJson = False) -> None:
    """Validate the config file. Needs no secrets and no network."""
    from refetch.config.file import load_config
    from refetch.config.proxy import Proxied

    loaded = load_config(config)
    sources: list[Json] = [
        {"name": name, "kind": source.kind, "url": mask_url(source.endpoint)} for name, source in loaded.sources.items()
    ]
    subscriptions: list[Json] = [
        {"id": id, "target": spec.target, "url": spec.url and mask_url(spec.url), "sources": spec.sources}
        for id, spec in loaded.subscriptions.items()
    ]
    proxies: list[Json] = []
    for name, proxy in loaded.proxies.items():
        proxied = Proxied.of(proxy, loaded.sources)
        proxies.append({"name": name, "upstream": proxied.origin, "paths": [path.text for path in proxied.paths]})
    variables = {"REFETCH_API_KEY": ["the REST API"]}
    for group, tables in (
        ("sources", loaded.sources),
        ("subscriptions", loaded.subscriptions),
        ("proxies", loaded.proxies),
    ):
        for name, model in tables.items():
            for variable, place in _variables(model.model_dump(), f"{group}.{name}"):
                variables.setdefault(variable, []).append(place)
    if as_json:
        print_json(
            {
                "file": str(config),
                "sources": sources,
                "subscriptions": subscriptions,
                "proxies": proxies,
                "variables": variables,
            }
        )
        return

    holds = f"{count(len(sources), 'source')} and {count(len(subscriptions), 'subscription')}"
    say((f"{config} is valid", "green"), f", with {holds}.")
    if sources:
        say()
        table(["Source", "Kind", "Feed"], (list(source.values()) for source in sources))
    if subscriptions:
        say()
        rows = ([one["id"], ", ".join(one["sources"] or ["all"]), one["url"] or one["target"]] for one in subscriptions)
        table(["Subscription", "Sources", "Sent to"], rows)
    if proxies:
        say()
        table(
            ["Proxy", "Upstream", "Stores"],
            ([one["name"], one["upstream"], ", ".join(one["paths"])] for one in proxies),
        )
    say()
    table(["`serve` needs", "For"], ([variable, ", ".join(places)] for variable, places in variables.items()))


def _variables(settings: Json, place: str) -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if key == "oauth" and value:
            yield from _variables(value, f"{place}.oauth")
        elif key.endswith("_env") and value:
            for variable in value.values() if isinstance(value, dict) else [value]:
                yield variable, f"{place}.{key}"
