"""The forecast study, as a `StudyKind`."""

from oct_pipeline.studies.forecast.analysis import analyse, dataset
from oct_pipeline.studies.forecast.prediction import draw, predict, prepare
from oct_pipeline.studies.forecast.report import score_sections
from oct_pipeline.studies.forecast.scoring import score

__all__ = ["analyse", "dataset", "draw", "predict", "prepare", "score", "score_sections"]
