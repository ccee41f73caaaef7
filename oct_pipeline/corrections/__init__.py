"""The journal of a reader's corrections and decisions, and applying it to a stored result."""
