"""Working out a new source's settings, and writing them."""

import asyncio
import json
from dataclasses import replace
from typing import Annotated, Any

import typer

from refetch.cli.options import CONFIG, AsJson, ConfigFile
from refetch.cli.output import print_json, say, verbatim, working
from refetch.cli.probe import MaxRequests, show_findings, show_sample, sleep
from refetch.config.numbers import TypedFloat
from refetch.core.errors import SetupError


def _login(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Credentials, from the environment or .env")


def add(
    name: Annotated[str, typer.Argument(help="What to call the source.")],
    url: Annotated[str, typer.Argument(help="The feed or list, or the front page of a site that has one.")],
    kind: Annotated[str | None, typer.Option(help="Its kind, if that is not recognised.")] = None,
    bearer_token_env: Annotated[str | None, _login("VARIABLE", "Holds a token.")] = None,
    basic_auth_env: Annotated[str | None, _login("VARIABLE", "Holds user:password.")] = None,
    header_env: Annotated[list[str] | None, _login("HEADER=VARIABLE", "Holds a header's whole value.")] = None,
    param_env: Annotated[list[str] | None, _login("PARAMETER=VARIABLE", "Holds a query parameter.")] = None,
    time_zone: Annotated[str | None, typer.Option(metavar="ZONE", help="For times that have none.")] = None,
    others: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Any other setting, as text or JSON: params.state=all."),
    ] = None,
    config: ConfigFile = CONFIG,
    wait: Annotated[
        float, typer.Option(min=0, max=3600, help="Seconds to wait for a change, where one is needed.")
    ] = 15,
    max_requests: MaxRequests = 50,
    as_json: AsJson = False,
) -> None:
    """Work out a feed's settings, and add the source to the config file once they work."""
    from refetch.config.settings import load_settings
    from refetch.probe.append import append_sources, check_names_are_free, lines_of
    from refetch.probe.draft import draft_related_feeds, draft_source

    named = {"kind": kind, "url": url, "bearer_token_env": bearer_token_env, "basic_auth_env": basic_auth_env}
    given: dict[str, Any] = {
        key: value for key, value in (named | {"time_zone": time_zone}).items() if value is not None
    }
    given |= {f"headers_env.{key}": value for key, value in _pairs("--header-env", header_env)}
    given |= {f"params_env.{key}": value for key, value in _pairs("--param-env", param_env)}
    for key, text in _pairs("--set", others):
        if key in given or key == "kind":
            raise SetupError(f"--set {key}: is given twice, or has an option of its own")
        given[key] = _value(text)
    sources = check_names_are_free(config, name)
    settings = replace(load_settings(), config_file=str(config))

    with working(f"Trying {name}"):
        first = asyncio.run(draft_source(name, given, settings, wait=wait, most_requests=max_requests, sleep=sleep))
        report, tables = asyncio.run(
            draft_related_feeds(first, sources, settings, most_requests=max_requests, sleep=sleep)
        )
    added = report.can_be_added
    if added:
        append_sources(config, tables)
    table, lines = first.table, lines_of(tables)
    if as_json:
        print_json(report.as_json() | {"added": added, "settings": table, "sources": tables, "toml": lines})
        raise typer.Exit(0 if added else 1)

    show_sample(report)
    show_findings(report)
    say()
    say((f"Added to {config}:" if added else "Nothing was written. This is as far as it got:", "bold"))
    for line in lines:
        verbatim(line)
    say()
    if not added:
        guessed = kind is None and report.config.is_generic
        other = f" The URL is of no known kind, so `{table['kind']}` was tried. --kind chooses another." * guessed
        say(f"Mend what is reported above, and try again. --set KEY=VALUE gives any setting.{other}")
        raise typer.Exit(1)
    steps = "refetch serve, or refetch reload if it is running" if settings.api_keys else "refetch init, then serve"
    ready = "The source is ready." if len(tables) == 1 else f"All {len(tables)} sources are ready."
    verdict = (ready, "green") if report.ready else ("The source is not proven: see the warning above.", "yellow")
    say(verdict, f" Next: {steps}")


def _pairs(option: str, texts: list[str] | None) -> list[tuple[str, str]]:
    parts = [text.partition("=") for text in texts or ()]
    if not all(key and equals for key, equals, _ in parts):
        raise SetupError(f"{option}: needs a name, then `=`, and then its value")
    return [(key, value) for key, _, value in parts]


def _value(text: str) -> Any:
    try:
        value = json.loads(text, parse_constant=str, parse_float=TypedFloat)
    except ValueError:
        return text
    # As numbers, a version such as 1.10 or an id such as 12e45 would be sent as something else.
    return text if value is None or (isinstance(value, float) and json.dumps(value) != text) else value
