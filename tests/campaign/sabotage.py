"""Starts the real relay with its promise broken, to show that the checker notices: sabotage.py NAME serve …"""

import json
import sys
import time
import zlib
from dataclasses import replace

from refetch import cli
from refetch.core.source import Source
from refetch.core.times import rfc3339
from refetch.delivery.batches import Batches
from refetch.delivery.sender import Sender
from refetch.store import ingest


def _edited(body, edit):
    message = json.loads(body.data)
    edit(message)
    return replace(body, data=json.dumps(message).encode())


def drop():
    """Loses 1 change in 10,000. Chosen by id and not by a count, so that restarts don't affect which."""
    append = ingest.append

    async def lossy(database, connection, source, changes, *rest, **options):
        kept = [change for change in changes if zlib.crc32(change.id.encode()) % 10_000]
        await append(database, connection, source, kept, *rest, **options)

    ingest.append = lossy


def recompose():
    """A retry keeps its key, but is composed again and so has a new timestamp."""
    send, sent = Sender.send, set()

    async def afresh(self, subscription, key, body):
        if key in sent:
            body = _edited(body, lambda message: message.update(timestamp=rfc3339(time.time())))
        sent.add(key)
        return await send(self, subscription, key, body)

    Sender.send = afresh


def overclaim():
    """Every batch of a sweep carries `fresh_as_of`, and not only the last."""
    next_batch = Batches.next

    async def boastful(self, source, position, sweep, shape):
        batch = await next_batch(self, source, position, sweep, shape)
        if batch is None or batch.body is None:
            return batch
        claim = {"fresh_as_of": rfc3339(sweep.fresh_as_of)}
        return batch._replace(body=_edited(batch.body, lambda message: message["data"].update(claim)))

    Batches.next = boastful


def resync():
    """Each source announces one gap that never happened, after its first events."""
    complete_window = Source.complete_window

    def jumpy(self, opened_at, floor):
        if self.events and self.gap_reason == "source_started":
            self.raise_gap("checkpoint_expired", opened_at)
        complete_window(self, opened_at, floor)

    Source.complete_window = jumpy


SABOTAGES = {sabotage.__name__: sabotage for sabotage in (drop, recompose, overclaim, resync)}

if __name__ == "__main__":
    SABOTAGES[sys.argv.pop(1)]()
    cli.main()
