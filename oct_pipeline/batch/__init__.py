"""The verbs `run`, `inspect` and `export`: one scan end to end, whole batches, and resuming them."""
