"""A probe's results. Text from the upstream is redacted before it is shortened, so no part of a secret shows."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from refetch.config.source import SourceConfig
from refetch.core.paths import getter
from refetch.core.security.redaction import mask_url
from refetch.feeds.records import RecordReader
from refetch.probe.guesses import leaves
from refetch.probe.sample import Correction, Holder, ProbeFinding, Sample

_KEYS_SHOWN = 40
_EXAMPLE_LENGTH = 32


class Match(NamedTuple):
    """What one path, as it was written, finds in the pages or records."""

    setting: str
    path: str
    found: int
    of: int
    sample: str | None


class Announcement(NamedTuple):
    """A change that the relay would announce for the records that were read."""

    type: str
    id: str
    key: str | None
    deleted: bool


class Watched(NamedTuple):
    """A change that was made while `refetch probe --watch` waited."""

    action: str  # edited, created, published or deleted. Just "changed" if the listings don't show it
    type: str
    id: str
    shown: bool  # by the feed
    advice: str | None


@dataclass(frozen=True)
class Report:
    """Everything that one probe found."""

    config: SourceConfig  # with the corrections applied
    corrections: Correction
    findings: list[ProbeFinding]
    passed: list[str]
    notes: list[str]
    records: int
    matches: list[Match]
    keys: dict[Holder, dict[str, str]]
    changes: list[Announcement]
    doubts: int = 0  # how many of the findings only say that something is not proven
    unproven: list[str] = field(default_factory=list)  # the notes that say what could not be checked
    listing_requests: float | None = None
    watched: list[Watched] | None = None
    # These are as the upstream sent them, and so must not be shown.
    items: list[Any] = field(default_factory=list, repr=False)
    first_page: Any = field(default=None, repr=False)

    @property
    def ok(self) -> bool:
        return all(finding.level != "error" for finding in self.findings)

    @property
    def ready(self) -> bool:
        """Whether the relay's own code read the feed with the settings as written. Anything less leaves a finding."""
        return not self.findings

    @property
    def can_be_added(self) -> bool:
        return len(self.findings) == self.doubts

    @property
    def url(self) -> str:
        return mask_url(self.config.endpoint)

    def as_json(self) -> dict[str, Any]:
        return {
            "source": self.config.name,
            "kind": self.config.kind,
            "url": self.url,
            "ok": self.ok,
            "ready": self.ready,
            "records": self.records,
            "paths": [match._asdict() for match in self.matches],
            "keys": self.keys,
            "changes": [change._asdict() for change in self.changes],
            "passed": self.passed,
            "findings": [finding._asdict() for finding in self.findings],
            "notes": self.notes,
            "unproven": self.unproven,
            "settings": self.corrections,
        } | ({} if self.watched is None else {"watched": [change._asdict() for change in self.watched]})


def report_on(written: SourceConfig, sample: Sample[SourceConfig]) -> Report:
    def clean(text: str) -> str:
        return sample.upstream.explain(text)

    def clean_setting(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(clean_setting, value))
        return clean(value) if isinstance(value, str) else value

    def brief(value: Any) -> str:
        if isinstance(value, list):
            return f"a list of {len(value):,}"
        text = clean(json.dumps(value, ensure_ascii=False))
        return text if len(text) <= _EXAMPLE_LENGTH else text[: _EXAMPLE_LENGTH - 3] + "..."

    matches = []
    for setting, path, values in _paths(written, sample) if sample.replies else ():
        found = [value for value in values if value is not None]
        example = brief(next(filter(None, found), found[0])) if found else None
        matches.append(Match(setting, path, len(found), len(values), example))
    holders: dict[Holder, list[Any]] = {"page": [one.json for one in sample.replies[-1:]], "record": sample.records[:1]}
    reader = RecordReader(sample.config)
    read = [change for record in filter(reader.wants, sample.records) for change in reader.changes(record)]
    changes = {change[:2]: change for change in [*read, *sample.changes]}
    return Report(
        config=sample.config,
        corrections={key: clean_setting(value) for key, value in sample.corrections.items()},
        findings=[ProbeFinding(level, clean(message)) for level, message in sample.findings],
        passed=list(map(clean, sample.passed)),
        notes=list(map(clean, [*sample.unproven, *sample.notes])),
        doubts=len(sample.doubts),
        unproven=list(map(clean, sample.unproven)),
        listing_requests=sample.listing_requests,
        items=sample.records,
        first_page=sample.replies[0].json if sample.replies else None,
        records=len(sample.records or sample.changes),
        matches=matches,
        keys={
            holder: {clean(path): brief(leaf) for path, leaf in islice(leaves(values[0]), _KEYS_SHOWN)}
            for holder, values in holders.items()
            if values and holder in sample.show_keys_of
        },
        changes=[
            Announcement(clean(change.type), clean(change.id), change.key and clean(change.key), change.deleted)
            for change in changes.values()
        ],
    )


def _paths(config: SourceConfig, sample: Sample[SourceConfig]) -> Iterator[tuple[str, str, list[Any]]]:
    """Each path that the source uses, with what it finds in each page or record."""
    next_page = {"cursor": ["next_cursor"], "url": ["next_url"]}.get(config.paging, [])
    on_pages = ["items", *next_page, "has_more", "total", "checkpoint"]
    on_records = ["id", "type", "key", "updated_at", "deleted", "event_id", "times"]
    for fields, values in (on_pages, [reply.json for reply in sample.replies]), (on_records, sample.records):
        for name in fields:
            if path := getattr(config.fields, name):
                yield f"fields.{name}", path, list(map(getter(path), values))
    for also in config.also:
        yield f"also {also.type}", also.id, sample.values(also.id)
    totals = [reply.response.headers.get(config.total_header) for reply in sample.replies]
    if any(totals):
        yield "total_header", config.total_header, totals
    if config.paging in ("link", "header"):
        header = "Link" if config.paging == "link" else config.next_header
        yield "paging", f"the {header} header", [reply.response.headers.get(header) for reply in sample.replies]
