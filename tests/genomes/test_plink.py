"""PLINK filesets as they come: their text, their samples' IDs, and models carried from one to another."""

import pickle
import re
import shutil
import subprocess
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from numpy.testing import assert_allclose, assert_array_equal

import fastfwd as ff
from fastfwd.sklearn import ForwardClassifier, ForwardRegressor, ForwardSelector, KnockoffSelector
from tests.genomes.cohorts import imputed, linked_calls, trait

N, P = 203, 12
RNG = np.random.default_rng(0)
CALLS = np.where(RNG.random((N, P)) < 0.05, -1, RNG.binomial(2, 0.5, (N, P)))
X = imputed(CALLS)
Y = X[:, 2] - X[:, 7] + 2 * X[:, 2] * X[:, 9] + RNG.normal(size=N) / 2
NAMES, SHUFFLE = np.array([f"v{j}" for j in range(P)]), RNG.permutation(N)


@pytest.fixture
def fileset(tmp_path):
    """Writes a.bed, and reads it."""

    def make(calls=CALLS, **columns):
        n, p = calls.shape
        usual = {"sid": [f"v{j}" for j in range(p)], "chromosome": ["1"] * p, "bp_position": 100 * np.arange(1, p + 1)}
        usual |= {"allele_1": ["A"] * p, "allele_2": ["G"] * p, "iid": [f"s{i}" for i in range(n)]}
        to_bed(tmp_path / "a.bed", np.where(calls < 0, -127, calls).astype(np.int8, order="C"), usual | columns)
        return ff.Genotypes.from_bed(tmp_path / "a")

    return make


def advised(call, argument, **variables):
    """The value of the expression that the refusal offers."""
    with pytest.raises(ValueError, match=f"index of {argument}") as caught:
        call()
    return eval(re.search(r"align them with (.*?), (or|which)", str(caught.value))[1], variables)


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: text.replace(b"\t", b" "),
        lambda text: b"  " + text.replace(b"\t", b" \t ").replace(b"\n", b" \r\n"),
        lambda text: b"# a comment\n" + text.replace(b"\n", b"\n \n#another\n"),
        lambda text: text.replace(b"\n", b" more fields\n", 3).rstrip(),
        lambda text: re.sub(rb"(v\d+)\t\S+", rb"\1", text),
        lambda text: text.replace(b"\t1000\t", b"\t1e+03\t"),
    ],
    ids=["spaces", "padding", "comments", "extra fields", "five columns", "exponent"],
)
def test_any_text_that_plink_reads(fileset, tmp_path, rewrite):
    plain = fileset()
    for file in (tmp_path / "a.bim", tmp_path / "a.fam"):
        file.write_bytes(rewrite(file.read_bytes()))
    genotypes = ff.Genotypes.from_bed(tmp_path / "a")
    assert_array_equal(genotypes.to_numpy(), X)
    for attribute in ("names", "chromosome", "position", "alleles", "other_alleles", "samples", "family_ids"):
        assert_array_equal(getattr(genotypes, attribute), getattr(plain, attribute))


def test_ids_are_kept_as_written(fileset, tmp_path):
    fileset(CALLS[:6, :6])
    ids = ["a#1", '"b', "NA", "007", "à\N{NO-BREAK SPACE}c", "#d"]
    (tmp_path / "a.bim").write_text("".join(f"0 {name} 0 {2**31} A G\n" for name in ids), "utf-8")
    (tmp_path / "a.fam").write_text("".join(f"f{name} {name} 0 0 0 -9\n" for name in ids), "utf-8")
    genotypes = ff.Genotypes.from_bed(tmp_path / "a")
    assert genotypes.names == genotypes.samples.tolist() == ids
    assert (genotypes.family_ids[3], genotypes.position[5]) == ("f007", 2**31)


def test_a_long_allele_widens_no_other(fileset, tmp_path):
    fileset(np.ones((4, 2000)), allele_1=["A" * 5000] + ["A"] * 1999)
    tracemalloc.start()
    genotypes = ff.Genotypes.from_bed(tmp_path / "a")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(genotypes.alleles[0]), peak < 5e6) == (5000, True)


def test_unplaced_variants_stay_beside_their_neighbours(fileset, pyplot):
    rng = np.random.default_rng(1)
    calls = linked_calls(rng, 600, 400, run=4)
    y, position = trait(rng, calls, np.arange(0, 400, 28)), np.tile(1000 + 10 * np.arange(200), 2)
    chromosome = np.repeat(["1", "2"], 200)
    placed = ff.knockoff_filter(
        fileset(calls, chromosome=chromosome, bp_position=position), y, fdr=0.2, n_copies=2, rng=0
    )
    position[::7], position[5::70] = -9, 0
    result = ff.knockoff_filter(
        fileset(calls, chromosome=chromosome, bp_position=position), y, fdr=0.2, n_copies=2, rng=0
    )
    assert_array_equal(result.W, placed.W)
    assert_array_equal(result.loci()["lead_position"], position[result.leads])
    assert len(result.leads) > 5
    assert_allclose(result.loci()[["start", "end"]], placed.loci()[["start", "end"]], atol=20)
    assert_allclose(result.plot().get_xlim(), placed.plot().get_xlim(), atol=20)


