import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastfwd as ff
from tests.sparse_route import kept_sparse

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(30, 5)), RNG.normal(size=30)
FRAME = pd.DataFrame({"group": list("abc") * 10, "height": X[:, 0], "weight": X[:, 1]})
CALLS = {
    "select": ff.forward_select,
    "no steps": lambda X, y: ff.forward_select(X, y, size=0),
    "groups": lambda X, y: ff.forward_select(X, y, groups=[[0, 1]], exclude=[2]),
    "many": lambda X, y: ff.forward_select_many(X, np.column_stack([y, y])),
    "scores": ff.score_candidates,
    "order": ff.entry_order,
}


def spoilt(array, where, value):
    array = array.copy()
    array[where] = value
    return array


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "2 missing"), (-np.inf, "2 infinite")])
def test_nan_and_inf_are_reported_with_their_column(call, form, value, cause):
    message = f"column 3 of X has {cause} values.*row 7"
    with kept_sparse(form(spoilt(X, ([7, 9], 3), value))) as given, pytest.raises(ValueError, match=message):
        CALLS[call](given, Y)


def test_nan_after_a_factor_is_reported_under_its_own_label():
    with pytest.raises(ValueError, match="column 'weight' of X has 1 missing value"):
        ff.forward_select(FRAME.assign(weight=spoilt(Y, 4, np.nan)), Y, exclude="height")


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (X, spoilt(Y, 2, np.nan), "y has 1 missing value"),
        (X, spoilt(Y, 2, np.inf), "y has 1 infinite value"),
        (np.ma.masked_greater(X, 1), Y, r"X has \d+ masked values"),
        (list(np.ma.masked_greater(X, 1)), Y, r"X has \d+ masked values"),
        (X, np.ma.masked_greater(Y, 1), r"y has \d+ masked values"),
        (X + 0j, Y, "X must hold real numbers, but holds complex"),
        (sparse.csr_array(X + 1j), Y, "X must hold real numbers, but holds complex"),
        (X, Y + 1j, "y must hold real numbers, but holds complex"),
        (X.astype(str), Y, "X must hold real numbers, but holds text"),
        (spoilt(X.astype(object), (1, 2), "1.5"), Y, "column 2 of X must hold real numbers, but holds '1.5'"),
        (spoilt(X.astype(object), (1, 2), None), Y, "column 2 of X has 1 missing value"),
        (X.astype("M8[s]"), Y, "holds dates"),
        (X, Y[:-1], "y has 29 rows, but X has 30"),
        (X, X, "y must be a vector or one column"),
        (X, 1.0, "y must be a vector"),
        (X, None, "y must be an array"),
        (X[:, 0], Y, "X must be 2-D"),
        (X[None], Y, "X must be 2-D"),
        (X[:0], Y[:0], "X has no rows"),
        (X[:, :0], Y, "X has no columns"),
        ([[1, 2], [3]], [1, 2], "X is not a rectangular array"),
        ({"a": Y}, Y, "X must be an array or a data frame, got dict"),
    ],
)
def test_bad_data(X, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ff.forward_select(X, y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": -1}, "size must be at least 0"),
        ({"size": 2.5}, "size must be an integer"),
        ({"size": True}, "size must be an integer"),
        ({"max_size": -1}, "max_size must be at least 0"),
        ({"f_enter": -1}, "f_enter must be at least 0"),
        ({"f_enter": np.nan}, "f_enter must be finite"),
        ({"f_enter": "4"}, "f_enter must be a number"),
        ({"p_enter": 0}, "p_enter must be above 0 and at most 1"),
        ({"p_enter": 5}, "p_enter must be above 0 and at most 1"),
        ({"criterion": "cp"}, "criterion must be one of 'aic', 'bic', 'ebic'"),
        ({"size": 2, "f_enter": 4}, "size and f_enter cannot be combined"),
        ({"size": 2, "max_size": 4}, "size and max_size cannot be combined"),
        ({"p_enter": 0.1, "criterion": "aic"}, "p_enter and criterion cannot be combined"),
        ({"intercept": "no"}, "intercept must be True or False"),
        ({"n_threads": 0}, "n_threads must be at least 1"),
        ({"weights": -np.ones(30)}, "weights has 30 negative values"),
        ({"weights": np.zeros(30)}, "weights are all zero"),
        ({"weights": np.ones(3)}, "weights has 3 rows"),
        ({"weights": np.full(30, np.nan)}, "weights has 30 missing values"),
        ({"force": ["hieght"]}, "force names 'hieght', which is not a column of X; did you mean 'height'"),
        ({"exclude": "age"}, "exclude names 'age'"),
        ({"force": [3]}, "force has position 3, but X has columns 0 to 2"),
        ({"force": [-1]}, "force has position -1"),
        ({"force": [True, False, True]}, "not a mask"),
        ({"force": [1.0]}, "force names 1.0"),
        ({"force": ["height"], "exclude": [1]}, "'height' is in both force and exclude"),
        ({"groups": [[0, 1], [1, 2]]}, "'height' in two groups"),
        ({"groups": {"a": []}}, "empty group"),
        ({"groups": {"a": ["age"]}}, r"groups\['a'\] names 'age'"),
        ({"groups": {"group": [1, 2]}}, "label of a column outside it"),
        ({"groups": [0, 1]}, "a label for each of X's 3 columns"),
        ({"groups": "height"}, "groups must be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ff.forward_select(FRAME, Y, **options)


def test_bad_arguments_of_the_other_functions():
    with pytest.raises(ValueError, match="rule must be one of"):
        ff.entry_order(X, Y, "lasso")
    with pytest.raises(ValueError, match="max_steps must be at least 0"):
        ff.entry_order(X, Y, max_steps=-1)
    with pytest.raises(TypeError, match="column 'group' of X is categorical"):
        ff.entry_order(FRAME, Y)
    with pytest.raises(ValueError, match="model has position 5"):
        ff.score_candidates(X, Y, model=[5])
    with pytest.raises(ValueError, match="X has no column labels"):
        ff.forward_select(X, Y, force="age")
    with pytest.raises(ValueError, match="Y must be 2-D"):
        ff.forward_select_many(X, Y)
    with pytest.raises(ValueError, match="Y has 5 rows, but X has 30"):
        ff.forward_select_many(X, X.T)
    with pytest.raises(ValueError, match="column 1 of Y has 1 missing value"):
        ff.forward_select_many(X, spoilt(X, (0, 1), np.nan))
