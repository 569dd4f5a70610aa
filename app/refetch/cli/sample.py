"""What a probe has read and found so far, under the settings as corrected so far."""

from typing import Any, Literal, NamedTuple

from refetch.cli import guesses
from refetch.config.source import SourceConfig
from refetch.core.paths import getter
from refetch.feeds.pages import Pages, as_token
from refetch.feeds.records import RecordReader
from refetch.feeds.scan import Scanner
from refetch.feeds.upstream import Query, Reply, Upstream


class Finding(NamedTuple):
    level: Literal["error", "warning"]
    message: str


class Sample:
    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self.pages: list[Reply] = []
        self.records: list[Any] = []
        self.findings: list[Finding] = []
        self.passed: list[str] = []
        self.settings: dict[str, Any] = {}  # the corrections, by dotted key
        self.show_keys_of: set[str] = set()  # "page" and "record"

    @property
    def config(self) -> SourceConfig:
        return self._upstream.config

    def _missing(self, field: str, level: str, values: list[Any]) -> None:
        self.show_keys_of.add(level)
        path = guesses.path_of(field, values)
        advice = f"It seems to be at `{path}`." if path else f"Set it to one of the {level}'s keys."
        self._error(f"`fields.{field}` finds nothing usable. {advice}", {f"fields.{field}": path} if path else {})

    def _error(self, message: str, fix: dict[str, Any] | None = None) -> None:
        self._record(Finding("error", message), fix or {})

    def _warn(self, message: str, fix: dict[str, Any] | None = None) -> None:
        self._record(Finding("warning", message), fix or {})

    def _record(self, finding: Finding, fix: dict[str, Any]) -> None:
        self.findings.append(finding)
        for key, value in fix.items():
            config, (table, _, field) = self.config, key.partition(".")
            changed = config.fields.model_copy(update={field: value}) if field else value
            if changed != getattr(config, table):
                self.settings[key] = value
                self._upstream.config = config.model_copy(update={table: changed})

    async def _get(self, query: Query, cursor: str | None = None, limit: int | None = None) -> Reply:
        return await Pages(self._upstream).get(query, cursor, limit)

    def _since(self, since: int) -> list[tuple[str, str]]:
        return Scanner(self._upstream).since_query(since)

    def _items(self, reply: Reply) -> list[Any]:
        return Pages(self._upstream).items(reply)

    def _cursor(self, reply: Reply) -> str | None:
        return Pages(self._upstream).cursor(reply)

    def _checkpoint(self, reply: Reply) -> str | None:
        return as_token(getter(self.config.fields.checkpoint)(reply.json), "fields.checkpoint")

    def _values(self, field: str) -> list[Any]:
        return list(map(getter(getattr(self.config.fields, field)), self.records))

    def _times(self, records: list[Any]) -> list[int]:
        return [time for time in map(RecordReader(self.config).time, records) if time is not None]
