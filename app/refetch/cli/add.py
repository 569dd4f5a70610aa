"""Working out a new source's settings, and writing them."""

import asyncio
import json
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from refetch.cli.add_collections import check_some_are_listed, choose, drafts_as_json, listing_problem, show_drafts
from refetch.cli.add_proxy import show_proxy, suggest_proxy
from refetch.cli.options import CONFIG, AsJson, ConfigFile
from refetch.cli.output import Part, count, print_json, say, verbatim, working
from refetch.cli.probe import MaxRequests, show_findings, show_sample, sleep
from refetch.config.numbers import TypedFloat
from refetch.core.errors import SetupError

if TYPE_CHECKING:
    from refetch.config.settings import Settings
    from refetch.config.source import SourceConfig
    from refetch.probe.content_systems import ContentSystem
    from refetch.probe.drafter import Drafter


def _login(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Credentials, from the environment or .env")


def add(
    name: Annotated[str, typer.Argument(help="What to call the source. For a CMS, how its sources' names start.")],
    url: Annotated[str, typer.Argument(help="The feed or list, the front page of a site that has one, or a CMS.")],
    kind: Annotated[str | None, typer.Option(help="Its kind, if that is not recognised.")] = None,
    collections: Annotated[
        list[str] | None,
        typer.Option("--collection", metavar="NAME", help="A collection of a CMS to follow. Repeat it for more."),
    ] = None,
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
    from refetch.clock import HOST_CLOCK
    from refetch.config.settings import load_settings
    from refetch.probe.append import append_sources, check_names_are_free, lines_of
    from refetch.probe.draft import draft_related_feeds, draft_source, find_content_system
    from refetch.probe.drafter import Drafter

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

    drafter = Drafter(name, given, settings, wait, max_requests, sleep, HOST_CLOCK, None)
    with working(f"Trying {name}"):
        system = asyncio.run(find_content_system(drafter))
    if system is not None:
        complete = _add_collections(drafter, system, collections or [], sources, config, as_json)
        raise typer.Exit(0 if complete else 1)
    if collections:
        raise SetupError("--collection: no CMS answered at that URL. Check the login, or give one collection's URL")

    with working(f"Trying {name}"):
        first = asyncio.run(draft_source(name, given, settings, wait=wait, most_requests=max_requests, sleep=sleep))
        report, tables = asyncio.run(
            draft_related_feeds(first, sources, settings, most_requests=max_requests, sleep=sleep)
        )
    added = report.can_be_added
    if added:
        append_sources(config, tables)
    table, lines = first.table, lines_of(tables)
    proxy = suggest_proxy(config, name, tables) if added else None
    if as_json:
        written = {"added": added, "settings": table, "sources": tables, "toml": lines}
        print_json(report.as_json() | written | {"proxy": proxy and proxy.as_json()})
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
    verdict = _ready(len(tables)) if report.ready else ("The source is not proven: see the warning above.", "yellow")
    say(verdict, _next_steps(settings))
    if proxy:
        show_proxy(proxy, config)


def _add_collections(
    drafter: "Drafter",
    system: "ContentSystem",
    named: list[str],
    sources: Mapping[str, "SourceConfig"],
    config: Path,
    as_json: bool,
) -> bool:
    """Writes a source for each chosen collection that can be read. Returns False if any is left without one."""
    from refetch.probe.append import append_sources, lines_of
    from refetch.probe.draft import draft_collections
    from refetch.probe.tables import with_settings

    if not named:
        check_some_are_listed(drafter.name, system)
    wanted = [system.named(name) for name in dict.fromkeys(named or system.collections)]
    params = {key: str(value) for key, value in with_settings({}, drafter.given).get("params", {}).items()}
    followed = {one.name: name for one in wanted for name, source in sources.items() if one.is_read_by(source, params)}
    chosen = [one for one in wanted if one.name not in followed]
    if chosen and not (named or as_json) and sys.stdin.isatty() and sys.stderr.isatty():
        chosen = choose(system, chosen)
    with working(f"Trying {count(len(chosen), 'collection')}"):
        drafts = asyncio.run(draft_collections(drafter, system, chosen, sources))
    tables = {one.name: one.table for one in drafts if one.table is not None}
    if tables:
        append_sources(config, tables)
    proxy = suggest_proxy(config, drafter.name, tables) if tables else None

    problems = [listing_problem(system)] if system.problem and not named else []
    if failed := [one.collection.name for one in drafts if one.table is None]:
        problems.append(f"These could not be read, and have no source: {', '.join(failed)}. {system.index.advice}")
    notes, lines = [] if system.problem else [system.index.note], lines_of(tables)
    unproven = [one.name for one in drafts if one.table and one.draft and not one.draft.report.ready]
    if as_json:
        outcome = {"ok": not problems, "ready": not (problems or unproven), "added": bool(tables)}
        details = {"collections": drafts_as_json(drafts), "followed": followed, "problems": problems, "notes": notes}
        print_json(outcome | details | {"sources": tables, "toml": lines, "proxy": proxy and proxy.as_json()})
        return not problems

    show_drafts(drafts)
    for collection, name in followed.items():
        say(f"{collection} already has the source {name}.")
    say((f"Added to {config}:" if tables else "Nothing was written.", "bold"))
    for line in (*lines, ""):
        verbatim(line)
    for text in notes:
        say(text)
    for text in problems:
        say((text, "red"))
    if unproven:
        say((f"Not proven: {', '.join(unproven)}. See the warnings above.", "yellow"), _next_steps(drafter.settings))
    elif tables:
        say("The others are ready." if problems else _ready(len(tables)), _next_steps(drafter.settings))
    if proxy:
        show_proxy(proxy, config)
    return not problems


def _ready(sources: int) -> Part:
    return "The source is ready." if sources == 1 else f"All {sources} sources are ready.", "green"


def _next_steps(settings: "Settings") -> str:
    steps = "refetch serve, or refetch reload if it is running" if settings.api_keys else "refetch init, then serve"
    return f" Next: {steps}"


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
