"""DICOM: the image, and binary segmentations of it whose segments carry their own names."""

import hashlib
import io
from collections.abc import Sequence
from importlib.metadata import version

import highdicom
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes

from oct_pipeline.readers.dicom import OWN_MANUFACTURER
from oct_pipeline.readers.dicom_frames import frames_of
from oct_pipeline.scan import Scan, Surfaces
from oct_pipeline.writers.dicom_image import derived_uid, tomography
from oct_pipeline.writers.label_masks import Label, layer_labels, layer_mask, slab_labels, slab_mask
from oct_pipeline.writers.voxel_grid import fits_a_grid

_SERIES_NUMBERS = {"layers": 2, "slabs": 3, "lesions": 4}


def dicom_files(
    scan: Scan, surfaces: Surfaces, *, scan_id: str, segmenter: str, corrected: bool = False
) -> dict[str, bytes]:
    """The six layers in depth order; the slabs between all surfaces, if there are extra ones; and any lesions."""
    image = tomography(scan, scan_id)
    height = scan.grey.shape[1]
    anatomy = surfaces.anatomy
    masks = {"layers": (layer_mask(surfaces, height), layer_labels())}
    if surfaces.anatomy.extra_names:
        masks["slabs"] = slab_mask(surfaces, height), slab_labels(anatomy)
    if surfaces.lesions:
        # Lesions may overlap, so each has a channel.
        channels = np.stack([surfaces.lesions[name].cpu().numpy() for name in anatomy.lesion_names], axis=-1)
        masks["lesions"] = channels, [Label(lesion.name, lesion.words) for lesion in anatomy.lesions]
    files = {"image.dcm": _bytes(image)}
    for content, (mask, labels) in masks.items():
        segmentation = _segmentation(image, content, mask, labels, segmenter=segmenter, corrected=corrected)
        if fits_a_grid(scan.geometry):
            _arrange_as_volume(segmentation)
        files[f"{content}.dcm"] = _bytes(segmentation)
    return files


def _segmentation(
    image: Dataset, content: str, mask: np.ndarray, labels: Sequence[Label], *, segmenter: str, corrected: bool
) -> Dataset:
    release = version("oct-pipeline")
    algorithm = highdicom.AlgorithmIdentificationSequence(segmenter, codes.DCM.ArtificialIntelligence, release)
    segments = []
    for number, label in enumerate(labels, 1):
        if content == "lesions":
            category, kind = codes.SCT.MorphologicallyAbnormalStructure, codes.SCT.Lesion
        elif label.name == "choroid" or label.name.startswith("bm_to_") or label.name.endswith("_to_csi"):
            category, kind = codes.SCT.Tissue, codes.SCT.ChoroidOfEye
        else:
            category, kind = codes.SCT.Tissue, codes.SCT.Retina
        method = "SEMIAUTOMATIC" if corrected else "AUTOMATIC"
        segments.append(highdicom.seg.SegmentDescription(number, label.name[:64], category, kind, method, algorithm))
        segments[-1].SegmentDescription = label.words
    made = [content, image.SOPInstanceUID, hashlib.sha256(mask.data).hexdigest()]
    return highdicom.seg.Segmentation(
        [image],
        mask,
        "BINARY",
        segments,
        series_instance_uid=derived_uid("series", *made),
        series_number=_SERIES_NUMBERS[content],
        sop_instance_uid=derived_uid(*made),
        instance_number=1,
        manufacturer=OWN_MANUFACTURER,
        manufacturer_model_name=segmenter,
        software_versions=release,
        device_serial_number="0",
        content_label=content.upper(),
        omit_empty_frames=False,
    )


def _arrange_as_volume(segmentation: Dataset) -> None:
    """State the spacing, and put each segment's frames in the order of their normal, which is how ITK places them."""
    shared = segmentation.SharedFunctionalGroupsSequence[0]
    measures = shared.PixelMeasuresSequence[0]
    measures.SpacingBetweenSlices = measures.SliceThickness
    normal = np.cross(*np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3)))
    frames = frames_of(segmentation)
    segments = [frame.get("SegmentIdentificationSequence", "ReferencedSegmentNumber") for frame in frames]
    distances = [normal @ frame.get("PlanePositionSequence", "ImagePositionPatient") for frame in frames]
    order = np.lexsort((distances, segments))
    groups = segmentation.PerFrameFunctionalGroupsSequence
    segmentation.PerFrameFunctionalGroupsSequence = [groups[int(index)] for index in order]
    count = len(frames) * segmentation.Rows * segmentation.Columns
    bits = np.unpackbits(np.frombuffer(segmentation.PixelData, np.uint8), count=count, bitorder="little")
    packed = np.packbits(bits.reshape(len(frames), -1)[order], bitorder="little").tobytes()
    segmentation.PixelData = packed.ljust(len(segmentation.PixelData), b"\0")


def _bytes(data: Dataset) -> bytes:
    content = io.BytesIO()
    data.save_as(content, enforce_file_format=True)
    return content.getvalue()
