"""Refetch, an invalidation relay."""
