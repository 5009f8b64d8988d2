"""PLINK 1 files. The bed-reader package reads the calls, but refuses or misreads text that PLINK takes."""

import os
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._columns.calls import BAND_CALLS, MISSING, Calls, blank_bits, pack_codes
from fastfwd._extras import require
from fastfwd._linalg.matrices import bands
from fastfwd._memory import check_memory
from fastfwd._native.threads import thread_count
from fastfwd._progress import progress_bar

Records = NDArray[np.void]

_HEADER_BYTES = 3
# Text is held as objects, so that one long allele does not widen all others. R writes a position as 1e+05.
_BIM = np.dtype([("chromosome", "O"), ("id", "O"), ("position", "f8"), ("allele_1", "O"), ("allele_2", "O")])
_FAM = np.dtype([("fid", "O"), ("iid", "O")])


def open_plink(path: Any) -> tuple[Any, Records, Records]:
    """The reader of a .bed file, or of a prefix, and the lines of its .bim and .fam, once they agree with it."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must name a .bed file, got {type(path).__name__}")
    bed_reader, given = require("bed_reader", "Genotypes.from_bed"), Path(path).expanduser()
    prefix = given.with_suffix("") if given.suffix in (".bed", ".bim", ".fam") else given
    bed, bim, fam = files = [prefix.with_name(prefix.name + suffix) for suffix in (".bed", ".bim", ".fam")]
    for file in files:
        if not file.is_file():
            raise FileNotFoundError(f"{file} is missing; PLINK data needs its .bed, .bim and .fam files side by side")
    try:
        people, variants = _read_records(reading := fam, _FAM), _read_records(reading := bim, _BIM)
        n, p = len(people), len(variants)
        reader = bed_reader.open_bed(reading := bed, iid_count=n, sid_count=p)
        is_by_variant = reader.major == "SNP"
    except ValueError as error:
        raise ValueError(f"{reading} is not a valid PLINK 1 file: {error}") from error
    if not n or not p:
        raise ValueError(f"{bim if n else fam} is empty")
    for name, position in variants[["id", "position"]][~(np.abs(variants["position"]) < 2**53)][:1]:
        raise ValueError(f"{bim} is not a valid PLINK 1 file: variant {name!r} has position {position}")
    if not is_by_variant:
        raise ValueError(f"{bed} is stored by individual; rewrite it by variant, with plink --make-bed")
    if (size := bed.stat().st_size) != (expected := _HEADER_BYTES + p * -(-n // 4)):
        cause = "it is truncated, or does not belong to them" if size < expected else "it does not belong to them"
        raise ValueError(
            f"{bed} has {size:,} bytes, but the {n:,} samples of its .fam and the {p:,} variants of its .bim need "
            f"{expected:,}; {cause}"
        )
    return reader, variants, people


def _read_records(path: Path, fields: np.dtype[np.void]) -> Records:
    """As in PLINK, only ASCII white space parts fields, and "#" starts a comment only at the start of a line."""
    with path.open("rb") as file:
        spaced = (b" ".join(line.split()).decode(errors="backslashreplace") for line in file)
        lines = (line for line in spaced if line and line[0] != "#")
        if not (first := next(lines, "")):
            return np.empty(0, fields)
        has_centimorgans = fields is _BIM and first.count(" ") >= 5
        columns = (0, 1, 3, 4, 5) if has_centimorgans else range(len(fields.descr))
        return np.loadtxt(chain([first], lines), fields, comments=None, delimiter=" ", usecols=columns, ndmin=1)


def variant_ids(variants: Records) -> NDArray[np.object_]:
    """The .bim's IDs, with "chromosome:position" where it has none."""
    ids, is_unnamed = variants["id"].copy(), variants["id"] == "."
    places = variants[["chromosome", "position"]][is_unnamed].tolist()
    ids[is_unnamed] = [f"{chromosome}:{int(position)}" for chromosome, position in places]
    return ids


def read_calls(reader: Any, progress: bool | None) -> Calls:
    n, p = reader.shape
    check_memory(n * p / 4, f"reading {n:,} x {p:,} calls", "keep fewer variants or samples with plink")
    bits = blank_bits(n, p)
    with progress_bar(p, progress, "variant", title="Reading") as advance:
        for band in bands(p, n, 16 * BAND_CALLS):
            counts = reader.read(np.s_[:, band], "int8", "F", num_threads=thread_count()).T.view(np.uint8)
            pack_codes(np.minimum(counts, MISSING, out=counts), bits[band])  # a missing call comes as -127
            advance(len(counts))
    return Calls(bits, n)
