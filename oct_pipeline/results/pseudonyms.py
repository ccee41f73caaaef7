"""Keyed pseudonyms for patient ids and paths, and keeping a results folder to one key."""

import contextlib
import hmac
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from oct_pipeline.errors import InputError
from oct_pipeline.outputs import read_marker, write_marker
from oct_pipeline.results.failures import Failure, read_failures
from oct_pipeline.results.feature_table import read_features
from oct_pipeline.results.layout import PROGRESS, SCANS
from oct_pipeline.results.provenance import read_provenance
from oct_pipeline.tables.csv_and_workbooks import read_text

MIN_KEY_CHARACTERS = 16


@dataclass(frozen=True)
class Pseudonyms:
    """Without a key, every name stays as it is."""

    key: str = field(default="", repr=False)

    @classmethod
    def from_file(cls, path: str | Path | None) -> "Pseudonyms":
        if path is None:
            return cls()
        key = read_text(Path(path)).strip()
        if len(key) < MIN_KEY_CHARACTERS:
            raise InputError(f"{path} must hold a secret of at least {MIN_KEY_CHARACTERS} characters")
        return cls(key)

    def patient(self, patient: str) -> str:
        """A blank id stays blank, so that it joins with nothing."""
        return self._keyed_hash("p", patient) if self.key and patient else patient

    def source(self, name: str) -> str:
        return self._keyed_hash("f", name) if self.key else name

    def path(self, path: Path) -> str:
        """Disguised name by name, so that one can still tell which paths lie under which."""
        return "/".join(self._keyed_hash("d", part) for part in path.parts) if self.key else path.as_posix()

    def failure(self, failure: Failure) -> Failure:
        """Messages quote file names and text from exports; all from the first quotation mark to the last goes."""
        reason = re.sub('".*"', '"..."', failure.reason, flags=re.DOTALL) if self.key else failure.reason
        return Failure(self.source(failure.source), reason)

    @property
    def mark(self) -> str:
        """Tells keys apart without giving them away; empty without one."""
        return self._keyed_hash("k", "") if self.key else ""

    def _keyed_hash(self, letter: str, text: str) -> str:
        return letter + hmac.new(self.key.encode(), (letter + text).encode(errors="replace"), "sha256").hexdigest()[:16]


def is_source_pseudonym(source: str) -> bool:
    return re.fullmatch("f[0-9a-f]{16}", source) is not None


def keep_to_one_key(out: Path, pseudonyms: Pseudonyms, sources: Iterable[str]) -> None:
    """Refuse a folder that holds results under another key or none; otherwise mark it with this key.

    Args:
        sources: the real names of the run's sources. If the folder has lost its mark, they show whether the key fits.
    """
    mark = read_marker(out).get("pseudonym_key_mark")
    if mark == pseudonyms.mark:
        return
    if mark is None and (old_place := out / PROGRESS / "pseudonyms").exists():
        mark = old_place.read_text("utf-8")
    if stored := _stored_sources(out, every=mark is None and bool(pseudonyms.key)):
        if not any(map(is_source_pseudonym, stored)):
            if pseudonyms.key:
                raise InputError(f"{out} holds results without pseudonyms; choose another folder")
        elif not pseudonyms.key or mark not in (None, pseudonyms.mark):
            raise InputError(f"{out} holds results under a pseudonym key that was not given; give that key")
        elif mark is None and stored.isdisjoint(map(pseudonyms.source, sources)):
            raise InputError(f"{out} holds pseudonyms, and none is of this key and these inputs; name its inputs too")
    write_marker(out, "run", pseudonym_key_mark=pseudonyms.mark)


def _stored_sources(out: Path, *, every: bool) -> set[str]:
    """The names of sources in the folder: `every` one, or just enough to tell whether they are pseudonyms."""
    sources = set(read_failures(out)["source"])
    for path in (out / SCANS).glob("s*.h5"):
        if sources and not every:
            break
        with contextlib.suppress(InputError):
            sources.add(read_provenance(path)["source"])
    with contextlib.suppress(InputError):
        sources.update(read_features(out)["source"] if not sources else ())
    return sources
