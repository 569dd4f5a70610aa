"""The end of `refetch add`, which shows how to put a caching proxy in front of the new sources."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from refetch.cli.options import CONFIG
from refetch.cli.output import say, verbatim

if TYPE_CHECKING:
    from refetch.probe.proxy_table import ProxyTable


def suggest_proxy(config: Path, name: str, added: Iterable[str]) -> "ProxyTable":
    from refetch.config.file import load_config
    from refetch.probe.proxy_table import proxy_table

    return proxy_table(load_config(config), name, list(added))


def show_proxy(proxy: "ProxyTable", config: Path) -> None:
    edit = f"replace the proxy's table in {config} with this" if proxy.exists else f"add this to {config}"
    say()
    say(("To cache this API's replies with no code,", "bold"), f" {edit}:")
    for line in proxy.lines:
        verbatim(line)
    say()
    if proxy.needs_paths:
        say(
            ("Fill in `paths`,", "yellow"),
            " which can't be told from the source's URL. List the paths that your service reads with GET, and whose "
            'changes the source announces, as in paths = ["/v1/customers"].',
        )
    say("If replies embed other records, such as an author, add their sources to `sources` too.")
    if proxy.exists:
        say(f"Then reload the relay, and restart the proxy {proxy.name}.")
        return
    option = "" if config == CONFIG else f" --config {shlex.quote(str(config))}"
    say("Then make its token, before you start or reload the relay, and run the proxy:")
    verbatim(f'  echo "{proxy.settings["token_env"]}=$(openssl rand -hex 32)" >> .env')
    verbatim(f"  refetch proxy {proxy.name}{option}")
    say(f"In your service, change {proxy.upstream} to http://127.0.0.1:8081.")