def test_the_filter_works_along_the_genome_whatever_the_order_of_the_file(fileset, pyplot):
    rng = np.random.default_rng(1)
    calls, order = linked_calls(rng, 600, 400, run=4), rng.permutation(400)
    y, chromosome, position = trait(rng, calls, np.arange(0, 400, 28)), np.repeat(["1", "2"], 200), np.arange(1, 401)
    neat, mixed = (
        ff.knockoff_filter(
            fileset(calls[:, at], chromosome=chromosome[at], bp_position=position[at]), y, n_copies=2, rng=0
        )
        for at in (np.arange(400), order)
    )
    assert len(neat.selected_groups) > 9
    assert mixed.groups.max() == pytest.approx(neat.groups.max(), rel=0.1)
    assert (mixed.loci()["end"] - mixed.loci()["start"]).max() < 40
    assert np.ptp(mixed.plot().get_xlim()) == np.ptp(neat.plot().get_xlim())


def test_estimators_match_variants_and_samples(fileset):
    train, swap = fileset(), {"allele_1": ["G"] * P, "allele_2": ["A"] * P}
    other = fileset(
        np.where(CALLS < 0, -1, 2 - CALLS)[:9, :0:-1], sid=NAMES[:0:-1], **{k: v[1:] for k, v in swap.items()}
    )
    for estimator, y, method in [
        (ForwardRegressor(), Y, "predict"),
        (ForwardClassifier(), Y > 2, "predict_proba"),
        (ForwardSelector(), Y, "transform"),
        (KnockoffSelector(0.4, exclude=[0], force=[2], random_state=0), Y, "transform"),
    ]:
        apply = getattr(estimator.fit(train, y), method)
        assert_allclose(apply(other), apply(X[:9]))
        with pytest.raises(ValueError, match="not in their order"):
            estimator.fit(train, pd.Series(y, train.samples)[::-1])


def test_the_mouse_data_opens_as_it_is(reference, pyplot):
    mice = ff.Genotypes.from_bed(reference / "mouse_hs1940")
    assert (mice.shape, np.count_nonzero(mice.position == -9), mice.family_ids[0]) == ((1940, 12226), 1926, "1_3")
    y = pd.read_csv(reference / "mouse_hs1940.fam", sep=r"\s+", header=None, index_col=[0, 1])[5]
    fit = ff.forward_select(mice, y, size=3, missing="drop")
    assert mice.chromosome[fit.selected[0]] == "17"  # the MHC, for the share of CD8 cells
    result = ff.knockoff_filter(mice, y, fdr=0.3, n_copies=4, missing="drop", rng=0)
    assert "17" in set(result.loci()["chromosome"])
    assert result.loci()["start"].min() > 0
    assert result.plot().get_xlabel() == "chromosome"


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (Y, {}),
        (Y, {"interactions": True}),
        (Y, {"intercept": False, "weights": 1 + np.arange(N) % 3}),
        (Y > 2, {"family": "binomial"}),
        (np.round(np.abs(Y)), {"family": "poisson"}),
        (np.column_stack([np.exp(-Y), np.ones(N)]), {"family": "cox"}),
    ],
)
def test_predictions_follow_names_and_alleles(fileset, y, options):
    fit = pickle.loads(pickle.dumps(ff.forward_select(fileset(), y, size=4, **options)))
    columns = np.array([j for j in range(P)[::-1] if j in fit.columns or j % 2])
    is_swapped, rows = columns % 3 != 1, np.flatnonzero((CALLS[:, 2] < 0) | (CALLS[:, 7] < 0))
    calls = CALLS[rows][:, columns]
    alleles = {"allele_1": np.where(is_swapped, "g", "A"), "allele_2": np.where(is_swapped, "A", "0")}
    other = fileset(np.where(is_swapped & (calls >= 0), 2 - calls, calls), sid=NAMES[columns], **alleles)
    assert_allclose(fit.predict(other), fit.predict(X[rows]))
    assert_allclose(fit.predict_path(other), fit.predict_path(X[rows]))
    assert_allclose(fit.at(0).predict(other), fit.at(0).predict(X[rows]))


