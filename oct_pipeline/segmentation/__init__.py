"""Networks, surface decoding, inference and model files."""
