"""Drawn upstreams that have no time filter, and are followed as `list` sources."""

import sys
from collections import defaultdict
from dataclasses import asdict, dataclass
from hashlib import blake2b
from random import Random

from tests.support.page_cache import RawReply
from tests.support.unkind.collection import Collection
from tests.support.unkind.draw import TYPE, Draw, draw
from tests.support.unkind.upstream import Unkind


@dataclass(frozen=True, kw_only=True)
class ListDraw(Draw):
    kind = "list"

    etags: str | None  # made of the page's "body", or of the version of the whole "collection"
    bare_304: bool  # a 304 leaves out the headers that say what follows
    total: str | None  # in a "header" or in the "body"
    budget: int | None  # requests a minute

    @property
    def past_end_status(self):
        """With no total, any other status would look just like a cap on the results."""
        return 400 if self.total else 404

    def source(self, url):
        source = super().source(url) | {"kind": "list"}
        for name in "time_format", "time_precision", "time_zone", "order", "baseline":
            source.pop(name, None)
        if self.total == "body":
            source["fields"] = source.get("fields", {}) | {"total": "total"}
        return ({"max_requests_per_minute": self.budget} if self.budget else {}) | source


def draw_list(seed, real_time=False):
    """Its order is fixed and it has no cap, since a `list` source must otherwise fail."""
    random, base = Random(f"list {seed}"), draw(seed, real_time)
    habits = {
        "order": random.choice(["id", "newest", "oldest"]),
        "ties": "id" if base.cursor == "stable" else random.choice(["id", "write"]),
        "says_more": "nothing" if base.says_more == "total" else base.says_more,
        "refuses_past_end": base.numbered and random.random() < 0.5,
        "etags": random.choice([None, "body", "collection"]),
        "bare_304": random.random() < 0.5,
        "total": random.choice([None, None, "header", "body"]),
        "budget": 1200 if real_time else random.choice([None, 600]),
        "deletes": random.choice([("soft",), ("hard",), ("hard",), ("soft", "hard"), ("soft", "hard")]),
    }
    if random.random() < 0.1:
        habits |= {"paging": "none", "cursor": "offset", "says_more": "nothing", "promises_cursors": False}
    unused = dict.fromkeys(["log", "event_ids", "refuses_old", "baselines", "declared", "clocks_go_back"], False)
    return ListDraw(**asdict(base) | unused | {"cap": None, "history": None} | habits)


class ListedCollection(Collection):
    """A listing shows every record wherever it moves, and shows that one has gone."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._appearances = defaultdict(list)  # when each resource was created or restored

    def _put(self, id, dated):
        last = self._latest.get(id)
        if last is None or last.deleted:
            self._appearances[id].append(self._clock())
        self._publish(self._store(id, dated))

    def _vanish(self, id):
        self._checker.left_list(self._source, TYPE, id, self._clock(), self._appearances[id])


class UnkindList(Unkind):
    collection_type = ListedCollection

    def answer(self, url, if_none_match=None):
        reply = super().answer(url)
        if reply.status != 200 or if_none_match is None or if_none_match != reply.headers.get("ETag"):
            return reply
        self.note("   which is sent as a 304")
        self._checker.counts["lists: replies of 304"] += 1
        left_out = ("Link", "Next-Page", "X-Total-Count") if self.draw.bare_304 else ()
        return RawReply(304, {name: value for name, value in reply.headers.items() if name not in left_out}, b"")

    def _size(self, query):
        return sys.maxsize if self.draw.paging == "none" else super()._size(query)

    def _tell_of_more(self, parts, query, served, unread, before, headers, body):
        super()._tell_of_more(parts, query, served, unread, before, headers, body)
        if self.draw.total == "header":
            headers["X-Total-Count"] = str(self._matched)
        elif self.draw.total == "body":
            body["total"] = self._matched
        if self.draw.etags:
            version = body if self.draw.etags == "body" else (sorted(self._rows), self._matched)
            headers["ETag"] = f'W/"{blake2b(repr(version).encode(), digest_size=8).hexdigest()}"'

    def _matching(self, query, depth=0):
        rows = super()._matching(query, depth)
        self._matched = len(rows)
        return rows
