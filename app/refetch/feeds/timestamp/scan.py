"""The one way to read every record from a time on: what to ask next, given what came. No I/O and no clock.

Polls, the overlap and listings each keep a `Scan`, which is stored with every page.
"""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel, Field

from refetch.config.timestamp import TimestampConfig
from refetch.core.times import DAY, SECOND
from refetch.feeds.errors import FeedError
from refetch.feeds.timestamp.clock import Moment
from refetch.feeds.timestamp.rules import Rules
from refetch.feeds.timestamp.sounding import Sounding, Witnesses
from refetch.feeds.timestamp.tally import Copy
from refetch.feeds.timestamp.walk import Walk

# Some upstreams take the epoch itself for "no time", and others a day that begins before it in their zone.
_FLOORS = (SECOND, 2 * DAY)
_MOST_WALKS = 30
_REFUSALS_THAT_SHOW_A_CAP = 3
_REFUSALS_OF_AN_EARLY_CURSOR, _EARLY_PAGES = 6, 3  # it may only have expired, and a short walk is cheap to repeat
_MOST_REFUSALS = 8
_TRIES_OF_THE_FILTER = 3
_MOST_STALE_PAGES = 20
_MOST_STALE_CURSORS = 200
_MOST_EMPTY_PAGES = 1000


class Sheet(NamedTuple):
    """All that a scan needs of a page."""

    copies: Sequence[Copy] = ()
    length: int = 0
    more: bool | None = False  # None where the reply doesn't say
    cursor: str | None = None
    ahead: bool = False  # its last time lies in the future
    cut_short: bool = False  # there is more, but this query will not give it
    unsaid: bool = False  # it has no cursor, and nothing to say that it needs none


