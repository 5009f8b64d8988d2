"""What each release and each stored format pickled opens, and reads as it did then."""

import copy
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastfwd as ff
from fastfwd import _stored
from tests.guest.processes import evaluate
from tests.upgrade import make_fixture
from tests.upgrade.make_fixture import FILTER_FIELDS, data, knockoff_moments, read, read_fit

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
X, y, frame, _ = data()
INPUTS = {"X": X, "frame": frame}
FOLDER = Path(__file__).parent
NEWEST = FOLDER / f"format_{_stored.VERSION}.pickle"


@pytest.fixture(params=["as stored", "stored again"])
def again(request):
    return request.param == "stored again"


def opened(path, again):
    found = pickle.loads(path.read_bytes())
    return pickle.loads(pickle.dumps(found)) if again else found


@pytest.fixture(params=["0.1.0", "0.2.0", "format_1"])
def stored(request, again):
    return opened(FOLDER / f"{request.param}.pickle", again)


@pytest.fixture(params=["0.2.0", "format_1"])
def later(request, again):
    return opened(FOLDER / f"{request.param}.pickle", again)


def assert_same(found, expected):
    for name, value in expected.items():
        if isinstance(value, dict):
            assert list(found[name]) == list(value)
            assert_same(found[name], value)
        elif isinstance(value, np.ndarray | float) and np.asarray(value).dtype.kind == "f":
            assert_allclose(found[name], value, rtol=1e-9, atol=1e-9, err_msg=str(name))
        elif isinstance(value, np.ndarray):
            assert_array_equal(found[name], value, err_msg=name)
        else:
            assert found[name] == value, name


def test_selection(stored):
    for fit, on, expected in stored["fits"]:
        assert_same(read_fit(fit, INPUTS[on]), expected)
        assert str(fit.names[0]) in repr(fit)
        assert str(fit.names[0]) in fit.summary()


def test_selections(stored):
    for fits, on, expected in stored["many"]:
        for fit, own in zip(fits, expected, strict=True):
            assert_same(read_fit(fit, INPUTS[on]), own)
        assert_allclose(fits.predict(INPUTS[on]).T, [own["predicted"] for own in expected], atol=1e-9)


def test_sampler_draws_from_the_same_distribution(stored):
    for sampler, on, s, (mean, variance) in stored["samplers"]:
        assert type(sampler) is ff.GaussianKnockoffs
        assert_allclose(sampler.s, s)
        new_mean, new_variance = knockoff_moments(sampler, on)
        assert np.all(np.abs(new_mean - mean) <= 0.6 * np.sqrt(variance) + 1e-9)
        assert_allclose(new_variance, variance, rtol=0.1, atol=1e-12)
        assert len(ff.knockoff_filter(on, on[:, 0], sampler, rng=0).groups) == len(s)


def test_filter_result(stored):
    for result, expected in stored["filters"]:
        assert_same(read(result, FILTER_FIELDS), expected)
        assert_array_equal(np.flatnonzero(result.q_values <= result.fdr), result.selected)
        assert f"{len(result.selected)} of 12 variables" in repr(result)
        assert len(result.to_frame()) == 12


def test_estimators(stored):
    regressor, selector, predicted, transformed = pickle.loads(stored["estimators"])
    assert_allclose(regressor.predict(X), predicted)
    assert_allclose(X @ regressor.coef_ + regressor.intercept_, predicted)
    assert_array_equal(selector.transform(X), transformed)
    assert_allclose(regressor.fit(X, y).predict(X), predicted)
    selector, transformed = pickle.loads(stored["selector"])
    assert_array_equal(selector.transform(X), transformed)


def test_studies_scores_and_functions(stored):
    (study, summary), (scores, table) = stored["study"], stored["scores"]
    assert (repr(study.summary()), repr(scores)) == (summary, table)
    assert [repr(each) for each, _ in stored["printed"]] == [text for _, text in stored["printed"]]
    assert stored["functions"] == [ff.stat_partial_f, ff.fixed_knockoffs, ff.knockoff_filter]


