"""Drafting the tables that `refetch add` writes: for one source and its related feeds, or for a CMS's collections."""

import json
import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

import httpx

from refetch.clock import HOST_CLOCK, Clock
from refetch.config.file import parse_config
from refetch.config.presets import preset_kinds, read_preset
from refetch.config.settings import Settings
from refetch.config.source import SourceConfig
from refetch.core.errors import SetupError
from refetch.probe.content_systems import Collection, ContentSystem, candidates, identify, looked_up
from refetch.probe.drafter import Draft, Drafter
from refetch.probe.dry_run import MOST_REQUESTS
from refetch.probe.guesses import leaves
from refetch.probe.rate_limits import Sleep, sleep_silently
from refetch.probe.related_feeds import RelatedFeed, related_feed_list, unfollowed
from refetch.probe.report import Report
from refetch.probe.run import probe_source
from refetch.probe.tables import with_settings

_LONGEST_NAME = 64
_SECRET_NAME = re.compile(
    r"(secret|password|token|signature|authorization|cookie|(^|api|access|auth|private|consumer)[_-]?key)$", re.I
)
_HIDDEN = (
    "An API may leave out closed, archived or draft records unless it is asked for them, and then closing one is not "
    "announced. No reply shows that, so check its docs, and add the filter to `params`."
)
_UNSEEN_BY_TIME = "Only a change can show whether every edit moves a record's time: run `refetch probe {} --watch`."
_OFFSET_ONLY = (
    "`time_zone` is today's offset, by the Date header. The long overlap covers a change of the clocks. "
    "If you know the zone's name, set that instead, and remove `overlap_seconds`."
)


class CollectionDraft(NamedTuple):
    """The source that was tried for one collection of a CMS."""

    collection: Collection
    name: str
    draft: Draft | None
    error: str | None = None  # why there is no draft

    @property
    def table(self) -> dict[str, Any] | None:
        """None if the source can't be added."""
        return self.draft.table if self.draft and self.draft.report.can_be_added else None


async def draft_source(
    name: str,
    given: Mapping[str, Any],
    settings: Settings,
    *,
    wait: float = 0,
    most_requests: int = MOST_REQUESTS,
    sleep: Sleep = sleep_silently,
    clock: Clock = HOST_CLOCK,
    transport: httpx.AsyncBaseTransport | None = None,
) -> Draft:
    """`given` has `url` and any other settings, by dotted name.

    They are never corrected, except that a site's URL may be replaced by the URL of its feed, and that a list's URL
    loses any page number or size.
    """
    return await _draft(Drafter(name, given, settings, wait, most_requests, sleep, clock, transport))


async def find_content_system(drafter: Drafter) -> ContentSystem | None:
    """None unless the given URL is the address of a whole CMS."""
    table = _checked_table(drafter)
    if "body" in table or not (systems := candidates(drafter.given)):
        return None
    upstream = drafter.connect(table)
    try:
        return await identify(systems, upstream)
    finally:
        await upstream.close()


async def draft_collections(
    drafter: Drafter, system: ContentSystem, chosen: Iterable[Collection], taken: Iterable[str]
) -> list[CollectionDraft]:
    """Drafts a source for each collection, with the given settings. One that fails doesn't stop the others."""
    drafts, names = list[CollectionDraft](), set(taken)
    shared = {key: value for key, value in drafter.given.items() if key not in ("url", "kind")}
    upstream = drafter.connect(_checked_table(drafter))
    try:
        for collection in chosen:
            names.add(name := _name_for(RelatedFeed(collection.name, collection.name), drafter.name, names))
            own = {"kind": collection.kind} if collection.kind else {}
            own |= {"url": collection.url, "resource_type": collection.resource_type}
            own |= await looked_up(system, collection, upstream)
            try:
                draft = await _draft(replace(drafter, name=name, given=own | shared), system.kind)
                drafts.append(CollectionDraft(collection, name, draft))
            except SetupError as error:
                drafts.append(CollectionDraft(collection, name, None, upstream.explain(str(error))))
    finally:
        await upstream.close()
    return drafts


