"""A sitemap index, whose sitemaps are read as the pages of one list."""

from itertools import pairwise
from typing import Self

from refetch.config.list import ListConfig
from refetch.core.paths import getter
from refetch.upstream.client import Upstream
from refetch.upstream.reply import Reply

_LINKS = getter("sitemapindex.[sitemap][].loc")


class SitemapIndex:
    def __init__(self, urls: list[str]) -> None:
        self.first = urls[0] if urls else None
        self._next = dict(pairwise([*urls, None]))

    @classmethod
    def find(cls, config: ListConfig, upstream: Upstream, reply: Reply) -> Self | None:
        if not (config.reads_xml and config.paging == "none") or (links := _LINKS(reply.ok())) is None:
            return None
        return cls(list(dict.fromkeys(upstream.storable(link, reply.response.url) for link in links)))

    def __contains__(self, url: object) -> bool:
        return url in self._next

    def after(self, url: str) -> str | None:
        return self._next[url]
