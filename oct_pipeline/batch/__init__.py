"""One scan end to end, whole batches, and the result store."""
