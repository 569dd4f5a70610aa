"""An upstream's answers. It has no socket and reads only the clock that it is given."""

import json
import math
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections import Counter
from email.utils import formatdate
from hashlib import blake2b
from random import Random
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.support.page_cache import PageCache, RawReply
from tests.support.unkind.collection import Collection
from tests.support.unkind.obstacles import Obstacles


class RefusalError(Exception):
    """Takes a status and a code."""


class Unkind:
    collection_type = Collection

    def __init__(self, source, draw, clock, checker):
        self.source, self.draw, self._clock, self._checker = source, draw, clock, checker
        self.journal = []  # (time, what happened)
        self.collection = self.collection_type(source, draw, clock, checker, self.note)
        self.obstacles = Obstacles(source, draw, clock, checker, self.collection)
        self.busy = False  # whether writes land between requests
        self.down_until = 0.0
        self.answered = Counter()  # by error code, or "ok"
        self._random = Random(f"answers {draw.seed}")
        self._flaws = Random(f"flawed answers {draw.seed}")
        self._cache = PageCache(clock, draw.lag, draw.front == "cache") if "cache" in str(draw.front) else None
        self._rows = []  # those that the present request is answered from
        self._cursor_era = 0
        self._quota_ends, self._quota_left = 0, 0

    def note(self, text):
        self.journal.append((self._clock(), text))

    def expire_cursors(self):
        self.note("cursors expire")
        self._cursor_era += 1

    def dump(self, origin=0.0):
        lines = [repr(self.draw), f"source = {self.draw.source('URL')}"]
        return "\n".join(lines + [f"{at - origin:10.3f}  {text}" for at, text in self.journal])

    def answer(self, url, if_none_match=None):
        self.obstacles.review()
        if self._cache is None:
            return self._answer_afresh(url)
        before = self.answered.total()
        reply = self._cache.answer(url, lambda: self._answer_afresh(url))
        if self.answered.total() == before:
            self.answered["cached"] += 1
            self.note(f"GET {urlsplit(url).query[:120]} -> cached")
        return reply

    def _answer_afresh(self, url):
        draw, parts = self.draw, urlsplit(url)
        lags = draw.front == "replica" and self._flaws.random() < 0.5
        self._rows = self.collection.rows(draw.lag if lags else 0)
        query = dict(parse_qsl(parts.query))
        headers, served, unread = {"Content-Type": "application/json"}, [], []
        if self.draw.has_date:
            headers["Date"] = formatdate(self.collection.now(), usegmt=True)
        try:
            if self._clock() < self.down_until:
                raise RefusalError(503, "down")
            self._spend_quota(headers)
            served, unread, before = self._page(query)
            body = {"data": [self._record(row) for row in served]}
            self._tell_of_more(parts, query, served, unread, before, headers, body)
            status, code = 200, "ok"
            told = f"{before}+{len(served)}+{len(unread)}: {' '.join(f'{row.id}/r{row.revision}' for row in served)}"
        except RefusalError as refusal:
            status, code = refusal.args
            body, told = {"error": {"code": code}}, code
        self.answered[code] += 1
        asked = " ".join(f"{name}={value[:32]}" for name, value in query.items() if name != "includeDeleted")
        self.note(f"GET {asked} -> {status} {told}{' (replica)' * lags}")
        if self.busy and self._random.random() < self.draw.meddling:
            self.collection.meddle(served, unread)
        return RawReply(status, headers, json.dumps(body).encode())

    def _spend_quota(self, headers):
        draw, now = self.draw, self.collection.now()
        if draw.quota is None:
            return
        if now >= self._quota_ends:
            self._quota_ends, self._quota_left = math.floor(now) + draw.quota_seconds, draw.quota_requests
        self._quota_left -= 1
        left, wait = str(max(self._quota_left, 0)), str(math.ceil(self._quota_ends - now))
        if draw.quota == "403":
            headers |= {"X-RateLimit-Remaining": left, "X-RateLimit-Reset": str(self._quota_ends)}
        elif draw.quota == "ratelimit":
            headers |= {"RateLimit-Remaining": left, "RateLimit-Reset": wait}
        if self._quota_left < 0:
            if draw.quota == "retry-after":
                headers["Retry-After"] = wait
            raise RefusalError(403 if draw.quota == "403" else 429, "throttled")

    def _page(self, query):
        """The page's rows, the rows after it, and how many results the upstream takes to have come before."""
        draw = self.draw
        try:
            size = self._size(query)
            before, last = self._place(query, size)
            rows = self._matching(query, depth=before + size)
        except ValueError as error:
            raise RefusalError(400, f"invalid: {error}") from None
        start = before if last is None else sum(self._rank(row) <= last for row in rows)
        if draw.cap and before >= draw.cap:
            self.obstacles.capped(self._rows)
            raise RefusalError(400, "too_deep")
        if draw.refuses_past_end and 0 < start >= len(rows):
            raise RefusalError(draw.past_end_status, "no_such_page")
        served, unread = rows[start : start + size], rows[start + size :]
        if draw.ties_move and served and unread and served[-1].stamp == unread[0].stamp:
            self.obstacles.split([row for row in rows if row.stamp == unread[0].stamp])
        return served, unread, before

    def _size(self, query):
        if (limit := int(query.get("limit", self.draw.page_size))) < 1:
            raise ValueError("limit")
        return min(limit, self.draw.page_size)

    def _matching(self, query, depth=0):
        draw, times, rows = self.draw, self.collection.times, self._rows
        if draw.shows_twice and self.busy and self._flaws.random() < 0.05:
            rows = rows + self.collection.last_versions()[:1]
        if "updatedSince" in query:
            since = times.read(query["updatedSince"])
            if draw.refuses_old and since < times.stamp(self.collection.now() - draw.history):
                raise RefusalError(410, "too_old")
            rows = [row for row in rows if row.stamp > since or (draw.inclusive and row.stamp == since)]
        rows = [row for row in rows if not row.deleted or query.get("includeDeleted") == "true"]
        return sorted(rows, key=lambda row: self._rank(row, depth))

    def _rank(self, row, depth=0):
        time = {"oldest": row.stamp, "newest": -row.stamp, "id": 0}[self.draw.order]
        if self.draw.ties == "shuffled":
            return [time, self._random.random()]
        if self.draw.ties == "by depth":
            return [time, blake2b(f"{row.name} {depth}".encode()).digest()]
        return [time, row.revision if self.draw.ties == "write" else row.name]

    def _place(self, query, size):
        """How many results come before the page, and for a stable cursor, the rank of the last of them."""
        if "cursor" in query:
            era, before, last = json.loads(urlsafe_b64decode(query["cursor"]))
            if era != self._cursor_era:
                raise RefusalError(400, "cursor_expired")
        elif self.draw.cursor == "page":
            before, last = (int(query.get("page", 1)) - 1) * size, None
        else:
            before, last = int(query.get("offset", 0)), None
        if before < 0:
            raise ValueError("before the first page")
        return before, last

    def _record(self, row):
        record = {"id": row.id, "revision": row.revision, "updatedAt": self.collection.times.write(row.stamp)}
        if row.deleted:
            record["deleted"] = True
        if self.draw.event_ids:
            record["event"] = row.name
        if self.draw.volatile:
            record["links"] = {"self": f"/{row.id}", "signed": f"/{row.id}?signature={self.answered.total()}"}
        return record

    def _tell_of_more(self, parts, query, served, unread, before, headers, body):
        draw, size, after = self.draw, self._size(query), before + len(served)
        if draw.says_more == "flag":
            body["hasMore"] = bool(unread)
        elif draw.says_more == "total":
            headers["X-Total-Count"] = str(after + len(unread) if served else len(self._matching(query)))
        if draw.numbered:
            return
        more = {"when full": len(served) == size, "until empty": served}.get(draw.says_more, unread)
        token = link = None
        if more:
            last = self._rank(served[-1]) if draw.cursor == "stable" else None
            counted = before + size if draw.cursor == "page" else after
            token = urlsafe_b64encode(json.dumps([self._cursor_era, counted, last]).encode()).decode()
            place = {"stable": {"cursor": token}, "offset": {"offset": after}, "page": {"page": before // size + 2}}
            link = parts._replace(query=urlencode(query | place[draw.cursor])).geturl()
        if draw.paging in ("cursor", "url") and (more or draw.says_more != "absent"):
            body |= {"nextCursor": token} if draw.paging == "cursor" else {"next": link}
        elif draw.paging == "link" and more:
            headers["Link"] = f'<{link}>; rel="next"'
        elif draw.paging == "header" and (more or draw.says_more == "null"):
            headers["Next-Page"] = (link if draw.seed % 2 else token) or ""
