"""The types and lists that a source's messages can name, so that a client can refuse a misspelt one."""

from collections.abc import Sequence

from pydantic import BaseModel, Field

from refetch.core.source.state import Source
from refetch.store.changes import resources
from refetch.store.db.database import Database


class KnownNames(BaseModel):
    types: list[str] = Field(description="Those that the config can announce, and all that the source ever has.")
    lists: list[str] = Field(description="The lists to which those types belong.")
    complete: bool = Field(description="False if records or webhooks name their own types, so that others may come.")


async def known_names(database: Database, sources: Sequence[Source]) -> dict[str, KnownNames]:
    announced = await resources.announced_types(database, sources)
    return {source.name: _names(source, announced[source.name]) for source in sources}


def _names(source: Source, announced: set[str]) -> KnownNames:
    settings = source.presentation
    complete = settings.get("types_are_fixed", False) and len(announced) < resources.MOST_TYPES
    types = announced.union(settings.get("resource_types") or ())
    if not complete:
        types.update(settings["lists"])
    lists = {name for type in types for name in settings["lists"].get(type, [type])}
    return KnownNames(types=sorted(types), lists=sorted(lists), complete=complete)
