"""From the outbox to subscribers."""
