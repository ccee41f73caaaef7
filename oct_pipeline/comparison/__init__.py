"""A scan against its eye's baseline, and against healthy controls."""
