"""From the table of a study to the matrices that its models learn from."""