def test_every_field_of_every_kind_of_model(later):
    for fits, on, expected, predicted, printed in later["models"]:
        for fit in fits:
            assert_same(read(fit, expected), expected)
            assert_allclose(fit.predict(*on), predicted)
            assert str(fit) == printed


def test_every_field_of_filter_results_and_inputs(later):
    for each, expected in later["whole"]:
        assert_same(read(each, expected), expected)
        assert repr(each)
    for given, coef in later["inputs"]:
        assert_allclose(ff.forward_select(*given, size=3).coef, coef)


def test_classifier_and_failures(later):
    (classifier, probabilities), (study, failures) = pickle.loads(later["classifier"]), later["failures"]
    assert_allclose(classifier.predict_proba(X), probabilities)
    assert [(failure.replicate, failure.error) for failure in study.failures] == failures


def contents(pickled):
    """The paths that a pickle names, and the fields of each kind of record in it."""
    paths, fields = set(), {}

    def note(value):
        if _stored.is_record(value):
            fields.setdefault(value[_stored.KIND], set()).update(value)
            value = list(value.values())
        for part in value if isinstance(value, list | tuple) else ():
            note(part)

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            paths.add(f"{module}.{name}")
            if name == "load_stored":
                return lambda version, record: note(record) or ff.load_stored(version, record)
            return super().find_class(module, name)

    for value in Reader(io.BytesIO(pickled)).load().values():
        if isinstance(value, bytes):
            Reader(io.BytesIO(value)).load()
    return {path for path in paths if path.startswith("fastfwd")}, fields


def test_todays_pickles_name_only_public_paths_and_keep_the_newest_format():
    """If the fields differ, raise `VERSION`, add a step to `load_stored`, and store a fixture of the new format."""
    paths, fields = contents(pickle.dumps(make_fixture.since_0_2(make_fixture.of_every_release())))
    assert all(path.rpartition(".")[0] in ("fastfwd", "fastfwd.sklearn") for path in paths)
    assert fields == contents(NEWEST.read_bytes())[1]


def test_every_kind_is_where_the_table_says():
    assert all(isinstance(_stored.class_of(kind), type) for kind in _stored._HOMES)


def test_a_later_format_is_refused_by_name():
    with pytest.raises(ValueError, match="later fastfwd"):
        ff.load_stored(_stored.VERSION + 1, {})


class OwnSampler(ff.GaussianKnockoffs):
    pass


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_subclasses_copies_and_errors(protocol):
    sampler = OwnSampler(np.eye(3))
    sampler.note = "mine"
    for twin in (pickle.loads(pickle.dumps(sampler, protocol)), copy.copy(sampler), copy.deepcopy(sampler)):
        assert (type(twin), twin.note, twin.s.tolist()) == (OwnSampler, "mine", sampler.s.tolist())
    with pytest.raises(ff.TrialError) as caught:
        ff.run_study(make_fixture.fragile, {"shift": [0]}, 6, seed=0)
    error = pickle.loads(pickle.dumps(caught.value, protocol))
    assert (str(error), error.replicate) == (str(caught.value), caught.value.replicate)
    assert len(error.study.records) == len(caught.value.study.records)


def test_stand_ins_wait_for_an_old_pickle_and_shadow_nothing():
    code = """
import pickle, sys
import fastfwd as ff
X = ff.make_design(60, 10, rng=0)
pickle.loads(pickle.dumps([ff.forward_select(X, X[:, 0]), ff.knockoff_filter(X, X[:, 0])]))
ours = {name: module for name, module in sys.modules.items() if name.startswith("fastfwd")}
print(json.dumps([name for name, module in ours.items() if "_upgrade." in name or not hasattr(module, "__file__")]))
"""
    assert evaluate(code) == []
