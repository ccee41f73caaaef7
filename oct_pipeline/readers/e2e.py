"""The series in an E2E file, or in an .sdb file with its .edb and .pdb. The format is reverse-engineered."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from oct_pipeline.errors import InputError
from oct_pipeline.readers import e2e_pixels, heyex
from oct_pipeline.readers import e2e_records as types
from oct_pipeline.readers.e2e_container import Container, open_container
from oct_pipeline.readers.e2e_records import Records
from oct_pipeline.readers.image_files import blank_pixels, check_size
from oct_pipeline.readers.source import Series
from oct_pipeline.scan import Eye, Geometry, Scan

DIOPTRES_PER_STEP = 0.001043
USUAL_CORNEA_MM = 7.7
USUAL_FIELD_DEGREES = 30
_CIRCLE = 2
_WHOLE_DATABASE = "an .sdb file needs the .edb and .pdb files of its folder"


def mm_per_degree(*, cornea_mm: float, focus_dioptres: float) -> float:
    """HEYEX's lateral scale, after Garway-Heath et al. 1998."""
    return 1.02302 / (17.21 / cornea_mm + 1.247 + focus_dioptres / 17.455)


def is_database_part(path: Path) -> bool:
    return path.suffix.lower() == ".sdb"


def list_series(path: Path, companions: Sequence[Path] = ()) -> list[Series]:
    """Every series of which the file itself has an image or a B-scan's description, whatever its patient or visit."""
    container = open_container(path, companions)
    records = container.records
    groups: dict[tuple[int, int, int], list[int]] = defaultdict(list)
    for index, key in enumerate(records[["patient", "study", "series"]].tolist()):
        groups[key].append(index)
    general = records[(records["series"] < 0) | (records["type"] == types.PATIENT)]
    found = []
    for (patient, study, series), indices in sorted(groups.items()):
        own = records[indices]
        if series >= 0 and np.isin(own["type"][own["file"] == 0], (types.IMAGE, types.BSCAN)).any():
            inherited = general[general["patient"] == patient]
            found.append(Series(partial(_open_series, container, own, inherited), patient, study))
    if not found:
        raise InputError("the E2E file holds no series with images")
    return found


def _open_series(container: Container, own: np.ndarray, inherited: np.ndarray, *, pixels: bool = True) -> Scan:
    with container.payloads() as payload:
        return _read_series(container.paths[0], Records(own, payload), Records(inherited, payload), pixels=pixels)


def _read_series(path: Path, own: Records, inherited: Records, *, pixels: bool) -> Scan:
    """`own` are the series' records; `inherited` are its patient's and its study's."""
    images = {int(one["slice"]): one for one in own.of_type(types.IMAGE) if one["sub_index"] == types.BSCAN_IMAGE}
    described = dict(own.by_slice(types.BSCAN, types.BSCAN_LAYOUT))
    if not images and not described:
        raise InputError("the series holds no OCT B-scans")
    slices = sorted(images.keys() & described.keys())
    if not slices:
        mend = f"; {_WHOLE_DATABASE}" if is_database_part(path) else ""
        raise InputError(f"the series' B-scans, or the records of their positions, are missing from the file{mend}")
    bscans = np.array([described[number] for number in slices])
    headers = [images[number] for number in slices]
    if (bscans["kind"] == _CIRCLE).any():
        raise InputError(heyex.CIRCLE_SCAN)
    _refuse_other_structures(own)
    shape = _shape(own, bscans, headers, file_bytes=path.stat().st_size)

    eye = _eye(own)
    cornea_mm = _cornea_mm(own, inherited, eye)
    focus_dioptres = float(bscans["focus"][0]) * DIOPTRES_PER_STEP
    if not abs(focus_dioptres) <= 35:
        raise InputError("the focus is damaged, so the lateral scale is unknown")
    scale = mm_per_degree(cornea_mm=cornea_mm or USUAL_CORNEA_MM, focus_dioptres=focus_dioptres)
    stated_fields = (int(fields["degrees"]) for fields in own.fields(types.FIELD, types.FIELD_LAYOUT))
    field_degrees = next((degrees for degrees in stated_fields if 10 <= degrees <= 110), USUAL_FIELD_DEGREES)
    ends_mm = (heyex.nan_for_missing(bscans["ends_degrees"]).astype(float) + field_degrees / 2) * scale
    geometry = Geometry(ends_mm[:, 0], ends_mm[:, 1], shape[2], float(bscans["axial_mm"][0]) * 1000, "computed")
    warnings = heyex.header_warnings(geometry, np.nan, eye) + _missing(bscans, slices, images.keys() | described.keys())
    if cornea_mm is None and is_database_part(path) and not len(inherited.headers):
        warnings += (f"doubtful_scale (the corneal radius is assumed: {_WHOLE_DATABASE})",)

    grey, valid = blank_pixels(*shape)
    lines: dict[str, np.ndarray] = {}
    if pixels:
        alignment = e2e_pixels.read_alignment(own, slices, shape)
        grey, valid = e2e_pixels.read_pixels(own, headers, bscans, alignment, shape)
        lines = e2e_pixels.read_lines(own, slices, alignment)
        heyex.refuse_angiography(grey)
    patients = inherited.fields(types.PATIENT, types.PATIENT_LAYOUT)
    return Scan(
        grey,
        valid,
        geometry,
        eye,
        patient=heyex.text_field(patients[0]["id"]) if patients else "",
        date=heyex.day_of_ticks(int(bscans["ticks"][0])),
        device_lines=lines,
        device_quality_db=heyex.median_quality(bscans["quality_db"]),
        warnings=warnings,
        mm_per_degree=scale,
        localizer=e2e_pixels.read_localizer(own, field_degrees * scale) if pixels else None,
    )


