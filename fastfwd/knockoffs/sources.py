"""The filter's `knockoffs` argument, turned into draws that arrive one at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from fastfwd._columns.formats import columns_of
from fastfwd._columns.interface import Columns
from fastfwd._greedy.task import NO_COLUMNS
from fastfwd._inputs.problem import take_columns
from fastfwd._inputs.table import Table
from fastfwd._linalg.matrices import multiply, team_for
from fastfwd._native.arrays import Indices, Matrix
from fastfwd.knockoffs.blocks.residuals import Residuals
from fastfwd.knockoffs.constructions.estimated import fit_auto, is_tall
from fastfwd.knockoffs.constructions.fixed_x import FixedX, Recipe, fixed_x_recipe
from fastfwd.knockoffs.constructions.interface import Construction, Drawing, check_draw_fits, joint_copies, zero_rows
from fastfwd.knockoffs.constructions.reduced import MOST_RESIDUALS, ReducedFixedX, Span
from fastfwd.knockoffs.covariance.heavy_tails import parts_of, root_mean_squares, row_scales, shape_moments
from fastfwd.knockoffs.sampler import GaussianKnockoffs, check_fixed_shape
from fastfwd.knockoffs.samples import Sample
from fastfwd.knockoffs.statistics.entry_order import Pairs
from fastfwd.knockoffs.statistics.public import as_knockoffs
from fastfwd.knockoffs.statistics.rivals import Rivals, TableRivals
from fastfwd.knockoffs.variables import Variables

_ROWS_A_KURTOSIS = 200  # with more rows than this for each unit of excess kurtosis, sums over rows are Gaussian

Copies = Callable[[Generator], list[Table]]  # one copy, or several joint ones


class Draw(NamedTuple):
    rivals: Rivals
    responses: Matrix


class Source(NamedTuple):
    """`originals` and `responses` are the sample's, in the rows that the draws have."""

    draw: Callable[[Generator], Draw]
    originals: Columns | Residuals
    responses: Matrix
    keeps_rivals: bool = False  # draws differ only in their responses
    frozen: Indices = NO_COLUMNS  # tested columns that are their own knockoffs
    unresolved: Indices = NO_COLUMNS
    totals: Sequence[Indices] = ()
    span: Span | None = None  # if the draws' rows are coordinates


class Request(NamedTuple):
    groups: Indices  # of the tested columns
    n_joint: int
    has_own_statistic: bool
    has_family: bool
    progress: bool | None

    def needs_rows(self, sample: Sample) -> bool:
        """Least squares needs only cross-products. A family can lift those, if there are dimensions enough."""
        has_room = (self.n_joint + 1) * sample.variables.p + MOST_RESIDUALS + 2 < sample.n
        return self.has_own_statistic or (self.has_family and not has_room)


def default_source(sample: Sample, request: Request) -> Source:
    variables = sample.variables
    if not request.needs_rows(sample) and is_tall(variables) and 2 * variables.p < variables.n:
        recipe = fixed_x_recipe(correlation := variables.correlation(), request.groups, "maxent")
        if _has_light_tails(variables, recipe):
            return _reduced(sample, correlation, recipe, request.n_joint)
    check_draw_fits(variables.table.shape, request.n_joint)
    return _constructed(sample, fit_auto(variables, request.groups, "maxent", request.progress), request.n_joint)


def fixed_source(sample: Sample, request: Request) -> Source:
    variables = sample.variables
    check_fixed_shape(sample.n, variables.p, request.n_joint, sample.adjustment.rank)
    if request.needs_rows(sample):
        check_draw_fits(variables.table.shape, request.n_joint)
        return _constructed(sample, FixedX(variables, request.groups, "maxent", follows_tails=False), request.n_joint)
    correlation = variables.correlation()
    return _reduced(sample, correlation, fixed_x_recipe(correlation, request.groups, "maxent"), request.n_joint)


def sampler_source(sample: Sample, sampler: GaussianKnockoffs, X: Table, positions: Indices, n_joint: int) -> Source:
    """The sampler describes all of X, of which `positions` are tested."""
    construction = sampler._construction
    copies = _copies_of(construction, sampler._prepare(X, n_joint), X, n_joint)
    return _with_findings(outside_source(sample, copies, positions), construction, positions)


def outside_source(sample: Sample, copies: Copies, positions: Indices) -> Source:
    """From copies of all of X."""

    def tested(copy: Table) -> Table:
        if len(positions) < copy.shape[1]:
            copy.check_finite(set(range(copy.shape[1])).difference(positions.tolist()))
            copy = take_columns(copy.blocks, positions, copy.argument)
        return sample.adjustment.reduce_table(copy)

    return _explicit(sample, lambda random: [tested(copy) for copy in copies(random)])


