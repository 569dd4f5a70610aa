"""`refetch probe --watch`: comparing what a feed shows of the user's changes with two listings, before and after."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Literal

import httpx

from refetch.clock import HOST_CLOCK, Clock
from refetch.config.list import ListConfig
from refetch.config.settings import Settings
from refetch.config.source import SourceConfig
from refetch.config.timestamp import TimestampConfig
from refetch.core.paths import getter
from refetch.core.source.deduplication import Deduplicator
from refetch.core.source.listed import Name
from refetch.core.times import RFC3339, SECOND, to_nanoseconds
from refetch.feeds.engines import open_feed
from refetch.feeds.feed import State
from refetch.probe import guesses
from refetch.probe.dry_run import MOST_REQUESTS, closing, poll_steps, request_limit
from refetch.probe.listing import Listing, read_list, read_snapshot, without_time_filter
from refetch.probe.rate_limits import Sleep, WaitingUpstream, sleep_silently
from refetch.probe.report import Report, Watched
from refetch.probe.sample import ProbeFinding, corrected
from refetch.upstream.errors import FeedError

Action = Literal["edited", "created", "published", "deleted"]

_CLOCK_SLACK = 2 * SECOND
_USE_A_LIST = 'With `kind = "list"`, it would have been announced'
_NOT_LISTED = "If you made one, the list leaves out that field or record: ask for it in `params`."


async def watch_source(
    report: Report,
    settings: Settings,
    let_user_change: Callable[[], Awaitable[None]],
    *,
    wait: float = 0,
    most_requests: int = MOST_REQUESTS,
    sleep: Sleep = sleep_silently,
    clock: Clock = HOST_CLOCK,
    transport: httpx.AsyncBaseTransport | None = None,
) -> Report:
    """Adds the result to a probe's report. The feed gets `wait` seconds to show what the second listing does."""
    config = corrected(report.config, {"start": "now"}) or report.config
    upstream = WaitingUpstream(config, settings, clock, sleep, transport)
    try:
        return await _Watch(config, upstream, most_requests).run(report, let_user_change, wait)
    except FeedError as error:
        finding = ProbeFinding("error", f"Watching failed: {upstream.explain(error)}")
        return replace(report, findings=[*report.findings, finding])
    finally:
        await upstream.close()


