"""Showing what a source's settings find in its feed."""

import asyncio
import signal
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from refetch.cli.options import CONFIG, AsJson, ConfigFile, parse_since
from refetch.cli.output import Part, count, note, print_json, say, table, verbatim, working
from refetch.core.errors import SetupError

if TYPE_CHECKING:
    from refetch.probe.report import Match, Report

_CHANGES_SHOWN = 5
_SHOWN: dict[bool, Part] = {True: ("showed it", "green"), False: ("missed it", "red")}
MaxRequests = Annotated[int, typer.Option(min=1, max=100_000, help="Where to stop a long listing or first poll.")]


def probe(
    source: Annotated[str, typer.Argument(help="The source's name in the config file.")],
    config: ConfigFile = CONFIG,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Read from this time, or an age such as 2h, not the beginning.")
    ] = None,
    wait: Annotated[
        float, typer.Option(min=0, max=3600, help="Seconds to wait for a change, if the feed starts at the present.")
    ] = 15,
    watch: Annotated[
        bool, typer.Option("--watch", help="Then ask you to change some records, and say which the feed showed.")
    ] = False,
    max_requests: MaxRequests = 50,
    as_json: AsJson = False,
) -> None:
    """Read a feed, storing nothing, and show what each field path finds."""
    from refetch.config.file import load_config
    from refetch.config.settings import load_settings
    from refetch.core.spelling import suggest
    from refetch.probe.related_feeds import check_related_feeds
    from refetch.probe.run import probe_source
    from refetch.probe.toml import toml_lines
    from refetch.probe.watch import watch_source

    sources = load_config(config).sources
    if source not in sources:
        hint = suggest(source, list(sources)) if sources else f"Add a [sources.{source}] table, or uncomment one"
        raise SetupError(f'{config}: there is no source "{source}". {hint}')
    if since is not None and sources[source].engine != "timestamp":
        raise SetupError(f"--since: {source} is not read by time. Leave it out")
    start = None if since is None else parse_since(since, time.time)
    settings = replace(load_settings(), config_file=str(config))

    with working(f"Reading {source}"):
        report = asyncio.run(
            probe_source(sources[source], settings, since=start, wait=wait, most_requests=max_requests, sleep=sleep)
        )
        report = asyncio.run(check_related_feeds(report, sources, settings, sleep=sleep))
    if watch and (report.ok or report.records):  # changes can also explain an error
        note(f"Listing {source}. Don't change anything yet.")
        report = asyncio.run(
            watch_source(
                report, settings, partial(_let_user_change, wait), wait=wait, most_requests=max_requests, sleep=sleep
            )
        )
    lines = toml_lines(config.read_text("utf-8-sig"), source, report.corrections)
    if as_json:
        print_json(report.as_json() | {"toml": lines})
    else:
        show_sample(report)
        _show_verdict(report, lines, config)
    raise typer.Exit(0 if report.ok else 1)


async def sleep(seconds: float, why: str) -> None:
    with working(why):
        await asyncio.sleep(seconds)


async def _let_user_change(wait: float) -> None:
    """Talks on standard error, so that --json prints only its report."""
    note(("Now edit one record, create one, publish an old draft if there are drafts, and delete one.", "bold"))
    note("Use a different record for each. Then press Enter.")
    # Reading blocks the event loop, which has nothing else to do. Unlike a thread, it lets Ctrl-C end the command.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        line = sys.stdin.readline() if sys.stdin else ""
    finally:
        signal.signal(signal.SIGINT, previous)
    if not line:
        note(f"There is no input to wait for, so you have {wait:g} s. --wait gives longer.")
        await asyncio.sleep(wait)


def show_sample(report: "Report") -> None:
    say((report.config.name, "bold"), f" ({report.config.kind}): {count(report.records, 'record')} from {report.url}")
    if report.matches:
        say()
        rows = ([match.setting, _first_choices(match.path), _found(match)] for match in report.matches)
        table(["Setting", "Path", "Found"], rows)
    for holder, keys in report.keys.items():
        say()
        table([f"A {holder} has", ""], keys.items())
    if changes := report.changes:
        say()
        corrected = ", with the settings below" if report.corrections else ""
        say((f"It would announce {count(len(changes), 'resource')}{corrected}", "bold"), ", by type and id")
        for change in changes[:_CHANGES_SHOWN]:
            key, deleted = f"  key {change.key}" if change.key else "", "  deleted" if change.deleted else ""
            say(f"{change.type} {change.id}", (key, "dim"), (deleted, "red"), indent=2)
        if len(changes) > _CHANGES_SHOWN:
            say((f"and {len(changes) - _CHANGES_SHOWN:,} more", "dim"), indent=2)


def show_findings(report: "Report") -> None:
    rows: list[list[Part]] = [[("ok", "green"), text] for text in report.passed]
    rows += [[("note", "dim"), text] for text in report.notes]
    rows += [[(level, "red" if level == "error" else "yellow"), message] for level, message in report.findings]
    if rows:
        say()
        table(["", ""], rows)


def _show_verdict(report: "Report", lines: list[str], file: Path) -> None:
    if report.watched:
        say()
        rows = ([one.action, f"{one.type} {one.id}", _SHOWN[one.shown], one.advice or ""] for one in report.watched)
        table(["Change", "Resource", "The feed", ""], rows)
    show_findings(report)
    if lines:
        say()
        say((f"Set these in {file}, and probe again:", "bold"))
        for line in lines:
            verbatim(line)
    elif report.ready:
        say()
        say(("The source is ready.", "green"), " Next: refetch serve")


def _first_choices(path: str) -> str:
    choices = path.split(" || ")
    return path if len(choices) < 3 else f"{choices[0]} || ..."


def _found(match: "Match") -> Part:
    if match.sample is None:
        return ("nothing", "yellow") if match.of else ("no record to look in", "dim")
    partly = match.found < match.of and match.setting in ("fields.id", "fields.updated_at", "fields.deleted")
    return match.sample + (f" (in {match.found} of {match.of})" if partly else "")
