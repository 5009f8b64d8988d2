"""Stepwise selection: both ways, or backward."""

import math
from typing import Any, Literal

from numpy.typing import ArrayLike

from fastfwd._inputs import options
from fastfwd._inputs.arguments import Data
from fastfwd._inputs.problem import NOTHING
from fastfwd.selection.forward import ColumnLabels, FamilyName, Grouping, Missing
from fastfwd.selection.moving import Scheme
from fastfwd.selection.result import Selection
from fastfwd.selection.rules import RuleOptions, check_rule
from fastfwd.selection.search import rule_for, search_moves
from fastfwd.selection.space import space_of
from fastfwd.selection.terms import Terms


def stepwise_select(
    X: Any,
    y: ArrayLike | None = None,
    *,
    direction: Literal["both", "backward"] = "both",
    start: Any = None,
    size: int | None = None,
    f_enter: float | None = None,
    f_remove: float | None = None,
    p_enter: float | None = None,
    p_remove: float | None = None,
    criterion: Literal["aic", "bic", "ebic"] | None = None,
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
    n_threads: int | None = None,
) -> Selection:
    """Build a linear model by adding and removing terms, one at a time.

    Under a criterion, each move is the addition or removal that lowers it most, as in R's ``step``. Under cutoffs,
    each entry is followed by the removals that are due, weakest first, as in SAS. The default is EBIC.

    Parameters
    ----------
    direction : {"both", "backward"}
        "backward" only removes.
    start : "empty", "full" or a list of terms, optional
        By default "empty" for "both", and "full" for "backward": every candidate, and no product.
    size : int, optional
        For "backward": remove the weakest terms until this many are left.
    f_enter, f_remove : float, optional
        A term enters if its F is at least `f_enter`, and leaves if it is below `f_remove`. Either defaults to the
        other. `f_remove` may not be the larger, since the search could then cycle.
    p_enter, p_remove : float, optional
        The same for p-values. `p_remove` may not be the smaller.
    max_size : int, optional
        A cap on the number of free terms in the model.
    X, y, criterion, force, exclude, groups, family, offset, weights, intercept, covariates, missing, interactions,
    n_threads
        As in `forward_select`. A term cannot leave while a product of it is in the model.

    Returns
    -------
    Selection
        `moves` lists every step. `names` and `selected` are the final model's terms.

    Examples
    --------
    >>> import numpy as np, fastfwd as ff
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 3))
    >>> X[:, 2] = X[:, 0] + X[:, 1] + X[:, 2] / 2
    >>> ff.stepwise_select(X, 2 * X[:, 0] + 1.5 * X[:, 1] + rng.normal(size=200) / 2).moves
    ['+ x2', '+ x0', '+ x1', '- x2']
    """
    adds = options.choice(direction, "direction", ("both", "backward")) == "both"
    entry, removal = _check_rules(adds, size, (f_enter, f_remove), (p_enter, p_remove), criterion, max_size)
    interactions, n_threads = options.flag(interactions, "interactions"), options.threads(n_threads)
    if start is None:
        start = "empty" if adds else "full"

    def select(data: Data) -> Selection:
        scheme = Scheme("Stepwise selection" if adds else "Backward elimination", adds, None, interactions, start)
        if data.family != "gaussian":
            from fastfwd.selection.families import FamilySelector  # least squares never loads the families

            return FamilySelector(data, entry, removal, scheme).select(None, None, n_threads)
        problem = data.problem()
        response, space = data.less_offset(problem.response(data.y), problem), space_of(problem, data)
        scheme = scheme._replace(removal_rule=rule_for(problem, removal))
        terms = Terms(problem, problem.design, problem.weights)
        return search_moves(terms, space, response, rule_for(problem, entry), scheme, n_threads)

    data = Data(X, y, force, exclude, groups, weights, intercept, covariates)
    return data.of_family(family, offset).run(missing, select)


def _check_rules(
    adds: bool, size: Any, f: tuple[Any, Any], p: tuple[Any, Any], criterion: Any, max_size: Any
) -> tuple[RuleOptions, RuleOptions]:
    """The rule to enter, and the rule to stay."""
    if criterion == "cv":
        raise ValueError('criterion="cv" chooses a size along a forward path; use forward_select')
    if adds and size is not None:
        raise ValueError('size is for direction="backward"; to cap a two-way search, use max_size')
    if not adds and (f[0] is not None or p[0] is not None):
        raise ValueError('direction="backward" enters nothing; give f_remove or p_remove, not a cutoff to enter')
    given = {"size": size, "f_enter": f[0], "f_remove": f[1], "p_enter": p[0], "p_remove": p[1], "criterion": criterion}
    if len({name[0] for name, value in given.items() if value is not None}) > 1:
        clash = " and ".join(name for name, value in given.items() if value is not None)
        raise ValueError(f"{clash} cannot be combined: give F cutoffs, p cutoffs, a criterion or a size")
    kind, level, limit = check_rule(size, f[0], p[0], criterion, max_size)
    if f[1] is not None:
        kind, stay = "f_enter", math.inf if not adds and f[1] == math.inf else options.number(f[1], "f_remove", 0)
        level, cycles = stay if f[0] is None else level, f[0] is not None and stay > level
    elif p[1] is not None:
        kind, stay = "p_enter", options.number(p[1], "p_remove", 0, 1, ends="(]" if adds else "[]")
        level, cycles = stay if p[0] is None else level, p[0] is not None and stay < level
    else:
        stay, cycles = level, False
    if cycles:
        name, side = kind[0], "at most" if kind == "f_enter" else "at least"
        raise ValueError(f"{name}_remove must be {side} {name}_enter, or a term could enter and leave in a cycle")
    return (kind, level, limit), (kind, stay, limit)
