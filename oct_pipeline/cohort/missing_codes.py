"""Finding numbers such as -999 that stand for a missing value."""

from typing import NamedTuple

import numpy as np

_NINES = (99, 999, 9999, 99999, 999999, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99)
_OTHER_CODES = (77, 88, 98, 777, 888, 997, 998, 7777, 8888, 9998)
_CANDIDATES = np.array([0, -1, -9, 9, *(sign * code for code in (*_NINES, *_OTHER_CODES) for sign in (1, -1))], float)


class FoundCodes(NamedTuple):
    certain: list[float]
    """They cannot be measurements of this column."""
    doubtful: list[float]
    """They lie apart from the other values, but could be real."""


def find_missing_codes(values: np.ndarray, known_range: tuple[float, float] | None = None) -> FoundCodes:
    """The usual codes that lie outside the range of the other values, and outside the `known_range` of training."""
    values = values[np.isfinite(values)]
    is_candidate = np.isin(values, _CANDIDATES)
    found = FoundCodes([], [])
    if not is_candidate.any():
        return found
    others = np.append(values[~is_candidate], known_range or [])
    # From the inside out, so that a real 98 widens the range before 99 is judged.
    for code, count in sorted(zip(*np.unique(values[is_candidate], return_counts=True), strict=True), key=_size):
        verdict = _judge(code, count, others, rows=None if known_range else len(values))
        if verdict:
            getattr(found, verdict).append(float(code))
        else:
            others = np.append(others, code)
    return found


def _size(code_and_count: tuple[float, int]) -> float:
    return abs(code_and_count[0])


def _judge(code: float, count: int, others: np.ndarray, *, rows: int | None) -> str | None:
    """`rows` is None if `others` include the range of training, so that even a single row can be judged."""
    if not others.size:
        return "certain" if code <= -999 else None
    low, high = others.min(), others.max()
    gap, spread = max(low - code, code - high), high - low
    if gap <= 0:
        return None
    if code <= -99 and low >= 0:
        return "certain"
    if abs(code) >= 999 and abs(code) > 8 * max(abs(low), abs(high)):
        return "certain"
    if abs(code) > 777 or code <= -77:
        is_apart = gap > spread or (count > 1 and gap > 0.1 * spread)
    elif rows is not None and rows < 10:
        is_apart = False
    elif code == 0:
        # A thickness or an age of 0. Many zeros, or zeros below a short scale, are real.
        is_rare = rows is None or (count < 0.2 * rows and len(np.unique(others)) >= 10)
        is_apart = is_rare and low >= max(5, 0.3 * spread)
    elif code < 0:
        # -1 is an ordinary value in a short scale such as -1, 0, 1, and a rare one at the end of a change score.
        is_apart = low >= 0 and (gap > max(0.1 * spread, 2) or (count > 2 and spread >= 20))
    else:
        is_apart = gap > 1.5 * spread if code == 9 else gap > spread or (count > 1 and gap > 0.5 * spread)
    return "doubtful" if is_apart else None