def outside_copies(knockoffs: Any, X: Any, table: Table, n_copies: int) -> tuple[Copies, int]:
    """From a user's own sampler or arrays, and how many there are."""
    # A data frame has a `sample` method too.
    if hasattr(knockoffs, "sample") and not hasattr(knockoffs, "shape") and not isinstance(knockoffs, type):
        return lambda random: [as_knockoffs(knockoffs.sample(X, rng=random), table, "the sampled knockoffs")], n_copies
    if not hasattr(knockoffs, "shape") and not isinstance(knockoffs, Iterable):
        raise TypeError(
            "knockoffs must be an n x p array, a sequence of them, a sampler, 'fixed' or None; "
            f"got {type(knockoffs).__name__}"
        )
    if hasattr(knockoffs, "shape") and len(knockoffs.shape) != 3:
        named = {"knockoffs": knockoffs}
    elif not (items := list(knockoffs)):
        raise ValueError("knockoffs is an empty sequence")
    elif np.ndim(items[0]) < 2:
        named = {"knockoffs": items}
    else:
        named = {f"knockoffs[{i}]": item for i, item in enumerate(items)}
    if n_copies not in (1, len(named)):
        raise ValueError(f"n_copies is {n_copies}, but knockoffs holds {len(named)}; pass a sampler to draw more")
    tables: Iterator[Table] = (as_knockoffs(copy, table, name) for name, copy in named.items())
    return lambda random: [next(tables)], len(named)


def _constructed(sample: Sample, construction: Construction, n_joint: int) -> Source:
    table = sample.variables.table
    source = _explicit(sample, _copies_of(construction, construction.prepare(table), table, n_joint))
    return _with_findings(source, construction, np.arange(table.shape[1]))


def _with_findings(source: Source, construction: Construction, positions: Indices) -> Source:
    def tested(columns: Indices) -> Indices:
        return np.searchsorted(positions, columns[np.isin(columns, positions)])

    totals = [tested(members) for members in construction.totals if members[0] in positions]
    return source._replace(
        frozen=tested(construction.frozen), unresolved=tested(construction.unresolved), totals=totals
    )


def _copies_of(construction: Construction, prepared: Drawing, X: Table, n_joint: int) -> Copies:
    def copies(random: Generator) -> list[Table]:
        drawn = [prepared.draw(random)]
        if n_joint > 1:
            contrasts = ((construction.s_root @ prepared.noise(random)).T for _ in range(n_joint - 1))
            drawn = joint_copies(X.dense(), drawn[0], contrasts, n_joint)
        return [Table([copy], X.shape, "the sampled knockoffs") for copy in drawn]

    return copies


def _explicit(sample: Sample, copies: Copies) -> Source:
    def draw(random: Generator) -> Draw:
        return Draw(_rivals([sample.variables.table, *copies(random)]), sample.responses)

    return Source(draw, sample.variables.design, sample.responses)


def _reduced(sample: Sample, correlation: Matrix, recipe: Recipe, n_joint: int) -> Source:
    design = sample.variables.design
    check_draw_fits(((n_joint + 1) * design.n_columns, design.n_columns), n_joint)
    with team_for(8 * design.n_rows * design.n_columns):
        responses = design.standardize(sample.responses)[0]
        products = design.products(responses)
    reduced = ReducedFixedX(
        correlation, recipe, products, np.einsum("ki,ki->k", responses, responses), sample.n, n_joint
    )
    rivals = _rivals([Table([each], each.shape, "X") for each in (reduced.X, *reduced.copies)], sample.n)
    originals = columns_of([reduced.X], intercept=False)
    source = Source(lambda random: Draw(rivals, reduced.draw(random)), originals, reduced.fitted, keeps_rivals=True)
    return source._replace(frozen=zero_rows(recipe.s_root), span=Span(design, recipe.span, reduced))


def _rivals(tables: list[Table], n_reduced: int | None = None) -> Rivals:
    return Pairs(tables[0], tables[1], n_reduced) if len(tables) == 2 else TableRivals(tables, n_reduced)


def _has_light_tails(variables: Variables, recipe: Recipe) -> bool:
    """Whether Gaussian noise will do: rows have one scale, and the innovations' tails average out over them."""
    if not len(recipe.whitening):
        return True
    scaling = variables.varying()
    innovations = multiply(recipe.whitening[:, scaling.used], variables.some_rows().load(scaling))
    innovations -= innovations.mean(axis=1, keepdims=True)
    innovations /= np.maximum(root_mean_squares(innovations), 1e-6)[:, None]
    kurtosis = shape_moments(innovations)[1].mean()
    return _ROWS_A_KURTOSIS * kurtosis < variables.n and row_scales(parts_of(innovations)) is None