class Scan(BaseModel):
    since: int
    began: Moment = Moment(0, 0)  # just before its first request that was answered
    thorough: bool = True  # walks again where in doubt. The news doesn't, since the overlap is read after it
    careful: bool = True  # looks behind a numbered page that only seems to be the last

    walk: Walk = Field(default_factory=Walk)
    paging: str | None = None  # the setting that the walk's places belong to
    walks: int = 1  # over this `since`
    refused: list[int] = []  # the depths at which they were refused
    stride: int = 0  # the longest page of this scan
    guessing: bool = False  # nothing said that the next page exists
    peek: str | None = None  # a page behind the seeming last
    signs_of_cap: Witnesses = Field(default_factory=Witnesses)  # at this `since`
    seems_too_old: bool = False  # `since` was refused, and then a recent time was not
    loose: bool = False  # the upstream gives what is older than `since`, so asking from a later time gains nothing
    trying: int | None = None  # a time that the first page from just before it must show, or the filter skips records
    tried_from: int = 0  # the `since` before that
    failed_tries: int = 0  # one may only mean that the record was edited meanwhile

    requests: int = 0
    failures: int = 0  # in a row. Another scan's good replies come between them, and say nothing of this one's place
    done: bool = False
    paged: bool = False  # a record that changed meanwhile may have been passed over
    moved: bool = False  # pages shifted
    lost: int = 0  # stretches that could not be read whole
    lost_told: int = 0

    @property
    def place(self) -> str | None:
        return self.peek or self.walk.place

    def take(self, sheet: Sheet, rules: Rules) -> None:
        walk, self.seems_too_old = self.walk, False
        if self.peek is not None:
            self._take_peek(sheet, rules)
        elif walk.back:
            if walk.back == 1:
                rules.habits.held = walk.tally.compare(sheet.copies, rules.habits.held)
            if not walk.look_back(sheet.copies):
                self.moved = True
                self._walk_again(rules)
        else:
            self._take_next(sheet, rules)
        if self.walk.finished and self.peek is None:
            self._judge(rules)

    def take_sounding(self, sheet: Sheet, rules: Rules) -> None:
        config, walk, sounding = rules.config, self.walk, self.walk.sounding
        assert sounding is not None
        stride = sheet.length or config.page_size
        following = self._number_after(sounding.place, stride, config) if config.numbered else sheet.cursor
        sounding.take(sheet.copies, following, bool(sheet.more) and not sheet.cut_short, walk.lone)
        if not sounding.done:
            return
        if sounding.turned:
            rules.habits.turned_at = config.page_size
        walk.sounding, walk.lone = None, []
        if not self.signs_of_cap.narrow(sounding.others):
            self.moved |= bool(sounding.others)
            self._judge(rules)
        elif not self.signs_of_cap.conclusive:
            self.restart(rules)
        else:
            walk.ended = False
            self._give_up(rules)

    def take_refusal(self, kind: str, error: FeedError, rules: Rules) -> bool:
        """`kind` is equal for refusals that mean the same. Returns False if it is `since` that was refused."""
        walk, habits = self.walk, rules.habits
        if self.place is None:
            floor = next((floor for floor in _FLOORS if floor > self.since), None)
            self.since = floor or self.since
            return floor is not None
        if walk.back:  # no ordinary client asks for a page twice, so the upstream need not allow it
            self.moved, walk.checked = True, False
            walk.close_seam()
            if walk.finished:
                self._judge(rules)
            return True
        # Only the second page teaches this. Anything deeper may have been refused for a cap on the results.
        if self.peek is None:
            asked_next = self.guessing
        else:
            asked_next = rules.config.paging == "page" or habits.longest >= rules.config.page_size
        if walk.depth == 1 and asked_next:
            habits.past_end = kind
        if self.peek is not None or (self.guessing and kind == habits.past_end):
            self.take(Sheet(), rules)
            return True

        self.refused.append(walk.depth)
        times = self.refused.count(walk.depth)
        if walk.depth == 1 and times == 2 and not rules.config.numbered:
            self.refused = []
            self.restart(rules)
            raise FeedError(f"the cursor was refused twice in one poll: {error}")
        early = walk.depth <= _EARLY_PAGES and not rules.config.numbered
        if (
            times >= (_REFUSALS_OF_AN_EARLY_CURSOR if early else _REFUSALS_THAT_SHOW_A_CAP)
            or len(self.refused) >= _MOST_REFUSALS
        ):
            self._give_up(rules)
        else:
            self.restart(rules)
        return True

    def follow_settings(self, rules: Rules) -> None:
        """A stored scan can outlive `paging`, and a cursor is no page number."""
        if self.paging not in (None, rules.config.paging):
            self.restart(rules)
        self.paging = rules.config.paging

    def restart(self, rules: Rules) -> None:
        """From the first page of the present `since`, which needs no cursor."""
        self.walk, self.peek, self.guessing = self.walk.again(not rules.config.stable_cursors), None, False

    def _take_next(self, sheet: Sheet, rules: Rules) -> None:
        config, habits, walk = rules.config, rules.habits, self.walk
        times = [copy.time for copy in sheet.copies if copy.time is not None]
        if self._filter_may_skip(times, rules):
            self._go_on(self.tried_from)
            return
        self.stride = max(self.stride, sheet.length)
        habits.longest = min(max(habits.longest, sheet.length), config.page_size)
        walk.checked = walk.checked and not config.stable_cursors

        if walk.depth and sheet.length:
            habits.turned_at, walk.lone = max(habits.turned_at, config.page_size), []
        may_be_capped = not walk.depth and sheet.length >= config.page_size > habits.turned_at

        more, self.guessing = sheet.more, sheet.more is None
        if may_be_capped and sheet.unsaid and sheet.length == config.page_size:
            more = True
        if more is None:
            habits.reticent = True
            more = sheet.length > 0 and (habits.hides or sheet.length >= max(self.stride, habits.longest))
            if not more and (self.careful or habits.hides):
                self.peek = self._number_after(walk.next, max(config.page_size, self.stride), config)

        then = None
        if more and config.oldest_first and times:
            self.loose = self.loose or (not walk.depth and rules.after(times[-1]) < self.since)
            # A time in the future may be in the wrong zone, unless the filter has been tried. A cap is cause to try it.
            trusted = habits.filters or not sheet.ahead
            if not self.loose and (trusted or self.refused) and rules.before(times[-1]) > self.since:
                then, self.trying = rules.before(times[-1]), None if trusted else times[-1]
                self.tried_from = self.since
                self.paged |= sheet.ahead  # what changes now lands before this page's end
        if sheet.cut_short and then is None:
            walk.last_time = times[-1] if times else walk.last_time
            self._give_up(rules)
            return
        following = None
        if more and then is None:
            stride = self.stride if sheet.length else max(self.stride, config.page_size)
            following = self._number_after(walk.next, stride, config) if config.numbered else sheet.cursor
            if may_be_capped and not self.signs_of_cap.unobtainable:
                walk.lone = [copy.mark for copy in sheet.copies]
        walk.turn(sheet.copies, following, then)
        if config.numbered:
            stuck = walk.stale >= (_MOST_STALE_PAGES if sheet.length else _MOST_EMPTY_PAGES)
        else:  # a filtered scan can have any number of empty pages
            stuck = sheet.length > 0 and walk.stale >= _MOST_STALE_CURSORS
        if stuck:
            self.restart(rules)
            setting = config.paging if config.numbered else "cursor"
            raise FeedError(f"the upstream keeps giving the same page. Check `{setting}_param`")

    def _filter_may_skip(self, times: list[int], rules: Rules) -> bool:
        """Judges the first page from just before `trying`. Returns whether to go back and try once more."""
        if self.trying is None or self.since < rules.before(self.trying):
            return False
        shown, self.trying = bool(times) and times[0] <= self.trying, None
        if shown:
            rules.habits.filters = True
            return False
        self.failed_tries += 1
        self.lost += self.failed_tries >= _TRIES_OF_THE_FILTER
        return self.failed_tries < _TRIES_OF_THE_FILTER

    def _take_peek(self, sheet: Sheet, rules: Rules) -> None:
        """A page with records shows that access rules thin out pages, so no short one is surely the last."""
        place, self.peek = self.peek, None
        if sheet.length:
            if rules.habits.hides:  # so the seeming last page was empty, and nothing lies between the two
                self.walk.next, self.walk.ended, self.walk.back = place, False, 0
                self.walk.tally.partial = True
            else:
                rules.habits.hides = True
                self.restart(rules)

    @staticmethod
    def _number_after(place: str | None, stride: int, config: TimestampConfig) -> str:
        if config.paging == "page":
            return str(int(place or config.first_page) + 1)
        return str(int(place or 0) + stride)

    def _judge(self, rules: Rules) -> None:
        walk, tally = self.walk, self.walk.tally
        if walk.lone:
            walk.sounding = Sounding(since=_FLOORS[-1], later=walk.last_time and rules.after(walk.last_time))
            return None
        self.paged |= walk.depth > 1 and walk.then is None
        if walk.depth == 1 or not walk.checked or not tally.shifted:
            return self._go_on(walk.then)
        if (proof := tally.proof()) is not None:
            return self._go_on(proof.then)
        if self.thorough and tally.in_doubt(rules.habits.held):
            return self._walk_again(rules)
        self.moved = True
        return self._go_on(walk.then)

    def _walk_again(self, rules: Rules) -> None:
        tally = self.walk.tally
        if self.walks < (2 if tally.overflowed else _MOST_WALKS):
            self.walks += 1
            self.restart(rules)
        elif tally.shuffles or not self.walk.finished:
            self._give_up(rules)
        else:
            self.moved = True
            self._go_on(self.walk.then)

    def _give_up(self, rules: Rules) -> None:
        """Nothing can be shown of this stretch. Where times are in order, what comes after it can still be read."""
        self.lost += 1
        walk, then, self.trying = self.walk, None, None
        if rules.config.oldest_first and not self.loose and walk.last_time is not None:
            then = walk.then if walk.ended else rules.after(walk.last_time)
        self._go_on(then if then is not None and then > self.since else None)

    def _go_on(self, since: int | None) -> None:
        self.walk, self.walks, self.refused, self.peek, self.guessing = Walk(), 1, [], None, False
        self.signs_of_cap = Witnesses()
        self.since, self.done = self.since if since is None else since, since is None
