"""Opening a stored scan's file, and reading how its result was made."""

import contextlib
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from oct_pipeline.anatomy import SEVEN_SURFACES, Anatomy
from oct_pipeline.errors import InputError, NewerFormatError
from oct_pipeline.results.versions import SCAN_FILE_FORMAT


def read_provenance(path: Path) -> dict[str, Any]:
    """Reads little of the file, and so is much quicker than `read_result`."""
    with open_scan_file(path, whole=False) as file:
        return json.loads(file.attrs["provenance"])


def read_anatomy(path: Path) -> Anatomy:
    """The surfaces, lesions and landmarks that a stored result holds."""
    with open_scan_file(path, whole=False) as file:
        return anatomy_in(file)


def anatomy_in(file: h5py.File) -> Anatomy:
    """Format 1 names none, and holds the seven surfaces."""
    return Anatomy.from_dict(json.loads(file.attrs["anatomy"])) if "anatomy" in file.attrs else SEVEN_SURFACES


@contextlib.contextmanager
def open_scan_file(path: Path, *, whole: bool) -> Iterator[h5py.File]:
    """With `whole`, the file is read in one request, which is quicker on a network share."""
    try:
        with io.BytesIO(path.read_bytes()) if whole else path.open("rb") as content, h5py.File(content) as file:
            if file.attrs["format_version"] > SCAN_FILE_FORMAT:
                raise NewerFormatError(path)
            yield file
    except (OSError, KeyError) as error:
        raise InputError(f"{path} is missing, damaged, or not a scan's result") from error
