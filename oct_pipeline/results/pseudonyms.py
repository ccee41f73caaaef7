"""Keyed pseudonyms for patient ids and source paths."""

import hmac
import re
from dataclasses import dataclass, field
from pathlib import Path

from oct_pipeline.errors import InputError
from oct_pipeline.results.failures import Failure
from oct_pipeline.tables.csv_and_workbooks import read_text

MIN_KEY_CHARACTERS = 16


def is_source_pseudonym(source: str) -> bool:
    return re.fullmatch("f[0-9a-f]{16}", source) is not None


@dataclass(frozen=True)
class Pseudonyms:
    """Without a key, every name stays as it is."""

    key: str = field(default="", repr=False)

    @classmethod
    def from_file(cls, path: str | Path | None) -> "Pseudonyms":
        key = "" if path is None else read_text(Path(path)).strip()
        if path is not None and len(key) < MIN_KEY_CHARACTERS:
            raise InputError(f"{path} must hold a secret of at least {MIN_KEY_CHARACTERS} characters")
        return cls(key)

    def patient(self, patient: str) -> str:
        """A blank id stays blank, so that it joins with nothing."""
        return self._hidden("p", patient) if self.key and patient else patient

    def source(self, name: str) -> str:
        return self._hidden("f", name) if self.key else name

    def failure(self, failure: Failure) -> Failure:
        """Messages quote file names and text from exports; all from the first quotation mark to the last goes."""
        reason = re.sub('".*"', '"..."', failure.reason, flags=re.DOTALL) if self.key else failure.reason
        return Failure(self.source(failure.source), reason)

    @property
    def mark(self) -> str:
        """Tells keys apart without giving them away; empty without one."""
        return self.key and self._hidden("k", "")

    def _hidden(self, letter: str, text: str) -> str:
        return letter + hmac.new(self.key.encode(), (letter + text).encode(errors="replace"), "sha256").hexdigest()[:16]
