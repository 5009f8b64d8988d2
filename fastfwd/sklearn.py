"""scikit-learn estimators for forward selection and the knockoff filter."""

from collections.abc import Hashable, Sequence
from inspect import signature
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from fastfwd._extras import require
from fastfwd._inputs.arguments import Counts
from fastfwd._inputs.arrays import real_array
from fastfwd._inputs.data import as_numeric
from fastfwd._inputs.frames import open_frame
from fastfwd._inputs.genotypes import Genotypes
from fastfwd._inputs.options import choice
from fastfwd._inputs.outcomes import FAMILY_NAMES, is_survival, with_gaps_as_nan
from fastfwd._inputs.prediction import matched_calls
from fastfwd._inputs.variants import Variants
from fastfwd.selection.forward import forward_select
from fastfwd.selection.stepwise import stepwise_select

require("sklearn", "fastfwd.sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.feature_selection import SelectorMixin  # noqa: E402
from sklearn.utils._set_output import _get_output_config  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets, type_of_target  # noqa: E402
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data  # noqa: E402

__all__ = ["ForwardClassifier", "ForwardRegressor", "ForwardSelector", "KnockoffSelector"]


class _Estimator(BaseEstimator):
    _variants: Variants | None = None  # if the fit was on Genotypes

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Options that an older release did not have take their defaults."""
        options = signature(type(self)).parameters.values()
        defaults = {option.name: option.default for option in options if option.default is not option.empty}
        super().__setstate__(defaults | state)

    def _checked(self, X: Any, *, reset: bool) -> Any:
        """Frames go to fastfwd whole, which keeps their categorical columns. It also looks for NaN itself."""
        frame = open_frame(X, "X")
        if reset:
            self._variants = X._table("X").variants if isinstance(X, Genotypes) else None
        if frame or np.ma.isMaskedArray(X) or isinstance(X, Genotypes):
            # A stored index is no feature, so scikit-learn is shown the frame without it.
            validate_data(self, frame.native if frame else X, reset=reset, skip_check_array=True)
            return X
        return validate_data(
            self,
            X,
            reset=reset,
            dtype=None,
            accept_sparse=["csc", "csr"],
            ensure_all_finite=False,
            ensure_min_samples=2 if reset else 1,
        )

    def _check_candidates_finite(self, X: Any) -> None:
        """scikit-learn's checks demand an error for NaN anywhere in a numeric array. Excluded columns are spared."""
        if X.dtype.kind == "f" and self.missing != "drop":
            as_numeric(X).check_finite(set(self._excluded()))

    def _excluded(self) -> Sequence[int]:
        return ()

    def _checked_response(self, y: Any, family: str) -> Any:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        is_pair = family == "cox" or (family == "binomial" and is_survival(y))
        if is_pair or open_frame(y, "y") or len(getattr(y, "shape", ())) == 1:
            return y  # with its index, which fastfwd compares with X's
        return column_or_1d(y if family == "binomial" else real_array(y, "y"), warn=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.target_tags.positive_only = self.family == "poisson"
        tags.input_tags.sparse = True
        return tags


class _Selector(SelectorMixin, _Estimator):
    support_: NDArray[np.bool_]

    def _keep(self, columns: NDArray[np.int64]) -> None:
        self.support_ = np.zeros(self.n_features_in_, dtype=bool)
        self.support_[columns] = True

    def _get_support_mask(self) -> NDArray[np.bool_]:
        check_is_fitted(self, "support_")
        return self.support_

    def transform(self, X: Any) -> Any:
        """The selected columns of X, in X's order."""
        columns = self.get_support(indices=True).tolist()
        if isinstance(X, Genotypes) and self._variants:
            return matched_calls(X._table("X"), self._variants, columns).dense()
        frame = open_frame(X, "X")
        if not frame:
            X = validate_data(self, X, reset=False, dtype=None, accept_sparse="csr", ensure_all_finite=False)
            self._check_candidates_finite(X)
            return self._transform(X)
        self._checked(X, reset=False)
        if not columns:  # scikit-learn's warning and empty result, without reading the frame
            return self._transform(np.broadcast_to(0.0, frame.shape))
        # Columns are dropped before any conversion, so that text among them cannot change the others' type.
        kept = nw.from_native(frame.native, eager_only=True)[:, columns]
        library = _get_output_config("transform", self)["dense"]
        if library == "default":
            return np.array(kept.to_numpy())
        return kept.to_polars() if library == "polars" else kept.to_pandas()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.allow_nan = self.missing == "drop"
        return tags


class _Forward(_Estimator):
    _families: tuple[str, ...] = FAMILY_NAMES  # the first is the default

    def __init__(
        self,
        size: int | None = None,
        *,
        f_enter: float | None = None,
        p_enter: float | None = None,
        criterion: str | None = None,
        max_size: int | None = None,
        force: Any = (),
        exclude: Any = (),
        groups: Any = None,
        family: str | None = None,
        intercept: bool = True,
        missing: str = "raise",
        interactions: bool = False,
        direction: str = "forward",
        start: Any = None,
        f_remove: float | None = None,
        p_remove: float | None = None,
        folds: Any = 10,
        random_state: Any = None,
        n_threads: int | None = None,
    ) -> None:
        self.size = size
        self.f_enter = f_enter
        self.p_enter = p_enter
        self.criterion = criterion
        self.max_size = max_size
        self.force = force
        self.exclude = exclude
        self.groups = groups
        self.family = family
        self.intercept = intercept
        self.missing = missing
        self.interactions = interactions
        self.direction = direction
        self.start = start
        self.f_remove = f_remove
        self.p_remove = p_remove
        self.folds = folds
        self.random_state = random_state
        self.n_threads = n_threads

    def _select(self, X: Any, y: Any, sample_weight: Any) -> None:
        options = {name: getattr(self, name) for name in _FORWARD_OPTIONS}
        options["family"] = self._families[0] if self.family is None else choice(self.family, "family", self._families)
        y, X = self._checked_response(y, options["family"]), self._checked(X, reset=True)
        options["weights"] = None if sample_weight is None else Counts(_as_counts(sample_weight))
        two_way = {name: options.pop(name) for name in ("direction", "start", "f_remove", "p_remove")}
        folds, rng = options.pop("folds"), options.pop("random_state")
        if choice(self.direction, "direction", ("forward", "both", "backward")) != "forward":
            self.selection_ = stepwise_select(X, y, **two_way, **options)
        elif given := [name for name, value in two_way.items() if name != "direction" and value is not None]:
            raise ValueError(f'{given[0]} needs direction="both" or "backward"')
        else:
            self.selection_ = forward_select(X, y, folds=folds, rng=rng, **options)
        self.selected_ = self.selection_.selected

    def _excluded(self) -> Sequence[int]:
        return self.selection_._layout.excluded


_FORWARD_OPTIONS = tuple(_Forward().get_params())


def _as_counts(weights: Any) -> Any:
    """Weights that average under 1, such as boosting's, are not counts: scale them to count each row once."""
    values = real_array(weights, "sample_weight")
    total, n_rows = values.sum(dtype=float), np.count_nonzero(values)
    if not (0 < total < n_rows and values.min() >= 0):
        return weights
    return (weights if hasattr(weights, "iloc") else values) * (n_rows / total)


class ForwardSelector(_Selector, _Forward):
    """Keep the columns that forward selection chooses, forced ones included.

    The parameters are those of `fastfwd.forward_select`, with `random_state` for `rng`. With `direction` "both" or
    "backward" they are those of `fastfwd.stepwise_select`.

    Attributes
    ----------
    selection_ : the result of `forward_select`, with its step table and plot.
    selected_ : positions of the selected columns, in order of entry.
    support_ : a mask of the columns that `transform` keeps.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Run the selection. A row of weight 2 counts as two rows."""
        self._select(X, y, sample_weight)
        self._keep(self.selection_.columns)
        return self


class _Linear(_Forward):
    def _coef(self) -> NDArray[np.float64]:
        # scikit-learn pairs `coef_` with the columns, and turns to `feature_importances_` where there is none.
        layout = self.selection_._layout
        if wide := [layout.names[j] for j in layout.levels if layout.names and len(layout.slot_labels(j)) > 1]:
            raise AttributeError(
                f"coef_ has one entry for each column, but the factor {wide[0]!r} has several indicators; "
                "use selection_.coef and selection_.coef_names, or feature_importances_"
            )
        if any(self.selection_.coef[layout.n_slots :]):
            raise AttributeError(
                "coef_ has one entry for each column, but the model has a product of columns; "
                "use selection_.coef and selection_.coef_names, or feature_importances_"
            )
        return self.selection_.coef[: layout.n_slots]

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        return self.selection_._model.effect_sizes()

    def _checked_new(self, X: Any) -> Any:
        check_is_fitted(self, "selection_")
        if isinstance(X, Genotypes):
            return X
        frame = open_frame(X, "X")
        if not frame:
            X = self._checked(X, reset=False)
            self._check_candidates_finite(X)
        elif not self._has_fitted_labels(frame.names):
            self._checked(X, reset=False)
        return X

    def _has_fitted_labels(self, labels: Sequence[Hashable]) -> bool:
        """Whether the fit's columns are all there and in order, as scikit-learn demands. Others may be too."""
        fitted = dict.fromkeys(getattr(self, "feature_names_in_", ()))
        return bool(fitted) and [label for label in labels if label in fitted] == list(fitted)


class ForwardRegressor(RegressorMixin, _Linear):
    """Least squares, or with ``family="poisson"`` a model of counts, on the terms that forward selection chooses.

    The parameters are those of `fastfwd.forward_select`, with `random_state` for `rng`. With `direction` "both" or
    "backward" they are those of `fastfwd.stepwise_select`. A `family` of None is "gaussian".

    Attributes
    ----------
    selection_ : the result of `forward_select`, with its step table and plot.
    selected_ : positions of the selected columns, in order of entry.
    coef_, intercept_ : the fit, with one coefficient for each column and zeros outside the model. If a factor
        has several indicators there is no `coef_`: use `selection_.coef` and `selection_.coef_names`.
    feature_importances_ : by column, the size of its coefficient, or the range of a factor's level effects.
    """

    _families = ("gaussian", "poisson")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Run the selection and fit its model. A row of weight 2 counts as two rows."""
        self._select(X, y, sample_weight)
        self.intercept_ = self.selection_.intercept
        return self

    @property
    def coef_(self) -> NDArray[np.float64]:
        return self._coef()

    def predict(self, X: Any) -> NDArray[np.float64]:
        """The fitted model's prediction for each row of X."""
        X = self._checked_new(X)
        return self.selection_.predict(X)


def _plain_labels(y: Any) -> Any:
    """y without any declared order of its classes, which scikit-learn's scorers take to be sorted."""
    if not hasattr(y, "iloc"):
        return np.asarray(y)
    dtypes = y.dtypes if y.ndim == 2 else [y.dtype]
    return y if all(isinstance(dtype, np.dtype) for dtype in dtypes) else y.astype(object)


class ForwardClassifier(ClassifierMixin, _Linear):
    """Logistic regression of two classes on the terms that forward selection chooses.

    The parameters are those of `ForwardRegressor`, but the family is always "binomial".

    Attributes
    ----------
    classes_ : the two labels, sorted.
    coef_, intercept_ : the log odds of the second class, with shapes (1, p) and (1,).
    selection_, selected_, feature_importances_ : as in `ForwardRegressor`.
    """

    _families = ("binomial",)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Run the selection and fit its model. A row of weight 2 counts as two rows."""
        y = None if y is None else _plain_labels(y)
        if y is not None and not (self.missing == "drop" and np.isnan(with_gaps_as_nan(y, "binomial")).any()):
            labels = y.infer_objects() if hasattr(y, "iloc") else y
            check_classification_targets(labels)
            if (kind := type_of_target(labels, input_name="y")) != "binary":
                raise ValueError(f"Only binary classification is supported. The type of the target is {kind}.")
        self._select(X, y, sample_weight)
        self.classes_ = np.array(self.selection_.classes)
        self.intercept_ = np.array([self.selection_.intercept])
        return self

    @property
    def coef_(self) -> NDArray[np.float64]:
        return self._coef()[None]

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """The log odds of the second class."""
        X = self._checked_new(X)
        return self.selection_.linear_predictor(X)

    def predict_log_proba(self, X: Any) -> NDArray[np.float64]:
        """The logarithm of `predict_proba`, which stays finite where that is 0."""
        return -np.logaddexp(0, self.decision_function(X)[:, None] * [1, -1])

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """The probability of each class, as a column."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """The likelier class for each row of X."""
        is_second = self.decision_function(X) > 0
        return self.classes_[is_second.astype(int)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class KnockoffSelector(_Selector):
    """Keep the columns that the knockoff filter selects.

    The parameters are those of `fastfwd.knockoff_filter`, with `random_state` for `rng`.

    Attributes
    ----------
    result_ : the result of `knockoff_filter`, with W, the thresholds and its plot.
    selected_ : positions of the selected columns, sorted.
    support_ : a mask of those and the forced columns, which are the ones kept.
    """

    def __init__(
        self,
        fdr: float = 0.1,
        *,
        knockoffs: Any = None,
        statistic: Any = "coef_diff",
        offset: int = 1,
        n_copies: int | None = None,
        aggregate: str | None = None,
        groups: Any = None,
        force: Any = (),
        exclude: Any = (),
        family: str = "gaussian",
        missing: str = "raise",
        random_state: Any = None,
        n_threads: int | None = None,
    ) -> None:
        self.fdr = fdr
        self.knockoffs = knockoffs
        self.statistic = statistic
        self.offset = offset
        self.n_copies = n_copies
        self.aggregate = aggregate
        self.groups = groups
        self.force = force
        self.exclude = exclude
        self.family = family
        self.missing = missing
        self.random_state = random_state
        self.n_threads = n_threads

    def fit(self, X: Any, y: Any, covariates: Any = None) -> Self:
        """Run the filter. `covariates` has a row for each row of X."""
        from fastfwd.knockoffs.filter import knockoff_filter

        options = self.get_params(deep=False)
        y, X = self._checked_response(y, self.family), self._checked(X, reset=True)
        self.result_ = knockoff_filter(X, y, covariates=covariates, rng=options.pop("random_state"), **options)
        self.selected_ = self.result_.selected
        self._keep(np.append(self.selected_, self.result_.forced))
        return self

    def _excluded(self) -> Sequence[int]:
        return np.setdiff1d(np.flatnonzero(self.result_.groups < 0), self.result_.forced).tolist()
