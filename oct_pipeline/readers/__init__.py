"""From files to scans: a reader for each format in `formats.FORMATS`, discovery, and the manifest."""
