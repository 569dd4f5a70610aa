"""Feeds that list a whole collection on each poll. docs/internals/reading-a-list.md explains the design."""
