"""A list of products, whose every habit a test can change, and `refetch add` pointed at it."""

import random
from email.utils import formatdate

import httpx

from refetch.config.settings import Settings
from refetch.probe.draft import draft_source
from tests.probe.apis import iso, seconds_of
from tests.support.rig import START, Clock

URL = "http://api.test/products"


def product(n):
    time = iso(START - 90_000 + 61 * n)
    return {"id": n, "name": f"Product {n}", "createdAt": time, "updatedAt": time}


class Shop:
    """By default: `page` from 1 and `perPage`, a total, no sort, no filter, and unknown parameters are ignored."""

    limit, default_size, largest, beyond = "perPage", 10, 50, "cuts"  # or "refuses"
    page, first_page, offset = "page", 1, None
    refuses_past_end = refuses_unknown = shuffles = False
    sort = since = None  # parameters
    fetched_by = "id"
    cap = None  # on the results of one query

    def __init__(self, count=35, record=product, **habits):
        self.clock, self.random, self.asked = Clock(), random.Random(1), []
        self.records = [record(n) for n in range(1, count + 1)]
        vars(self).update(habits)

    def envelope(self, records, total, following):
        """`following` is the query of the next page, or None."""
        return {"items": records, "total": total}

    def headers(self, total, following):
        return {}

    def listed(self, record):
        return record

    def visible(self, query):
        return self.records

    def answer(self, request):
        self.asked.append(request)
        response = self._list(request.url.params) if request.url.path == "/products" else self._one(request.url.path)
        response.headers["Date"] = formatdate(self.clock(), usegmt=True)
        return response

    def _one(self, path):
        found = [one for one in self.records if self.fetched_by and path == f"/products/{one[self.fetched_by]}"]
        return httpx.Response(200, json={"data": found[0]}) if found else httpx.Response(404)

    def _list(self, query):
        if self.refuses_unknown and query.keys() - {self.limit, self.page, self.offset, self.sort, self.since}:
            return httpx.Response(400)
        try:
            size, number = int(query.get(self.limit, self.default_size)), int(query.get(self.page, self.first_page))
            records, skipped = self._matching(query), int(query.get(self.offset, 0))
        except (ValueError, KeyError):
            return httpx.Response(400)
        if size > self.largest and self.beyond == "refuses":
            return httpx.Response(400)
        size = min(size, self.largest)
        start = skipped + max(number - self.first_page, 0) * size
        if self.refuses_past_end and start >= len(records) and start:
            return httpx.Response(404)
        onward = query.set(self.offset, start + size) if self.offset else query.set(self.page or "", number + 1)
        following = str(onward) if start + size < len(records) else None
        page = list(map(self.listed, records[: self.cap][start : start + size]))
        body = self.envelope(page, len(records), following)
        return httpx.Response(200, json=body, headers=self.headers(len(records), following))

    def _matching(self, query):
        records = list(self.visible(query))
        if self.since in query:
            since = seconds_of(query[self.since])
            records = [one for one in records if one["updatedAt"] and seconds_of(one["updatedAt"]) >= since]
        if self.shuffles:
            self.random.shuffle(records)
        for field in reversed(query[self.sort].split(",")) if self.sort in query else ():
            records.sort(key=lambda one: one[field.lstrip("-")] or "", reverse=field.startswith("-"))
        return records

    async def sleep(self, seconds, why):
        self.clock.advance(seconds)

    @property
    def link(self):
        return {"sleep": self.sleep, "clock": self.clock, "transport": httpx.MockTransport(self.answer)}

    async def add(self, url=URL, most_requests=50, **given):
        return await draft_source("main", {"url": url, **given}, Settings(), most_requests=most_requests, **self.link)


def said(report):
    return " ".join([*(message for _, message in report.findings), *report.notes, *report.passed])
