"""The environment and `refetch.toml`, read and checked."""
