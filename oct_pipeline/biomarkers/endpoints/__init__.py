"""The endpoints that trials report: first as en-face maps, then as columns of a scan's row."""
