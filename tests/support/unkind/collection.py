"""An upstream's records, and the writes that happen to them. Each write is reported to the checker as it commits."""

import itertools
from random import Random
from typing import NamedTuple

from tests.support.unkind.draw import NEW_YORK_GOES_BACK, TYPE
from tests.support.unkind.times import Times

_BUSY = [f"busy-{number}" for number in range(3)]


class Row(NamedTuple):
    name: str  # the resource's id, or in a log the event's
    id: str
    revision: int
    dated: float  # seconds on the upstream's clock
    stamp: int
    deleted: bool


class Collection:
    def __init__(self, source, draw, clock, checker, note):
        self._source, self._draw, self._clock, self._checker, self._note = source, draw, clock, checker, note
        self._random = Random(f"writes {draw.seed}")
        self._revisions = itertools.count(1)
        self.times = Times(draw)
        self._rows = {}
        self._replaced = []  # for each write: when it was made, the row's name, and what that held before
        self._latest = {}  # each resource's last write, even after a hard delete
        self._flipped = {}  # when each resource was last deleted or restored
        self._untouched = []  # the stock that no write has picked yet
        self._listed = False
        self.newest = [(0.0, 0.0)]  # (our time, the latest date of any write until then)

        dated = self.now() - self._random.choice([0, 100, 40 * 86400])
        for _ in range(draw.stock):
            self._untouched.append(self._store(self._new_id(), dated).id)
            dated -= self._random.choice([0, 0.4, 7, 5000])
        self._replaced.clear()

    def now(self):
        return self._clock() + self._draw.skew

    def rows(self, lag=0):
        """As they were `lag` seconds ago."""
        rows = self._rows.copy()
        for at, name, before in reversed(self._replaced):
            if at <= self._clock() - lag:
                break
            rows[name] = before
        oldest = self.now() - self._draw.history if self._draw.history else 0
        return [row for row in rows.values() if row and row.dated >= oldest]

    def last_versions(self):
        """What the last few writes have replaced, where both it and the present row are live."""
        found = {name: before for _, name, before in self._replaced[-5:] if before and not before.deleted}
        return [row for name, row in found.items() if not self._latest[name].deleted]

    def listed(self):
        """Call once the first baseline, or a list's first listing, is there. Until then, no delete could be found."""
        if not self._listed:
            self._listed = True
            self._checker.listed(self._source, [(TYPE, id) for id in self._untouched])

    def write(self):
        """One ordinary write. Most are their resource's only one, since a later change would hide a loss."""
        random, roll = self._random, self._random.random()
        if roll < 0.55:
            self._put(self._fresh_id(), self._commit_date())
        elif roll < 0.75:
            self._put(random.choice(_BUSY), self._commit_date())
        elif roll < 0.82:
            self._put(id := self._fresh_id(), self.now())
            self._delete(id) if random.random() < 0.5 else self._put(id, self.now())
        elif roll < 0.95:
            self._delete(random.choice(list(self._latest) or _BUSY))
        elif gone := [id for id, row in self._latest.items() if row.deleted]:
            self._put(random.choice(gone), self.now())

    def burst(self, pages=None):
        """A bulk edit: many records with one time."""
        dated = self._commit_date()
        pages = pages or self._random.choice([0.7, 1, 1.5, 2.5, 4.5])
        for _ in range(round(pages * self._draw.page_size)):
            self._put(self._fresh_id(), dated)

    def meddle(self, served, unread):
        """A write between two requests, aimed at what would shift the pages."""
        random, roll = self._random, self._random.random()
        if served and roll < 0.45:
            self._put(random.choice(served).id, self._commit_date())
        elif served and roll < 0.65:
            self._delete(random.choice(served).id)
        elif unread and roll < 0.75:
            self._put(random.choice(unread).id, self.now())
        elif served and (dated := random.choice(served).dated) >= self.now() - self._draw.lateness:
            self._put(self._new_id(), dated)
        else:
            self.write()

    def _commit_date(self):
        return self.now() - self._draw.lateness * self._random.choice([0, 0, 0, 1, self._random.random()])

    def _new_id(self):
        return f"{self._random.getrandbits(40):010x}"

    def _fresh_id(self):
        if self._untouched and self._random.random() < 0.3:
            return self._untouched[self._random.randrange(len(self._untouched))]
        return self._new_id()

    def _put(self, id, dated):
        last = self._latest.get(id)
        if last and last.deleted and self._log_would_misorder():
            return
        # Only the times say whether a delete or a restore came last, so no write is dated back across one.
        if last and last.deleted:
            if self.now() < last.dated + 1:
                return
            dated = self._flipped[id] = self.now()
        dated = max(dated, self._flipped.get(id, 0))
        if last and dated < last.dated and not self._draw.log:
            # The record moves back, perhaps behind a reader. What it held before can no longer be shown.
            self._checker.withdrawn(self._source, TYPE, id)
        self._publish(self._store(id, dated))

    def _delete(self, id):
        draw, last = self._draw, self._latest.get(id)
        ways = [way for way in draw.deletes if way == "soft" or self._listed]
        if not ways or last is None or last.deleted or self._log_would_misorder():
            return
        if draw.log and draw.declared and draw.ties_move and self.now() < last.dated + 1:
            return  # such a log would state a wrong order for the two events
        row = self._store(id, self.now(), deleted=True, hard=(hard := self._random.choice(ways) == "hard"))
        self._flipped[id] = row.dated
        if hard:
            self._note(f"hard delete {id}")
            self._vanish(id)
        else:
            self._publish(row)

    def _vanish(self, id):
        self._checker.vanished(self._source, TYPE, id, self._clock())

    def _log_would_misorder(self):
        """Once the clocks have gone back, a log's local times no longer say whether a deletion came last."""
        return self._draw.log and self._draw.clocks_go_back and self.now() >= NEW_YORK_GOES_BACK

    def _store(self, id, dated, deleted=False, hard=False):
        revision = next(self._revisions)
        name = f"e{revision:06d}" if self._draw.log else id
        row = self._latest[id] = Row(name, id, revision, dated, self.times.stamp(dated), deleted)
        if id in self._untouched:
            self._untouched.remove(id)
        self._replaced.append((self._clock(), name, self._rows.get(name)))
        if hard:
            del self._rows[name]
        else:
            self._rows[name] = row
            self.newest.append((self._clock(), max(dated, self.newest[-1][1])))
        return row

    def _publish(self, row):
        verb = "delete" if row.deleted else "write"
        self._note(
            f"{verb} {row.id} r{row.revision} at {self.times.write(row.stamp)}, {self.now() - row.dated:.2f} late"
        )
        self._checker.published(self._source, TYPE, row.id, self._clock(), deleted=row.deleted)
