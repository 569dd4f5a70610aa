"""The status page and the API reference."""

from refetch.dashboard.pages import router

__all__ = ["router"]
