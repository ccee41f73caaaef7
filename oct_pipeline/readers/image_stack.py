"""Plain images: a folder is a volume, and a single image a line scan."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from oct_pipeline.errors import InputError
from oct_pipeline.readers.image_files import image_size, read_images
from oct_pipeline.readers.manifest import DIRECTIONS, Details
from oct_pipeline.scan import Geometry, Scan, check_spacing

_LOCALIZER = re.compile(r"(?<![a-z])(locali[sz]er|fundus|slo|n?ir)(?![a-z])", re.IGNORECASE)


def read_stack(files: Sequence[Path], details: Details, *, pixels: bool = True) -> Scan:
    """Read images in the order of the numbers in their names."""
    if details.eye is None or details.spacing_um is None:
        raise InputError(
            "plain images carry no eye or scale: give --eye and --spacing AXIAL LATERAL BSCAN, or a --manifest"
        )
    files = _in_order(_without_localizer(files))
    axial_um, lateral_um, bscan_um = details.spacing_um
    direction = details.direction or "horizontal"
    if len(files) > 1:
        check_spacing(axial_um=axial_um, lateral_um=lateral_um, bscan_um=bscan_um)
    if len(files) > 1 and direction == "vertical":
        raise InputError("say where a vertical volume begins: --direction vertical-left-first or vertical-right-first")
    places, warnings = _places(files)
    grey, valid = read_images(files, pixels=pixels)
    along, across = DIRECTIONS[direction]
    whole = Geometry.raster(
        bscans=places[-1] + 1,
        ascans=grey.shape[2],
        axial_um=axial_um,
        lateral_um=lateral_um,
        bscan_um=bscan_um if len(files) > 1 else 0,
        along=along,
        across=across,
    )
    geometry = dataclasses.replace(whole, starts_mm=whole.starts_mm[places], ends_mm=whole.ends_mm[places])
    return Scan(grey, valid, geometry, details.eye, warnings=warnings)


def _without_localizer(files: Sequence[Path]) -> list[Path]:
    """Leave out an image named as a localizer, or the one square image among oblong ones."""
    named = [path for path in files if _LOCALIZER.search(path.stem)]
    if len(named) == 1 and len(files) > 1:
        return [path for path in files if path not in named]
    square = [path for path in files if len(set(image_size(path))) == 1]
    return [path for path in files if path not in square] if len(square) == 1 and len(files) > 1 else list(files)


def _parts(path: Path) -> tuple[str | int, ...]:
    """A name as text and numbers by turns."""
    return tuple(int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"(\d+)", path.stem.casefold())))


def _in_order(files: list[Path]) -> list[Path]:
    stems = [path.stem for path in files]
    hexadecimal = all(re.fullmatch(r"[0-9A-Fa-f]{7,8}", stem) for stem in stems)
    if hexadecimal and len({re.sub(r"\d+$", "", stem) for stem in stems}) > 1:
        raise InputError("the images have HEYEX's hexadecimal names, which do not give their order; add their XML file")
    name, count = Counter(map(_parts, files)).most_common(1)[0]
    if count > 1:
        twins = " and ".join(path.name for path in files if _parts(path) == name)
        raise InputError(f'"{twins}" claim the same place in the stack; remove one')
    return sorted(files, key=_parts)


def _places(files: list[Path]) -> tuple[list[int], tuple[str, ...]]:
    """Each image's place in the raster: where the names count up, a skipped number leaves a gap."""
    names = [_parts(path) for path in files]
    varying = [column for column in zip(*names, strict=False) if len(set(column)) > 1]
    if len(varying) != 1 or not isinstance(varying[0][0], int) or len(set(varying[0])) < len(files):
        return list(range(len(files))), ()
    numbers = np.array(varying[0])
    step = np.gcd.reduce(np.diff(numbers))
    places = ((numbers - numbers[0]) // step).tolist()
    if places[-1] >= 2 * len(files):
        raise InputError("the images' numbers skip too much to place them; number the B-scans 1, 2, 3 and so on")
    missing = [str(numbers[0] + step * place) for place in sorted(set(range(places[-1])) - set(places))]
    return places, (f"missing_bscans (no image numbered {', '.join(missing[:20])})",) if missing else ()
