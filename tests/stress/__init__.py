"""Load and fault cases for the real binary. Start them with `scripts/stress`."""
