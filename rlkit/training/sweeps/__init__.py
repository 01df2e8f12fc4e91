"""Many runs at once: from a grid to batches for the one loop, and back to a table."""
