"""Synthetic eyes with known surfaces: training data, the demo and test truth."""