def _refuse_other_structures(own: Records) -> None:
    for kind in (types.SERIES_INFO, types.OTHER_SERIES_INFO):
        for fields in own.fields(kind, types.STRUCTURE_LAYOUT):
            heyex.refuse_other_structure(types.OTHER_STRUCTURES.get(int(fields["structure"]), ""))
    for header in own.of_type(types.STRUCTURE_NAME):
        heyex.refuse_other_structure(own.payload(header, 1024).decode("utf-16-le", "ignore"))


def _eye(own: Records) -> Eye:
    for offsets in types.EYE_OFFSETS:
        letters = [own.payload(one, at + 1)[at:] for kind, at in offsets.items() for one in own.of_type(kind)]
        if (eye := heyex.one_eye(map(heyex.text_field, letters))) != "unknown":
            return eye
    return "unknown"


def _shape(own: Records, bscans: np.ndarray, images: list[np.void], *, file_bytes: int) -> tuple[int, int, int]:
    shape = len(bscans), int(bscans["rows"][0]), int(bscans["ascans"][0])
    check_size(*shape)
    if np.ptp(heyex.nan_for_missing(bscans["axial_mm"])) > 0:
        raise InputError("the B-scans state different axial scales")
    for number, (header, described) in enumerate(zip(images, bscans, strict=True), 1):
        if header["size"] < types.IMAGE_LAYOUT.itemsize + 2 * shape[1] * shape[2]:
            raise InputError(f"truncated: B-scan {number} has too few bytes for {shape[2]} x {shape[1]} pixels")
        image = own.parse(header, types.IMAGE_LAYOUT)
        if {(int(one["rows"]), int(one["ascans"])) for one in (image, described)} != {shape[1:]}:
            raise InputError(f"B-scan {number} is not of the size that the series states")
    # Records that overlap would let a small file claim any amount of memory.
    if 2 * np.prod(shape) > file_bytes:
        raise InputError("the series claims more pixels than the file can hold")
    return shape


def _cornea_mm(own: Records, inherited: Records, eye: Eye) -> float | None:
    """The corneal radius at the acquisition, or else this eye's in the series, the study or the patient."""

    def of_this_eye(records: Records) -> list[np.void]:
        return [
            fields
            for fields in records.fields(types.EYE_DATA, types.EYE_DATA_LAYOUT)
            if heyex.one_eye(heyex.text_field(fields[name]) for name in ("eye", "eye_beside")) in (eye, "unknown")
        ]

    studies = inherited.headers["study"]
    for stated in (
        own.fields(types.ACQUISITION, types.ACQUISITION_LAYOUT),
        of_this_eye(own),
        of_this_eye(inherited.where(studies == own.headers["study"][0])),
        of_this_eye(inherited.where(studies == -1)),
    ):
        if radii := [float(fields["cornea_mm"]) for fields in stated if 5 <= fields["cornea_mm"] <= 12]:
            if max(radii) - min(radii) > 0.005:
                raise InputError("the corneal radius is damaged or ambiguous, so the lateral scale is unknown")
            return radii[0]
    return None


def _missing(bscans: np.ndarray, slices: list[int], named: set[int]) -> tuple[str, ...]:
    """A warning if the series declares, or its slice ids (which step by two) imply, B-scans that are not there."""
    declared = max(int(bscans["bscans"][0]), len(named), (slices[-1] - slices[0]) // 2 + 1)
    if declared <= len(slices):
        return ()
    found = set(bscans["index"].tolist()) if len(set(bscans["index"])) == len(slices) else {n // 2 for n in slices}
    lost = [str(index + 1) for index in range(min(declared, len(slices) + 20)) if index not in found]
    return (f"missing_bscans (the series declares {declared} B-scans and lacks number {', '.join(lost)})",)
