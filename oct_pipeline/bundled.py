"""Where the shipped models and presets lie."""

from pathlib import Path
from typing import Literal


def bundled_folder(name: Literal["models", "configs"]) -> Path:
    """The folder inside the package when installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name
