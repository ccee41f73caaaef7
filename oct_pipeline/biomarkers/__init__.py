"""En-face maps, the fovea, the ETDRS grid, choroid points and quality."""
