"""How a list feed reads what it has stored. It writes only through its steps, so that each is one transaction."""

from collections.abc import Sequence
from typing import Protocol

from refetch.core.source.listed import Listed, Name, StoredPage


class ListStore(Protocol):
    async def page(self, number: int) -> StoredPage | None: ...

    async def on_page(self, number: int) -> Sequence[Listed]: ...

    async def find(self, names: Sequence[Name]) -> Sequence[Listed]: ...

    async def on_no_page(self, after: Name, most: int) -> Sequence[Listed]:
        """In the order of their names."""
        ...

    async def count_newly_missing(self) -> int:
        """Those that are on no page, and have not been announced as missing."""
        ...


class EmptyStore:
    """For a source that is only being tried, and stores nothing."""

    async def page(self, number: int) -> StoredPage | None:
        return None

    async def on_page(self, number: int) -> Sequence[Listed]:
        return ()

    async def find(self, names: Sequence[Name]) -> Sequence[Listed]:
        return ()

    async def on_no_page(self, after: Name, most: int) -> Sequence[Listed]:
        return ()

    async def count_newly_missing(self) -> int:
        return 0
