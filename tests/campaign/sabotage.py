"""Starts the real relay with its promise broken, to show that the checker notices: sabotage.py NAME serve …

Each takes a function like `setattr`, so that a test can undo it.
"""

import json
import math
import sys
import time
import zlib
from dataclasses import replace

from refetch import cli
from refetch.core.source.absence import Evidence
from refetch.core.source.changes import Remembered
from refetch.core.source.state import Source
from refetch.core.subscription.progress import Progress
from refetch.core.times import rfc3339
from refetch.delivery.compose.batches import Batches
from refetch.delivery.push.sender import Sender
from refetch.feeds.list.feed import ListFeed
from refetch.feeds.list.fetcher import PageFetcher
from refetch.feeds.list.position import Position
from refetch.feeds.timestamp.feed import TimestampFeed
from refetch.feeds.timestamp.scan import Scanner
from refetch.store.changes import ingest
from refetch.store.subscription import parking


def _edited(body, edit):
    message = json.loads(body.data)
    edit(message)
    return replace(body, data=json.dumps(message).encode())


def drop(patch):
    """Loses 1 change in 10,000. Chosen by id and not by a count, so that restarts don't affect which."""
    append = ingest.append

    async def lossy(database, connection, source, changes, *rest, **options):
        kept = [change for change in changes if zlib.crc32(change.id.encode()) % 10_000]
        await append(database, connection, source, kept, *rest, **options)

    patch(ingest, "append", lossy)


def recompose(patch):
    """A retry keeps its key, but is composed again and so has a new timestamp."""
    send, sent = Sender.send, set()

    async def afresh(self, subscription, key, body, slot):
        if key in sent:
            body = _edited(body, lambda message: message.update(timestamp=rfc3339(time.time())))
        sent.add(key)
        return await send(self, subscription, key, body, slot)

    patch(Sender, "send", afresh)


def overclaim(patch):
    """Every batch of a sweep carries `fresh_as_of`, and not only the last."""
    next_batch = Batches.next

    async def boastful(self, source, position, sweep, shape):
        batch = await next_batch(self, source, position, sweep, shape)
        if batch is None or batch.body is None:
            return batch
        claim = {"fresh_as_of": rfc3339(sweep.fresh_as_of)}
        return batch._replace(body=_edited(batch.body, lambda message: message["data"].update(claim)))

    patch(Batches, "next", boastful)


def resync(patch):
    """Each source announces one gap that never happened, after its first events."""
    mark_fresh = Source.mark_fresh

    def jumpy(self, as_of, floor):
        if self.reading.events and self.gap.reason == "source_started":
            self.raise_gap("checkpoint_expired", as_of)
        mark_fresh(self, as_of, floor)

    patch(Source, "mark_fresh", jumpy)


def stay_parked(patch):
    """No change unparks a subscription."""

    async def nobody(*_):
        return []

    patch(parking, "unpark_concerned", nobody)


def skip_unanswered(patch):
    """An answer moves the position past the unanswered messages before it."""
    move_past_accepted = Progress._move_past_accepted

    def hasty(self):
        accepted_at = None
        for index, message in reversed(list(enumerate(self.window))):
            accepted_at = message.accepted_at or accepted_at
            self.window[index] = message._replace(accepted_at=accepted_at)
        return move_past_accepted(self)

    patch(Progress, "_move_past_accepted", hasty)


def trust_links(patch):
    """Follows each next link as if it were a stable cursor, though it may be a page number."""
    create = Scanner.__init__

    def trusting(self, *arguments):
        create(self, *arguments)
        self._config = self._config.model_copy(update={"stable_cursors": True})

    patch(Scanner, "__init__", trusting)
    patch(Scanner, "_is_trusted", lambda _: True)


def latest_copy(patch):
    """Only a copy with a later time is news."""
    shows = Remembered.shows

    def by_time(self, version):
        return shows(self, version) or (None not in (self.time, version.time) and version.time <= self.time)

    patch(Remembered, "shows", by_time)


def no_resume(patch):
    """A scan that was interrupted begins again."""
    changes = TimestampFeed.changes

    def forgetful(self, state):
        return changes(self, {**state, "news": None, "overlap": None})

    patch(TimestampFeed, "changes", forgetful)


def trust_listings(patch):
    """A listing of several pages proves itself."""
    count = Position._count
    patch(Position, "_count", lambda self, listing, now: count(self, listing.model_copy(update={"pages": 1}), now))


def hasty_deletes(patch):
    """Whatever a listing lacks is deleted."""
    patch(ListFeed, "_evidence", lambda *_: Evidence(may_skip=False, edits_hide=False, shows_all_before=math.inf))


def unmarked_deletes(patch):
    """What has left a list is announced, but never as deleted."""
    patch(ListFeed, "_evidence", lambda *_: None)


def loose_etags(patch):
    """A page's ETag is sent wherever in the list that page now begins."""
    fetch = PageFetcher.fetch
    patch(PageFetcher, "fetch", lambda self, *arguments: fetch(self, *arguments[:4]))


SABOTAGES = {
    sabotage.__name__: sabotage
    for sabotage in (
        *(drop, recompose, overclaim, resync, stay_parked, skip_unanswered),
        *(trust_links, latest_copy, no_resume),
        *(trust_listings, hasty_deletes, unmarked_deletes, loose_etags),
    )
}

if __name__ == "__main__":
    SABOTAGES[sys.argv.pop(1)](setattr)
    cli.main()
