"""X and the options that shape the model, checked and turned into a design for the engine."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from fastfwd._columns.formats import columns_of
from fastfwd._columns.interface import Columns
from fastfwd._columns.observed import ObservedColumns
from fastfwd._inputs import options
from fastfwd._inputs.cross_products import CrossProducts
from fastfwd._inputs.data import as_columns, as_response, as_weights, check_same_rows, open_table
from fastfwd._inputs.groups import NO_GROUPS, Groups
from fastfwd._inputs.labels import Labels, column_label
from fastfwd._inputs.layout import Layout, first_coded
from fastfwd._inputs.outcomes import family_hint
from fastfwd._inputs.table import NO_ROLES_GIVEN, Levels, Roles, Table
from fastfwd._memory import check_memory
from fastfwd._native.arrays import Indices, Vector

NOTHING: tuple[()] = ()


class Problem:
    """Everything about a search or a filter but the response and the rule that decides.

    `blocks` hold the layout's slots side by side, then the covariates. `design` has those in `keep`, or all if that
    is None. `forced` are columns of `design`, covariates first. `term_of` is None when every candidate is one column;
    otherwise it gives each design column the lowest column of its term, or -1 if it is forced.
    """

    def __init__(
        self,
        X: Any,
        force: Any,
        exclude: Any,
        groups: Any,
        weights: Any,
        intercept: Any,
        force_name: str = "force",
        *,
        covariates: Any = None,
        weights_are_counts: bool = False,
    ) -> None:
        self._summary = X._columns if isinstance(X, CrossProducts) else None
        self.is_summary = self._summary is not None
        source = _stand_in(X, weights, intercept) if self.is_summary else open_table(X)
        intercept = options.flag(intercept, "intercept")
        forced, excluded, grouped = _assign_roles(source, force, exclude, groups, force_name)
        roles = Roles(set(forced), set(excluded)) if forced or excluded else NO_ROLES_GIVEN
        self.table = table = source if isinstance(source, Table) else source.table(roles)
        self.weights = None if weights is None else as_weights(weights, table)
        self.n = _sample_size(table, self.weights, weights_are_counts)
        blocks, levels = _expand_factors(table, self.weights, intercept)
        self.layout = layout = Layout(source.names, table.shape[1], intercept, levels, grouped, forced, excluded)
        layout.variants = table.variants
        self.n_candidates = layout.n_candidates
        keep, columns = layout.keep, layout.columns_of(forced) if forced else NOTHING
        term_of = _terms(layout, columns) if levels or grouped else None
        self.covariate_layout: Layout | None = None
        if covariates is not None:
            if self.is_summary:
                raise ValueError("CrossProducts take no covariates; sum them with X, and name them in force")
            given = as_covariates(covariates, table)
            further, own_levels = _expand_factors(given, self.weights, intercept)
            self.covariate_layout = Layout(given.names, given.shape[1], intercept, own_levels, NO_GROUPS, (), ())
            added = np.arange(sum(map(block_width, further)))
            blocks = [*blocks, *further]
            columns = np.append(added + (layout.n_slots if keep is None else len(keep)), np.array(columns, np.int64))
            keep = None if keep is None else np.append(keep, added + layout.n_slots)
            term_of = None if term_of is None else np.append(term_of, np.full(len(added), -1))
        self.blocks, self.keep, self.forced, self.term_of = blocks, keep, columns, term_of
        self.design: Columns
        if self._summary is None:
            self._explain = partial(_explain, table, layout, roles)
            self.design = self.reweighted(self.weights)
        else:
            self.design = self._summary if keep is None else self._summary.take(keep)

    def reweighted(self, weights: Vector | None) -> ObservedColumns:
        """The design under these weights."""
        intercept = self.layout.intercept
        return columns_of(self.blocks, keep=self.keep, weights=weights, intercept=intercept, explain=self._explain)

    def response(self, y: Any) -> Vector:
        """The checked response, as the design takes it."""
        if (y is None) == (self._summary is None):
            raise TypeError(
                "y must be an array or a series, got None"
                if y is None
                else "y must be left out, since CrossProducts holds it"
            )
        try:
            return as_response(y, self.table) if self._summary is None else self._summary.y
        except (ValueError, TypeError) as error:
            error.args = (f"{error}{family_hint(y)}",)
            raise


def take_columns(blocks: Sequence[Any], columns: Indices, argument: str) -> Table:
    """Some ascending columns of blocks side by side. A block that is taken whole is not copied."""
    taken, start = [], 0
    for block in blocks:
        within = columns[slice(*np.searchsorted(columns, [start, start + block_width(block)]))] - start
        if len(within):
            taken.append(block if len(within) == block_width(block) else block[:, within])
        start += block_width(block)
    return Table(taken, (blocks[0].shape[0], len(columns)), argument)


def block_width(block: Any) -> int:
    return 1 if block.ndim == 1 else block.shape[1]


def as_covariates(covariates: Any, table: Table) -> Table:
    """Finite numbers and factors, with a row for each of `table`. A vector is one column."""
    source = open_table(as_columns(covariates), "covariates")
    further = source if isinstance(source, Table) else source.table(Roles(set(range(source.shape[1]))))
    check_same_rows(further, table)
    further.check_finite()
    return further


def _assign_roles(
    source: Any, force: Any, exclude: Any, groups: Any, force_name: str
) -> tuple[Sequence[int], Sequence[int], Groups]:
    """The forced and the excluded positions, and the groups of those that are neither."""
    if force is NOTHING and exclude is NOTHING and groups is None:
        return NOTHING, NOTHING, NO_GROUPS
    labels = Labels(source.names, source.shape[1], groups, source.index_labels)
    forced, excluded = labels.positions(force, force_name), labels.positions(exclude, "exclude")
    for position in set(excluded).intersection(forced):
        raise ValueError(f"column {column_label(source.names, position)!r} is in both {force_name} and exclude")
    return forced, excluded, labels.groups.without(forced + excluded)


def _sample_size(table: Table, weights: Vector | None, weights_are_counts: bool) -> float:
    if weights is None:
        return table.shape[0]
    return float(weights.sum()) if weights_are_counts else int(np.count_nonzero(weights))


def _expand_factors(table: Table, weights: Vector | None, intercept: bool) -> tuple[list[Any], Mapping[int, Levels]]:
    """The table's blocks with indicator columns in place of each factor's codes, and the levels that occur."""
    if not table.levels:
        return table.blocks, {}
    width = sum(map(len, table.levels.values()))
    check_memory(table.shape[0] * width, f"coding {width:,} levels of {table.argument}'s factors", "merge rare levels")
    blocks, levels, position = [], {}, 0
    for block in table.blocks:
        if position in table.levels:
            # A level that only rows of zero weight have is not part of the fit.
            used = np.flatnonzero(np.bincount(block, weights))
            levels[position] = tuple(table.levels[position][code] for code in used)
            coded = used[first_coded(len(used), intercept) :].astype(np.int16)
            blocks.append((block.astype(np.int16) == coded[:, None]).T)
        else:
            blocks.append(block)
        position += block_width(block)
    return blocks, levels


def _terms(layout: Layout, forced: Sequence[int] | Indices) -> Indices | None:
    slots = np.arange(layout.n_slots) if layout.keep is None else layout.keep
    if len(slots) - len(forced) == layout.n_candidates:
        return None
    leaders = layout.groups.leaders(layout.width)
    term_of = np.searchsorted(slots, layout.starts[leaders[layout.positions_of(slots)]])
    term_of[np.asarray(forced, np.int64)] = -1
    return term_of


def _explain(table: Table, layout: Layout, roles: Roles, slot: int) -> Exception:
    """The error for NaN or inf in a slot, in terms of the user's columns."""
    return table.non_finite_error(int(layout.positions_of(np.array([slot]))[0]), roles)


def _stand_in(summary: CrossProducts, weights: Any, intercept: Any) -> Table:
    """A table with the shape and labels of the rows that were summed."""
    if weights is not None or not intercept:
        raise ValueError("CrossProducts are centred sums over all rows, so they take no weights and no intercept=False")
    table = Table([], (summary.n, len(summary.xy)), "X", summary.names)
    table.variants = summary._variants
    return table
