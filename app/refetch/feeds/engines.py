"""Choosing the feed class for a source's settings.

A preset's `engine` names the built-in feed that reads it. A feed written in Python is found by its `kind` instead.
"""

from collections.abc import Callable
from typing import Any

from refetch.config.list import ListConfig
from refetch.config.plugins import feed_class
from refetch.config.source import SourceConfig
from refetch.feeds.feed import Feed
from refetch.feeds.list.feed import ListFeed
from refetch.feeds.list.store import EmptyStore, ListStore
from refetch.feeds.timestamp.feed import TimestampFeed
from refetch.feeds.token.feed import TokenFeed
from refetch.upstream.client import Upstream

_FEEDS: dict[str, Callable[[Any, Upstream], Feed]] = {"timestamp": TimestampFeed, "token": TokenFeed}


def open_feed(config: SourceConfig, upstream: Upstream, listed: ListStore | None = None) -> Feed:
    """`listed` is what a `list` source has stored. Without it, each poll is that source's first."""
    if isinstance(config, ListConfig):
        return ListFeed(config, upstream, listed or EmptyStore())
    feed: Feed = (_FEEDS.get(config.engine) or feed_class(config.kind))(config, upstream)
    return feed
