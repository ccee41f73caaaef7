"""A scan as a derived Ophthalmic Tomography instance, without names."""

import datetime
import hashlib
from collections.abc import Iterable
from importlib.metadata import version

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.tag import Tag
from pydicom.valuerep import DSfloat

from oct_pipeline.readers.dicom import CURVE_NOTES, NO_DATE, OWN_MANUFACTURER
from oct_pipeline.scan import Geometry, Scan
from oct_pipeline.writers.voxel_grid import grid_step_mm

# The standard asks for these, and lets them be empty.
_NOT_GIVEN = (
    *("PatientName", "PatientBirthDate", "PatientSex", "StudyID", "StudyTime", "AccessionNumber"),
    *("ReferringPhysicianName", "PositionReferenceIndicator", "AcquisitionContextSequence"),
    *("HorizontalFieldOfView", "RefractiveStateSequence", "EmmetropicMagnification", "IntraOcularPressure"),
    *("PupilDilated", "AxialLengthOfTheEye", "LightPathFilterTypeStackCodeSequence"),
)
# It asks for these of an OCT scanner, with values. No export gives them, and 0 stands for that.
_NOT_KNOWN = (
    *("IlluminationWaveLength", "IlluminationPower", "IlluminationBandwidth"),
    *("DepthSpatialResolution", "MaximumDepthDistortion", "AlongScanSpatialResolution"),
    *("MaximumAlongScanDistortion", "AcrossScanSpatialResolution", "MaximumAcrossScanDistortion"),
)
_OCT_SCANNER = Code("392012008", "SCT", "Optical Coherence Tomography Scanner")
_ACQUISITION_EQUIPMENT = Code("109101", "DCM", "Acquisition Equipment")


def tomography(scan: Scan, scan_id: str) -> Dataset:
    """The UIDs are made from the scan, so exporting again repeats them."""
    geometry = scan.geometry
    placed = hashlib.sha256(np.array([geometry.starts_mm, geometry.ends_mm]).tobytes()).hexdigest()
    made = (scan_id, scan.patient, placed, str(geometry.axial_um))
    visit = (scan.patient, str(scan.date)) if scan.patient and scan.date else made
    day = f"{scan.date:%Y%m%d}" if scan.date else ""
    dimensions = derived_uid("dimensions", *made)
    now = datetime.datetime.now()
    image = _item(
        **dict.fromkeys(_NOT_GIVEN),
        **dict.fromkeys(_NOT_KNOWN, 0.0),
        **_placement(geometry, side={"OD": "R", "OS": "L"}.get(scan.eye, "")),
        **_history(scan),
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=uid.OphthalmicTomographyImageStorage,
        SOPInstanceUID=derived_uid("image", *made),
        StudyInstanceUID=derived_uid("study", *visit),
        SeriesInstanceUID=derived_uid("image series", *made),
        FrameOfReferenceUID=derived_uid("frame", *made),
        Modality="OPT",
        SeriesNumber=1,
        InstanceNumber=1,
        AcquisitionNumber=1,
        PatientID=scan.patient[:64].replace("\\", "/"),
        StudyDate=day,
        AcquisitionDateTime=day or NO_DATE,
        ContentDate=f"{now:%Y%m%d}",
        ContentTime=f"{now:%H%M%S}",
        AcquisitionDeviceTypeCodeSequence=[_code(_OCT_SCANNER)],
        DetectorType="INT",
        AnatomicRegionSequence=[_code(codes.SCT.Eye)],
        PresentationLUTShape="IDENTITY",
        # The standard fixes these three for this kind of image, although it is no concatenation.
        ConcatenationFrameOffsetNumber=0,
        InConcatenationNumber=1,
        InConcatenationTotalNumber=1,
        DimensionOrganizationSequence=[_item(DimensionOrganizationUID=dimensions)],
        DimensionIndexSequence=[
            _item(
                DimensionOrganizationUID=dimensions,
                DimensionIndexPointer=Tag("InStackPositionNumber"),
                FunctionalGroupPointer=Tag("FrameContentSequence"),
            )
        ],
    )
    image.file_meta = FileMetaDataset()
    pixels = scan.grey if geometry.bscans > 1 else scan.grey[0]
    image.set_pixel_data(pixels, "MONOCHROME2", 8, generate_instance_uid=False)
    image.NumberOfFrames = geometry.bscans
    return image


def _history(scan: Scan) -> dict[str, object]:
    """Who made the pixels, and what they have been through."""
    attributes: dict[str, object] = {
        "ImageType": ["DERIVED", "PRIMARY"],
        "Manufacturer": OWN_MANUFACTURER,
        "ManufacturerModelName": OWN_MANUFACTURER,
        "DeviceSerialNumber": "0",
        "SoftwareVersions": version("oct-pipeline"),
        # The readers erase any lettering.
        "BurnedInAnnotation": "NO",
        "LossyImageCompression": "01" if scan.lossy else "00",
    }
    if scan.lossy:
        # Both must have values. The ratio is not known, and nearly all lossy sources are JPEG.
        attributes |= {"LossyImageCompressionRatio": "1", "LossyImageCompressionMethod": "ISO_10918_1"}
    if scan.grey_curve in CURVE_NOTES:
        attributes["DerivationDescription"] = CURVE_NOTES[scan.grey_curve]
    if scan.device:
        purpose = [_code(_ACQUISITION_EQUIPMENT)]
        attributes["ContributingEquipmentSequence"] = [
            _item(Manufacturer=scan.device[:64], PurposeOfReferenceCodeSequence=purpose)
        ]
    return attributes


def _placement(geometry: Geometry, *, side: str) -> dict[str, object]:
    """Patient coordinates run left, posterior and superior."""
    axes = _decimals([geometry.along[0], 0, -geometry.along[1], 0, 1, 0])
    step_mm = _decimals([float(np.linalg.norm(grid_step_mm(geometry)))])[0]
    measures = _item(
        PixelSpacing=_decimals([geometry.axial_um / 1000, geometry.lateral_um / 1000]), SliceThickness=step_mm
    )
    shared = _item(
        PixelMeasuresSequence=[measures],
        PlaneOrientationSequence=[_item(ImageOrientationPatient=axes)],
        FrameAnatomySequence=[_item(AnatomicRegionSequence=[_code(codes.SCT.Eye)], FrameLaterality=side)],
    )
    own = [
        _item(
            PlanePositionSequence=[_item(ImagePositionPatient=_decimals([x_mm, 0, -y_mm]))],
            FrameContentSequence=[_item(StackID="1", InStackPositionNumber=number, DimensionIndexValues=[number])],
        )
        for number, (x_mm, y_mm) in enumerate(geometry.positions_mm()[:, 0], 1)
    ]
    return {
        "ImageLaterality": side,
        "SharedFunctionalGroupsSequence": [shared],
        "PerFrameFunctionalGroupsSequence": own,
        # ITK, and so 3D Slicer, looks for this kind of image's orientation here alone.
        "ImageOrientationPatient": axes,
    }


def derived_uid(*parts: str) -> uid.UID:
    return uid.generate_uid(entropy_srcs=list(parts))


def _item(**attributes: object) -> Dataset:
    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item


def _code(code: Code) -> Dataset:
    return _item(CodeValue=code.value, CodingSchemeDesignator=code.scheme_designator, CodeMeaning=code.meaning)


def _decimals(values: Iterable[float]) -> list[DSfloat]:
    return [DSfloat(round(float(value), 10) + 0.0, auto_format=True) for value in values]
