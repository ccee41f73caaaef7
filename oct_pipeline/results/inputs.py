"""`inputs.json`: where the exports of a results folder are."""

import json
from collections.abc import Iterable
from pathlib import Path

from oct_pipeline.files import write_file
from oct_pipeline.results.layout import INPUTS_FILE

FORMAT_VERSION = 1


def write_inputs(out: Path, inputs: Iterable[str | Path]) -> None:
    """Note where the exports are, since results hold no images."""
    about = {"format_version": FORMAT_VERSION, "inputs": [str(Path(path).absolute()) for path in inputs if path]}
    write_file(out / INPUTS_FILE, json.dumps(about, indent=1))


def read_inputs(out: Path) -> list[Path]:
    """The inputs of the run that wrote `out`; none if that is not noted."""
    try:
        return [Path(path) for path in json.loads((out / INPUTS_FILE).read_text("utf-8"))["inputs"]]
    except (OSError, ValueError, KeyError, TypeError):
        return []
