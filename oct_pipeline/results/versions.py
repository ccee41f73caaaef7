"""The versions of a results folder's formats and methods, and how a row names them."""

from collections.abc import Mapping
from typing import Any

SCAN_FILE_FORMAT = 2
TABLE_FORMAT = 1

# Version of reading, measuring and quality control. Raise it with any change to them that can move a value or a
# verdict: stored scans are then measured again. `segmentation.inference.METHOD_VERSION` does the same for segmenting.
MEASUREMENT_VERSION = 2


def method_text(provenance: Mapping[str, Any]) -> str:
    """The column `method`. Results of 0.3.0 name no versions, and have version 1 of both."""
    versions = provenance.get("method_versions", {"segmentation": 1, "measurement": 1})
    return " ".join(f"{name}={version}" for name, version in versions.items())


def settings_text(settings: Mapping[str, Any]) -> str:
    """The column `settings`. Reflectivity is left out, since it has a column of its own.

    >>> settings_text({"center": "fovea", "reflectivity": "raw", "subrpe_depth_um": 200.0})
    'center=fovea subrpe_depth_um=200'
    """
    return " ".join(
        f"{name}={value}" if isinstance(value, str) else f"{name}={value:g}"
        for name, value in sorted(settings.items())
        if not name.startswith("reflectivity")
    )
