"""The tables that pick a construction and a statistic, and what can then be promised of the FDR."""

from collections.abc import Callable

import numpy as np

from fastfwd._memory import check_memory
from fastfwd.knockoffs.constructions.blocks import BlockCopies, uses_blocks
from fastfwd.knockoffs.constructions.estimated import graphical_unless_tall, is_tall
from fastfwd.knockoffs.constructions.fixed_x import FixedX, check_fixed_shape
from fastfwd.knockoffs.constructions.interface import Copies, check_draw_fits
from fastfwd.knockoffs.constructions.reduced import ReducedCopies, needs_rows
from fastfwd.knockoffs.constructions.tables import OutsideCopies, OwnCopies, SamplerCopies
from fastfwd.knockoffs.groups import groups_for
from fastfwd.knockoffs.request import Request
from fastfwd.knockoffs.sample import Sample
from fastfwd.knockoffs.sampler import GaussianKnockoffs
from fastfwd.knockoffs.statistics.coef_diff import CoefficientDifference
from fastfwd.knockoffs.statistics.entry_order import EntryOrder
from fastfwd.knockoffs.statistics.public import OwnStatistic
from fastfwd.knockoffs.statistics.rivals import Scorer
from fastfwd.knockoffs.threshold import least_discoveries

_BYTES_A_CALL = 40  # with knockoffs for all columns at once


def _fixed_x(sample: Sample, request: Request, groups: np.ndarray | None = None) -> Copies:
    """From cross-products, unless the statistic needs rows."""
    if request.knockoffs == "fixed":
        check_fixed_shape(sample.n, sample.variables.p, request.n_joint, sample.covariates.rank)
    groups = groups_for(sample, request) if groups is None else groups
    if not needs_rows(sample, request):
        copies = ReducedCopies(sample, request, groups)
        # Noise that follows heavy tails has more power than a sandwich, but takes dense copies of X for each draw.
        if not copies.has_heavy_tails or request.is_pooled or sample.is_compact:
            return copies
    check_draw_fits(sample.variables.table.shape, request.n_joint)
    construction = FixedX(sample.adjusted, groups, "maxent", follows_tails=request.knockoffs is None)
    return OwnCopies(sample, request, groups, construction)


def _estimated(sample: Sample, request: Request) -> Copies:
    check_draw_fits(sample.variables.table.shape, request.n_joint)
    groups = groups_for(sample, request)
    construction = graphical_unless_tall(sample.adjusted, groups, "maxent", request.progress)
    return OwnCopies(sample, request, groups, construction) if construction else _fixed_x(sample, request, groups)


# The first that applies is used.
CONSTRUCTIONS: list[tuple[Callable[[Sample, Request], bool], Callable[[Sample, Request], Copies]]] = [
    (lambda sample, request: isinstance(request.knockoffs, GaussianKnockoffs), SamplerCopies),
    (lambda sample, request: not request.builds_knockoffs, OutsideCopies),
    (lambda sample, request: request.knockoffs == "fixed", _fixed_x),
    (lambda sample, request: request.is_default and uses_blocks(sample, request.has_genotypes), BlockCopies),
    (lambda sample, request: is_tall(sample.variables, sample.n), _fixed_x),
    (lambda sample, request: True, _estimated),
]


def copies_for(sample: Sample, request: Request) -> Copies:
    if request.has_genotypes and not request.is_default:
        needed = _BYTES_A_CALL * sample.variables.n * sample.variables.p
        check_memory(needed, "expanding the Genotypes for your own knockoffs or statistic", "use the default ones")
    return next(build for applies, build in CONSTRUCTIONS if applies(sample, request))(sample, request)


def scorer_for(sample: Sample, request: Request, copies: Copies) -> Scorer:
    statistic, groups, fdr = request.statistic, copies.groups, request.fdr
    if callable(statistic):
        return OwnStatistic(statistic, groups, sample, request.problem.table)
    if statistic != "coef_diff":
        by_evalues = copies.count > 1 and request.aggregate == "evalue"
        settle = None if request.aggregate == "pooled" and copies.count > 1 else (fdr, request.offset)
        return EntryOrder(statistic, groups, settle, by_evalues * least_discoveries(fdr / 2))
    if sample.outcome is None:
        return CoefficientDifference(groups, copies.needs_loadings)
    from fastfwd.knockoffs.statistics.family import FamilyDifference

    return FamilyDifference(request.data.family, sample.outcome, copies.covariates, groups, copies.needs_loadings)


def guarantee_of(request: Request, copies: Copies) -> tuple[str, str]:
    """What stands behind the FDR of this call, and what a theorem assumes."""
    if not request.offset or (request.aggregate == "frequency" and copies.count > 1) or copies.is_known_to_fail:
        return "none", ""
    if not copies.assumption or (request.aggregate == "pooled" and copies.count > 1):
        return "measured", ""
    own = ", and your statistic treats a variable and its knockoff alike" * callable(request.statistic)
    return "theorem", copies.assumption + own
