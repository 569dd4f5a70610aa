"""`refetch proxy`: a caching reverse proxy that follows a relay's stream, and drops the replies that have changed."""
