"""A DICOM file's header and frames, read without believing any length that it states."""

import contextlib
import itertools
import re
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames
from pydicom.filereader import data_element_generator, read_dataset, read_preamble
from pydicom.pixels import get_decoder, iter_pixels

from oct_pipeline.errors import InputError, MissingExtraError
from oct_pipeline.readers.bounded_file import BoundedFile

MAX_DICOM_MB = 4000
_JPEG_SIZE = re.compile(rb"\xff[\xc0-\xc3\xf7]\x00[\x0b\x11].(.{4})", re.DOTALL)
_JPEG_2000_SIZE = re.compile(rb"\xff\x4f\xff\x51.{4}(.{8})", re.DOTALL)


@contextlib.contextmanager
def parsing() -> Iterator[None]:
    """pydicom parses lazily, and what it raises and warns of may quote the patient's details."""
    with warnings.catch_warnings(action="ignore"):
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise InputError(f"the DICOM file is truncated or damaged ({type(error).__name__})") from None


def read_meta(path: Path) -> Dataset:
    with BoundedFile(path, MAX_DICOM_MB) as file:
        read_preamble(file, force=False)
        return read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)


def read_header(path: Path) -> tuple[Dataset, int]:
    """Everything ahead of the pixels, and where they begin."""
    if read_meta(path).get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        raise InputError("a deflated DICOM file, whose size cannot be checked; save it in another transfer syntax")
    with BoundedFile(path, MAX_DICOM_MB) as file:
        return pydicom.dcmread(file, stop_before_pixels=True), file.tell()


def check_frames(path: Path, data: Dataset, start: int, shape: tuple[int, int, int], *, in_color: bool = False) -> None:
    """Refuse pixels that are not what the header says, without decoding them."""
    samples = 3 if in_color else 1
    if data.BitsAllocated not in (8, 16) or data.SamplesPerPixel != samples or data.get("PixelRepresentation"):
        raise InputError("the pixels are not unsigned greys of 8 or 16 bits")
    syntax = data.file_meta.TransferSyntaxUID
    if not get_decoder(syntax).is_available:
        if syntax in uid.JPEGLSTransferSyntaxes:
            raise MissingExtraError("reading JPEG-LS", "dicom")
        raise InputError(f"{syntax.name} needs a decoder: pip install pylibjpeg[libjpeg,openjpeg], which is partly GPL")
    with BoundedFile(path, MAX_DICOM_MB) as file:
        file.seek(start)
        elements = data_element_generator(file, syntax.is_implicit_VR, syntax.is_little_endian, defer_size=0)
        element: Any = next(elements, None)
        if element is None:
            raise InputError("truncated: the file ends before its pixels")
        needed = int(np.prod(shape)) * samples * data.BitsAllocated // 8
        held = min(element.length, file.size - element.value_tell)
        if not syntax.is_compressed and held not in (needed, needed + 1):
            raise InputError(f"truncated or damaged: its {shape[0]} B-scans take {needed:,} bytes, but it has {held:,}")
        if syntax.is_compressed:
            file.seek(element.value_tell)
            frames = generate_frames(file, number_of_frames=shape[0])
            if sum(_has_size(frame, syntax, *shape[1:]) for frame in frames) != shape[0]:
                raise InputError(f"damaged: it does not hold {shape[0]} B-scans of {shape[2]} x {shape[1]} pixels")


def _has_size(frame: bytes, syntax: uid.UID, rows: int, columns: int) -> bool:
    if syntax == uid.RLELossless:
        return 64 * len(frame) >= rows * columns
    if syntax in uid.JPEG2000TransferSyntaxes:
        return _JPEG_2000_SIZE.findall(frame)[:1] == [struct.pack(">II", columns, rows)]
    return _JPEG_SIZE.findall(frame)[:1] == [struct.pack(">HH", rows, columns)]


def read_frames(path: Path, count: int) -> np.ndarray:
    """The first frames' stored values, as (frame, row, column)."""
    with BoundedFile(path, MAX_DICOM_MB) as file:
        return np.stack(list(itertools.islice(iter_pixels(file), count)))
