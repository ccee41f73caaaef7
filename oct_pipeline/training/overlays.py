"""A labelled B-scan with a model's answer, ready for a report."""

import numpy as np

from oct_pipeline.reports.model_pages import Overlay
from oct_pipeline.segmentation.inference import Segmenter
from oct_pipeline.training.labels import LabelledScan
from oct_pipeline.training.metrics import rows_like


def overlay(caption: str, scan: LabelledScan, segmenter: Segmenter) -> Overlay:
    found = segmenter(scan.as_scan())
    anatomy = scan.anatomy.merged(found.anatomy)
    return Overlay(
        caption,
        scan.as_scan(),
        anatomy,
        rows=rows_like(found, anatomy),
        labelled_rows=scan.with_anatomy(anatomy).rows,
        lesions={name: mask[0].cpu().numpy() for name, mask in found.lesions.items()},
        labelled_lesions={name: np.broadcast_to(mask == 1, scan.grey.shape) for name, mask in scan.lesions.items()},
    )
