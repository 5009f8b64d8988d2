"""All that the filter prepares before it scores anything, for each way of getting knockoffs."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from fastfwd._greedy.task import NO_COLUMNS
from fastfwd._inputs.arguments import Data
from fastfwd._inputs.data import as_numeric
from fastfwd._inputs.genotypes import Genotypes
from fastfwd._inputs.problem import Problem
from fastfwd._memory import check_memory
from fastfwd._native.arrays import Indices, Matrix
from fastfwd.knockoffs.adjustment import Adjustment
from fastfwd.knockoffs.blocks.compact import on_best_scales
from fastfwd.knockoffs.blocks.fitting import fitted_sampler
from fastfwd.knockoffs.competition import Contest, arrange
from fastfwd.knockoffs.groups import automatic_groups, sampler_groups
from fastfwd.knockoffs.merging import UNIQUE_VARIANCE
from fastfwd.knockoffs.partitions import is_split
from fastfwd.knockoffs.sampler import GaussianKnockoffs
from fastfwd.knockoffs.samples import Sample, Tested
from fastfwd.knockoffs.sources import (
    Draw,
    Request,
    Source,
    default_source,
    fixed_source,
    outside_copies,
    outside_source,
    sampler_source,
)

_BYTES_A_VALUE = 40  # with knockoffs for all columns at once


class FilterJob(NamedTuple):
    """What the user asked for."""

    data: Data
    problem: Problem
    knockoffs: Any
    chooses_groups: bool
    n_copies: int
    n_joint: int
    has_own_statistic: bool
    progress: bool | None

    @property
    def is_default(self) -> bool:
        """Whether the filter is free to choose the knockoffs and the scales."""
        return self.knockoffs is None and not self.has_own_statistic


class Untestable(NamedTuple):
    """Positions in X, each under its first cause."""

    constant: Indices
    duplicated: Indices = NO_COLUMNS
    collinear: Indices = NO_COLUMNS
    unresolved: Indices = NO_COLUMNS


class Setup(NamedTuple):
    contest: Contest
    positions: Indices  # in X, of the contest's variables
    groups: Indices  # by position in X
    n_copies: int
    untestable: Untestable
    n_components: int = 0


def is_own(knockoffs: Any) -> bool:
    """Whether the filter builds them itself, for the tested columns alone."""
    return knockoffs is None or isinstance(knockoffs, str)


def whole_setup(job: FilterJob, tested: Tested, responses: Matrix, random: Generator) -> Setup:
    """With knockoffs for all columns at once."""
    data, problem, knockoffs, _, n_copies, n_joint, has_own_statistic, progress = job
    if isinstance(data.X, Genotypes):
        needed = _BYTES_A_VALUE * tested.n * len(tested.positions)
        check_memory(needed, "expanding the Genotypes for your own knockoffs or statistic", "use the default ones")
    scales = tested.scales(job.is_default)
    samples = [each.sample(responses) for each in scales]
    groups = _groups(job, tested, samples[0])
    request = Request(groups[tested.positions], n_joint, has_own_statistic, data.family != "gaussian", progress)
    source_of: Callable[[Sample], Source]
    if is_own(knockoffs):
        source_of = partial(fixed_source if knockoffs else default_source, request=request)
    elif isinstance(knockoffs, GaussianKnockoffs):
        whole = as_numeric(data.X) if problem.layout.excluded else problem.table
        source_of = partial(sampler_source, sampler=knockoffs, X=whole, positions=tested.positions, n_joint=n_joint)
    elif data.n_dropped:
        raise ValueError('missing="drop" cannot take rows from given knockoffs; drop them before building those')
    else:
        copies, n_copies = outside_copies(knockoffs, data.X, problem.table, n_copies)
        source_of = partial(outside_source, copies=copies, positions=tested.positions)
    contest = arrange(scales, samples, responses, source_of, random)
    untestable = _untestable(tested, samples[0], contest.source, request.groups)
    return Setup(contest, tested.positions, groups, n_copies, untestable)


def block_setup(job: FilterJob, tested: Tested, responses: Matrix, random: Generator) -> Setup:
    """With knockoffs from local blocks."""
    X, positions = job.data.X, tested.positions
    if isinstance(X, Genotypes):  # a choice of scale would cost passes over the genome, so a skewed y is always scored
        scales, curved = (0, len(responses) - 1), NO_COLUMNS
    else:
        tested, scales, curved = on_best_scales(tested, responses)
    given = None if job.chooses_groups else tested.terms[positions]
    sampler = fitted_sampler(X, tested, given, job.n_joint, job.progress)
    residuals, left = sampler.residuals, sampler.residuals.standardize(responses)[0]

    def draw(random: Generator) -> Draw:
        return Draw(sampler.draw(job.n_joint, random, job.progress), left)

    places = np.argsort(sampler.order)
    originals = residuals._replace(design=residuals.design.take(sampler.order))
    source = Source(draw, originals, left, totals=[places[members] for members in sampler.totals])
    contest = Contest(source, [draw(random)], *scales, places[curved], Adjustment(residuals.basis))
    causes = tested.variables.scaling.spread == 0, sampler.duplicated, sampler.collinear, sampler.unresolved
    untestable = Untestable(*(np.unique(positions[columns]) for columns in causes))
    groups = tested.by_position(sampler.groups)
    return Setup(contest, positions[sampler.order], groups, job.n_copies, untestable, residuals.n_components)


def _groups(job: FilterJob, tested: Tested, sample: Sample) -> Indices:
    knockoffs, is_given = job.knockoffs, job.data.groups is not None
    if isinstance(knockoffs, GaussianKnockoffs) and knockoffs.groups is not None:
        return sampler_groups(knockoffs.groups, job.problem, tested.terms if is_given else None)
    return automatic_groups(tested, sample, UNIQUE_VARIANCE, job.progress) if job.chooses_groups else tested.terms


def _untestable(tested: Tested, sample: Sample, source: Source, groups: Indices) -> Untestable:
    columns = np.arange(len(groups))
    constant = tested.variables.scaling.spread == 0
    duplicated = is_split(tested.variables.first_copies(), groups)
    unresolved = np.isin(columns, source.unresolved) & ~duplicated
    is_frozen = np.isin(columns, source.frozen) | (sample.variables.scaling.spread == 0)
    collinear = is_frozen & ~(constant | duplicated | unresolved)
    return Untestable(*(np.unique(tested.positions[mask]) for mask in (constant, duplicated, collinear, unresolved)))
