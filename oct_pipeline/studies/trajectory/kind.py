"""The trajectory study, as a `StudyKind`."""

from oct_pipeline.studies.trajectory.analysis import analyse, dataset
from oct_pipeline.studies.trajectory.prediction import draw, predict, prepare
from oct_pipeline.studies.trajectory.report import score_sections
from oct_pipeline.studies.trajectory.scoring import score

__all__ = ["analyse", "dataset", "draw", "predict", "prepare", "score", "score_sections"]
