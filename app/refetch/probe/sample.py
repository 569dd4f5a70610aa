"""What a probe has read and found so far, under the settings as corrected so far.

Each correction is applied as soon as it is found, so that one run gets past the first mistake and finds them all.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from pydantic import ValidationError

from refetch.config.source import SourceConfig
from refetch.core.paths import getter
from refetch.core.source.changes import Change
from refetch.probe.rate_limits import WaitingUpstream
from refetch.upstream.errors import FeedError, ThrottledError
from refetch.upstream.pages import Pages
from refetch.upstream.reply import Reply
from refetch.upstream.request import Query

C = TypeVar("C", bound=SourceConfig)
C_co = TypeVar("C_co", bound=SourceConfig, covariant=True)

Correction = Mapping[str, Any]
"""New values for settings. A setting inside a table has a dotted name, such as `fields.id`."""

Check = Callable[[], Awaitable[bool]]
Holder = Literal["page", "record"]


class ProbeFinding(NamedTuple):
    level: Literal["error", "warning"]
    message: str


def corrected(config: C, correction: Correction) -> C | None:
    """None if the config file would refuse the result."""
    table = config.model_dump(exclude_unset=True)
    for key, value in correction.items():
        outer, _, inner = key.partition(".")
        table[outer] = table.get(outer, {}) | {inner: value} if inner else value
    try:
        return type(config).model_validate(table)
    except ValidationError:
        return None


def as_correction(params: Mapping[str, str]) -> Correction:
    return {f"params.{name}": value for name, value in params.items()}


def _same(one: SourceConfig | None, other: SourceConfig) -> bool:
    return one is not None and one.model_dump() == other.model_dump()


async def holds(check: Check) -> bool:
    """Runs a check of a guessed setting. An upstream error counts as false, but a rate limit is raised."""
    try:
        return await check()
    except ThrottledError:
        raise
    except FeedError:
        return False


class Sample(Generic[C_co]):
    """The state of one probe: the replies and records read, the findings, and the corrected config."""

    def __init__(self, config: C_co, upstream: WaitingUpstream, fixed: Collection[str] = ()) -> None:
        self.config, self.upstream = config, upstream
        self.fixed = frozenset(fixed)  # settings that no correction may change
        self.replies: list[Reply] = []
        self.records: list[Any] = []
        self.changes: list[Change] = []  # from a feed written in Python, whose records only it can read
        self.reached_end = False  # the relay's own code has read a last page
        self.passed: list[str] = []
        self.findings: list[ProbeFinding] = []
        self.notes: list[str] = []  # worth knowing, though nothing is wrong
        self.unproven: list[str] = []  # notes on what could not be checked
        self.doubts: list[ProbeFinding] = []  # warnings that only more records, or the API's docs, could settle
        self.is_document = False  # the reply is one object, and not a list
        self.own_url: str | None = None  # what would serve as `refetch_url`, where that is not set
        self.listing_requests: float | None = None  # for a list
        self.corrections: dict[str, Any] = {}
        self.stuck = False  # whether some error has no correction
        self.show_keys_of: set[Holder] = set()

    def placeholder_for(self, setting: str) -> str | None:
        """The placeholder that carries this `*_param` setting's value, if any.

        The parameter's name is then not sent.
        """
        return next((token for token, name in self.config.slots.items() if name == getattr(self.config, setting)), None)

    def sent_as(self, setting: str) -> str:
        return self.placeholder_for(setting) or getattr(self.config, setting)

    @property
    def can_add_params(self) -> bool:
        """An API that takes a body has its options there."""
        return self.config.body is None

    def allows(self, correction: Correction) -> bool:
        """Whether it leaves the fixed settings as they are."""
        fixed = {key: value for key, value in correction.items() if key in self.fixed}
        return not fixed or _same(corrected(self.config, fixed), self.config)

    @property
    def pages(self) -> Pages:
        return Pages(self.config, self.upstream)

    async def items(self, query: Query, cursor: str | None = None, limit: int | None = None) -> list[Any]:
        return self.pages.items(await self.pages.get(query, cursor, limit))

    def values(self, path: str) -> list[Any]:
        return list(map(getter(path), self.records))

    def error(self, message: str, correction: Correction | None = None) -> None:
        self.findings.append(ProbeFinding("error", message))
        self.stuck |= not self._apply(correction or {})

    def warn(self, message: str, correction: Correction | None = None) -> None:
        self.findings.append(ProbeFinding("warning", message))
        self._apply(correction or {})

    def doubt(self, message: str) -> None:
        """The source is not ready, but nothing is known to be wrong with it. So `refetch add` still writes it."""
        self.warn(message)
        self.doubts.append(self.findings[-1])

    def unchecked(self, message: str) -> None:
        """Reports something that could not be tried: as a warning for a generic kind, and as a note for a preset."""
        if self.config.is_generic:
            self.warn(message)
        else:
            self.notes.append(message)

    async def first_that_works(self, candidates: Iterable[Correction], works: Check) -> Correction:
        """Returns the first correction with which `works` passes, or an empty one. It does not apply it."""
        kept = self.config
        for candidate in candidates:
            if (config := corrected(kept, candidate)) is not None and not _same(config, kept):
                self.config = config
                try:
                    if await holds(works):
                        return candidate
                finally:
                    self.config = kept
        return {}

    def _apply(self, correction: Correction) -> bool:
        before, after = self.config, corrected(self.config, correction)
        if after is None or _same(after, before):
            return False
        new = {key: value for key, value in correction.items() if not _same(corrected(before, {key: value}), before)}
        if self.fixed & new.keys():
            return False
        self.corrections |= new
        self.config = after
        return True
