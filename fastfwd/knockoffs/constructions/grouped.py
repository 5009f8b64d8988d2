"""Group knockoffs from a construction fitted to uncorrelated combinations within each group."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from fastfwd._inputs.table import Table
from fastfwd._linalg.matrices import row_products, sparse_product
from fastfwd._native.arrays import Indices, Matrix
from fastfwd.knockoffs.constructions.interface import Construction, Drawing, placing
from fastfwd.knockoffs.constructions.variates import Variates, principal_components, rotation_toward_neighbours
from fastfwd.knockoffs.covariance.shortlist import correlated_pairs
from fastfwd.knockoffs.partitions import has_company, is_split
from fastfwd.knockoffs.variables import Variables


class Grouped(Construction):
    method = "estimated factors and sparse graph, by group"

    def __init__(
        self, variables: Variables, groups: Indices, fit: Callable[[Variables], Construction], progress: bool | None
    ) -> None:
        self.scaling = scaling = variables.varying()
        groups = _without_split_copies(groups, variables.first_copies)
        variates, components = _components(variables.load(scaling), groups[scaling.used])
        components /= np.sqrt(variables.n)
        shortlist, places = correlated_pairs(components, progress), scaling.used[variates.places]
        rotation = rotation_toward_neighbours(components, groups[places], shortlist)
        self.forward = rotation.forward @ variates.forward
        self.backward = placing(scaling.spread, scaling.used, variables.p) @ variates.backward @ rotation.backward
        components = sparse_product(rotation.forward * np.sqrt(variables.n), components)
        self.inner = fit(Variables(components.T))
        self.s_root, self.fits_poorly = self.backward @ self.inner.s_root, self.inner.fits_poorly
        self.unresolved = np.intersect1d(self.backward[:, self.inner.unresolved].nonzero()[0], self.frozen)
        is_column = ~has_company(groups)[places]  # a combination within a group is no total that a user would know
        self.totals = [places[members] for members in self.inner.totals if is_column[members[0]]]

    def prepare(self, table: Table) -> Drawing:
        variables = Variables(table)
        components = sparse_product(self.forward, variables.load(self.scaling))
        inner, X = self.inner.prepare(Table([components.T], components.T.shape, "X")), table.dense(None)

        def turned_back(draw: Callable[[Generator], Matrix]) -> Callable[[Generator], Matrix]:
            def copy(random: Generator) -> Matrix:
                knockoffs = sparse_product(self.backward, draw(random).T - components).T
                knockoffs += X
                return knockoffs

            return copy

        pool = inner.pool
        return Drawing(turned_back(inner.draw), inner.noise, pool and (lambda random: turned_back(pool(random))))


def _without_split_copies(groups: Indices, first_copy: Indices) -> Indices:
    """Copies in different groups stay out of the components, so that the fit sees them for what they are."""
    return np.where(is_split(first_copy, groups), groups.max() + 1 + np.arange(len(groups)), groups)


def _components(Z: Matrix, groups: Indices) -> tuple[Variates, Matrix]:
    variates = principal_components(groups, lambda members: row_products(Z[members], Z[members]) / Z.shape[1])
    return variates, sparse_product(variates.forward, Z)
