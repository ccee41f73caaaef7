"""The classification study, as a `StudyKind`."""

from oct_pipeline.studies.classify.analysis import analyse, dataset
from oct_pipeline.studies.classify.prediction import draw, predict, prepare
from oct_pipeline.studies.classify.report import score_sections
from oct_pipeline.studies.classify.scoring import score

__all__ = ["analyse", "dataset", "draw", "predict", "prepare", "score", "score_sections"]
