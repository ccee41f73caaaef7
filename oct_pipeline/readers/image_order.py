"""The order of a stack's images, and the gaps between them, from the numbers in their names."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from oct_pipeline.errors import InputError

_NO_COUNTER = "doubtful_order (no number in the names counts the images, so a missing one would go unseen)"


class Order(NamedTuple):
    files: list[Path]
    places: list[int]
    """Each image's place in the raster, from 0. A skipped number leaves a gap."""
    warnings: tuple[str, ...] = ()


def order_images(files: Sequence[Path]) -> Order:
    """Raises `InputError` if the names show that the files are not one series, each B-scan once."""
    if len(files) == 1:
        return Order(list(files), [0])
    _refuse_hexadecimal_names(files)
    files = sorted(files, key=_text_and_numbers)
    names = [_text_and_numbers(path) for path in files]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        twins = " and ".join(path.name for path in files if _text_and_numbers(path) == name)
        raise InputError(f'"{twins}" claim the same place in the stack; remove one')

    columns = _number_columns(files)
    distinct = [column for column in columns if len(set(column)) == len(files)]
    counters = [column for column in distinct if max(_places(column)) < 2 * len(files)]
    _refuse_strays(files, has_counter=bool(counters))
    if not counters:
        if len(columns) == len(distinct) == 1:
            raise InputError("the images' numbers skip too much to place them; number the B-scans 1, 2, 3 and so on")
        return Order(files, list(range(len(files))), (_NO_COUNTER,))

    # A name may also hold a time. The counter is the number that starts lowest.
    counter = min(counters, key=min)
    places = _places(counter)
    warnings = _gaps(counter, places)
    rivals = [other for other in counters if min(other) <= 1 and len(other) == max(_places(other)) + 1]
    if any(_places(other) != places for other in rivals):
        warnings += ("doubtful_order (two numbers in the names count the images in different orders)",)
    return Order([files[index] for index in np.argsort(places)], sorted(places), warnings)


def _text_and_numbers(path: Path) -> tuple[str | int, ...]:
    """A name as text and numbers by turns, beginning and ending with text."""
    parts = re.split(r"([0-9]{1,18})", path.stem.casefold())
    return tuple(int(part) if index % 2 else part for index, part in enumerate(parts))


def _number_columns(files: Sequence[Path]) -> list[tuple[int, ...]]:
    """The first number of every name, the second and so on, and likewise from the end; only those that vary."""
    numbers = [[part for part in _text_and_numbers(path) if isinstance(part, int)] for path in files]
    from_start = zip(*numbers, strict=False)
    from_end = zip(*(reversed(row) for row in numbers), strict=False)
    return [column for column in dict.fromkeys([*from_start, *from_end]) if len(set(column)) > 1]


def _places(numbers: Sequence[int]) -> list[int]:
    offsets = np.array(numbers) - min(numbers)
    return (offsets // np.gcd.reduce(offsets)).tolist()


def _gaps(numbers: Sequence[int], places: Sequence[int]) -> tuple[str, ...]:
    step = (max(numbers) - min(numbers)) // max(places)
    missing = [str(min(numbers) + step * place) for place in sorted(set(range(max(places))) - set(places))]
    return (f"missing_bscans (no image numbered {', '.join(missing[:20])})",) if missing else ()


def _refuse_hexadecimal_names(files: Sequence[Path]) -> None:
    stems = [path.stem for path in files]
    hexadecimal = all(re.fullmatch(r"[0-9A-Fa-f]{7,8}", stem) for stem in stems)
    if hexadecimal and len({re.sub(r"\d+$", "", stem) for stem in stems}) > 1:
        raise InputError("the images have HEYEX's hexadecimal names, which do not give their order; add their XML file")


def _refuse_strays(files: Sequence[Path], *, has_counter: bool) -> None:
    """A copy, an overlay or a mask is named unlike the B-scans. Names that all differ, as with a hash, are fine."""
    patterns = [_text_and_numbers(path)[::2] for path in files]
    usual, count = Counter(patterns).most_common(1)[0]
    is_numbered = all(len(pattern) > 1 for pattern in patterns)
    if count == len(files) or (count == 1 and not is_numbered) or (has_counter and count <= len(files) / 3):
        return
    stray = next(path for path, pattern in zip(files, patterns, strict=True) if pattern != usual)
    raise InputError(
        f'"{stray.name}" is not named like "{files[patterns.index(usual)].name}", so it may be a copy, an overlay or '
        "another scan; keep only the B-scans of one volume in the folder"
    )
