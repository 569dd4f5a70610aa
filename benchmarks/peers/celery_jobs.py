"""Celery on Redis at its fastest for short tasks: no pool, a long prefetch, and each long body stored only once."""

import os
import sys
from functools import lru_cache
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

from celery import Celery
from redis import Redis

from benchmarks.peers import work

app = Celery("benchmark", broker=os.environ["QUEUE_URL"])
app.conf.update(
    task_acks_late=True,  # what the relay gives: a callback that a crash interrupts is sent again
    task_ignore_result=True,
    task_protocol=1,
    task_serializer="pickle",
    accept_content=["pickle"],
    worker_prefetch_multiplier=128,
    worker_enable_remote_control=False,
)
_redis, _sink = Redis.from_url(os.environ["QUEUE_URL"]), HTTPConnection(urlsplit(os.environ["SINK_URL"]).netloc)
_stored = lru_cache(256)(_redis.get)


# Its own backoff, which doubles from 1 s, with jitter. It would give up after 3 retries.
@app.task(name="deliver", autoretry_for=(OSError, HTTPException), retry_backoff=True, max_retries=None)
def deliver(subscriber, key, body):
    body = body if work.is_body(body) else _stored(body)
    _sink.request("POST", f"/{subscriber}", body, work.headers(key, body))
    with _sink.getresponse() as response:
        response.read()
        if response.status >= 300:
            raise HTTPException(response.status)


def produce():
    with app.producer_or_acquire() as producer:
        for bodies, _ in work.pages():
            stored, jobs = work.jobs(bodies)
            if stored:
                _redis.mset(stored)
            for job in jobs:
                deliver.apply_async(job, producer=producer)


if __name__ == "__main__":
    work.spare_the_collector()
    if sys.argv[1] == "produce":
        produce()
    else:
        alone = ["--without-mingle", "--without-gossip", "--without-heartbeat"]
        app.worker_main(["--quiet", "worker", "--pool", "solo", *alone])
