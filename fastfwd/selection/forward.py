"""Forward selection for one response."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from numpy.typing import ArrayLike

from fastfwd._inputs import options
from fastfwd._inputs.arguments import Data
from fastfwd._inputs.problem import NOTHING, Problem
from fastfwd._native.arrays import Vector
from fastfwd.selection.cross_validation import Fold, checked_folds, cross_validate, fold_labels, make_folds
from fastfwd.selection.moving import Scheme
from fastfwd.selection.result import Selection
from fastfwd.selection.rules import RuleOptions, check_rule
from fastfwd.selection.search import rule_for, search, search_moves
from fastfwd.selection.space import ModelSpace, space_of
from fastfwd.selection.terms import Terms

if TYPE_CHECKING:
    from fastfwd.selection.families import FamilySelector

Criterion = Literal["aic", "bic", "ebic", "cv"]
FamilyName = Literal["gaussian", "binomial", "poisson", "cox"]
Missing = Literal["raise", "drop"]
ColumnLabels = Hashable | Iterable[Hashable]
Grouping = Mapping[Any, ColumnLabels] | Iterable[Any]

_FORWARD = Scheme("Forward selection", True, None, False)


def forward_select(
    X: Any,
    y: ArrayLike | None = None,
    *,
    size: int | None = None,
    f_enter: float | None = None,
    p_enter: float | None = None,
    criterion: Criterion | None = None,
    max_size: int | None = None,
    force: ColumnLabels = NOTHING,
    exclude: ColumnLabels = NOTHING,
    groups: Grouping | None = None,
    family: FamilyName = "gaussian",
    offset: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    intercept: bool = True,
    covariates: Any = None,
    missing: Missing = "raise",
    interactions: bool = False,
    folds: Any = 10,
    rng: Any = None,
    n_threads: int | None = None,
) -> Selection:
    """Build a linear model by adding, at each step, the term that improves it most.

    Every eligible candidate is scored against the current model by its partial F test. Among terms of one
    width the largest F wins. Among different widths, the one that lowers the criterion most wins, or under
    the other rules the smallest p-value. Ties go to the lowest position. A term that is constant, or that
    the model already spans, never enters.

    Give at most one of `size`, `f_enter`, `p_enter` and `criterion`. With none, `criterion` is "ebic".

    Parameters
    ----------
    X : array-like, sparse matrix, data frame or CrossProducts, n x p
        The candidates. A text or categorical column of a frame is one term, which enters whole.
    y : array-like, length n
        The response. Leave it out with `CrossProducts`.
    size : int, optional
        Add this many terms whatever their scores, or as many as are eligible.
    f_enter : float, optional
        The best candidate enters if its F is at least this.
    p_enter : float, optional
        The best candidate enters if its p-value is at most this.
    criterion : {"aic", "bic", "ebic", "cv"}, optional
        The best candidate enters if the criterion falls. "ebic" is BIC up to sqrt(n) candidates, and beyond
        that also charges for the number of models of each size, which keeps noise out when p is far above n.
        "cv" takes the size with the least cross-validated error, repeating the search inside each fold.
    max_size : int, optional
        A cap on the number of terms that a rule adds. Under "cv" it defaults to half the rows of a training fold.
    force : label, position or a collection of them
        Columns or groups that are in the model from the start. They do not count toward a size. An integer
        that is a column label means that column.
    exclude : label, position or a collection of them
        Columns or groups that are never read or entered.
    groups : dict, list of lists, or one label for each column, optional
        Columns that enter together as one term: ``{"age": ["age", "age2"]}``, ``[[0, 1], [4, 5]]`` or
        ``[0, 0, 1, 2, 3, 3]``.
    family : {"gaussian", "binomial", "poisson", "cox"}
        Least squares; logistic regression of any two values, the later being 1, of n x 2 successes and failures, or of
        proportions with their trials as weights; log-linear regression of counts; or Cox regression of an n x 2 y of
        time and event. Outside least squares, the best candidate is the one that lowers the deviance most. Its test is
        the likelihood ratio's, which allows for the dispersion unless `criterion` is "aic" or "bic".
    offset : array-like, length n, optional
        Added to the linear predictor, as in R's ``glm``.
    weights : array-like, length n, optional
        Precisions, as in R's ``lm``: row i has variance proportional to ``1 / weights[i]``. In a family they
        multiply the rows' log-likelihoods, and are relative unless all are whole numbers. A zero drops the row.
    intercept : bool
        Whether the model has an intercept.
    covariates : array-like or data frame, optional
        Further columns, factors included, that are in every model and are never tested.
    missing : {"raise", "drop"}
        "drop" leaves out, before the search, each row with a gap in y, the weights or a column that is read.
    interactions : bool
        Whether the product "a:b" of two terms is a candidate once both are in the model.
    folds : int, one label for each row, a scikit-learn splitter, or a list of (train, test) rows
        For "cv". A count deals the rows out at random.
    rng : seed or Generator, optional
        For that deal.
    n_threads : int, optional
        Threads to use. The default is the cores that the process is allowed.

    Returns
    -------
    Selection
        The terms in order of entry, each step's scores, why the search stopped, and the fitted model.

    Raises
    ------
    ValueError, TypeError
        For missing or infinite values, columns that would be misread, and options that are out of range or
        conflict. The message names the argument or column.

    Examples
    --------
    >>> import numpy as np, fastfwd as ff
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 1000))
    >>> y = 3 * X[:, 7] - 2 * X[:, 42] + rng.normal(size=100)
    >>> ff.forward_select(X, y).selected
    array([ 7, 42])
    """
    method = ForwardMethod.checked(size, f_enter, p_enter, criterion, max_size, interactions, folds, rng, n_threads)
    data = Data(X, y, force, exclude, groups, weights, intercept, covariates, method.fold_labels)
    return data.of_family(family, offset).run(missing, method.select)


class ForwardMethod(NamedTuple):
    """The checked options that say how to search."""

    rule: RuleOptions
    scheme: Scheme | None  # if products are candidates
    folds: Any
    rng: Any
    n_threads: int | None

    @classmethod
    def checked(
        cls, size: Any, f_enter: Any, p_enter: Any, criterion: Any, max_size: Any, interactions: Any, folds: Any,
        rng: Any, n_threads: Any,
    ) -> Self:  # fmt: skip
        rule = check_rule(size, f_enter, p_enter, criterion, max_size)
        scheme = _FORWARD._replace(interactions=True) if options.flag(interactions, "interactions") else None
        return cls(rule, scheme, checked_folds(folds) if criterion == "cv" else folds, rng, options.threads(n_threads))

    @property
    def fold_labels(self) -> Any:
        return fold_labels(self.folds) if self.rule[0] == "cv" else None

    def select(self, data: Data) -> Selection:
        if data.family != "gaussian":
            return self.for_family(data).select(self.folds, self.rng, self.n_threads)
        problem = data.problem()
        y = data.less_offset(problem.response(data.y), problem)
        return self.search(problem, space_of(problem, data), y, self.make_folds(data, problem, y))

    def for_family(self, data: Data) -> "FamilySelector":
        from fastfwd.selection.families import FamilySelector  # least squares never loads the families

        return FamilySelector(data, self.rule, None, self.scheme or _FORWARD)

    def make_folds(self, data: Data, problem: Problem, y: Vector) -> list[Fold]:
        return make_folds(self.folds, data, problem, y, self.rng) if self.rule[0] == "cv" else []

    def search(self, problem: Problem, space: ModelSpace, y: Vector, folds: list[Fold]) -> Selection:
        rule = rule_for(problem, self.rule)
        if folds:
            return cross_validate(problem, space, y, rule, folds, self.scheme, self.n_threads)
        if self.scheme:
            return search_moves(
                Terms(problem, problem.design, problem.weights), space, y, rule, self.scheme, self.n_threads
            )
        return search(problem, problem.design, space, y, rule, self.n_threads)
