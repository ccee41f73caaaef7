"""A scan's journal: the steps of its review, which of them are in force, and the file that holds them."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import Field

from oct_pipeline.corrections.steps import CORRECTIONS, DECISIONS, AcceptedCopy, Record, Step
from oct_pipeline.errors import InputError
from oct_pipeline.files import write_file
from oct_pipeline.results import layout

FORMAT_VERSION = 2

Decision = Literal["", "accepted", "rejected"]


@dataclass
class _UndoState:
    """The outcome of all undoing and redoing. Steps go by their numbers."""

    in_force: set[int] = field(default_factory=set)
    redoable: list[tuple[int, str]] = field(default_factory=list)
    """Undone steps, each with the reader who undid it; the latest is last."""
    targets: dict[int, int] = field(default_factory=dict)
    """For each undo and redo, the step that it acted on."""
    in_force_when_accepted: dict[int, set[int]] = field(default_factory=dict)

    def add(self, number: int, step: Step) -> None:
        if step.action == "undo":
            target = max(self.in_force, default=-1) if step.target is None else step.target
            if target in self.in_force:
                self.in_force.remove(target)
                self.redoable.append((target, step.who))
                self.targets[number] = target
        elif step.action == "redo":
            if matching := [entry for entry in self.redoable if step.target in (None, entry[0])]:
                self.redoable.remove(matching[-1])
                self.in_force.add(matching[-1][0])
                self.targets[number] = matching[-1][0]
        elif step.action != "note":
            if step.action == "accept":
                self.in_force_when_accepted[number] = set(self.in_force)
            self.in_force.add(number)
            self.redoable = [(target, who) for target, who in self.redoable if who != step.who]


class Journal(Record):
    """Steps are only ever added; undoing one is a step too. Each reader undoes and redoes only their own."""

    format_version: int = FORMAT_VERSION
    image_id: str = ""
    steps: tuple[Step, ...] = ()
    revision: str = Field(default="", exclude=True)
    """A hash of its file; empty if it has none."""

    @cached_property
    def _undo_state(self) -> _UndoState:
        state = _UndoState()
        for number, step in enumerate(self.steps):
            state.add(number, step)
        return state

    def numbers_in_force(self, *actions: str) -> list[int]:
        """The numbers of the steps that are not undone, oldest first; all of them, or those of `actions`."""
        numbers = sorted(self._undo_state.in_force)
        return [number for number in numbers if not actions or self.steps[number].action in actions]

    def in_force(self, *actions: str) -> list[Step]:
        """The steps themselves."""
        return [self.steps[number] for number in self.numbers_in_force(*actions)]

    def undoable(self) -> dict[str, int]:
        """For each reader, the number of their latest step in force."""
        return {self.steps[number].who: number for number in self.numbers_in_force()}

    def redoable(self) -> dict[str, int]:
        """For each reader, the number of the step that they undid last, unless they have made another since."""
        return {who: number for number, who in self._undo_state.redoable}

    def acted_on(self, number: int) -> Step | None:
        """The step that an undo took back, or a redo brought back."""
        target = self._undo_state.targets.get(number)
        return None if target is None else self.steps[target]

    @property
    def deciding_step(self) -> Step | None:
        """The acceptance or rejection that stands.

        An acceptance stands only while the corrections are those that its reader saw. A rejection stands until lifted.
        """
        decisions = self.numbers_in_force(*DECISIONS)
        if not decisions or (step := self.steps[decisions[-1]]).action == "reopen":
            return None
        if step.action == "reject":
            return step
        changed = self._undo_state.in_force ^ self._undo_state.in_force_when_accepted[decisions[-1]]
        return step if all(self.steps[number].action in DECISIONS for number in changed) else None

    @property
    def decision(self) -> Decision:
        if not (step := self.deciding_step):
            return ""
        return "accepted" if step.action == "accept" else "rejected"

    @property
    def correctors(self) -> list[str]:
        """The readers whose corrections are in force, in the order of their first."""
        return list(dict.fromkeys(step.who for step in self.in_force(*CORRECTIONS)))

    @property
    def place(self) -> tuple[float, float] | None:
        """The fovea, if a reader has placed it."""
        return next((step.place for step in reversed(self.in_force("center"))), None)

    @property
    def accepted_copy(self) -> AcceptedCopy | None:
        """The model's output as it was last accepted, unless a reader has since asked for the latest run's."""
        return next((step.lines for step in reversed(self.in_force("accept", "refresh"))), None)


def journal_path(out: Path, scan_id: str) -> Path:
    return out / layout.CORRECTIONS / f"{scan_id}.json"


def revisions(out: Path) -> dict[str, str]:
    """The revision of every journal in a results folder, by scan id."""
    return {path.stem: _revision(path.read_bytes()) for path in sorted((out / layout.CORRECTIONS).glob("s*.json"))}


def read_journal(out: Path, scan_id: str) -> Journal:
    """Empty if the scan has not been reviewed."""
    path = journal_path(out, scan_id)
    if not path.exists():
        return Journal()
    content, name = path.read_bytes(), f"{layout.CORRECTIONS}/{path.name}"
    try:
        fields = json.loads(content)
        if fields["format_version"] <= FORMAT_VERSION:
            return Journal.model_validate(fields | {"revision": _revision(content)})
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{name} is damaged; restore it, or remove it to start anew") from error
    raise InputError(f"{name} was written by a newer oct-pipeline; upgrade to use it")


def with_steps(journal: Journal, *steps: Step, image_id: str) -> Journal:
    """A longer journal, in the present format."""
    longer = Journal(image_id=image_id, steps=(*journal.steps, *steps))
    return longer.model_copy(update={"revision": _revision(_content(longer))})


def write_journal(out: Path, scan_id: str, journal: Journal) -> None:
    write_file(journal_path(out, scan_id), _content(journal))


def _revision(content: bytes) -> str:
    return f"r{hashlib.sha256(content).hexdigest()[:15]}"


def _content(journal: Journal) -> bytes:
    """JSON with a step on each line."""
    steps = ",\n".join(step.model_dump_json(exclude_defaults=True) for step in journal.steps)
    head = journal.model_dump_json(exclude={"steps"}).removesuffix("}")
    return f'{head},"steps":[\n{steps}\n]}}\n'.encode()
