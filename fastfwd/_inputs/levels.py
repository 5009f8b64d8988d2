"""Whether a column's distinct values are the levels of a factor, or numbers, dates or names in disguise."""

import datetime
import re
import unicodedata
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from fastfwd._inputs.arrays import bad_rows_error

Levels = tuple[Hashable, ...]

MAX_LEVELS = 1000
# Up to this many levels, "36 months" and "60 months" are a factor, and a small table may repeat few values.
_FEW_LEVELS = 20
_N_SAMPLED = 2000

_SIGN = r"[-+\N{MINUS SIGN}\N{EN DASH}]?"
_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽]|USD|EUR|GBP|CHF)?"
_DIGITS = r"[.,]?\d(?:[.,'_\s\N{RIGHT SINGLE QUOTATION MARK}]?\d)*[.,]?(?:[eEdD][-+]?\d+)?"
_AMOUNT = rf"""(?:=?["'])?[<>~(]?\s*{_SIGN}{_CURRENCY}\s*{_SIGN}{_DIGITS}\s*%?{_CURRENCY}[-)]?["']?"""
_NUMBER = re.compile(_AMOUNT)
_QUANTITY = re.compile(rf"{_AMOUNT}\s*[^\d\s]{{1,8}}")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?\s*(?:[ap]m)?\s*(?:Z|UTC|GMT|[-+]\d\d:?\d*)?"
_CALENDAR = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/.]\d{1,2}[-/.](?:\d{4}|\d\d)|(?:19|20)\d\d[-/](?:0[1-9]|1[0-2])"
    rf"|(?:[a-z]+,? )?(?:{_DAY}[-. ]*{_MONTH}|{_MONTH} {_DAY}),?[- ]*\d{{2,4}}|\d{{4}}年\d+月\d+日"
)
_DATE = re.compile(rf"(?:{_CALENDAR})(?:[T, ]+{_CLOCK})?|{_CLOCK}", re.IGNORECASE)
# What software writes for a missing value. "NA", "None" and "n/a" may be real answers, so they stay levels.
_MISSING = {"", "nan", "NaN", "<NA>", "#N/A", "NULL"}
_INVISIBLE = dict.fromkeys(map(ord, "\0\N{SOFT HYPHEN}\N{ZERO WIDTH SPACE}\N{WORD JOINER}\N{BYTE ORDER MARK}"))
_PLACEHOLDERS = {*(text.lower() for text in _MISSING), "na", "n/a", "none", "?", "-", ".", "missing"}
_IDENTIFIER_LABEL = re.compile(r"(?i:|unnamed: \d+|index|row[_ ]?names?|(?:.*[\W_])?id)|.*[a-z]I[dD]")
DATE_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


def check_text(codes: NDArray[np.integer], levels: Sequence[Hashable], place: str) -> None:
    """Refuse text that a factor would misread. A column declared categorical is spared these checks."""
    sample = levels[:: 1 + len(levels) // _N_SAMPLED]
    texts = [text for level in sample if (text := str(level).strip()).lower() not in _PLACEHOLDERS]
    dates = [text for text in texts if _DATE.fullmatch(text)]
    if 2 * len(dates) > len(texts):
        raise date_error(place, f"such as {dates[0]!r}")
    patterns = [_NUMBER, _QUANTITY] if len(levels) > _FEW_LEVELS else [_NUMBER]
    n_numbers = sum(any(pattern.fullmatch(text) for pattern in patterns) for text in texts)
    if texts and 2 * n_numbers >= len(texts):
        raise _numbers_error(codes, levels, place)


def _numbers_error(codes: NDArray[np.integer], levels: Sequence[Hashable], place: str) -> ValueError:
    unreadable = np.array([not _reads_as_number(level) for level in levels])
    row = int(unreadable[codes].argmax())
    return ValueError(
        f"{place} holds numbers stored as text, such as {levels[codes[row]]!r} at row {row}; convert it to "
        "numbers (check the file's decimal mark and missing-value marks), or to a categorical type if its "
        "values are labels"
    )


def _reads_as_number(level: Hashable) -> bool:
    try:
        return bool(np.isfinite(float(str(level))))
    except ValueError:
        return False


def tidy(level: Hashable) -> Hashable:
    """Text without what a reader cannot see: extra spacing, invisible marks and how accents are encoded."""
    if not isinstance(level, str):
        return level
    return " ".join(unicodedata.normalize("NFC", level).translate(_INVISIBLE).split())


def tidy_levels(codes: NDArray[np.integer], levels: Levels, place: str) -> tuple[NDArray[np.integer], Levels]:
    """Merge levels that look the same, and refuse those that may or may not mean the same."""
    tidied = tuple(map(tidy, levels))
    if any(missing := [level in _MISSING for level in tidied]):
        mark = f" (written {levels[missing.index(True)]!r})"
        raise bad_rows_error(np.array(missing)[codes], place, "missing value", mark)
    first: dict[str, Hashable] = {}
    for level in tidied:
        # Short codes, such as the genotypes "AA" and "Aa", do differ by case.
        if len(text := str(level)) > 2 and first.setdefault(text.casefold(), level) != level:
            raise ValueError(
                f"{place} has both {first[text.casefold()]!r} and {level!r}; spell them alike, or convert "
                "the column to a categorical type if they are different levels"
            )
    if tidied == levels:
        return codes, levels
    code_of = {level: code for code, level in enumerate(sorted(set(tidied), key=str))}
    return np.array([code_of[level] for level in tidied])[codes], tuple(code_of)


def check_level_count(n_levels: int, n_rows: int, place: str) -> None:
    """Refuse a factor that would fit the rows one by one, or that is too wide to score."""
    if n_levels == n_rows > 2 or n_levels > max(n_rows / 2, _FEW_LEVELS):
        raise _identifier_error(n_levels, n_rows, place)
    if n_levels > MAX_LEVELS:
        raise ValueError(
            f"{place} has {n_levels} levels, and the limit is {MAX_LEVELS}; merge rare levels, or if it is "
            "an identifier, drop or exclude it"
        )


def has_identifier_label(label: Hashable) -> bool:
    """Distinct integers may be a year or a dose, so only a label such as "id" marks them as row names."""
    return isinstance(label, str) and _IDENTIFIER_LABEL.fullmatch(label) is not None


def check_not_row_numbers(values: NDArray[np.generic], place: str) -> None:
    if len(values) > _FEW_LEVELS and len(np.unique(values)) == len(values):
        raise _identifier_error(len(values), len(values), place)


def _identifier_error(n_levels: int, n_rows: int, place: str) -> ValueError:
    found = f"{n_levels} distinct values in {n_rows} rows"
    return ValueError(f"{place} looks like an identifier ({found}); drop or exclude it")


def date_error(place: str, detail: str) -> ValueError:
    return ValueError(
        f"{place} holds dates or times ({detail}); convert it to a number such as days since a start, or to "
        "a categorical type, or drop or exclude it"
    )
