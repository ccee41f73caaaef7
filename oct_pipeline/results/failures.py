"""`failures.csv`: the inputs that gave no row, and why."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from oct_pipeline.errors import InputError
from oct_pipeline.files import FORMULA_START
from oct_pipeline.results.layout import FAILURES_FILE

_COLUMNS = ["source", "reason"]


@dataclass(frozen=True)
class Failure:
    source: str
    reason: str

    @classmethod
    def of(cls, source: str, error: Exception, *, where: str = "") -> "Failure":
        """`where` goes before the reason, and says which series of the source failed."""
        if isinstance(error, InputError):
            reason = str(error)
        elif isinstance(error, OSError) and error.strerror:
            reason = f"cannot be read: {error.strerror}"
        elif "MemoryError" in type(error).__name__:
            reason = "ran out of memory; repeat the command with fewer --workers"
        else:
            reason = f'unexpected {type(error).__name__}: "{error}"'
        # A file's name need not be valid Unicode.
        return cls(source, (where + reason).encode(errors="replace").decode())


def failure_table(failures: Iterable[Failure]) -> pd.DataFrame:
    return pd.DataFrame(list(failures), columns=_COLUMNS)


def read_failures(out: Path) -> pd.DataFrame:
    """Empty if the folder lists none."""
    try:
        failures = pd.read_csv(out / FAILURES_FILE, dtype=str, keep_default_na=False)[_COLUMNS]
    except (OSError, ValueError, KeyError):
        return failure_table([])
    return failures.map(lambda text: re.sub(f"^'(?={FORMULA_START})", "", text))
