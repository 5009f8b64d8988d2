"""The knockoff filter: from X and y to a selection with a controlled false discovery rate."""

from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from fastfwd._inputs import options
from fastfwd._inputs.arguments import Data
from fastfwd._inputs.cross_products import CrossProducts
from fastfwd._inputs.genotypes import Genotypes
from fastfwd._inputs.labels import is_auto
from fastfwd._inputs.outcomes import is_survival
from fastfwd._inputs.problem import NOTHING
from fastfwd._native.arrays import Matrix, Vector
from fastfwd._native.threads import limit_threads, thread_map
from fastfwd._progress import progress_bar
from fastfwd._random import repeatable, stream
from fastfwd.knockoffs.constructions.interface import Copies
from fastfwd.knockoffs.findings import result_of
from fastfwd.knockoffs.plan import copies_for, scorer_for
from fastfwd.knockoffs.prepare import prepare
from fastfwd.knockoffs.request import AGGREGATES, STATISTICS, Request, Statistic
from fastfwd.knockoffs.result import KnockoffResult
from fastfwd.knockoffs.statistics.coef_diff import rank_weights
from fastfwd.knockoffs.statistics.public import built_in_name
from fastfwd.knockoffs.statistics.rivals import Scorer
from fastfwd.knockoffs.threshold import check_level, decide


def knockoff_filter(
    X: Any,
    y: Any = None,
    knockoffs: Any = None,
    *,
    statistic: str | Statistic = "coef_diff",
    fdr: float = 0.1,
    offset: int = 1,
    n_copies: int | None = None,
    aggregate: str | None = None,
    groups: Any = None,
    force: Any = NOTHING,
    exclude: Any = NOTHING,
    covariates: Any = None,
    family: str = "gaussian",
    missing: str = "raise",
    rng: Any = None,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> KnockoffResult:
    """Select the variables that y depends on, so that on average at most `fdr` of the selection is false.

    Parameters
    ----------
    X, y : n x p variables, as an array or a data frame, and the response. A text or categorical column is
        tested whole. Or `CrossProducts` and no y, which are filtered with fixed-X knockoffs. `Genotypes` are
        filtered in local blocks, and give a `GenomeResult`.
    knockoffs : None estimates a sampler from X, and tries normal scores and curves for skewed data. Otherwise a
        sampler, "fixed" for fixed-X knockoffs, an n x p array, or a sequence of such arrays.
    statistic : "coef_diff", "partial_f", "omp", "mp", or any `f(X, X_k, y) -> W` that flips the sign of
        `W[j]` when column j is swapped with its knockoff. A function receives read-only float64 arrays of the
        tested columns, less what forced columns and covariates explain. Its W is summed over each group, unless
        it has one entry a group.
    fdr : The target false discovery rate.
    offset : 1 (knockoff+) controls the FDR. 0 controls only a modified FDR.
    n_copies : How many knockoff copies to draw. With no `knockoffs` and a built-in statistic, at least ten and enough
        for one discovery; otherwise one. One copy is the textbook filter, which selects either nothing or at least
        `1 / fdr` variables.
    aggregate : How several copies decide. "pooled", the default with no `knockoffs` and a built-in statistic, sets one
        threshold for all and takes what reaches it in more than half; its FDR is measured, not proved. "evalue", the
        default otherwise, keeps any theorem and needs about `2 / fdr` discoveries. "joint" keeps it for model-X
        knockoffs, and can select as few as `1 / (n_copies * fdr)`. "frequency" takes the variables that more than
        half the copies select, and has no guarantee.
    groups : Columns that are tested together: a dict from names to columns, lists of columns, a label for each
        column, or "auto" for those of `group_variables`, which is the default for `Genotypes`. The FDR then counts
        groups.
    force, exclude : Columns, by label or position, that are in every model or in none. Neither is tested.
    covariates : Further columns, factors included, that are in every model and are never tested.
    family : "gaussian", "binomial", "poisson" or "cox", with y as in `forward_select`. "coef_diff" is then that
        family's lasso. A function receives y as 0 and 1, as counts, or as the columns time and event.
        The `stat_` functions stand for their names.
    missing : "drop" first leaves out each row with a gap in y or in a column that is read.
    rng : A seed or a NumPy Generator.
    n_threads : By default, all that the process may use. It never changes the result.
    progress : Show progress bars. By default a long run shows them on a terminal.
    """
    fdr, offset = check_level(fdr, offset)
    n_copies = None if n_copies is None else options.count(n_copies, "n_copies", 1)
    progress = options.progress(progress)
    if not callable(statistic):
        statistic = options.choice(statistic, "statistic", STATISTICS)
    data = Data(X, y, force, exclude, None if is_auto(groups) else groups, None, True, covariates)
    data = data.of_family("cox" if callable(statistic) and family == "gaussian" and is_survival(y) else family)
    is_capped = isinstance(statistic, partial) and statistic.keywords.get("max_steps") is not None
    if data.family != "gaussian" and not is_capped:
        statistic = built_in_name(statistic) or statistic
    if aggregate is None:
        aggregate = "pooled" if knockoffs is None and not callable(statistic) else "evalue"
    aggregate = options.choice(aggregate, "aggregate", AGGREGATES)
    if knockoffs is None and isinstance(X, CrossProducts):
        knockoffs = "fixed"
    is_built = knockoffs is None or isinstance(knockoffs, str)
    chooses_groups, rng = is_auto(groups) or (groups is None and is_built and isinstance(X, Genotypes)), repeatable(rng)

    def run(data: Data) -> KnockoffResult:
        settings = knockoffs, statistic, fdr, offset, n_copies, aggregate, chooses_groups, progress
        with limit_threads(options.threads(n_threads)):
            return _filter(Request(data, data.problem(), *settings), rng)

    return data.run(missing, run)


def _filter(request: Request, rng: Any) -> KnockoffResult:
    request.check()
    random = stream(rng, "knockoffs")
    sample = prepare(request)
    copies = copies_for(sample, request)
    if request.is_pooled:
        copies.pool(random)
    W, separation = _compete(copies, scorer_for(sample, request, copies), random, request.progress)
    if request.builds_knockoffs and request.statistic == "coef_diff":
        W *= rank_weights(separation, copies.groups, copies.totals)
    verdict = decide(W, request.fdr, request.offset, request.aggregate, request.n_joint)
    return result_of(request, sample, copies, verdict, separation, rng)


def _compete(copies: Copies, score: Scorer, random: Generator, progress: bool | None) -> tuple[Matrix, Vector]:
    """W for each draw, and each variable's separation in the first."""
    n_draws, separations = copies.count // copies.n_joint, []

    def run(job: tuple[int, Generator]) -> list[Vector]:
        first, own = job
        draw = copies.draw(own, min(copies.batch, n_draws - first))
        rows = score(draw, own)
        if not first:
            separations.append(draw.rivals.separation())
        advance(len(rows))
        return rows

    with progress_bar(n_draws, progress, "copy") as advance:
        if copies.are_independent:
            batches = thread_map(run, enumerate(random.spawn(n_draws)), None)
        else:
            batches = [run((first, random)) for first in range(0, n_draws, copies.batch)]
    return np.array([W for batch in batches for W in batch]), separations[0]
