"""Settings from a TOML file or a shipped preset."""

import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from oct_pipeline.errors import InputError
from oct_pipeline.tables.csv_and_workbooks import read_text

Config = TypeVar("Config", bound=BaseModel)


def read_settings(config: str | Path, *, presets: Path) -> dict[str, Any]:
    """The content of the file `config`, or of the one with that name in the folder `presets`."""
    known = {path.stem: path for path in sorted(presets.glob("*.toml"))}
    path = known.get(config, Path(config)) if isinstance(config, str) else config
    if not path.is_file():
        raise InputError(f"{config} is neither a file nor a preset ({', '.join(known)})")
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error


def validated(kind: type[Config], settings: dict[str, Any], *, source: object) -> Config:
    try:
        return kind(**settings)
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, fault['loc'][:2]))}: {fault['msg'].removeprefix('Value error, ')}".removeprefix(": ")
            for fault in error.errors()
        )
        raise InputError(f"{source}: {'; '.join(faults)}") from error
