"""From a problem to its block sampler, which `Genotypes` keep for the next trait."""

import hashlib
from typing import Any

import numpy as np

from fastfwd._greedy.task import NO_COLUMNS
from fastfwd._inputs.genotypes import Genotypes
from fastfwd._memory import check_memory
from fastfwd._native.arrays import Indices
from fastfwd.knockoffs.adjustment import basis_of
from fastfwd.knockoffs.blocks.compact import is_compact
from fastfwd.knockoffs.blocks.grouping import local_groups
from fastfwd.knockoffs.blocks.residuals import Residuals
from fastfwd.knockoffs.constructions.blocks import BlockSampler
from fastfwd.knockoffs.covariance.components import factor_components, observation_scales, population_components
from fastfwd.knockoffs.covariance.proximity import GenomeOrder, Linkage, Proximity, window_size
from fastfwd.knockoffs.merging import UNIQUE_VARIANCE
from fastfwd.knockoffs.partitions import is_split
from fastfwd.knockoffs.samples import Tested

# A ridge parts knockoffs further from their variables. It must be small beside a group's unique variance, of which only
# automatic groups are sure to have much.
_RIDGE_AUTO, _RIDGE_GIVEN = 0.025, 0.001
_GAP_VARIANCE = 2.0  # the unique variance that gaps add, over their rate
_BYTES_A_COLUMN = 450  # of the search, for each variable and for each knockoff
_BLOCK_COPIES = 12  # float64 matrices of a block's size that exist at once


def uses_blocks(X: Any, tested: Tested) -> bool:
    return isinstance(X, Genotypes) or is_compact(tested.variables)


def block_groups(X: Any, tested: Tested, unique_variance: float, progress: bool | None) -> Indices:
    """Automatic groups of the tested columns."""
    return local_groups(*_structure(X, tested, progress), tested.positions, _beyond_gaps(X, unique_variance), progress)


def fitted_sampler(X: Any, tested: Tested, given: Indices | None, n_joint: int, progress: bool | None) -> BlockSampler:
    """For the `given` groups of the tested columns, or for automatic ones."""
    kept, key = X._fitted if isinstance(X, Genotypes) else {}, _fingerprint(tested, given)
    sampler = kept.get(key)
    _check_memory(tested, given, n_joint, is_fitted=sampler is not None)
    if sampler is None:
        kept.clear()
        structure = _structure(X, tested, progress)
        if given is None:
            groups = local_groups(*structure, tested.positions, _beyond_gaps(X, UNIQUE_VARIANCE), progress)
            sampler = BlockSampler.fit(*structure, groups, _RIDGE_AUTO, progress)
        else:
            duplicated = np.flatnonzero(is_split(tested.variables.first_copies(), given))
            sampler = BlockSampler.fit(*structure, given, _RIDGE_GIVEN, progress)._replace(duplicated=duplicated)
        kept[key] = sampler
    return sampler


def _beyond_gaps(X: Any, unique_variance: float) -> float:
    """Missing calls make a variant, and those that predict it, look more distinct than they are."""
    return unique_variance + (_GAP_VARIANCE * X.missing_rate if isinstance(X, Genotypes) else 0.0)


def _structure(X: Any, tested: Tested, progress: bool | None) -> tuple[Residuals, Proximity]:
    """The tested columns given the covariates and their shared components, and how they lie."""
    residuals = Residuals(tested.variables.design, basis_of(tested.covariates, tested.n))
    tested.check_rows_left(len(residuals.basis))
    varying = tested.variables.varying().used
    if isinstance(X, Genotypes):
        chromosomes = X._chromosome_numbers()[tested.positions]
        varying = varying[X._in_genome_order(tested.positions[varying])]
        return residuals.given(population_components(residuals, varying)), GenomeOrder(varying, chromosomes)
    residuals = residuals.given(factor_components(residuals, varying))
    residuals = residuals._replace(scales=observation_scales(residuals, varying))
    return residuals, Linkage(residuals, varying, progress)


def _fingerprint(tested: Tested, given: Indices | None) -> bytes:
    """Of all that a fit depends on, beside the calls."""
    digest = hashlib.blake2b()
    for part in (tested.positions, NO_COLUMNS if given is None else given, basis_of(tested.covariates, tested.n)):
        digest.update(repr(part.shape).encode() + part.tobytes())
    return digest.digest()


def _check_memory(tested: Tested, given: Indices | None, n_joint: int, is_fitted: bool) -> None:
    n, p, window = tested.n, len(tested.positions), window_size(tested.n)
    largest = window + (0 if given is None else int(np.bincount(given).max()))
    needed = (n_joint + 1) * p * (n + _BYTES_A_COLUMN) + 8 * _BLOCK_COPIES * largest * max(n, largest)
    remedies = ["keep fewer variants or samples"] + ["draw fewer joint copies"] * (n_joint > 1)
    remedies += [f"split the group of {largest - window:,} columns"] * (largest > 4 * window)
    check_memory(needed + 2 * window * p * (not is_fitted), f"the filter on {n:,} x {p:,}", ", or ".join(remedies))
