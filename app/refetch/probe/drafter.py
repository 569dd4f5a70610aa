"""Choosing a new source's kind, and probing its table until nothing needs correcting.

An API with no preset is first made to work as a list. It is only read by time if that is worth it, and is proven.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

import httpx

from refetch.clock import Clock
from refetch.config.connection import LOGIN_SETTINGS
from refetch.config.file import parse_config
from refetch.config.list import ListConfig
from refetch.config.settings import Settings
from refetch.config.source import SourceConfig
from refetch.config.timestamp import TimestampConfig
from refetch.core.errors import SetupError
from refetch.core.placeholders import LIMIT, TIME
from refetch.probe import by_time, frameworks
from refetch.probe.guesses import bare_name
from refetch.probe.rate_limits import Sleep, WaitingUpstream
from refetch.probe.recognition import kind_by_reply, kind_by_url, preset_matchers, settings_by_first_reply
from refetch.probe.report import Report
from refetch.probe.run import probe_source
from refetch.probe.tables import value_at, with_settings
from refetch.upstream.errors import FeedError

_MOST_ROUNDS = 5
_CONNECTION = {"url", "headers", "ca_file", "max_requests_per_minute", "timeout_seconds", *LOGIN_SETTINGS} - {
    "body_env"
}
_ONLY_BY_TIME = {*TimestampConfig.model_fields.keys() - ListConfig.model_fields.keys(), "start", "fields.event_id"}
_ONLY_BY_LISTING = ListConfig.model_fields.keys() - TimestampConfig.model_fields.keys()
_TOTALS = ("fields.total", "total_header")


class Draft(NamedTuple):
    """The table proposed for a new source."""

    table: dict[str, Any]  # as it would be written
    report: Report  # from the last probe. If the source can be added, that probe read with exactly these settings

    def noting(self, *notes: str) -> "Draft":
        return Draft(self.table, replace(self.report, notes=[*self.report.notes, *notes]))


@dataclass
class Drafter:
    """Holds what every probe of one new source needs."""

    name: str
    given: Mapping[str, Any]  # the user's own settings, by dotted name
    settings: Settings
    wait: float
    most_requests: int
    sleep: Sleep
    clock: Clock
    transport: httpx.AsyncBaseTransport | None

    def load(self, table: Mapping[str, Any]) -> SourceConfig:
        return parse_config({"sources": {self.name: table}}, self.settings.config_file).sources[self.name]

    def connect(self, table: Mapping[str, Any], **more: str) -> WaitingUpstream:
        """A client with only the table's URL and login, for use before its kind is known. The caller closes it."""
        connection = {"kind": "list"} | {key: table[key] for key in table.keys() & _CONNECTION} | more
        return WaitingUpstream(self.load(connection), self.settings, self.clock, self.sleep, self.transport)

    async def recognise(self, table: dict[str, Any]) -> dict[str, Any]:
        """Adds the `kind`, if a preset fits. For a site, `url` becomes that of its feed."""
        kind, url = table.get("kind") or kind_by_url(table["url"]), table["url"]
        kinds = {one: it for one, it in preset_matchers().items() if kind is None or (one == kind and it.front)}
        if "body" in table or not (kinds or kind is None):
            return {"kind": kind, **table} if kind else table
        upstream, xml_upstream = self.connect(table), self.connect(table, format="xml")
        try:
            found = {} if kind else await settings_by_first_reply(upstream, xml_upstream)
            if "kind" in found:
                kind = found.pop("kind")
            else:
                kind, url = await kind_by_reply(upstream, kinds) or (kind, url)
        except FeedError as error:
            raise SetupError(f"{self.name} was not added: {upstream.explain(error)}") from None
        finally:
            await upstream.close()
            await xml_upstream.close()
        table = with_settings(table, {key: value for key, value in found.items() if key not in self.given})
        return {"kind": kind, **table, "url": url} if kind else table

    async def settle(self, table: dict[str, Any]) -> Draft:
        """`table` may lack a `kind`."""
        # A time zone is of use to a timestamp source, but doesn't show that the API has a time filter.
        asks_for_time = self.given.keys() & _ONLY_BY_TIME - {"time_zone"} or TIME in str(table)
        kind = table.get("kind") or ("timestamp" if asks_for_time else None)
        if kind is None:
            return await self._choose_kind(table)
        if kind == "timestamp":
            listed = None if TIME in str(table) else await self._as_list(_without_time(table, "baseline"), rounds=1)
            timed = await self._by_time(table, listed)
            config, records = timed.report.config, timed.report.items
            reason = by_time.objection(records, config.fields.updated_at) if timed.report.ready and records else None
            return timed.noting(reason) if reason else timed
        return await (self._as_list(table) if kind == "list" else self._probe_until_right(table))

    async def _choose_kind(self, table: dict[str, Any]) -> Draft:
        listed = await self._as_list(_without_time(table))
        report = listed.report
        if self.given.keys() & _ONLY_BY_LISTING:
            return listed
        if not (report.can_be_added or report.records):  # the API may answer only when it is sent a time
            timed = await self._by_time(table, None)
            return timed if timed.report.ready else listed
        # A resource that comes twice suggests a log of events.
        is_log = len(report.changes) < report.records and by_time.has_event_ids(report.items)
        is_cheap = report.can_be_added and (report.listing_requests or 0) <= by_time.CHEAP_REQUESTS
        if is_cheap and not (is_log or "time_zone" in table):
            return listed.noting("A listing costs little, and sees deletions and edits that a time filter can miss.")
        path = self.given.get("fields.updated_at") or by_time.time_field(report.items)
        if (reason := by_time.objection(report.items, path)) is None:
            timed = await self._by_time(table, listed)
            problems = [*(finding.message for finding in timed.report.findings), *timed.report.unproven]
            if (reason := next(iter(problems), None)) is None:
                return timed
        return listed.noting(f"Reading by time could not be proven, so this is a `list` source. {reason}")

    async def _as_list(self, table: dict[str, Any], rounds: int = _MOST_ROUNDS) -> Draft:
        """Starts from the plainest request, so that nothing is sent that has not been shown to work."""
        url, paging = _split_off_paging(table["url"])
        start = {"kind": "list", **table, "url": url}
        plainest = {"paging": "none"} | ({} if LIMIT in str(table) else {"limit_param": ""})
        start |= {key: value for key, value in plainest.items() if key not in start}
        draft = await self._probe_until_right(start, rounds)
        if paging and not draft.report.items:  # the API may need them. Its paging then overrides their values
            start["params"] = paging | start.get("params", {})
            with_paging = await self._probe_until_right(start, rounds)
            draft = with_paging if with_paging.report.items else draft
        if draft.table["paging"] == "none" and draft.table.get("limit_param") == "" and "limit_param" not in self.given:
            del draft.table["limit_param"]  # that is the default for one page
        return draft

    async def _by_time(self, table: dict[str, Any], listed: Draft | None) -> Draft:
        found = {} if listed is None else _settings_to_keep(listed)
        own = {key: value for key, value in self.given.items() if key != "url"} | {"kind": "timestamp"}
        table, report = await self._probe_until_right(with_settings({"kind": "timestamp", **table, **found}, own))
        has_total = any(match.setting in _TOTALS and match.found for match in report.matches)
        if report.ready and has_total and report.config.has_baselines and "baseline.watch_total" not in self.given:
            table = with_settings(table, {"baseline.watch_total": True})
            report = replace(report, config=self.load(table))
        return Draft(table, report)

    async def _probe_until_right(self, table: dict[str, Any], rounds: int = _MOST_ROUNDS) -> Draft:
        for attempt in range(rounds):
            config = self.load(table)
            report = await probe_source(
                config,
                self.settings,
                wait=self.wait if config.is_generic else 0,  # a preset's paths are trusted, so no record is awaited
                most_requests=self.most_requests,
                tune=attempt == 0 or config.engine != "list",  # one probe of a list finds all its better settings
                fixed=self.given.keys(),
                sleep=self.sleep,
                clock=self.clock,
                transport=self.transport,
            )
            if not report.corrections:
                break
            # Take the values from the config, since the report redacts any that resemble a secret in the URL.
            values = report.config.model_dump()
            values["refetch_url"] = report.config.refetch_url.get("*")
            table = with_settings(table, {key: value_at(values, key) for key in report.corrections})
        return Draft(table, report)


