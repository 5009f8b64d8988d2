"""Whether text is a factor, or numbers, measurements or names in disguise. docs/tables.md states the rules."""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._inputs.faults import FILL_ROWS, Fault, row_faults
from fastfwd._inputs.table import Levels

MAX_LEVELS = 1000
_FEW_LEVELS = 20
_STRAY_FRACTION = 0.05  # of the rows; text that is more common than this among whole numbers is a label
_N_SAMPLED = 2000

_NUMBER = re.compile(r"[-+\u2212\u2013]? ?(?=[.,]?\d)\d*([.,'\u2019_ ]\d{3})*([.,]\d*)?([ed][-+]?\d+)?-?", re.I)
_STRAY_MARKS = "'\"`=~*?!;() "
_PLACEHOLDER = re.compile(r"[-\u2013\u2014_./?*]*|#.*|n\W?[ad]\W?|nan|null|none|missing|unknown", re.I)
_BAND = re.compile(r"[<>≤≥]|\d ?[-+\u2013]")
_AMOUNT = re.compile(r"[$€£¥]\W*\d|^[A-Z]{3} \d|^[\d.,]+[ %€]\D*$")  # a number with a currency or a unit
# An amount; or a number first, but for a short range; or two numbers or a year after a word.
_MEASUREMENT = re.compile(_AMOUNT.pattern + r"|^(?!\d{1,3}-\d{1,3}$)\W*\d|^\w+\W+\d+\D+\d|\W(19|20)\d\d$")
_GENOTYPE = re.compile(r"(([a-z])[/|]?\2 ?)+", re.I)
# What software writes for a missing value. "NA", "None" and "n/a" may be real answers, so they stay levels.
_MISSING = {"", "nan", "NaN", "<NA>", "#N/A", "NULL"}
_INVISIBLE = dict.fromkeys(map(ord, "\0\N{SOFT HYPHEN}\N{ZERO WIDTH SPACE}\N{WORD JOINER}\N{BYTE ORDER MARK}"))
_ROW_NUMBER_LABEL = re.compile(r"(?i:|unnamed: \d+|index|__index.*|row[_ ]?names?|(?:.*[\W_])?id)|.*[a-z]I[dD]")


def tidy(level: Hashable) -> Hashable:
    """Text without what a reader cannot see: extra spacing, invisible marks and how accents are encoded."""
    if not isinstance(level, str):
        return level
    return " ".join(unicodedata.normalize("NFC", level).translate(_INVISIBLE).split())


def _as_text(level: Hashable) -> str:
    """The level as the rules read it, with full-width characters as plain ones."""
    text = level.decode(errors="replace") if isinstance(level, bytes) else str(level)
    return str(tidy(unicodedata.normalize("NFKC", text)))


def number_faults(codes: NDArray[Any], levels: Levels, other_fix: str = "") -> list[Fault]:
    """A fault if the text is numbers that a decimal comma or a stray mark kept from being parsed."""
    step = 1 + len(levels) // _N_SAMPLED
    rows_of: Counter[str] = Counter()
    for level, n_rows in zip(levels[::step], np.bincount(codes[codes >= 0])[::step], strict=True):
        if (text := _as_text(level)) not in _MISSING and not _PLACEHOLDER.fullmatch(text):
            rows_of[text.strip(_STRAY_MARKS)] += n_rows
    numbers = {text for text in rows_of if _NUMBER.fullmatch(text)}
    others = rows_of.keys() - numbers
    if not numbers or len(numbers) < len(others):
        return []
    is_common = sum(rows_of[text] for text in others) > max(_STRAY_FRACTION * len(codes), 1)
    has_labels = is_common or any(map(_BAND.search, others))
    if has_labels and len(levels) <= _FEW_LEVELS and all(text.lstrip("-").isdigit() for text in numbers):
        return []
    rows = np.flatnonzero(codes >= 0)
    row = rows[np.array([_is_parsed(level) for level in levels])[codes[rows]].argmin()]
    fix = "convert it to numbers (check the file's decimal mark and missing-value marks)"
    return [Fault(f"holds numbers stored as text, such as {levels[codes[row]]!r} at row {row}", fix + other_fix)]


def _is_parsed(level: Any) -> bool:
    try:
        return bool(np.isfinite(float(level)))
    except ValueError:
        return False


def text_faults(codes: NDArray[Any], levels: Levels, is_forced: bool) -> list[Fault]:
    """Why text, with its levels tidied, cannot be a factor. A declared categorical is spared these rules."""
    declare = ", or make it categorical if each value is a level as written" if len(levels) <= MAX_LEVELS else ""
    is_forced_codes = is_forced and all(str(level).isdigit() for level in levels)
    faults = [] if is_forced_codes else number_faults(codes, levels, declare)
    faults = faults or _many_value_faults(levels, len(codes), is_forced, declare)
    return faults or level_count_faults(levels) or _spelling_faults(codes, levels, declare)


def _many_value_faults(levels: Levels, n_rows: int, is_forced: bool, declare: str) -> list[Fault]:
    """Forcing vouches for dates and identifiers, which make sense as fixed effects. Amounts never do."""
    found = f"{len(levels)} distinct values in {n_rows} rows"
    if len(levels) > min(n_rows / 2, _FEW_LEVELS):
        sample = list(map(_as_text, levels[:: 1 + len(levels) // _N_SAMPLED]))
        measurements = list(filter((_AMOUNT if is_forced else _MEASUREMENT).search, sample))
        if 2 * len(measurements) > len(sample):
            finding = f"looks like dates, amounts or quantities as text, such as {measurements[0]!r} ({found})"
            return [Fault(finding, f"convert it to numbers in one unit{declare}")]
    if not is_forced and (len(levels) == n_rows > 2 or len(levels) > max(n_rows / 2, _FEW_LEVELS)):
        return [Fault(f"looks like an identifier ({found})", f"drop it{declare}")]
    return []


def _spelling_faults(codes: NDArray[Any], levels: Levels, declare: str) -> list[Fault]:
    faults = []
    if marks := [code for code, level in enumerate(levels) if _as_text(level) in _MISSING]:
        rows = np.flatnonzero(np.isin(codes, marks))
        faults += row_faults(rows, "missing value", f" (written {levels[codes[rows[0]]]!r})", FILL_ROWS + declare)
    spellings: dict[str, list[Hashable]] = {}
    for level in levels:
        text = _as_text(level).removesuffix(".")
        spellings.setdefault(text if _GENOTYPE.fullmatch(text) else text.casefold(), []).append(level)
    if clashes := [" and ".join(map(repr, alike)) for alike in spellings.values() if len(alike) > 1]:
        faults.append(Fault("has both " + ", and both ".join(clashes[:5]), f"spell each level one way{declare}"))
    return faults


def level_count_faults(levels: Levels) -> list[Fault]:
    finding = f"has {len(levels)} levels, and the limit is {MAX_LEVELS}"
    return [Fault(finding, "merge rare levels")] if len(levels) > MAX_LEVELS else []


def has_row_number_label(label: Hashable) -> bool:
    """Distinct integers may be a year or a dose, so only a label such as "id" marks them as row names."""
    return isinstance(label, str) and _ROW_NUMBER_LABEL.fullmatch(label) is not None


def row_number_faults(values: NDArray[Any]) -> list[Fault]:
    if len(values) <= _FEW_LEVELS or len(np.unique(values)) < len(values):
        return []
    finding = f"looks like an identifier, by its label and its {len(values)} distinct integers"
    return [Fault(finding, "drop it, or rename it if it is a variable")]