class _Watch:
    def __init__(self, config: SourceConfig, upstream: WaitingUpstream, most_requests: int) -> None:
        self._config, self._upstream, self._most_requests = config, upstream, most_requests
        self._as_list = without_time_filter(config) if isinstance(config, TimestampConfig) else None
        self._feed, self._deduplicator = open_feed(config, upstream), Deduplicator({})
        self._state: State = {}

    async def run(self, report: Report, let_user_change: Callable[[], Awaitable[None]], wait: float) -> Report:
        upstream, is_list = self._upstream, isinstance(self._config, ListConfig)
        for _ in range(0 if is_list else 2):  # the first poll only finds its position
            await self._poll()
        before = await self._list()
        self._deduplicator.changes.clear()
        await let_user_change()
        after = await self._list()
        actions = self._differences(before, after) if before and after else {}

        shown = set(actions) if is_list else await self._poll()  # a list's poll is this same comparison
        deadline = upstream.clock.steady() + wait
        while not is_list and (actions.keys() - shown or not shown) and upstream.clock.steady() < deadline:
            await upstream.sleep(min(self._config.poll_seconds, wait), "Waiting for the feed to show the rest")
            shown = await self._poll()

        clean, watched = upstream.explain, list[Watched]()
        for name, action in (dict.fromkeys(sorted(shown), "changed") | actions).items():
            advice = None if name in shown else clean(self._advice(action, name, before, after))
            watched.append(Watched(action, clean(name[0]), clean(name[1]), name in shown, advice))
        findings, notes = self._verdict(watched, is_listed=before is not None)
        return replace(report, watched=watched, findings=[*report.findings, *findings], notes=[*report.notes, *notes])

    async def _poll(self) -> set[Name]:
        """Returns all that the feed has announced since the user was asked."""
        spent = request_limit(self._upstream, self._most_requests)
        async with closing(poll_steps(self._upstream, self._feed, self._state)) as steps:
            async for step in steps:
                self._state = step.state
                self._deduplicator.sift(step.records, step.floor, step.silent)
                if spent():
                    raise FeedError("a poll did not end. Raise --max-requests")
        return {(change.type, change.id) for change in self._deduplicator.changes}

    async def _list(self) -> Listing | None:
        """None for a feed that has no listing, such as a log of events."""
        config, listing = self._config, None
        if isinstance(config, ListConfig):
            listing = await read_list(config, self._upstream, self._most_requests)
        elif self._as_list is not None:
            try:
                listing = await read_list(self._as_list, self._upstream, self._most_requests)
            except FeedError as error:
                if error.transient:
                    raise
                self._as_list = None  # the upstream needs a time
        if listing is None and config.has_baselines:
            listing = await read_snapshot(config, self._upstream, self._state, self._most_requests)
        if listing is not None and not listing.is_whole:
            raise FeedError(f"a listing takes more than {self._most_requests:,} requests. Raise --max-requests")
        return listing

    def _differences(self, before: Listing, after: Listing) -> dict[Name, Action]:
        old, new = ({name: one for name, one in each.records.items() if one.content} for each in (before, after))
        began = before.replies[0].date if before.replies else None
        edited = (name for name in new if name in old and old[name].content != new[name].content)
        actions: dict[Name, Action] = dict.fromkeys(edited, "edited")
        for name in (name for name in new if name not in old):
            created_at = guesses.path_of("created_at", [new[name].item])
            created = self._time(new[name].item, created_at or self._config.fields.updated_at)
            existed = began is not None and created is not None and created < to_nanoseconds(began) - _CLOCK_SLACK
            actions[name] = "published" if existed else "created"
        has_deletes = not (isinstance(self._config, ListConfig) and self._config.latest_only)
        return actions | {name: "deleted" for name in old if name not in new and has_deletes}

    def _time(self, item: Any, path: str) -> int | None:
        style = self._config.time_style if isinstance(self._config, TimestampConfig) else RFC3339
        return style.read(getter(path)(item))

    def _advice(self, action: str, name: Name, before: Listing | None, after: Listing | None) -> str:
        assert before is not None and after is not None
        config, path = self._config, self._config.fields.updated_at
        if action == "deleted":
            if not config.has_baselines:
                return f"No baseline will find it either. Remove `baseline.every_seconds = 0`. {_USE_A_LIST}."
            if config.baseline.watch_total:
                return "A baseline finds it in seconds when the total falls. If a new record hides that, the next does."
            sooner = "`baseline.watch_total = true`, " * (after.total is not None)
            return f'Only the next baseline will find it. To learn sooner, use {sooner}a webhook or `kind = "list"`.'
        item, earlier = after.records[name].item, before.records.get(name)
        if item is None or not isinstance(config, TimestampConfig):
            return "Only the next baseline will find it. Lower `baseline.every_seconds`, or add a webhook."
        if (time := self._time(item, path)) is None:
            return f"It has no time at `{path}`. {_USE_A_LIST}."
        newest_before = max((self._time(one.item, path) or 0 for one in before.records.values()), default=0)
        was = earlier.item if earlier else None
        if time > newest_before:
            return f"Its `{path}` moved, but the filter did not give it. Check `since_param` and `time_zone`."
        if earlier and time != self._time(was, path):
            return f"Its `{path}` moved, but not past the latest time of the other records. {_USE_A_LIST}."
        changed = (other for other, leaf in guesses.leaves(item) if leaf != getter(other)(was))
        moved = [other for other in changed if (self._time(item, other) or 0) > newest_before]
        instead = f"Its `{moved[0]}` did, so filter by that if every change moves it. " if moved else ""
        return f"Its `{path}` did not move. {instead}{_USE_A_LIST}."

    def _verdict(self, watched: list[Watched], is_listed: bool) -> tuple[list[ProbeFinding], list[str]]:
        findings, notes = list[ProbeFinding](), list[str]()
        missed = [one for one in watched if not one.shown]
        # Most feeds leave deletions to a baseline, so that alone is no error.
        if unseen := [one for one in missed if one.action != "deleted" or not self._config.has_baselines]:
            findings.append(ProbeFinding("error", f"The feed missed {len(unseen):,} of {len(watched):,} changes."))
        elif missed and not self._config.baseline.watch_total:
            findings.append(ProbeFinding("warning", "The feed doesn't show deletions."))
        if not watched:
            findings.append(ProbeFinding("warning", f"No change was seen. {_NOT_LISTED}"))
        elif not is_listed:
            notes.append("This source can't be listed, so compare what the feed showed with what you changed.")
        else:
            done = {one.action.replace("published", "created") for one in watched}
            names = {"edited": "edit", "created": "new or published record", "deleted": "deletion"}
            notes += [f"No {noun} was seen. {_NOT_LISTED}" for action, noun in names.items() if action not in done]
        return findings, notes
