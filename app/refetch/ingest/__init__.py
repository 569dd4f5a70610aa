"""From the upstream to the outbox."""
