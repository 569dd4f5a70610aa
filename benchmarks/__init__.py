"""Real relays, measured from outside. Run it with scripts/benchmark."""
