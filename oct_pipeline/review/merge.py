"""`merge`: bringing the corrections that were made in a bundle back into the results that it came from."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from oct_pipeline.corrections.accepted_copies import copy_path, read_copy
from oct_pipeline.corrections.conflicts import first_conflict
from oct_pipeline.corrections.journal import Journal, read_journal, revisions
from oct_pipeline.corrections.step_words import step_words
from oct_pipeline.corrections.steps import DECISIONS, Step
from oct_pipeline.errors import InputError
from oct_pipeline.files import write_file
from oct_pipeline.outputs import folder_owner
from oct_pipeline.results.bundle_images import BUNDLE_VERB
from oct_pipeline.results.pseudonyms import Pseudonyms
from oct_pipeline.review.live_table import UnknownScan
from oct_pipeline.review.session import ReviewSession, open_session


@dataclass(frozen=True, eq=False)
class Merged:
    steps: dict[str, int]
    """For each scan that has changed, how many steps it gained."""
    failures: pd.DataFrame
    """The `source` of each scan that was left as it was, and the `reason`."""


def merge(bundle: str | Path, *, into: str | Path, force: bool = False) -> Merged:
    """Add a bundle's new steps to the journals of a results folder, and bring its table and pages up to date.

    Steps keep their readers and times. Merging again adds only what is new. The exports are not needed.

    Args:
        bundle: a folder from `export` with the format "bundle", after it has been reviewed.
        into: the results folder that the bundle was made from.
        force: where both folders changed the same thing, let the bundle's steps win. By default such a scan is left
            as it is, and listed. An acceptance of lines that have since been edited in `into` only becomes a note.

    >>> import oct_pipeline as op
    >>> geometry = op.Geometry.raster(bscans=1, ascans=256, axial_um=3.87, lateral_um=11.5, bscan_um=0)
    >>> _ = Path("line.vol").write_bytes(op.vol_file(op.SimulatedEye(seed=1).scan(geometry)[0]))
    >>> _ = op.run("line.vol", out="ours")
    >>> _ = op.export("ours", out="theirs", format="bundle")
    >>> op.merge("theirs", into="ours").steps  # Nobody has reviewed the bundle yet.
    {}
    """
    bundle, into = Path(bundle).absolute(), Path(into).absolute()
    if folder_owner(bundle) != BUNDLE_VERB:
        raise InputError(f"{bundle} is not a bundle; `export RESULTS --format bundle` makes one")
    steps, failures = {}, []
    with open_session(into, bundle, Pseudonyms()) as session:
        for scan_id in revisions(bundle):
            try:
                source = session.table.row(scan_id)["source"]
                if count := _merge_scan(session, bundle, scan_id, force=force):
                    steps[scan_id] = count
            except UnknownScan:
                failures.append((scan_id, f"{into} has no scan of this id"))
            except InputError as error:
                failures.append((source, str(error)))
    failures += [(into.name, problem) for problem in session.writes.problems]
    return Merged(steps, pd.DataFrame(failures, columns=["source", "reason"]))


def _merge_scan(session: ReviewSession, bundle: Path, scan_id: str, *, force: bool) -> int:
    theirs, ours = read_journal(bundle, scan_id), read_journal(session.out, scan_id)
    our_keys, their_keys = _keys(ours), _keys(theirs)
    new = {key: step for key, step in zip(their_keys, theirs.steps, strict=True) if key not in our_keys}
    if not new:
        return 0
    reviewed = session.scan(scan_id)
    unseen = [number for number, key in enumerate(our_keys) if key not in their_keys]
    merged_keys = [*our_keys, *new]
    steps = []
    for step in new.values():
        if step.target is not None:
            if step.target >= len(their_keys):
                raise InputError("its journal in the bundle is damaged")
            steps.append(step.model_copy(update={"target": merged_keys.index(their_keys[step.target])}))
            continue
        conflict = first_conflict(step, ours, unseen)
        if conflict is not None and not force:
            words = step_words(ours, conflict, reviewed.segmentation.surfaces.anatomy)
            who = ours.steps[conflict].who
            raise InputError(f"{who} has changed it here meanwhile ({words}); --force lets the bundle's steps win")
        steps.append(_as_note(step) if step.action == "accept" and _has_edits(ours, unseen) else step)
    for copy in {step.lines for step in steps if step.lines}:
        read_copy(bundle, copy)
        write_file(copy_path(session.out, copy), copy_path(bundle, copy).read_bytes())
    session.add_steps(scan_id, steps, image_id=theirs.image_id)
    return len(steps)


def _keys(journal: Journal) -> list[tuple[object, ...]]:
    """What tells a step from all others in any copy of its journal: its reader, its time, and a count of repeats."""
    seen: Counter[tuple[object, ...]] = Counter()
    keys: list[tuple[object, ...]] = []
    for step in journal.steps:
        keys.append((step.who, step.when, seen[step.who, step.when]))
        seen[step.who, step.when] += 1
    return keys


def _has_edits(journal: Journal, numbers: list[int]) -> bool:
    steps = (journal.acted_on(number) or journal.steps[number] for number in numbers)
    return any(step.action not in ("note", *DECISIONS) for step in steps)


def _as_note(acceptance: Step) -> Step:
    why = f"Accepted in a bundle, without the edits that were made here meanwhile. {acceptance.why}".strip()
    return Step(action="note", who=acceptance.who, when=acceptance.when, why=why)
