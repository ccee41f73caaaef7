"""DICOM: a scan as an Ophthalmic Tomography instance without names, and its layers as a segmentation of that."""

import hashlib
import io
from importlib.metadata import version

import highdicom
import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.sr.codedict import codes
from pydicom.valuerep import DSfloat

from oct_pipeline.anatomy import LAYERS
from oct_pipeline.scan import Scan
from oct_pipeline.writers.masks import layer_mask

_BLANK = (
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "StudyID",
    "StudyTime",
    "AccessionNumber",
    "ReferringPhysicianName",
)


def dicom_files(
    scan: Scan, rows: np.ndarray, *, scan_id: str, segmenter: str, corrected: bool = False
) -> dict[str, bytes]:
    """A segment for each layer, in depth order. The UIDs are made from the scan, so exporting again repeats them."""
    image = _tomography(scan, scan_id)
    algorithm = highdicom.AlgorithmIdentificationSequence(
        segmenter, codes.DCM.ArtificialIntelligence, version("oct-pipeline")
    )
    segments = [
        highdicom.seg.SegmentDescription(
            number,
            layer,
            codes.SCT.Tissue,
            codes.SCT.ChoroidOfEye if layer == "choroid" else codes.SCT.Retina,
            "SEMIAUTOMATIC" if corrected else "AUTOMATIC",
            algorithm,
        )
        for number, layer in enumerate(LAYERS, 1)
    ]
    mask = layer_mask(rows, scan.grey.shape[1])
    made = [image.SOPInstanceUID, hashlib.sha256(mask.data).hexdigest()]
    segmentation = highdicom.seg.Segmentation(
        [image],
        mask,
        "BINARY",
        segments,
        series_instance_uid=_uid("layers series", *made),
        series_number=2,
        sop_instance_uid=_uid("layers", *made),
        instance_number=1,
        manufacturer="oct-pipeline",
        manufacturer_model_name=segmenter,
        software_versions=version("oct-pipeline"),
        device_serial_number="0",
        omit_empty_frames=False,
    )
    return {"image.dcm": _bytes(image), "layers.dcm": _bytes(segmentation)}


def _tomography(scan: Scan, scan_id: str) -> Dataset:
    geometry, frames = scan.geometry, len(scan.grey)
    made = (scan_id, scan.patient, f"{geometry.starts_mm[0]} {geometry.ends_mm[0]} {geometry.axial_um}")
    visit = (scan.patient, str(scan.date)) if scan.patient and scan.date else made
    measures = _item(
        PixelSpacing=_decimals([geometry.axial_um / 1000, geometry.lateral_um / 1000]),
        SliceThickness=_decimals([np.nan_to_num(geometry.bscan_um, nan=geometry.lateral_um) / 1000])[0],
    )
    # Patient coordinates run left, posterior and superior.
    axes = _item(ImageOrientationPatient=_decimals([geometry.along[0], 0, -geometry.along[1], 0, 1, 0]))
    own = []
    for first, start, end in zip(geometry.positions_mm()[:, 0], geometry.starts_mm, geometry.ends_mm, strict=True):
        corners = (np.r_[start[::-1], end[::-1]] * 1000 / geometry.lateral_um).tolist()
        own.append(
            _item(
                PlanePositionSequence=[_item(ImagePositionPatient=_decimals([first[0], 0, -first[1]]))],
                OphthalmicFrameLocationSequence=[
                    _item(ReferenceCoordinates=corners, OphthalmicImageOrientation="LINEAR")
                ],
            )
        )
    image = _item(
        **dict.fromkeys(_BLANK, ""),
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=uid.OphthalmicTomographyImageStorage,
        SOPInstanceUID=_uid("image", *made),
        StudyInstanceUID=_uid("study", *visit),
        SeriesInstanceUID=_uid("image series", *made),
        FrameOfReferenceUID=_uid("frame", *made),
        PositionReferenceIndicator="",
        Modality="OPT",
        ImageType=["DERIVED", "PRIMARY"],
        Manufacturer="oct-pipeline",
        SeriesNumber=1,
        InstanceNumber=1,
        PatientID=scan.patient[:64].replace("\\", "/"),
        StudyDate=scan.date.strftime("%Y%m%d") if scan.date else "",
        ImageLaterality={"OD": "R", "OS": "L"}.get(scan.eye, ""),
        BurnedInAnnotation="NO",
        LossyImageCompression="00",
        SharedFunctionalGroupsSequence=[_item(PixelMeasuresSequence=[measures], PlaneOrientationSequence=[axes])],
        PerFrameFunctionalGroupsSequence=own,
    )
    image.file_meta = FileMetaDataset()
    image.set_pixel_data(scan.grey if frames > 1 else scan.grey[0], "MONOCHROME2", 8, generate_instance_uid=False)
    image.NumberOfFrames = frames
    return image


def _item(**attributes: object) -> Dataset:
    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item


def _decimals(values: list[float]) -> list[DSfloat]:
    return [DSfloat(float(value), auto_format=True) for value in values]


def _uid(*parts: str) -> uid.UID:
    return uid.generate_uid(entropy_srcs=list(parts))


def _bytes(data: Dataset) -> bytes:
    data.save_as(content := io.BytesIO(), enforce_file_format=True)
    return content.getvalue()
