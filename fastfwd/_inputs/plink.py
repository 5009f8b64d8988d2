"""PLINK 1 files, through the bed-reader package."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._columns.calls import BAND_CALLS, MISSING, Calls, blank_bits, pack_codes
from fastfwd._extras import require
from fastfwd._inputs.memory import check_memory
from fastfwd._linalg.matrices import bands
from fastfwd._native.threads import thread_count
from fastfwd._progress import progress_bar

_HEADER_BYTES = 3
# Skipping these saves time. With fewer than two columns left of a file, the reader misreads it.
_UNUSED = dict.fromkeys(["father", "mother", "sex", "pheno", "cm_position", "allele_2"])


def open_plink(path: Any) -> Any:
    """The reader of a .bed file, or of a prefix, once its .bim and .fam are read and agree with it."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must name a .bed file, got {type(path).__name__}")
    bed_reader, given = require("bed_reader", "Genotypes.from_bed"), Path(path).expanduser()
    prefix = given.with_suffix("") if given.suffix in (".bed", ".bim", ".fam") else given
    bed, bim, fam = files = [prefix.with_name(prefix.name + suffix) for suffix in (".bed", ".bim", ".fam")]
    for file in files:
        if not file.is_file():
            raise FileNotFoundError(f"{file} is missing; PLINK data needs its .bed, .bim and .fam files side by side")
    reading = bed
    try:
        reader = bed_reader.open_bed(bed, properties=_UNUSED, fam_location=fam, bim_location=bim)
        reading, is_by_variant = fam, reader.major == "SNP"
        n = len(reader.iid)
        reading = bim
        p = len(reader.sid)
    except ValueError as error:
        raise ValueError(f"{reading} is not a valid PLINK 1 file: {error}") from error
    if not n or not p:
        raise ValueError(f"{bim if n else fam} is empty")
    if not is_by_variant:
        raise ValueError(f"{bed} is stored by individual; rewrite it by variant, with plink --make-bed")
    if (size := bed.stat().st_size) != (expected := _HEADER_BYTES + p * -(-n // 4)):
        cause = "it is truncated, or does not belong to them" if size < expected else "it does not belong to them"
        raise ValueError(
            f"{bed} has {size:,} bytes, but the {n:,} samples of its .fam and the {p:,} variants of its .bim need "
            f"{expected:,}; {cause}"
        )
    return reader


def variant_names(reader: Any) -> NDArray[np.object_]:
    """The .bim's IDs, with "chromosome:position" where it has none."""
    names, unnamed = reader.sid.astype(object), np.flatnonzero(reader.sid == ".")
    places = zip(reader.chromosome[unnamed].tolist(), reader.bp_position[unnamed].tolist(), strict=True)
    names[unnamed] = [f"{chromosome}:{position}" for chromosome, position in places]
    return names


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
