"""Genotypes as an input: what they read, and what they refuse."""

import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from bed_reader import to_bed
from scipy import sparse

import fastfwd as ff
from fastfwd.sklearn import ForwardRegressor
from tests.genomes.cohorts import imputed, linked_calls

CALLS = linked_calls(np.random.default_rng(0), 37, 12, missing=0.1)
WITH_NAN = np.where(CALLS < 0, np.nan, CALLS)
FOR_BED = np.where(CALLS < 0, np.int8(-127), CALLS)  # older releases of the writer refuse some NaNs
NAMES = [f"rs{j}" for j in range(12)]


@pytest.mark.parametrize("n", [1, 2, 31, 32, 33, 130])
def test_every_number_of_rows_reads_back(n):
    calls = np.random.default_rng(n).integers(-1, 3, (n, 7))
    np.testing.assert_array_equal(ff.Genotypes(calls).to_numpy(), imputed(calls))


@pytest.mark.parametrize(
    "held",
    [
        CALLS,
        np.asfortranarray(CALLS).astype(np.int64),
        np.where(CALLS < 0, -9, CALLS).tolist(),
        WITH_NAN.astype(np.float32),
        np.ma.masked_array(CALLS.astype(np.uint8), CALLS < 0),
        sparse.csr_array(CALLS),
        pd.DataFrame(WITH_NAN),
        pd.DataFrame(WITH_NAN).astype("Int8"),
        pl.DataFrame(WITH_NAN, nan_to_null=True).cast(pl.Int8),
    ],
    ids=lambda held: type(held).__name__,
)
def test_calls_may_be_held_in_any_way(held):
    np.testing.assert_array_equal(ff.Genotypes(held).to_numpy(), imputed(CALLS))


def test_they_are_a_copy_and_can_be_pickled():
    calls, position = CALLS.copy(), np.arange(12)
    genotypes = ff.Genotypes(calls, "X", position, NAMES)
    np.testing.assert_array_equal(calls, CALLS)
    calls[:], position[:] = 0, 0
    again = pickle.loads(pickle.dumps(genotypes))
    np.testing.assert_array_equal(again.to_numpy(), imputed(CALLS))
    assert (again.names, again.position.tolist(), set(again.chromosome)) == (NAMES, list(range(12)), {"X"})
    assert repr(again) == f"Genotypes: 37 samples x 12 variants, {np.mean(CALLS < 0):.1%} of calls missing"


@pytest.mark.parametrize(
    ("value", "message"), [(3, "has 3 at row 5; write a missing"), (258, "258"), (0.5, "dosages"), (np.inf, "inf")]
)
def test_other_calls_are_refused(value, message):
    calls = pd.DataFrame(WITH_NAN, columns=NAMES)
    calls.iloc[5, 7] = value
    with pytest.raises(ValueError, match=f"calls must be 0, 1 or 2, but .*'rs7'.*{message}"):
        ff.Genotypes(calls)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chromosome": [1] * 4 + [2] * 4 + [1] * 4}, "out of order: chromosome 1 starts again at 'x8', after 2"),
        ({"chromosome": 1, "position": [*range(11), 3]}, "out of order: 'x11' has position 3, after 10"),
        ({"position": [*range(6), *range(6)]}, "pass chromosome too"),
        ({"position": [*range(11), np.nan]}, "position is nan for variant 'x11'"),
        ({"position": range(11)}, "position must have one entry for each of the 12 variants"),
        ({"chromosome": [1.0] * 11 + [np.nan]}, "chromosome is missing for variant 'x11'"),
        ({"chromosome": np.array([1.0] * 11 + [np.nan])}, "chromosome is missing for variant 'x11'"),
        ({"chromosome": np.array(["X"] * 11 + [None])}, "chromosome is missing for variant 'x11'"),
        *(({"chromosome": ["X"] * 11 + [gap]}, "missing for variant 'x11'") for gap in (None, np.nan, pd.NA)),
        ({"names": NAMES[1:]}, "names must have one entry"),
    ],
)
def test_a_bad_map_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ff.Genotypes(CALLS, **options)


@pytest.fixture
def bed(tmp_path):
    properties = {
        "iid": [f"id{i}" for i in range(37)],
        "sid": NAMES,
        "chromosome": ["2"] * 6 + ["X"] * 6,
        "bp_position": [*range(10, 16), *range(6)],
        "allele_1": list("ACGT" * 3),
    }
    to_bed(path := tmp_path / "cohort.v1.bed", FOR_BED, properties)
    return path


