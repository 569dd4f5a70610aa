"""Showing the edits that a baseline found and the feed did not, with their likely cause."""

from pydantic import BaseModel, Field

from refetch.api.schemas import Time
from refetch.config.source import SourceConfig
from refetch.config.timestamp import TimestampConfig
from refetch.core.source.missed_edits import MissedEdits
from refetch.core.source.state import Source


class MissedResource(BaseModel):
    type: str = Field(description="The resource's type, as callbacks name it.")
    id: str = Field(description="Its id at the upstream.")


class MissedEditsView(BaseModel):
    found_at: Time = Field(description="When the baseline that found them began.")
    count: int = Field(description="How many new or changed records it found that the feed had not shown.")
    examples: list[MissedResource] = Field(description="Up to five of them.")
    likely_cause: str = Field(description="Why the feed may have left them out, and what to set, in sentences.")


def missed_edits_view(source: Source, config: SourceConfig, now: float) -> MissedEditsView | None:
    if source.baseline.missed_edits is None:
        return None
    missed = MissedEdits.model_validate(source.baseline.missed_edits)
    if missed.found_at != source.baseline.at and not missed.is_recent(now):
        return None
    examples = [MissedResource(type=type, id=id) for type, id in missed.examples]
    cause = _likely_cause(missed, config)
    return MissedEditsView(found_at=missed.found_at, count=missed.count, examples=examples, likely_cause=cause)


def _likely_cause(missed: MissedEdits, config: SourceConfig) -> str:
    if missed.pattern == "most_differ":
        setting = "ignore" if isinstance(config, TimestampConfig) else "baseline.ignore_prefixes"
        return (
            "Most records differ, so a field is probably calculated on each read, or was added to all of them. "
            f"If this recurs and subscribers don't need that field, add it to `{setting}`"
        )
    if not isinstance(config, TimestampConfig):
        return "The upstream changed them without an entry in its feed, as a restore or a bulk import can"
    time = f"`fields.updated_at` ({config.fields.updated_at})"
    if missed.pattern == "mostly_new":
        return (
            f"They joined the list with an old time at {time}, as a published draft, an import or a slow transaction "
            'can. Choose a time that moves then, raise `overlap_seconds`, or use kind = "list"'
        )
    return (
        f"They changed while {time} stayed the same, as happens with relations, calculated fields and direct writes "
        'to a database. To find such edits sooner, lower `baseline.every_seconds`, or use kind = "list"'
    )