def _checked_table(drafter: Drafter) -> dict[str, Any]:
    table = with_settings({}, drafter.given)
    drafter.load({"kind": "list", "url": table["url"]})  # validate the URL before the code below parses it
    _refuse_secrets(table)
    # Check that it names a variable, and is not the secret itself.
    if isinstance(variable := table.get("webhook_secret_env"), str):
        drafter.settings.secret(variable, "webhook_secret_env")
    return table


async def _draft(drafter: Drafter, default_kind: str | None = None) -> Draft:
    name, given = drafter.name, drafter.given
    table = await drafter.recognise(_checked_table(drafter))
    if default_kind:
        table = {"kind": default_kind} | table
    draft = await drafter.settle(with_settings(table, _options_as_text(table.get("kind"), table)))
    if draft.report.config.is_generic and draft.report.can_be_added:
        draft = draft.noting(_HIDDEN, *[_UNSEEN_BY_TIME.format(name)] * (draft.table["kind"] == "timestamp"))
    return draft.noting(*[_OFFSET_ONLY] * ("time_zone" in draft.table.keys() - given.keys()))


async def draft_related_feeds(
    first: Draft,
    sources: Mapping[str, SourceConfig],
    settings: Settings,
    *,
    most_requests: int = MOST_REQUESTS,
    sleep: Sleep = sleep_silently,
    clock: Clock = HOST_CLOCK,
    transport: httpx.AsyncBaseTransport | None = None,
) -> tuple[Report, dict[str, dict[str, Any]]]:
    """Returns the report, and the tables to write by source name.

    These are the first table, and a copy for each related feed that none of `sources` reads. Each copy is probed, and
    its findings are added to the report. A table that already selects one related feed gets no copies.
    """
    report, name = first.report, first.report.config.name
    tables, listing = {name: first.table}, related_feed_list(report.config)
    if not report.ready or listing is None or listing.option in first.table:
        return report, tables
    report, related = await unfollowed(report, listing, sources, settings, sleep, clock, transport)
    for related_feed in related:
        own_name = _name_for(related_feed, name, {*sources, *tables})
        table = first.table | {listing.option: related_feed.id}
        config = parse_config({"sources": {own_name: table}}, settings.config_file).sources[own_name]
        probed = await probe_source(
            config, settings, most_requests=most_requests, sleep=sleep, clock=clock, transport=transport
        )
        findings = [finding._replace(message=f"{own_name}: {finding.message}") for finding in probed.findings]
        tables[own_name], report = table, replace(report, findings=[*report.findings, *findings])
    return report, tables


def _name_for(related_feed: RelatedFeed, first: str, taken: Container[str]) -> str:
    """Joins the first source's name to the related feed's name, or to its id if that name is empty or taken."""
    words = "-".join(re.findall("[a-z0-9]+", related_feed.name.lower()))
    name = f"{first}-{words}"[:_LONGEST_NAME]
    if words and name not in taken:
        return name
    return f"{first[: _LONGEST_NAME - 1 - len(related_feed.id)]}-{related_feed.id}"


def _options_as_text(kind: str | None, table: Mapping[str, Any]) -> dict[str, str]:
    """Converts a preset's options back to text, where the command line parsed them as numbers."""
    options = read_preset(kind).get("options", {}) if kind in preset_kinds() else {}
    return {key: json.dumps(table[key]) for key in options if isinstance(table.get(key), int | float)}


def _refuse_secrets(table: Mapping[str, Any]) -> None:
    places: list[tuple[str, Any, str]] = [
        ("the URL", dict(parse_qsl(urlsplit(table["url"]).query)), "--param-env "),
        ("params", table.get("params"), "--param-env "),
        ("headers", table.get("headers"), "--header-env "),
        ("body", dict(leaves(table.get("body"))), "--set body_env."),
    ]
    for place, values, option in places:
        for key, value in values.items() if isinstance(values, dict) else ():
            if _SECRET_NAME.search(key) and not re.fullmatch(r"\{\w+\}", str(value)):
                raise SetupError(
                    f"`{key}` in {place} looks like a secret, which is never written to the file. "
                    f"Put it in a variable, and pass {option}{key}=VARIABLE"
                )
