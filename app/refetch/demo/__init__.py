"""A simulated upstream and sample subscribers, for trying the relay with no set-up."""
