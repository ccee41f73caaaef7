"""One file per export format, and discovery."""