def _settings_to_keep(listed: Draft) -> dict[str, Any]:
    """The records, ids and paging that were found for a list serve a timestamp source too. Its order by id doesn't."""
    report, found = listed.report, copy.deepcopy(listed.table)
    if not report.records or found["paging"] == "none":
        return {}
    by_id = {name for sort in frameworks.sorts() for name in sort.params(bare_name(report.config.fields.id) or "id")}
    if params := {name: value for name, value in found.pop("params", {}).items() if name not in by_id}:
        found["params"] = params
    fields = found.setdefault("fields", {})
    if found.pop("inclusive_cursors", False):  # only a list can page by id, so this goes back to numbers
        del found["stable_cursors"], found["cursor_param"], fields["next_cursor"], fields["has_more"]
        found["paging"] = "offset" if "offset_param" in found else "page"
    if isinstance(report.first_page, list):
        fields.setdefault("items", "@")
    if path := by_time.time_field(report.items):
        fields["updated_at"] = path
    return found


def _without_time(table: Mapping[str, Any], *others: str) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in (*_ONLY_BY_TIME, "kind", *others)}


def _split_off_paging(url: str) -> tuple[str, dict[str, str]]:
    """A URL that was copied from an example often asks for one page. The rest of it stays exactly as written."""
    base, _, query = url.partition("?")
    kept = [pair for pair in query.split("&") if not frameworks.is_only_for_paging(unquote(pair.partition("=")[0]))]
    paging = {name: value for name, value in parse_qsl(query) if frameworks.is_only_for_paging(name)}
    return f"{base}?{'&'.join(kept)}" if any(kept) else base, paging
