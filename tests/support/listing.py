"""A simulated `updatedSince` list endpoint at /customers, driven from Python."""

import base64
import json
import time
from bisect import bisect_left, bisect_right, insort
from collections import Counter
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count, islice

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route


def _microseconds(text):
    moment = datetime.fromisoformat(text)
    since_epoch = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.fromtimestamp(0, UTC)
    return since_epoch // timedelta(microseconds=1)


def _error(status, code, message):
    return JSONResponse({"error": {"code": code, "message": message}}, status)


class Listing:
    def __init__(self, now=time.time, token=None, since_param="updatedSince", timespec="milliseconds"):
        self.token = token
        # Awaited before each request is handled. A response from it is sent instead.
        self.hook = None
        self.requests = Counter()
        self._now = now
        self._since_param = since_param
        self._timespec = timespec
        self._rows = {}
        self._created = {}
        self._creations = count()
        # The feed's order: (time, id) for each row, tombstones included.
        self._index = []
        self._keys = {}
        self._cursor_resets = 0
        self.app = Starlette(
            routes=[
                Route("/customers", partial(self._answer, self._list)),
                Route("/customers/{id:path}", partial(self._answer, self._get)),
            ]
        )

    def put(self, id, updated_at=None, *, silent=False, **fields):
        """Replaces a record. `updated_at` is epoch seconds, or a time as text that is served as given.

        A silent edit keeps the record's `updatedAt`, so the feed has no reason to show it.
        """
        stamp = self._rows[id]["updatedAt"] if silent else self._stamp(updated_at)
        self._store(id, stamp, {"id": id, "updatedAt": stamp, **fields})

    def soft_delete(self, id, deleted_at=None):
        stamp = self._stamp(deleted_at)
        self._store(id, stamp, {"id": id, "deleted": True, "deletedAt": stamp})

    def hard_delete(self, id):
        del self._index[bisect_left(self._index, self._keys.pop(id))]
        del self._rows[id], self._created[id]

    def expire_cursors(self):
        self._cursor_resets += 1

    def state(self):
        """A copy of the records that are not deleted, by id."""
        return deepcopy({id: row for id, row in self._rows.items() if not row.get("deleted")})

    def _stamp(self, when):
        if isinstance(when, str):
            return when
        moment = datetime.fromtimestamp(self._now() if when is None else when, UTC)
        return moment.isoformat(timespec=self._timespec).replace("+00:00", "Z")

    def _store(self, id, stamp, row):
        key = (_microseconds(stamp), id)
        if id in self._keys:
            del self._index[bisect_left(self._index, self._keys[id])]
        insort(self._index, key)
        self._keys[id] = key
        self._rows[id] = row
        self._created.setdefault(id, next(self._creations))

    async def _answer(self, handler, request):
        self.requests[request.url.path] += 1
        request_id = f"req-{self.requests.total()}"
        response = await self.hook(request) if self.hook else None
        if response is None:
            allowed = not self.token or request.headers.get("authorization") == f"Bearer {self.token}"
            response = handler(request) if allowed else _error(401, "unauthorized", "Send a valid token.")
        response.headers.setdefault("x-request-id", request_id)
        return response

    def _get(self, request):
        row = self._rows.get(request.path_params["id"])
        if row is None or row.get("deleted"):
            return _error(404, "not_found", "There is no such customer.")
        return JSONResponse(row)

    def _list(self, request):
        query = request.query_params
        since = query.get(self._since_param)
        try:
            limit = int(query.get("limit", 50))
            if limit < 1:
                raise ValueError("limit must be at least 1.")
            if since is not None and "externalCode" in query:
                raise ValueError(f"{self._since_param} cannot be combined with externalCode.")
            keys = self._keys_after(since, query.get("cursor"))
        except ValueError as error:
            return _error(400, "invalid_field", str(error))

        found = list(islice((key for key in keys if self._matches(self._rows[key[1]], query)), limit + 1))
        page, more = found[:limit], len(found) > limit
        cursor = base64.b64encode(json.dumps([self._cursor_resets, since, page[-1]]).encode()) if more else None
        rows = [self._rows[id] for _, id in page]
        return JSONResponse({"data": rows, "nextCursor": cursor and cursor.decode(), "hasMore": more})

    def _keys_after(self, since, cursor):
        if since is None:
            order, start = sorted((-number, id) for id, number in self._created.items()), 0
        else:
            order, start = self._index, bisect_left(self._index, (_microseconds(since),))
        if cursor is not None:
            resets, issued_for, last = json.loads(base64.b64decode(cursor, validate=True))
            if resets != self._cursor_resets or issued_for != since:
                raise ValueError("The cursor is out of date.")
            start = bisect_right(order, tuple(last))
        return (order[n] for n in range(start, len(order)))

    @staticmethod
    def _matches(row, query):
        if row.get("deleted") and query.get("includeDeleted") != "true":
            return False
        return "externalCode" not in query or row.get("externalCode") == query["externalCode"]
