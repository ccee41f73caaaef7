"""Which DICOM files make one scan: its frames or parts, and its localizer."""

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

from oct_pipeline.errors import InputError
from oct_pipeline.readers import dicom
from oct_pipeline.readers.dicom_file import parsing, read_header, read_meta
from oct_pipeline.readers.dicom_frames import Frame, frame_count
from oct_pipeline.readers.source import Source

# Fewer single frames of one series are line scans, such as a horizontal and a vertical one.
_MIN_SINGLE_FRAMES = 3


class _Identity(NamedTuple):
    sop_class: str
    uid: str
    is_scan: bool = False
    localizer_uid: str = ""
    scan_key: Hashable = None
    """Equal for files that may be parts of one scan; None for a whole one."""
    is_concatenated: bool = False
    number: int = 0


def group_dicom_files(sources: Sequence[Source], named: Collection[Path]) -> list[Source]:
    """One source for each DICOM scan. DICOM that is no scan is passed over, unless it was `named` as an input."""
    known = {source: found for source in sources if source.kind == "dicom" and (found := _identify(source.path))}
    localizers = {one.uid: source.path for source, one in known.items() if one.sop_class in dicom.LOCALIZERS}
    linked = {one.localizer_uid for one in known.values()} - {""}
    scans = {}
    for first, *others in _parts_of_scans(known):
        wanted = known[first].localizer_uid
        localizer = [localizers[wanted]] if wanted and wanted in localizers else []
        scans[first] = dataclasses.replace(first, images=(*(part.path for part in others), *localizer))
    return [
        scans.get(source, source)
        for source in sources
        if source in scans
        or source not in known
        or (source.path in named and not known[source].is_scan and known[source].uid not in linked)
    ]


def _parts_of_scans(known: dict[Source, _Identity]) -> list[list[Source]]:
    """The files of each scan, in the order of their frames."""
    groups: dict[Hashable, list[Source]] = defaultdict(list)
    for source, identity in known.items():
        if identity.is_scan:
            groups[identity.scan_key or source].append(source)
    scans = []
    for group in groups.values():
        # A series that was exported twice is told apart by its folders.
        has_copies = len({known[source].uid for source in group}) < len(group)
        copies = defaultdict(list)
        for source in sorted(group, key=lambda source: known[source].number):
            copies[source.path.parent if has_copies else None].append(source)
        for parts in copies.values():
            if len(parts) >= _MIN_SINGLE_FRAMES or known[parts[0]].is_concatenated:
                scans.append(parts)
            else:
                scans.extend([part] for part in parts)
    return scans


def _identify(path: Path) -> _Identity | None:
    """None if the file cannot be read as DICOM. Its reader then says why."""
    identity = None
    with contextlib.suppress(InputError, OSError), parsing():
        meta = read_meta(path)
        sop_class = str(meta.MediaStorageSOPClassUID)
        identity = _Identity(sop_class, str(meta.get("MediaStorageSOPInstanceUID", "")), sop_class in dicom.SCANS)
        if dicom.may_be_native_cirrus(sop_class):
            return identity._replace(is_scan=dicom.is_from_zeiss(read_header(path)[0]))
        if sop_class != dicom.TOMOGRAPHY:
            return identity
        data, _ = read_header(path)
        localizer_uid = str(Frame(data, 0).get("OphthalmicFrameLocationSequence", "ReferencedSOPInstanceUID") or "")
        identity = identity._replace(localizer_uid=localizer_uid)
        if whole := data.get("ConcatenationUID"):
            number = int(data.get("InConcatenationNumber") or 0)
            return identity._replace(scan_key=str(whole), is_concatenated=True, number=number)
        if frame_count(data) == 1 and (series := data.get("SeriesInstanceUID") or localizer_uid):
            alike = ("PatientID", "StudyDate", "ImageLaterality", "Laterality", "Rows", "Columns")
            key = (str(series), *(str(data.get(name)) for name in alike))
            return identity._replace(scan_key=key, number=int(data.get("InstanceNumber") or 0))
    return identity
