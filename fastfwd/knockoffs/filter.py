"""The knockoff filter: from X and y to a selection with a controlled false discovery rate."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastfwd._inputs import options
from fastfwd._inputs.arguments import Data
from fastfwd._inputs.genotypes import Genotypes
from fastfwd._inputs.labels import is_auto
from fastfwd._inputs.outcomes import is_survival
from fastfwd._inputs.problem import NOTHING, Problem
from fastfwd._inputs.table import Table
from fastfwd._memory import check_memory
from fastfwd._native.arrays import Indices, Vector
from fastfwd._native.threads import limit_threads
from fastfwd._random import repeatable, stream
from fastfwd.knockoffs.blocks.fitting import uses_blocks
from fastfwd.knockoffs.competition import compete
from fastfwd.knockoffs.effects import fit_effects
from fastfwd.knockoffs.genome_result import GenomeResult
from fastfwd.knockoffs.result import KnockoffResult, group_titles
from fastfwd.knockoffs.sampler import GaussianKnockoffs
from fastfwd.knockoffs.samples import Tested, responses_of
from fastfwd.knockoffs.scoring import Statistic, built_in_scorer, custom_scorer, family_scorer, rank_weights
from fastfwd.knockoffs.setups import FilterJob, block_setup, is_own, whole_setup
from fastfwd.knockoffs.statistics.public import built_in_name
from fastfwd.knockoffs.threshold import (
    check_level,
    evalues_of,
    least_discoveries,
    q_by_evalues,
    q_by_majority,
    threshold_of,
)

STATISTICS = ("coef_diff", "partial_f", "omp", "mp")
AGGREGATES = ("evalue", "frequency", "joint")
_BYTES_A_W = 32  # with its q-value, and a copy of each


def knockoff_filter(
    X: Any,
    y: Any = None,
    knockoffs: Any = None,
    *,
    statistic: str | Statistic = "coef_diff",
    fdr: float = 0.1,
    offset: int = 1,
    n_copies: int = 1,
    aggregate: str = "evalue",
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
    offset : 1 (knockoff+) controls the FDR, and selects either nothing or at least `1 / fdr` variables. 0
        controls only a modified FDR.
    n_copies : How many knockoff copies to draw. More copies make the selection depend less on `rng`.
    aggregate : With several copies, "evalue" keeps the FDR guarantee and needs about `2 / fdr` discoveries.
        "joint" keeps it for model-X knockoffs, and can select as few as `1 / (n_copies * fdr)`. "frequency" takes
        the variables that more than half the copies select, and has no guarantee.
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
    (fdr, offset), n_copies = check_level(fdr, offset), options.count(n_copies, "n_copies", 1)
    aggregate = options.choice(aggregate, "aggregate", AGGREGATES)
    progress = options.progress(progress)
    if not callable(statistic):
        statistic = options.choice(statistic, "statistic", STATISTICS)
    data = Data(X, y, force, exclude, None if is_auto(groups) else groups, None, True, covariates)
    data = data.of_family("cox" if callable(statistic) and family == "gaussian" and is_survival(y) else family)
    is_capped = isinstance(statistic, partial) and statistic.keywords.get("max_steps") is not None
    if data.family != "gaussian" and not is_capped:
        statistic = built_in_name(statistic) or statistic
    rule = _Rule(statistic, fdr, offset, n_copies, aggregate)
    return data.run(missing, partial(_filter, knockoffs, groups, rule, repeatable(rng), n_threads, progress))


class _Rule(NamedTuple):
    statistic: str | Statistic
    fdr: float
    offset: int
    n_copies: int
    aggregate: str


def _filter(
    knockoffs: Any, groups: Any, rule: _Rule, rng: Any, n_threads: int | None, progress: bool | None, data: Data
) -> KnockoffResult:
    statistic, fdr, offset, n_copies, aggregate = rule
    n_joint = n_copies if aggregate == "joint" else 1
    X, problem, random = data.X, data.problem(), stream(rng, "knockoffs")
    outcome = None if data.family == "gaussian" else data.outcome(problem).values
    y = problem.response(data.y) if outcome is None else _null_residual(data.family, outcome)
    knockoffs = _checked_knockoffs(knockoffs, problem, statistic, aggregate)
    needed = _BYTES_A_W * (n_copies // n_joint) * problem.n_candidates
    check_memory(needed, f"keeping W for {n_copies:,} knockoff copies", "lower n_copies")
    chooses_groups = is_auto(groups) or (groups is None and isinstance(X, Genotypes) and is_own(knockoffs))
    job = FilterJob(data, problem, knockoffs, chooses_groups, n_copies, n_joint, callable(statistic), progress)

    with limit_threads(options.threads(n_threads)):
        tested = Tested.of(problem)
        prepare = block_setup if job.is_default and uses_blocks(X, tested) else whole_setup
        setup = prepare(job, tested, responses_of(problem, y, job.is_default and outcome is None), random)
        contest, positions, numbers, n_copies = setup[:4]
        source, tested_groups = contest.source, numbers[positions]

        by_evalues = n_copies > 1 and aggregate == "evalue"
        if callable(statistic):
            place = partial(_place, problem.table, positions)
            response = None if built_in_name(statistic) else outcome  # those take the null residual
            score = custom_scorer(statistic, tested_groups, contest.adjustment, place, response)
        elif outcome is not None and statistic == "coef_diff":
            score = family_scorer(data.family, outcome, tested_groups, contest.adjustment, source.span, random)
        else:
            score = built_in_scorer(statistic, tested_groups, (fdr, offset), by_evalues * least_discoveries(fdr / 2))
        W, separation = compete(contest, score, tested_groups, n_copies // n_joint, random, progress)
        if is_own(knockoffs) and statistic == "coef_diff":
            W *= rank_weights(separation, tested_groups, source.totals)

        evalues = np.mean([evalues_of(row, fdr, offset) for row in W], axis=0) if by_evalues else None
        q_values = q_by_majority(W, offset, n_joint) if evalues is None else q_by_evalues(evalues)
        is_selected = q_values <= fdr
        fitted = source.responses[contest.y_scale]
        signs, leads = fit_effects(source.originals, fitted, tested_groups, is_selected[tested_groups])

    threshold = np.array([threshold_of(row, fdr, offset, n_joint) for row in W])
    n_slots = np.bincount(positions, minlength=len(numbers))
    make_result: Any = KnockoffResult
    if isinstance(X, Genotypes):
        make_result = partial(GenomeResult, chromosome=X.chromosome, position=X.position, leads=positions[leads])
    return make_result(
        selected=np.unique(positions[is_selected[tested_groups]]),
        selected_groups=np.flatnonzero(is_selected),
        groups=numbers,
        forced=np.sort(np.array(problem.layout.forced, np.int64)),
        W=W,
        threshold=threshold,
        frequency=np.count_nonzero(threshold[:, None] <= W, axis=0),
        evalues=evalues,
        q_values=np.minimum(q_values, 1),
        signs=np.bincount(positions, signs, len(numbers)).astype(np.int64) * (n_slots == 1),
        separation=separation,
        **setup.untestable._asdict(),
        totals=np.unique(positions[[members[0] for members in source.totals]]),
        normal_scores=("X",) * contest.x_scale + ("y",) * contest.y_scale,
        curved=np.unique(positions[contest.curved]),
        fdr=fdr,
        offset=offset,
        n_copies=n_copies,
        statistic=statistic if isinstance(statistic, str) else getattr(statistic, "__name__", "custom"),
        seed=int(rng) if isinstance(rng, int | np.integer) else None,
        labels=None if problem.layout.names is None else list(problem.layout.names),
        group_titles=group_titles(problem.layout, numbers),
        n_dropped=data.n_dropped,
        n_components=setup.n_components,
        family=data.family,
    )


def _null_residual(family: str, outcome: np.ndarray) -> Vector:
    """It stands for y wherever least squares will do: for scales, order statistics and the signs of effects."""
    from fastfwd.knockoffs.statistics.family import null_model

    return null_model(family, outcome).residual()


def _checked_knockoffs(knockoffs: Any, problem: Problem, statistic: str | Statistic, aggregate: str) -> Any:
    """Refuses options that cannot go together. Cross-products make the default "fixed"."""
    if isinstance(knockoffs, str):
        options.choice(knockoffs, "knockoffs, as a string,", ("fixed",))
    is_built = is_own(knockoffs)
    if problem.is_summary and (callable(statistic) or not is_built):
        option = "a statistic of your own needs" if is_built else "knockoffs other than 'fixed' need"
        raise ValueError(f"{option} the rows of X, which CrossProducts do not hold")
    if aggregate == "joint" and callable(statistic):
        raise ValueError("aggregate='joint' compares all copies at once, so statistic must be a built-in one")
    if aggregate == "joint" and not (is_built or isinstance(knockoffs, GaussianKnockoffs)):
        raise ValueError(
            "aggregate='joint' draws its copies together, so knockoffs must be None, 'fixed' or a GaussianKnockoffs"
        )
    for position in () if is_built else problem.layout.levels:
        raise ValueError(
            f"{problem.table.place(position)} is categorical, but given knockoffs stand for numbers; "
            "encode it as numbers, or leave knockoffs out"
        )
    if isinstance(knockoffs, GaussianKnockoffs):
        knockoffs._check(problem.table)
    return "fixed" if problem.is_summary else knockoffs


def _place(table: Table, positions: Indices, column: int) -> str:
    return table.place(int(positions[column]))
