"""The words that open a report: whether a model beats the baseline, and whether the sample is large enough to tell."""

from collections.abc import Mapping

import numpy as np

from oct_pipeline.reports.study_page import cell

# The customary least number of patients, or of events, for each fitted coefficient.
LEAST_PER_COLUMN = 10
LEAST_TO_TRAIN = 30
# The customary least number of events for an external validation. We ask as many patients of a measured outcome.
LEAST_TO_VALIDATE = 100


def comparison(gain_low: float, gain_high: float) -> str:
    """What the 95 % interval of a model's gain over a baseline allows one to say. The baseline's name follows."""
    if gain_low > 0:
        return "is better than"
    if gain_high < 0:
        return "is worse than"
    if np.isnan(gain_low):
        return "cannot be compared with"
    return "is not shown to be better than"


def with_interval(metrics: Mapping[str, float], name: str) -> str:
    """As in "1.52 (95 % interval 1.31 to 1.74)"."""
    return f"{cell(metrics[name])} (95 % interval {cell(metrics[f'{name}_low'])} to {cell(metrics[f'{name}_high'])})"


def error_verdict(
    model: Mapping[str, float],
    baseline: Mapping[str, float],
    *,
    setting: str,
    baseline_words: str,
    prefix: str = "",
    unit: str = "",
) -> str:
    """From the `mae` and `mae_gain` of two rows of metrics. `setting` opens the sentence, as in "On new patients"."""
    verb = comparison(model[f"{prefix}mae_gain_low"], model[f"{prefix}mae_gain_high"])
    error = f"mean absolute error in {unit}" if unit else "mean absolute error"
    return (
        f"{setting}, the model {verb} the baseline ({baseline_words}): its {error} is"
        f" {with_interval(model, f'{prefix}mae')} against {cell(baseline[f'{prefix}mae'])}, a gain of"
        f" {with_interval(model, f'{prefix}mae_gain')}."
    )


def too_few_to_train(count: int, columns: int, *, counted: str = "patients") -> list[str]:
    """A warning, or none. `counted` says what `count` counts, and `columns` is the number of candidate coefficients."""
    wanted = max(LEAST_PER_COLUMN * columns, LEAST_TO_TRAIN)
    if count >= wanted:
        return []
    return [
        f"Too few {counted}: {count} for {columns} candidate predictor columns, where at least {wanted} are advised."
        " The model and its ranking of the predictors may change much in another sample."
    ]


def too_few_to_validate(count: int, *, counted: str = "patients") -> list[str]:
    """A warning, or none."""
    if count >= LEAST_TO_VALIDATE:
        return []
    return [
        f"Too few {counted} for a precise validation: {count}, where at least {LEAST_TO_VALIDATE} are advised."
        " Read the intervals rather than the estimates."
    ]
