"""What discovery finds, and what a format makes of it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from oct_pipeline.scan import Scan


@dataclass(frozen=True)
class Source:
    """An export file or a stack of images."""

    name: str
    """Its path from the input's own name down."""
    path: Path
    kind: str
    """A key of `formats.FORMATS`."""
    images: tuple[Path, ...] = field(default=(), compare=False)
    """The other files that it is read from: its images, further DICOM files, or the rest of a HEYEX database."""


class Series(NamedTuple):
    """One scan of a source, not yet read. `read(pixels=False)` reads its headers alone."""

    read: Callable[..., Scan]
    patient: Hashable = None
    """Equal for the series of one patient within the source, as `visit` is for those of one visit."""
    visit: Hashable = None


def printable(text: str) -> str:
    """Text with a question mark for each byte of a file name that is not in the system's encoding."""
    return text.encode(errors="replace").decode()