def test_many_responses_and_summed_chunks_follow_them_too(fileset):
    train, complete = fileset(), np.maximum(CALLS, 0)
    swap = {"allele_1": ["G"] * P, "allele_2": ["A"] * P}
    other = fileset(np.where(CALLS < 0, -1, 2 - CALLS)[:9, ::-1], sid=NAMES[::-1], **swap)
    fits = ff.forward_select_many(train, np.column_stack([Y, X[:, 0] + Y]))
    assert_allclose(fits.predict(other), fits.predict(X[:9]))
    chunks = [(fileset(complete[:99]), Y[:99]), (fileset(2 - complete[99:], **swap), Y[99:])]
    fit = ff.forward_select(ff.CrossProducts.from_chunks(chunks))
    assert_allclose(fit.predict(fileset(2 - complete, **swap)), ff.forward_select(complete, Y).predict(complete))


def test_a_fit_on_a_frame_fills_missing_calls_with_its_means(fileset):
    frame, other = pd.DataFrame(X, columns=NAMES), fileset(CALLS[:60, ::-1], sid=NAMES[::-1])
    for y, options in [(Y, {"interactions": True}), (Y > 2, {"family": "binomial"})]:
        fit = ff.forward_select(frame, y, **options)
        assert_allclose(fit.predict(other), fit.predict(X[:60]))
    with pytest.raises(ValueError, match="has missing calls, but the fit kept no mean"):
        ff.forward_select(frame, Y, intercept=False).predict(other)


def test_variants_that_are_absent_or_differ_are_named(fileset):
    fit = ff.forward_select(fileset(), Y)
    with pytest.raises(ValueError, match="X has no variant 'v2', which the model uses"):
        fit.predict(fileset(CALLS[:, 3:], sid=NAMES[3:]))
    with pytest.raises(ValueError, match="'v2' has alleles T/C in X, but had A/G"):
        fit.predict(fileset(allele_1=["T"] * P, allele_2=["C"] * P))


def test_repeated_ids_are_told_apart_by_position_and_alleles(fileset):
    def part(columns):
        position, allele = np.array([5, 5, 9, 9, 9])[columns], np.array(list("ACAAA"))[columns]
        return fileset(CALLS[:, columns], sid=["a"] * len(columns), bp_position=position, allele_1=allele)

    fit = ff.forward_select(part([0, 1, 2, 3]), Y, force=[1], size=0)
    assert_allclose(fit.predict(part([2, 1])), fit.predict(X[:, :4]))
    with pytest.raises(ValueError, match="no variant 'a#2'"):
        fit.predict(part([0]))
    with pytest.raises(ValueError, match="has 1 of variant 'a#3' where the fit had 2"):
        ff.forward_select(part([0, 1, 2, 3]), Y, size=1).predict(part([3]))


@pytest.mark.skipif(not shutil.which("plink1.9"), reason="needs PLINK")
def test_a_split_by_plink(fileset, tmp_path):
    whole, parts = fileset(), []
    (tmp_path / "ids").write_text("".join(f"0 s{i}\n" for i in range(150)))
    for option in ("--keep", "--remove"):
        command = f"plink1.9 --bfile a {option} ids --make-bed --memory 100 --out part"
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
        parts.append(ff.Genotypes.from_bed(tmp_path / "part"))
    fit, plain = ff.forward_select(parts[0], Y[:150], size=P), ff.forward_select(imputed(CALLS[:150]), Y[:150], size=P)
    assert whole.alleles.tolist() != parts[0].alleles.tolist() != parts[1].alleles.tolist()
    filled = np.where(CALLS < 0, imputed(CALLS[:150]).mean(axis=0), CALLS)
    assert_allclose(fit.predict(parts[1]), plain.predict(filled[150:]))


NUMBERS = np.arange(1, N + 1)
TEXT, FAMILIES, WITHIN = np.strings.add("s", NUMBERS.astype(str)), NUMBERS // 3, NUMBERS % 3
LABELLINGS = {
    "text": ({"iid": TEXT}, TEXT),
    "integers": ({"iid": NUMBERS.astype(str)}, NUMBERS),
    "floats": ({"iid": NUMBERS.astype(str)}, NUMBERS.astype(float)),
    "zero-padded": ({"iid": np.strings.zfill(NUMBERS.astype(str), 6)}, NUMBERS),
    "pairs": ({"iid": TEXT}, pd.MultiIndex.from_arrays([0 * NUMBERS, TEXT])),
    "reversed pairs": ({"iid": TEXT}, pd.MultiIndex.from_arrays([TEXT, ["0"] * N])),
    "within families": (
        {"fid": FAMILIES.astype(str), "iid": WITHIN.astype(str)},
        pd.MultiIndex.from_arrays([FAMILIES, WITHIN]),
    ),
    "families": ({"fid": NUMBERS.astype(str), "iid": ["x"] * N}, NUMBERS),
}


