"""The base of everything that a feed stores as its state."""

from pydantic import BaseModel, ConfigDict


class Stored(BaseModel):
    """An unknown key is an error, so a field that is renamed without a migration can't silently lose its value."""

    model_config = ConfigDict(extra="forbid")