@pytest.mark.parametrize("suffix", ["", ".bed"])
def test_plink_files_are_read(bed, suffix):
    genotypes = ff.Genotypes.from_bed(str(bed.with_suffix("")) + suffix)
    np.testing.assert_array_equal(genotypes.to_numpy(), imputed(CALLS))
    assert (genotypes.names, genotypes.chromosome[6], genotypes.position[1]) == (NAMES, "X", 11)
    assert (genotypes.samples[36], genotypes.alleles[2]) == ("id36", "G")
    assert ff.forward_select(genotypes, imputed(CALLS)[:, 4], size=1).names == ["rs4"]


@pytest.mark.parametrize("suffix", [".bed", ".bim", ".fam"])
def test_a_missing_file_is_named(bed, suffix):
    bed.with_suffix(suffix).unlink()
    with pytest.raises(FileNotFoundError, match=f"cohort.v1{suffix} is missing"):
        ff.Genotypes.from_bed(bed)


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        (".bed", lambda data: data[:-5], "has 118 bytes.* need 123; it is truncated"),
        (".bed", lambda data: b"text" + data, "bed is not a valid PLINK"),
        (".bed", lambda data: b"", "bed is not a valid PLINK"),
        (".bim", lambda data: data[:-8], "bim is not a valid PLINK"),
        (".bim", lambda data: b"".join(data.splitlines(True)[1:]), "11 variants.*does not belong"),
        (".bim", lambda data: data.replace(b"\t11\t", b"\tnan\t"), "bim is not a valid.*'rs1' has position nan"),
        (".bim", lambda data: data.replace(b"\t11\t", b"\tNA\t"), "bim is not a valid.*'NA'"),
        (".fam", lambda data: b"", "fam is empty"),
    ],
)
def test_a_damaged_file_is_named(bed, suffix, damage, message):
    file = bed.with_suffix(suffix)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(ValueError, match=message):
        ff.Genotypes.from_bed(bed)


@pytest.mark.parametrize("method", [ff.forward_select, ff.knockoff_filter])
def test_y_must_match_the_samples(bed, method):
    genotypes = ff.Genotypes.from_bed(bed)
    y = pd.Series(np.sin(np.arange(37.0)), genotypes.samples)
    with pytest.raises(ValueError, match="y has 36 rows, but X has 37"):
        method(genotypes, y.to_numpy()[1:])
    with pytest.raises(ValueError, match=r"not in their order; align them with y.loc\[X.samples\]"):
        method(genotypes, y[::-1])
    np.testing.assert_array_equal(method(genotypes, y).selected, method(genotypes, y.to_numpy()).selected)


def test_ids_that_are_numbers_are_checked_too(tmp_path):
    to_bed(tmp_path / "a.bed", FOR_BED, {"iid": [str(i) for i in range(1, 38)]})
    genotypes, y = ff.Genotypes.from_bed(tmp_path / "a.bed"), pd.Series(imputed(CALLS)[:, 4], range(1, 38))
    for aligned in (y, y.reset_index(drop=True)):
        assert ff.forward_select(genotypes, aligned, size=1).selected.tolist() == [4]
    with pytest.raises(ValueError, match="not in their order"):
        ff.forward_select(genotypes, y[::-1])


def test_unnamed_and_repeated_variants_keep_their_own_coefficients(tmp_path):
    properties = {
        "sid": [".", ".", ".", "a", "a", "a"],
        "chromosome": ["7"] * 6,
        "bp_position": [5, 9, 9, 10, 11, 12],
    }
    to_bed(tmp_path / "a.bed", FOR_BED[:, :6].copy(), properties)
    genotypes = ff.Genotypes.from_bed(tmp_path / "a.bed")
    assert genotypes.names == ["7:5", "7:9", "7:9#2", "a", "a#2", "a#3"]
    assert set(ff.forward_select(genotypes, np.sin(np.arange(37)), size=6).coefficients) == set(genotypes.names)


def test_estimators_take_them():
    y = imputed(CALLS)[:, 4]
    np.testing.assert_allclose(
        ForwardRegressor(size=1).fit(ff.Genotypes(CALLS), y).predict(ff.Genotypes(CALLS)), y, atol=1e-12
    )


def test_a_job_too_large_for_memory_is_refused_at_once(monkeypatch):
    genotypes = ff.Genotypes(np.tile(CALLS, (30, 2000)))
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**8))
    y = np.arange(1110.0)
    with pytest.raises(MemoryError, match=r"1,110 x 24,000 needs about 0.\d GB.*0.1 GB is available.*fewer joint"):
        ff.knockoff_filter(genotypes, y, n_copies=9, aggregate="joint")
    with pytest.raises(MemoryError, match="your own knockoffs or statistic"):
        ff.knockoff_filter(genotypes, y, statistic=ff.stat_coef_diff)
    assert not genotypes._fitted