@pytest.mark.parametrize("labelling", LABELLINGS)
def test_shuffled_ids_are_refused_with_advice_that_works(fileset, labelling):
    columns, index = LABELLINGS[labelling]
    genotypes, y = fileset(**columns), pd.Series(np.where(NUMBERS == 5, np.nan, Y), index)
    expected, shuffled = ff.forward_select(X[NUMBERS != 5], y.dropna().to_numpy()).names, y.iloc[SHUFFLE]
    aligned = advised(lambda: ff.forward_select(genotypes, shuffled, missing="drop"), "y", y=shuffled, X=genotypes)
    assert_array_equal(aligned, y)
    for given in (aligned, y, y.reset_index(drop=True)):
        names = ff.forward_select(genotypes, given, missing="drop").names
        assert names == [name.replace("x", "v") for name in expected]


def test_unknown_ids_are_refused(fileset):
    genotypes, y = fileset(iid=NUMBERS.astype(str)), pd.Series(Y, NUMBERS).rename({4: -1}).iloc[SHUFFLE]
    aligned = advised(lambda: ff.forward_select(genotypes, y), "y", y=y, X=genotypes)
    assert_array_equal(aligned, np.where(NUMBERS == 4, np.nan, Y))
    with pytest.raises(ValueError, match=r"differs from X's IDs; if the rows are in the same order, pass y.to_numpy"):
        ff.forward_select(genotypes, pd.Series(Y, TEXT))


def test_leftover_row_numbers_and_an_id_read_as_nan_contradict_nothing(fileset):
    genotypes = fileset(iid=["NA", *TEXT[1:]])
    for index in (3 * SHUFFLE, [np.nan, *TEXT[1:]]):
        assert ff.forward_select(genotypes, pd.Series(Y, index)).names == ff.forward_select(genotypes, Y).names


@pytest.mark.parametrize("holder", ["bed", "calls", "frame", "array"])
@pytest.mark.parametrize("argument", ["covariates", "offset", "weights", "folds"])
def test_every_argument_with_rows_is_checked(fileset, holder, argument):
    frame, values = pd.DataFrame(X.round(), TEXT), pd.Series(1 + NUMBERS % 4, TEXT, name="age")
    held = {"bed": fileset(iid=TEXT), "calls": ff.Genotypes(frame), "frame": frame, "array": X}[holder]
    y, shuffled = pd.Series(Y, TEXT), values.iloc[SHUFFLE]

    def select(given):
        return ff.forward_select(held, y, criterion="cv", max_size=2, **{argument: given})

    aligned = advised(lambda: select(shuffled), argument, X=held, y=y, **{argument: shuffled})
    assert_array_equal(aligned, values)
    fit = select(aligned)
    if argument in ("covariates", "offset") and holder != "array":
        given = advised(lambda: fit.predict(held, **{argument: shuffled}), argument, X=held, **{argument: shuffled})
        assert_allclose(fit.predict(held, **{argument: given}), fit.predict(held, **{argument: values}))


@pytest.mark.parametrize("form", [np.array, list, pd.Series])
@pytest.mark.parametrize(
    ("method", "y", "options"),
    [
        (ff.forward_select, Y, {}),
        (ff.stepwise_select, 1.0 + (Y > 2), {"family": "binomial"}),
        (ff.knockoff_filter, Y, {"n_copies": 2, "rng": 0}),
    ],
)
def test_minus_nine_is_no_phenotype(fileset, form, method, y, options):
    genotypes, coded = fileset(), form(np.where(NUMBERS % 20 == 4, -9, y))
    with pytest.raises(
        ValueError, match="y has -9, PLINK's code for a missing value, in 10 rows, first row 3"
    ) as caught:
        method(genotypes, coded, missing="drop", **options)
    mended = eval(re.search("pass (.*) and", str(caught.value))[1], {"y": coded, "np": np})
    assert method(genotypes, mended, missing="drop", **options).n_dropped == 10


def test_minus_nine_elsewhere(fileset):
    genotypes, coded = fileset(), np.where(NUMBERS == 4, -9, 50 + NUMBERS % 7)
    for call in [
        lambda: ff.forward_select(genotypes, Y, covariates=pd.DataFrame({"age": coded, "sex": list("fm" * N)[:N]})),
        lambda: ff.forward_select(genotypes, np.where(coded < 0, -9, 2), family="binomial"),
        lambda: ff.forward_select_many(genotypes, np.column_stack([Y, coded])),
        lambda: ff.score_candidates(genotypes, coded),
    ]:
        with pytest.raises(ValueError, match="has -9"):
            call()
    assert ff.forward_select(genotypes, Y, covariates=NUMBERS % 30 - 15).n_dropped == 0
    assert ff.forward_select(X, coded).n_dropped == 0
