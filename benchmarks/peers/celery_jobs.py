"""Celery on Redis, set as its guide advises for many short tasks: prefork, a long prefetch, and no results."""

import os
import sys
from functools import cache

import httpx
from celery import Celery

from benchmarks.peers import work

app = Celery("benchmark", broker=os.environ["QUEUE_URL"])
# Acknowledging late gives what the relay gives: a callback that a crash interrupts is sent again.
app.conf.update(task_ignore_result=True, task_acks_late=True, worker_prefetch_multiplier=128)


@cache
def client():
    """Made on first use, so that each forked worker has its own connection."""
    return httpx.Client(trust_env=False)


@app.task(name="deliver", autoretry_for=(httpx.HTTPError,), retry_backoff=True)
def deliver(subscriber, key, text):
    data = text.encode()
    client().post(work.url(subscriber), content=data, headers=work.headers(key, data)).raise_for_status()


def produce():
    with app.producer_or_acquire() as producer:
        for events, _ in work.pages():
            for job in work.jobs(events):
                deliver.apply_async(job, producer=producer)


if __name__ == "__main__":
    if sys.argv[1] == "produce":
        produce()
    else:
        app.worker_main(["--quiet", "worker", "--without-mingle", "--without-gossip", "--without-heartbeat"])
