"""The one rule for patient ids.

Case and spaces never tell two patients apart. Ids that differ only in leading zeros or punctuation look alike: they
are joined only on request, and never lie on two sides of a split.
"""

import re
import unicodedata
from functools import lru_cache

from oct_pipeline.errors import InputError

# Each id is looked at several times on its way through a join or a study.
_MOST_REMEMBERED = 2**16
_EYE_ENDING = re.compile(r"(?<=\d)[\W_]*(od|os|re|le|r|l|right|left)\W*$|(?<=\w)[-_/(]+(od|os|right|left)\W*$")


@lru_cache(maxsize=_MOST_REMEMBERED)
def patient_key(patient: str) -> str:
    """Equal for two spellings of one id, such as `P02` and `p 02`, or `7` and `7.0`."""
    key = "".join(unicodedata.normalize("NFKC", patient).casefold().split())
    return re.sub(r"^(\d+)\.0$", r"\1", key)


@lru_cache(maxsize=_MOST_REMEMBERED)
def lookalike_key(patient: str) -> str:
    """Equal for ids that may be one patient's, such as `007` and `7`, or `P-02` and `p2`."""
    key = patient_key(patient)
    parts = re.findall(r"\d+|[^\W\d_]+", key)
    return " ".join(part.lstrip("0") or "0" for part in parts) or key


def split_key(patient: str) -> str:
    """Equal for ids that must stay on one side of a split: look-alikes, and `P02_OD` with `P02_OS`."""
    return lookalike_key(_EYE_ENDING.sub("", patient_key(patient)))


def check_id(patient: str) -> str:
    """The id, unless a spreadsheet has rounded it to something like 1.23457E+11."""
    if re.fullmatch(r"\d([.,]\d+)?[eE]\+\d+", patient):
        raise InputError(
            f'the id "{patient}" was rounded by a spreadsheet, so that different patients may share it; '
            "export the table again with this column formatted as text"
        )
    return patient
