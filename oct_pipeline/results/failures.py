"""`failures.csv`: the inputs that gave no row, and why."""

import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from oct_pipeline.errors import InputError
from oct_pipeline.files import FORMULA_START


@dataclass(frozen=True)
class Failure:
    source: str
    reason: str

    @classmethod
    def of(cls, source: str, error: Exception, *, where: str = "") -> "Failure":
        if isinstance(error, InputError):
            reason = str(error)
        elif isinstance(error, OSError) and error.strerror:
            reason = f"cannot be read: {error.strerror}"
        else:
            reason = f'unexpected {type(error).__name__}: "{error}"'
        return cls(source, where + reason)


def read_failures(out: Path) -> pd.DataFrame:
    try:
        failures = pd.read_csv(out / "failures.csv", dtype=str, keep_default_na=False)[["source", "reason"]]
    except (OSError, ValueError, KeyError):
        return pd.DataFrame(columns=["source", "reason"])
    return failures.map(lambda text: re.sub(f"^'(?={FORMULA_START})", "", text))
