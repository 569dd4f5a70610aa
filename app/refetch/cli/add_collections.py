"""The part of `refetch add` that is given a CMS's address: choosing its collections, and reporting on their sources."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import typer

from refetch.cli.output import count, note, say
from refetch.cli.probe import show_findings
from refetch.core.errors import SetupError

if TYPE_CHECKING:
    from refetch.probe.content_systems import Collection, ContentSystem
    from refetch.probe.draft import CollectionDraft


def choose(system: "ContentSystem", offered: Sequence["Collection"]) -> list["Collection"]:
    """Asks on the terminal until the answer is understood."""
    note(f"This is {system.index.product}. Its collections that have no source yet:")
    for number, collection in enumerate(offered, 1):
        note(f"{number:>4}  {collection.name}")
    choices = {str(number): one for number, one in enumerate(offered, 1)} | {one.name: one for one in offered}
    while True:
        answer = typer.prompt("Which should be followed? Give numbers or names", default="all", err=True)
        words = re.findall(r"[^\s,]+", answer)
        if words == ["all"]:
            return list(offered)
        if words and all(word in choices for word in words):
            return list(dict.fromkeys(choices[word] for word in words))
        note("Answer with numbers or names from the list, such as: 1, 3")


def listing_problem(system: "ContentSystem") -> str:
    index = system.index
    reason = (
        f"its collections could not {'all ' * bool(system.collections)}be listed, which takes {index.needs}"
        if system.problem
        else "it shows this login no collections"
    )
    return (
        f"This is {index.product}, but {reason}. Name each one, as in --collection {index.example}, or give one's URL, "
        f"such as {system.named(index.example).url}{f' ({system.problem})' if system.problem else ''}"
    )


def check_some_are_listed(name: str, system: "ContentSystem") -> None:
    if not system.collections:
        raise SetupError(f"{name} was not added. {listing_problem(system)}")


def show_drafts(drafts: Sequence["CollectionDraft"]) -> None:
    for one in drafts:
        if one.draft is None:
            say((one.name, "bold"), ": ", (str(one.error), "red"))
        else:
            report = one.draft.report
            say((one.name, "bold"), f" ({report.config.kind}): {count(report.records, 'record')} from {report.url}")
            show_findings(report)
        say()


def drafts_as_json(drafts: Sequence["CollectionDraft"]) -> Mapping[str, Any]:
    return {
        one.collection.name: {"source": one.name, "added": one.table is not None, "error": one.error}
        | {"report": one.draft.report.as_json() if one.draft else None}
        for one in drafts
    }
