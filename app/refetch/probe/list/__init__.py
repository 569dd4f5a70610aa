"""The checks of a source that lists its whole collection. `checks.py` runs the steps, which each have a file."""
