"""The work that every peer shares: reading the feed, and writing and signing the bodies that the relay would."""

import os
import time
from datetime import UTC, datetime

import httpx
import orjson

from benchmarks.sink import SECRET
from refetch.core.signing import new_key, secret_bytes, signed_headers

SUBSCRIBERS = [f"sub{index}" for index in range(50)]
_KEYS = [secret_bytes(SECRET)]


def pages():
    """Each page's events, and whether it ends its window. It blocks, so an event loop must be idle meanwhile."""
    query = {"checkpoint": "0"}
    with httpx.Client(base_url=os.environ["FEED_URL"], trust_env=False) as client:
        while True:
            page = orjson.loads(client.get("/v1/updates/sync", params=query).content)
            cursor = page["meta"]["page"]["next_cursor"]
            query = {"cursor": cursor} if cursor else {"checkpoint": page["meta"]["sync"]["checkpoint"]}
            if page["data"]:
                yield page["data"], cursor is None
            else:
                time.sleep(0.1)


def body(events):
    resources = []
    for event in events:
        type, id, key = (event["resource"][name] for name in ("type", "id", "source_key"))
        resources.append({"type": type, "id": id, "key": key, "deleted": False, "times": event["times"]})
    ids, url = [resource["id"] for resource in resources], os.environ["FEED_URL"] + "/v1/products?product_ids="
    batches = [ids[start : start + 25] for start in range(0, len(ids), 25)]
    refetch = [{"type": "product", "ids": batch, "url": url + ",".join(batch)} for batch in batches]
    data = {"source": "s0", "resources": resources, "lists": ["product"], "refetch": refetch, "fresh_as_of": None}
    return orjson.dumps({"type": "resources.invalidated", "timestamp": datetime.now(UTC), "data": data})


def jobs(events):
    """A subscriber, a key and a body, for each event and subscriber."""
    return [(name, new_key(), text) for text in (body([event]).decode() for event in events) for name in SUBSCRIBERS]


def url(subscriber):
    return f"{os.environ['SINK_URL']}/{subscriber}"


def headers(key, data):
    return {"content-type": "application/json", "idempotency-key": key, **signed_headers(_KEYS, key, time.time(), data)}
