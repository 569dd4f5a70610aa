"""The checks that every kind of feed gets: its field paths, and the names of its parameters."""

from typing import Any

from refetch.config.source import SourceConfig
from refetch.core.paths import getter
from refetch.core.source.changes import as_name
from refetch.feeds.records import RecordReader
from refetch.probe import frameworks, guesses
from refetch.probe.sample import Check, Correction, Holder, Sample
from refetch.upstream.errors import FeedError
from refetch.upstream.reply import Reply


def keep(sample: Sample[SourceConfig], reply: Reply) -> None:
    """Adds a page to the sample."""
    page = reply.ok()
    sample.replies.append(reply)
    if not (reply.empty or isinstance(getter(sample.config.fields.items)(page), list)):
        sample.show_keys_of.add("page")
        if sample.config.is_generic and guesses.path_of("items", [page]):
            report_missing(sample, "items", "page", [page])
    sample.records += sample.pages.items(reply)


def report_missing(sample: Sample[SourceConfig], field: str, holder: Holder, values: list[Any]) -> None:
    sample.show_keys_of.add(holder)
    path = guesses.path_of(field, values) if sample.config.is_generic else None
    advice = f"It seems to be at `{path}`." if path else f"Set it to one of the {holder}'s keys."
    sample.error(f"`fields.{field}` finds nothing usable. {advice}", {f"fields.{field}": path} if path else {})


def check_names(sample: Sample[SourceConfig]) -> None:
    fields, wanted = sample.config.fields, list(filter(RecordReader(sample.config).wants, sample.records))
    for field, path in ("id", fields.id), ("type", fields.type):
        unnamed = sum(as_name(getter(path)(record)) is None for record in wanted) if path else 0
        if unnamed and unnamed == len(wanted):
            report_missing(sample, field, "record", wanted)
        elif unnamed:
            sample.warn(f"{unnamed} of the records have no usable {field}. Each such change becomes a resync.")


def check_deleted(sample: Sample[SourceConfig]) -> None:
    written, path = sample.config.fields.deleted, guesses.path_of("deleted", sample.records)
    if path and path != written and all(value is None for value in sample.values(written)):
        sample.warn(f"Deletions seem to be marked at `{path}`.", {"fields.deleted": path})


def find_paging(sample: Sample[SourceConfig], reply: Reply) -> None:
    if sample.pages.has_more(reply) is not False and (guess := guesses.paging_of(reply.response, reply.json)):
        sample.error(f"The next page is {guess[0]}, where the settings don't look.", guess[1])


def other_names(sample: Sample[SourceConfig], setting: str) -> list[Correction]:
    """Returns other spellings to try for a `*_param` setting, the likeliest first."""
    if sample.placeholder_for(setting):
        return []
    if setting == "since_param":
        return list(frameworks.time_filters(guesses.bare_name(sample.config.fields.updated_at)))
    names = {
        "limit_param": frameworks.names("limit"),
        "cursor_param": [*frameworks.names("cursor"), *frameworks.names("after_id")],
        "page_param": frameworks.names("page"),
        "offset_param": frameworks.names("offset"),
        "checkpoint_param": list(guesses.CHECKPOINT_PARAMETERS),
    }
    return [{setting: name} for name in names[setting]]


async def check_parameter(sample: Sample[SourceConfig], setting: str, works: Check, passed: str, symptom: str) -> None:
    """Checks a parameter that the relay needs. If it doesn't work, tries other names and reports an error."""
    try:
        if await works():
            sample.passed.append(passed)
            return
    except FeedError as error:
        if error.transient:
            raise
        symptom = str(error)
    correction = await sample.first_that_works(other_names(sample, setting), works)
    sample.error(ignored(sample, setting, symptom, correction), correction)


def ignored(sample: Sample[SourceConfig], setting: str, symptom: str, correction: Correction) -> str:
    advice = f"It obeys `{correction[setting]}`." if correction else f"Set `{setting}` to the name in the API's docs."
    if sample.placeholder_for(setting):
        advice = "Check its place against the API's docs."
    return f"The upstream ignores `{sample.sent_as(setting)}`: {symptom}. {advice}"
