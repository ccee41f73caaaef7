"""A scan's journal: every step of its review, with who, when and why. docs/review.md describes the files."""

import contextlib
import hashlib
import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, model_validator

from oct_pipeline.anatomy import SURFACES
from oct_pipeline.errors import InputError
from oct_pipeline.files import write_file
from oct_pipeline.results.layout import CORRECTIONS
from oct_pipeline.results.scan_file import StoredScan

FORMAT_VERSION = 1

Action = Literal[
    "draw", "unmeasurable", "restore", "center", "accept", "reject", "reopen", "refresh", "note", "undo", "redo"
]
Decision = Literal["", "accepted", "rejected"]
SURFACE_EDITS = ("draw", "unmeasurable", "restore")
_DECISIONS: dict[Action, Decision] = {"accept": "accepted", "reject": "rejected", "reopen": ""}


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Stretch(Record):
    """The A-scans from `start` up to `stop` of one surface; if it was drawn, with a row for each."""

    surface: str = Field(pattern=f"^({'|'.join(SURFACES)})$")
    bscan: int = Field(ge=0)
    start: int = Field(ge=0)
    stop: int
    rows: tuple[float, ...] = ()

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.stop <= self.start or len(self.rows) not in (0, self.stop - self.start):
            raise ValueError("a stretch needs at least one A-scan, and a row for each or for none")
        return self

    @property
    def index(self) -> tuple[int, int, slice]:
        """Its place in an array (surface, bscan, ascan)."""
        return SURFACES.index(self.surface), self.bscan, slice(self.start, self.stop)


class Pin(Record):
    """A copy of the model's lines as a reader accepted them, which a later model therefore cannot change."""

    file: str = Field(pattern=r"^[0-9a-f]{16}\.npz$")
    segmenter: str
    model_sha256: str | None


class Step(Record):
    action: Action
    who: str
    when: AwareDatetime
    why: str = ""
    stretches: tuple[Stretch, ...] = ()
    carried: bool = False
    place: tuple[float, float] | None = None
    """For `center`: the fovea in the scan's own frame, which holds under any scale. None gives up a placed one."""
    lines: Pin | None = None

    @model_validator(mode="after")
    def _rows_where_drawn(self) -> Self:
        if any(bool(stretch.rows) != (self.action == "draw") for stretch in self.stretches):
            raise ValueError("a drawn stretch needs rows, and no other has any")
        return self


class Journal(Record):
    """Steps are only ever added; undoing one is a step too."""

    format_version: int = FORMAT_VERSION
    image_id: str = ""
    steps: tuple[Step, ...] = ()
    revision: str = Field(default="", exclude=True)
    """Stands for the content of its file; empty if it has none."""

    def stacks(self) -> tuple[list[int], list[int]]:
        """The numbers of the steps in force, and of those that `redo` would bring back, last first."""
        done: list[int] = []
        undone: list[int] = []
        for number, step in enumerate(self.steps):
            if step.action in ("undo", "redo"):
                source, target = (done, undone) if step.action == "undo" else (undone, done)
                target += source[-1:]
                del source[-1:]
            elif step.action != "note":
                done.append(number)
                undone.clear()
        return done, undone

    def in_force(self, *actions: str) -> list[Step]:
        """Oldest first; all of them, or those of `actions`."""
        steps = (self.steps[number] for number in self.stacks()[0])
        return [step for step in steps if not actions or step.action in actions]

    @property
    def decision(self) -> Decision:
        """Any change withdraws an acceptance, which was of other lines. A rejection stands until it is lifted."""
        decision: Decision = ""
        for step in self.in_force():
            decision = _DECISIONS.get(step.action, "" if decision == "accepted" else decision)
        return decision

    @property
    def place(self) -> tuple[float, float] | None:
        return next((step.place for step in reversed(self.in_force("center"))), None)

    @property
    def pin(self) -> Pin | None:
        return next((step.lines for step in reversed(self.in_force("accept", "refresh"))), None)


def journal_path(out: Path, scan_id: str) -> Path:
    return out / CORRECTIONS / f"{scan_id}.json"


def revisions(out: Path) -> dict[str, str]:
    """The revision of every journal in a results folder, by scan id."""
    return {path.stem: _revision(path.read_bytes()) for path in sorted((out / CORRECTIONS).glob("s*.json"))}


def _revision(content: bytes) -> str:
    return f"r{hashlib.sha256(content).hexdigest()[:15]}"


def read_journal(out: Path, scan_id: str) -> Journal:
    """Empty if the scan has not been reviewed."""
    path = journal_path(out, scan_id)
    if not path.exists():
        return Journal()
    content = path.read_bytes()
    try:
        fields = json.loads(content)
        if fields["format_version"] <= FORMAT_VERSION:
            return Journal.model_validate(fields | {"revision": _revision(content)})
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{CORRECTIONS}/{path.name} is damaged; restore it, or remove it to start anew") from error
    raise InputError(f"{CORRECTIONS}/{path.name} was written by a newer oct-pipeline; upgrade to use it")


def with_step(journal: Journal, step: Step, *, image_id: str) -> Journal:
    longer = Journal(image_id=image_id, steps=(*journal.steps, step))
    return longer.model_copy(update={"revision": _revision(_content(longer))})


def write_journal(out: Path, scan_id: str, journal: Journal) -> None:
    write_file(journal_path(out, scan_id), _content(journal))


def _content(journal: Journal) -> bytes:
    """JSON with a step on each line."""
    steps = ",\n".join(step.model_dump_json(exclude_defaults=True) for step in journal.steps)
    head = journal.model_dump_json(exclude={"steps"}).removesuffix("}")
    return f'{head},"steps":[\n{steps}\n]}}\n'.encode()


def pin_lines(out: Path, stored: StoredScan) -> Pin:
    """Keep a copy of a result's lines."""
    name = f"{hashlib.sha256(stored.surfaces.tobytes() + stored.confidence.tobytes()).hexdigest()[:16]}.npz"
    np.savez_compressed(content := io.BytesIO(), surfaces=stored.surfaces, confidence=stored.confidence)
    write_file(out / CORRECTIONS / name, content.getvalue())
    return Pin(file=name, segmenter=stored.provenance["segmenter"], model_sha256=stored.provenance["model_sha256"])


def pinned_lines(out: Path, pin: Pin) -> tuple[np.ndarray, np.ndarray]:
    """The surfaces and their confidence."""
    with (
        contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error),
        np.load(io.BytesIO((out / CORRECTIONS / pin.file).read_bytes())) as file,
    ):
        return file["surfaces"], file["confidence"]
    raise InputError(f"{CORRECTIONS}/{pin.file}, which holds accepted lines, is missing or damaged; restore it")
