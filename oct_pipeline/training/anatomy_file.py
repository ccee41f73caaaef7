"""`anatomy.csv` in a labelled folder: the user's own surfaces and lesion classes."""

from pathlib import Path

from oct_pipeline.anatomy import KNOWN_ANATOMY, Anatomy
from oct_pipeline.errors import InputError
from oct_pipeline.tables.rows import Row, read_table

ANATOMY_FILE = "anatomy.csv"
_COLUMNS = ("name", "kind", "under", "above", "words", "color")


def read_anatomy(folder: Path) -> Anatomy:
    """Every row that the folder's labels may name: the known ones, and those of its `anatomy.csv` if it has one."""
    anatomy = KNOWN_ANATOMY
    if not (folder / ANATOMY_FILE).is_file():
        return anatomy
    for line in read_table(folder / ANATOMY_FILE, keys=["name"]):
        try:
            anatomy = _with_row(anatomy, line)
        except InputError as error:
            raise line.error(str(error)) from error
    return anatomy


def _with_row(anatomy: Anatomy, line: Row) -> Anatomy:
    if unknown := [column for column, text in line.cells.items() if text and column not in _COLUMNS]:
        raise InputError(f'the column "{unknown[0]}" is not known; choose from {", ".join(_COLUMNS)}')
    name, kind, under, above = (line.text(column).lower() for column in ("name", "kind", "under", "above"))
    looks = {"words": line.text("words"), "color": line.text("color")}
    if kind == "lesion":
        return anatomy.with_lesion(name, top=under, bottom=above, **looks)
    if kind != "surface":
        raise InputError(f'kind is "{line.text("kind")}"; choose surface or lesion')
    if not under:
        raise InputError(f"say in the column under which surface lies directly above {name}")
    return anatomy.with_surface(name, under=under, **looks)
