"""The work that every peer shares: reading the feed, and writing and signing the bodies that the relay would."""

import gc
import os
import time
from datetime import UTC, datetime
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import orjson

from benchmarks.sink import SECRET
from refetch.core.message.signing import new_idempotency_key, secret_bytes, signed_headers

_POLL_SECONDS = 0.1
_KEYS = [secret_bytes(SECRET)]
_LONGEST_INLINE = 2000  # bytes. Past this, PostgreSQL compresses each job's copy


def spare_the_collector():
    gc.freeze()
    gc.set_threshold(50_000)


def subscribers():
    return os.environ["SUBSCRIBERS"].split()


def in_flight():
    """How many messages one subscriber may have unanswered."""
    return int(os.environ["IN_FLIGHT"])


def pages():
    """Each page's bodies, and whether it ends its window. A resource that a page repeats is sent once.

    Where changes are known to repeat, a whole window is merged instead, as the relay does.
    It blocks, so an event loop must be idle meanwhile.
    """
    feed, query, most = urlsplit(os.environ["FEED_URL"]), {"checkpoint": "0"}, int(os.environ["MAX_BATCH"])
    connection, merged, by_window = HTTPConnection(feed.netloc), {}, os.environ["MERGE"] == "window"
    while True:
        connection.request("GET", f"{feed.path}/v1/updates/sync?{urlencode(query)}")
        page = orjson.loads(connection.getresponse().read())
        cursor = page["meta"]["page"]["next_cursor"]
        query = {"cursor": cursor} if cursor else {"checkpoint": page["meta"]["sync"]["checkpoint"]}
        merged |= {event["resource"]["id"]: event for event in page["data"]}
        if by_window and cursor:
            continue
        events, merged = list(merged.values()), {}
        if events:
            yield [_body(events[start : start + most]) for start in range(0, len(events), most)], cursor is None
        else:
            time.sleep(_POLL_SECONDS)


def _body(events):
    resources = []
    for event in events:
        type, id, key = (event["resource"][name] for name in ("type", "id", "source_key"))
        resources.append({"type": type, "id": id, "key": key, "deleted": False, "times": event["times"]})
    ids, url = [resource["id"] for resource in resources], os.environ["FEED_URL"] + "/v1/products?product_ids="
    batches = [ids[start : start + 25] for start in range(0, len(ids), 25)]
    refetch = [{"type": "product", "ids": batch, "url": url + ",".join(batch)} for batch in batches]
    data = {"source": "s0", "resources": resources, "lists": ["product"], "refetch": refetch, "fresh_as_of": None}
    return orjson.dumps({"type": "resources.invalidated", "timestamp": datetime.now(UTC), "data": data})


def jobs(bodies):
    """Long bodies by name, to be stored once, and a job for each body and subscriber: subscriber, key, body or name."""
    names = [new_idempotency_key().encode() if len(body) > _LONGEST_INLINE else body for body in bodies]
    stored, everyone = {name: body for name, body in zip(names, bodies, strict=True) if name != body}, subscribers()
    return stored, [(subscriber, new_idempotency_key(), name) for name in names for subscriber in everyone]


def is_body(body_or_name):
    return body_or_name.startswith(b"{")


def url(subscriber):
    return f"{os.environ['SINK_URL']}/{subscriber}"


def headers(key, data):
    return {"content-type": "application/json", "idempotency-key": key, **signed_headers(_KEYS, key, time.time(), data)}
