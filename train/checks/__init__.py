"""The figures of the model card, a file for each kind."""
