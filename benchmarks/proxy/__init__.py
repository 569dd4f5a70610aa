"""`refetch proxy`, beside nginx and beside a bare app."""
