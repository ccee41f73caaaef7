"""Building blocks that the models of several kinds of study share."""
