"""The terms that a search can move: X's columns, factors and groups, and the products of two of those."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np

from fastfwd._columns.formats import columns_of
from fastfwd._columns.interface import Columns
from fastfwd._columns.observed import ObservedColumns
from fastfwd._greedy.terms.search import split_terms, wide_members
from fastfwd._inputs.labels import Labels, column_label
from fastfwd._inputs.problem import Problem, block_width
from fastfwd._native.arrays import Indices, Matrix, Vector
from fastfwd.selection.space import NO_PAIRS

_MAX_PRODUCT_VALUES = 1 << 29  # 4 GB of candidate products

Parents = tuple[int, int]


class Terms:
    """A term is known by its lowest column. A product's columns are added to the design when it first enters."""

    def __init__(self, problem: Problem, design: Columns, weights: Vector | None) -> None:
        self.problem, self.design, self._weights = problem, design, weights
        layout, self.fixed = problem.layout, np.asarray(problem.forced, np.int64)
        self.term_of = np.arange(design.n_columns) if problem.term_of is None else problem.term_of.copy()
        self.term_of[self.fixed] = -1
        self._wide = {int(own[0]): own for own in split_terms(*wide_members(self.term_of))}
        forced = [layout.columns_of([position]) for position in layout.forced]
        self.forced = {int(columns[0]): columns for columns in forced}
        self.parents: dict[int, Parents] = {}  # of each product that has entered
        self.pairs = NO_PAIRS  # of columns, for each column of those products
        self._entered: list[Matrix] = []
        self._values: dict[int, Matrix] = {}
        self._products: dict[Parents, Matrix] = {}
        self._n_values = 0  # in `_products`

    def columns(self, term: int) -> Indices:
        found = self._wide.get(term, self.forced.get(term))
        return np.array([term]) if found is None else found

    def is_single(self, term: int) -> bool:
        return term not in self._wide

    def wide_terms(self) -> list[int]:
        return list(self._wide)

    def named(self, start: Any) -> list[int | Parents]:
        """The free terms of the option `start`."""
        if isinstance(start, str) and start in ("empty", "full"):
            return [*np.flatnonzero(self.term_of == np.arange(len(self.term_of))).tolist()] if start == "full" else []
        layout, found = self.problem.layout, []
        labels = Labels(layout.names, layout.width)
        labels.groups = layout.groups
        for item in [start] if isinstance(start, str) or not isinstance(start, Iterable) else start:
            is_label = not isinstance(item, str) or item in layout.groups or item in (layout.names or ())
            parts = [self._main(labels, part) for part in ([item] if is_label else item.split(":"))]
            if len(parts) != len(set(parts)) or len(parts) > 2:
                raise ValueError(f"start has {item!r}, but a product is of two different terms")
            found.append(parts[0] if len(parts) == 1 else (min(parts), max(parts)))
        return [term for term in dict.fromkeys(found) if term not in self.forced]

    def _main(self, labels: Labels, item: Any) -> int:
        layout = self.problem.layout
        position = labels.positions([item], "start")[0]
        if position in layout.excluded:
            raise ValueError(f"column {column_label(layout.names, position)!r} is in both start and exclude")
        column = int(layout.columns_of([position])[0])
        return column if self.term_of[column] < 0 else int(self.term_of[column])

    def values(self, term: int) -> Matrix:
        if term not in self._values:
            self._values[term] = cast(ObservedColumns, self.design).values(self.columns(term))
        return self._values[term]

    def product(self, parents: Parents) -> Matrix:
        if parents not in self._products:
            first, second = map(self.values, parents)
            if self._n_values + first.size * second.shape[1] > _MAX_PRODUCT_VALUES:
                raise ValueError(
                    "with interactions=True, the products of the model's terms would take over 4 GB; "
                    "lower max_size, or merge the levels of wide factors"
                )
            with np.errstate(over="ignore"):
                self._products[parents] = (first[:, :, None] * second[:, None]).reshape(len(first), -1)
            self._n_values += self._products[parents].size
        return self._products[parents]

    def forget(self, term: int) -> None:
        """Free the products of a term that has left the model."""
        self._products = {parents: values for parents, values in self._products.items() if term not in parents}
        self._n_values = sum(values.size for values in self._products.values())

    def admit(self, parents: Parents) -> int:
        """The term of a product, whose columns are then in the design."""
        for term, own in self.parents.items():
            if own == parents:
                return term
        term, values = self.design.n_columns, self.product(parents)
        self._entered.append(values)
        self.parents[term], self._wide[term] = parents, term + np.arange(values.shape[1])
        first, second = map(self.columns, parents)
        self.pairs = np.vstack([self.pairs, np.column_stack([first.repeat(len(second)), np.tile(second, len(first))])])
        self.term_of = np.append(self.term_of, np.full(values.shape[1], -1))  # products are tried apart
        blocks, keep = [*self.problem.blocks, *self._entered], self.problem.keep
        n_slots = sum(map(block_width, blocks))
        self.design = self.design_of(
            blocks, keep if keep is None else np.append(keep, np.arange(n_slots)[-len(self.pairs) :])
        )
        return term

    def design_of(self, blocks: Sequence[Any], keep: Indices | None = None) -> Columns:
        def explain(_: int) -> Exception:
            return ValueError("with interactions=True, a product of two columns overflows; change their units")

        return columns_of(
            blocks, keep=keep, weights=self._weights, intercept=self.problem.layout.intercept, explain=explain
        )
